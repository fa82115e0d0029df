"""Builds a trace from the instructions that either kind of kernel executes."""

from array import array
from collections.abc import Hashable, Iterable, Sequence
from hashlib import blake2b
from math import prod
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from tracefleet_shared.errors import InputError
from tracefleet_worker.pto import trace
from tracefleet_worker.pto.machine import CUBE_PIPES, Arch, Core, Pipe
from tracefleet_worker.pto.record import ops
from tracefleet_worker.pto.record.operands import Operand, Tensor, Tile, footprint
from tracefleet_worker.pto.request import LimitError
from tracefleet_worker.pto.trace import Execution, Gap, GapKind, Kind, Line, Mode, Region, Site

T = TypeVar("T", bound=Hashable)

_MODES: dict[str, tuple[Mode, ...]] = {
    "r": ("read",),
    "w": ("write",),
    "s": ("scratch",),
    "u": ("read", "write"),
    "a": ("add",),
}


class Table(Generic[T]):
    """Numbers distinct rows in the order in which they are added."""

    def __init__(self, what: str) -> None:
        self.rows: list[T] = []
        self._numbers: dict[T, int] = {}
        self._what = what

    def add(self, row: T) -> int:
        number = self._numbers.setdefault(row, len(self.rows))
        if number == len(self.rows):
            if number >= trace.MAX_SITES:
                raise LimitError.of(trace.MAX_SITES, self._what)
            self.rows.append(row)
        return number


class Call(NamedTuple):
    """A tile op as the kernel wrote it, without addresses."""

    name: str
    place: int
    operands: tuple[Operand, ...]
    outputs: int | None = None
    atomic: bool = False
    unit_flag: bool = False
    core: Core = "any"


class Plan(NamedTuple):
    """How to record a call, worked out once however often the call runs."""

    words: tuple[int, ...] = ()
    # For each recorded operand: which of the call's it is, and the distance from its address.
    operands: tuple[tuple[int, int], ...] = ()
    # The operand that the call's row and column point into.
    window: tuple[int, Tile] | None = None


