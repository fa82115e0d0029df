"""Lays out a flame graph for the `graph` macro in `flame.html`. Callers stand above callees."""

import hashlib
import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from tracefleet_shared.evidence.profile import UNKNOWN, Function, Profile, Stack
from tracefleet_shared.render.charts import colour
from tracefleet_shared.text import counted, one_line, shortened

# These bound a page's size, whatever the profile. The narrowest frame is in percent.
MOST_FRAMES, MOST_ROWS, NARROWEST, LONGEST_NAME = 1000, 128, 0.1, 200
_CALLERS_OF_A_ZOOM, _COLOURED_MODULES = 4, 7
# On the widest page.
_LETTERS_A_PERCENT = 2

# From a frame's functions, root first, to its style and a remark for its tooltip.
Toner = Callable[[tuple[Function, ...]], tuple[str, str]]
Path = tuple[int, ...]


class Frame(NamedTuple):
    # In percent.
    x: float
    width: float
    row: int
    style: str
    title: str
    label: str
    # Zooms to this frame, in this profile or a later sum of more runs. Empty for the root.
    key: str


class Flame(NamedTuple):
    frames: list[Frame]
    rows: int
    # Each module's style and name.
    legend: list[tuple[str, str]]
    # Some frames were too narrow or too deep to draw.
    pruned: bool
    zoomed: bool


class _Node(NamedTuple):
    path: Path
    # The weight to its left.
    start: int
    weight: int
    stacks: Sequence[Stack]


def label(function: Function) -> str:
    """A function's name where there is no place for its module."""
    name = function.name or UNKNOWN
    return f"{name} in {function.module}" if name == UNKNOWN and function.module else name


def short_name(name: str, most: int = LONGEST_NAME) -> str:
    text = one_line(name[: most + 1])
    return shortened(text, most)


def share(part: int, whole: int) -> str:
    return f"{100 * part / (whole or 1):.1f} %"


def amount(weight: int, unit: str) -> str:
    """A weight as a time, or as a count of events."""
    if unit != "ns":
        return f"{weight:,}"
    return f"{weight / 1e9:,.2f} s" if weight >= 1e9 else f"{weight / 1e6:.1f} ms"


def is_match(function: tuple[str, str], search: str) -> bool:
    """Whether the name or the module holds the text, in any case."""
    return any(search.casefold() in part.casefold() for part in function)


def flame(
    profile: Profile, tone: Toner | None = None, *, zoom: str = "", search: str = ""
) -> Flame:
    """Widths are weights. Frames are coloured by module, unless `tone` or `search` is given.

    `zoom` is the key of the frame to fill the width; an unknown one shows the whole profile.
    """
    functions, key_of = profile.functions, _keys(profile.functions)
    top = _path_of(zoom, profile.stacks, key_of)
    whole = sum(stack.weight for stack in profile.stacks)
    callers = range(max(len(top) - _CALLERS_OF_A_ZOOM, 1), len(top))
    above = [_node(profile, top[:depth]) for depth in (0, *callers)] if top else []
    root = _node(profile, top)
    nodes, pruned = _widest(root, functions) if root.weight > 0 else ([], False)
    styles = _module_styles(profile)

    def frame(node: _Node, x: float, width: float, row: int) -> Frame:
        name, module, style, remark = "all", "", "quiet", ""
        if node.path:
            function = functions[node.path[-1]]
            name, module = label(function), f" ({short_name(function.module, 60)})"
            style = styles.get(function.module, colour(_COLOURED_MODULES))
            if tone:
                style, remark = tone(tuple(functions[index] for index in node.path))
            if search:
                style = "c3 strong found" if is_match(function, search) else "quiet faint"
        samples = counted(sum(stack.samples for stack in node.stacks), "sample")
        sizes = f"{share(node.weight, whole)}, {amount(node.weight, profile.unit)}, {samples}"
        title = f"{short_name(name)}{module}: {sizes}{remark and '; '}{remark}"
        letters = int(width * _LETTERS_A_PERCENT)
        text = short_name(name, letters) if letters > 4 else ""
        return Frame(round(x, 2), round(width, 2), row, style, title, text, key_of(node.path))

    frames = [frame(node, 0, 100, row) for row, node in enumerate(above)]
    for node in nodes:
        x, width = 100 * node.start / root.weight, 100 * node.weight / root.weight
        frames.append(frame(node, x, width, len(above) + len(node.path) - len(top)))
    legend = [(style, short_name(module, 60)) for module, style in styles.items()]
    if any(function.module not in styles for function in functions):
        legend.append((colour(_COLOURED_MODULES), "other"))
    rows = max((frame.row + 1 for frame in frames), default=0)
    return Flame(frames, rows, [] if tone or search else legend, pruned, bool(top))


def _keys(functions: Sequence[Function]) -> Callable[[Path], str]:
    """Keys come from names, since indexes change when more runs are merged."""

    @cache
    def digest(index: int) -> bytes:
        return hashlib.sha256(ascii(tuple(functions[index])).encode()).digest()

    def key_of(path: Path) -> str:
        hashed = hashlib.sha256(b"".join(map(digest, path))).hexdigest()
        return f"{len(path)}-{hashed[:12]}" if path else ""

    return key_of


def _path_of(key: str, stacks: Sequence[Stack], key_of: Callable[[Path], str]) -> Path:
    depth = key.partition("-")[0]
    if not depth.isdecimal() or len(depth) > 9:
        return ()
    paths = {stack.frames[: int(depth)] for stack in stacks}
    return next((path for path in paths if key_of(path) == key), ())


def _node(profile: Profile, path: Path) -> _Node:
    stacks = [stack for stack in profile.stacks if stack.frames[: len(path)] == path]
    return _Node(path, 0, sum(stack.weight for stack in stacks), stacks)


def _widest(root: _Node, functions: Sequence[Function]) -> tuple[list[_Node], bool]:
    """The nodes to draw, callers first, and whether any were left out."""
    drawn: list[_Node] = []
    waiting, pruned = [(-root.weight, root)], False
    while waiting and len(drawn) < MOST_FRAMES:
        _, node = heapq.heappop(waiting)
        drawn.append(node)
        is_last_row = len(node.path) - len(root.path) + 1 >= MOST_ROWS
        for callee in _callees(node, functions):
            if is_last_row or 100 * callee.weight < NARROWEST * root.weight:
                pruned = True
            else:
                heapq.heappush(waiting, (-callee.weight, callee))
    return drawn, pruned or bool(waiting)


def _callees(node: _Node, functions: Sequence[Function]) -> Iterator[_Node]:
    depth, start, groups = len(node.path), node.start, defaultdict[int, list[Stack]](list)
    for stack in node.stacks:
        if len(stack.frames) > depth:
            groups[stack.frames[depth]].append(stack)
    for index in sorted(groups, key=functions.__getitem__):
        weight = sum(stack.weight for stack in groups[index])
        yield _Node((*node.path, index), start, weight, groups[index])
        start += weight


def _module_styles(profile: Profile) -> dict[str, str]:
    """A colour for each of the modules with the most self weight."""
    weights = Counter(dict.fromkeys((f.module for f in profile.functions if f.module), 0))
    for stack in profile.stacks:
        weights[profile.functions[stack.frames[-1]].module] += stack.weight
    heaviest = weights.most_common(_COLOURED_MODULES)
    return {module: colour(place) for place, (module, _) in enumerate(heaviest)}