class Recorder:
    def __init__(self, kernel: str, arch: Arch) -> None:
        self.kernel = kernel
        self.arch = arch
        self.notes: dict[str, None] = {}
        self._lines: Table[Line] = Table("source lines")
        self._places: Table[tuple[int, ...]] = Table("source positions")
        self._regions: Table[Region] = Table("distinct operand shapes")
        self._sites: Table[Site] = Table("distinct instructions")
        self._gaps: Table[Gap] = Table("source positions")
        self._executions: list[Execution] = []
        self._seen: set[bytes] = set()
        self._words = array("i")
        self._addresses = array("q")
        self._start = (0, 0)

    def place(self, lines: Iterable[Line]) -> int:
        """Return the index of a place: a line and its callers."""
        kept = list(lines)[: 1 + trace.MAX_CALLERS]
        short = (Line(_clip(file), n, column, _clip(text)) for file, n, column, text in kept)
        return self._places.add(tuple(map(self._lines.add, short)))

    def note(self, text: str) -> None:
        self.notes[text] = None

    def gap(self, kind: GapKind, name: str, place: int) -> None:
        self._gaps.add(Gap(kind=kind, name=_clip(name), place=place))

    def sync_site(
        self,
        kind: Kind,
        place: int,
        pipe: Pipe | None,
        peer: Pipe | None = None,
        wrapped: bool = False,
    ) -> int:
        name = {"set": "set_flag", "wait": "wait_flag"}.get(kind, kind)
        site = Site(kind=kind, name=name, place=place, pipe=pipe, peer=peer, wrapped=wrapped)
        return self._sites.add(site)

    def sync(self, site: int, ident: int = 0) -> None:
        if not -(1 << 31) <= ident < 1 << 31:
            ident = (1 << 31) - 1 if ident > 0 else -(1 << 31)
        self._words.extend((site, ident))

    def plan(self, call: Call) -> Plan:
        key = ops.key_of(call.name)
        if key in ops.SETTINGS:
            return Plan()
        if key in ops.CROSS_CORE or key.startswith("comm_"):
            return self.plan_opaque_sync("cross_core", call.name, call.place)
        known = key in ops.OPS and call.operands
        pipe = ops.pipe_of(key, call.operands, self.arch, call.core) if known else None
        if pipe is None:
            self.gap("unknown_op", call.name, call.place)
            return Plan()
        if call.unit_flag:
            self.gap("unit_flag", call.name, call.place)
        return self._plan_op(key, call, pipe)

    def plan_opaque_sync(self, kind: GapKind, name: str, place: int) -> Plan:
        """Record sync that is not modelled as a full barrier, since it may supply any order."""
        self.gap(kind, name, place)
        return Plan(self._links([(None, None)], name, place))

    def _plan_op(self, key: str, call: Call, pipe: Pipe) -> Plan:
        roles = ops.roles_of(key, call.operands, call.outputs)
        shapes, window = _touched(key, call.operands, roles)
        operands, picks = [], []
        for number, (shape, role) in enumerate(zip(shapes, roles, strict=True)):
            covered = footprint(shape)
            # Unit flags order the accumulator in hardware.
            if covered is None or (call.unit_flag and shape.space == "acc"):
                continue
            for mode in _MODES["a" if call.atomic and number == 0 else role]:
                operands.append((self._regions.add(covered[0]), mode))
                picks.append((number, covered[1]))
        if len(operands) > 16:
            raise InputError(f"{call.name} has too many operands")
        site = Site(
            kind="op",
            name=call.name,
            place=call.place,
            pipe=pipe,
            operands=tuple(operands),
            accumulates=_accumulation(call.operands, roles) if pipe == "M" else None,
            pads=pipe == "MTE2" and key.startswith("tfillpad"),
        )
        before, after = (
            self._links(links, call.name, call.place)
            for links in ops.library_sync(key, call.operands, self.arch)
        )
        return Plan((*before, self._sites.add(site), 0, *after), tuple(picks), window)

    def _links(self, links: Iterable[ops.Link], name: str, place: int) -> tuple[int, ...]:
        words: list[int] = []
        for pipe, peer in links:
            kinds: tuple[Kind, ...] = ("barrier",) if pipe == peer else ("set", "wait")
            for kind in kinds:
                to = None if pipe == peer else peer
                site = Site(kind=kind, name=name, place=place, pipe=pipe, peer=to, implicit=True)
                words += self._sites.add(site), 0
        return tuple(words)

    def op(self, plan: Plan, addresses: Sequence[int], indices: Sequence[int] = ()) -> None:
        words, operands, window = plan
        if window and len(indices) >= 2:
            addresses = list(addresses)
            addresses[window[0]] += window[1].offset(indices[-2], indices[-1])
        self._words.extend(words)
        for number, shift in operands:
            address = addresses[number] + shift
            if not -trace.MAX_ADDRESS <= address < trace.MAX_ADDRESS:
                raise InputError(f"address {address:#x} lies outside any memory")
            self._addresses.append(address)

    def check_limits(self, more: int = 0) -> None:
        if len(self._words) // 2 + more > trace.MAX_INSTRUCTIONS:
            raise LimitError.of(trace.MAX_INSTRUCTIONS, "operations (tile ops and sync)")
        if len(self._addresses) > trace.MAX_OPERANDS:
            raise LimitError.of(trace.MAX_OPERANDS, "operands")

    def abandon(self) -> None:
        """Discard the current execution."""
        del self._words[self._start[0] :]
        del self._addresses[self._start[1] :]

    def is_idle(self) -> bool:
        """Whether nothing but barriers has run, in any execution."""
        return not self._gaps.rows and all(site.kind == "barrier" for site in self._sites.rows)

    def belongs_on(self, core: Core) -> bool:
        """False when the current execution does only the other kind of core's work."""
        used = np.unique(np.array(self._words[self._start[0] :: 2], np.int32)).tolist()
        pipes = {site.pipe for site in map(self._sites.rows.__getitem__, used) if site.kind == "op"}
        cube, vector = bool(pipes & CUBE_PIPES), "V" in pipes
        return core == "any" or cube == vector or cube == (core == "cube")

    def finish(self, entry: str, core: Core, inputs: dict[str, str]) -> None:
        """End the current execution, and drop it if it repeats an earlier one."""
        self.check_limits()
        digest = blake2b(core.encode())
        digest.update(memoryview(self._words)[self._start[0] :])
        digest.update(memoryview(self._addresses)[self._start[1] :])
        if digest.digest() in self._seen:
            self.abandon()
            return
        if len(self._executions) >= trace.MAX_EXECUTIONS:
            raise LimitError.of(trace.MAX_EXECUTIONS, "distinct executions")
        self._seen.add(digest.digest())
        execution = Execution(
            entry=_clip(entry),
            core=core,
            inputs={_clip(name): _clip(value) for name, value in list(inputs.items())[:256]},
            instructions=(len(self._words) - self._start[0]) // 2,
        )
        self._executions.append(execution)
        self._start = len(self._words), len(self._addresses)

    def trace(self) -> trace.Trace:
        if any(not region.placed for region in self._regions.rows):
            self.note("Tiles with no address got storage of their own: reuse was not checked.")
        manifest = trace.Manifest(
            kernel=_clip(self.kernel),
            arch=self.arch,
            lines=self._lines.rows,
            places=self._places.rows,
            regions=self._regions.rows,
            sites=self._sites.rows,
            gaps=self._gaps.rows,
            executions=self._executions,
            notes=[note[:1000] for note in self.notes][:100],
        )
        sites, ids = np.frombuffer(self._words, np.int32).reshape(-1, 2).T
        addresses = np.frombuffer(self._addresses, np.int64)
        return trace.Trace(manifest, sites.astype(np.uint16), ids, addresses)


def _clip(text: str) -> str:
    text = text.strip().encode(errors="replace").decode()
    return text if len(text) <= trace.MAX_TEXT else text[: trace.MAX_TEXT - 1] + "…"


def _touched(
    key: str, operands: Sequence[Operand], roles: str
) -> tuple[list[Operand], tuple[int, Tile] | None]:
    """The part of each operand that an op touches, and the one that its indices point into."""
    shapes = list(operands)
    if key in ("tload", "tstore") and len(shapes) >= 2:
        view, tile = (1, 0) if key == "tload" else (0, 1)
        shapes[view] = _moved(shapes[view], shapes[tile])
    if len(shapes) < 2 or not isinstance(shapes[0], Tile) or not isinstance(shapes[1], Tile):
        return shapes, None
    to, source = shapes[0], shapes[1]
    if key.startswith("tfillpad"):
        shapes[0] = to.whole()
    elif key == "timg2col":
        shapes[0] = to.compact()
    elif key.startswith(("tmatmul", "tgemv")):
        # The cube reads m x k and k x n elements packed together, whatever size was declared.
        packed = ("left", "right")
        shapes = [s.compact() if isinstance(s, Tile) and s.space in packed else s for s in shapes]
    elif key.startswith("tinsert"):
        shapes[0] = to.part(source.valid_rows, source.valid_cols)
        return shapes, (0, to)
    elif key.startswith("textract") and roles[1] == "r" and not source.boxed:
        shapes[1] = source.part(to.valid_rows, to.valid_cols)
        return shapes, (1, source)
    return shapes, None


def _moved(view: Operand, tile: Operand) -> Operand:
    """Narrow a view to what a load or store moves: each row ends with the tile's valid part."""
    if isinstance(view, Tensor) and isinstance(tile, Tile) and tile.row_major and not tile.boxed:
        *rows, cols = view.shape or (0,)
        if view.strides[-1:] == (1,) and (prod(rows), view.bits) == (tile.valid_rows, tile.bits):
            return view._replace(shape=(*rows, min(cols, tile.valid_cols)))
    return view


def _accumulation(operands: Sequence[Operand], roles: str) -> tuple[int, int] | None:
    for operand, role in zip(operands, roles, strict=True):
        if isinstance(operand, Tile) and operand.space == "acc" and role in "ru":
            rows, cols = operand.valid_rows, operand.valid_cols
            return max(0, min(rows, operand.rows)), max(0, min(cols, operand.cols))
    return None
