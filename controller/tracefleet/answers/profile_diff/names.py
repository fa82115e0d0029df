"""Recognises one function under the names that different builds and hosts give it."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from functools import lru_cache
from itertools import product
from typing import NamedTuple

from tracefleet_shared.evidence.profile import UNKNOWN, Function

_CLONE = (
    r"(?:\.(?:cold|isra|constprop|part|lto_priv|localalias|llvm|__uniq|specialized)(?:\.\d+)*)+"
)
_BUILD_MARKS = re.compile(
    rf" \[clone \.[\w.]+\]| \({_CLONE}\)|{_CLONE}$"
    # A symbol's version; Rust's hashes, in its older and newer manglings.
    r"|@@?[A-Z][\w.]*$|::h[0-9a-f]{16}\b|\[[0-9a-f]{12,16}\]"
)
# Go writes package.function, so there `.part` can be the function itself.
_GO_FUNCTION = re.compile(r"(?:main|[\w.-]+/[\w./-]+|.*\))\.(?:part|specialized)")
_LIBRARY_VERSION = re.compile(r"(?:-[\d.]+)?\.so(?:\.\d+)*$")
_GLIBC = frozenset({"libc.so", "libm.so", "libpthread.so"})
# glibc's internal aliases, and the variants that it chooses by CPU.
_GLIBC_MARKS = re.compile(
    r"^(?:__GI_)?(?:__libc_|__)?|_(?:sse\d|ssse3|avx|evex|erms|fma|asimd|sve)\w*$"
)
_V8 = re.compile(
    r"(?:JS|LazyCompile|Function|InterpretedFunction|Script|Eval):[~^+*]?'?"
    r"(?P<name>(?:[gs]et )?\S*) (?P<script>.+?)(?P<place>(?::\d+){1,2})"
)
_CPYTHON = re.compile(r"(?P<name>py::[^:]+):(?P<script>.+)")
# Modules with no names to go by are paired only if each holds this share of its side's samples.
_HEAVY = 0.05


class Names(NamedTuple):
    # For every function of either side, the one name under which it is compared.
    functions: dict[Function, Function]
    # The baseline's modules that the candidate has under another name.
    modules: dict[str, str]


@lru_cache(maxsize=1 << 16)
def plain(function: Function) -> Function:
    """A function without what changes from build to build. A script counts as a module."""
    name, module = function
    if module == "[jit]":
        # A script's folder is the run's own, and its lines move with any edit.
        if found := _V8.fullmatch(name):
            name = f"JS:{found['name'] or '(anonymous)' + found['place']}"
        elif found := _CPYTHON.fullmatch(name):
            name = found["name"]
        return Function(name, found["script"].rpartition("/")[2] if found else module)
    if not _GO_FUNCTION.fullmatch(name):
        name = _BUILD_MARKS.sub("", name) or name
    if (module := _LIBRARY_VERSION.sub(".so", module)) in _GLIBC:
        name = _GLIBC_MARKS.sub("", name) or name
    return Function(name, module)


def matched(before: Mapping[Function, int], after: Mapping[Function, int]) -> Names:
    """Each side gives its functions with their own samples."""
    ours, theirs = ({function: plain(function) for function in side} for side in (before, after))
    renamed = _renamed_modules(ours.values(), theirs.values(), _heavy(before) | _heavy(after))
    ours = {f: Function(name, renamed.get(module, module)) for f, (name, module) in ours.items()}
    moved = _moved(set(ours.values()), set(theirs.values()))
    return Names({f: moved.get(name, name) for f, name in ours.items()} | theirs, renamed)


def _heavy(side: Mapping[Function, int]) -> set[str]:
    modules = Counter[str]()
    for function, samples in side.items():
        modules[plain(function).module] += samples
    least = _HEAVY * modules.total()
    return {module for module, samples in modules.items() if samples >= least}


def _grouped(pairs: Iterable[tuple[str, str]]) -> dict[str, set[str]]:
    groups = defaultdict(set)
    for key, value in pairs:
        groups[key].add(value)
    return groups


def _renamed_modules(
    before: Iterable[Function], after: Iterable[Function], heavy: set[str]
) -> dict[str, str]:
    """Pair the modules that only one side has, those with the most names in common first."""
    ours, theirs = (_grouped((f.module, f.name) for f in side) for side in (before, after))
    gone, new = (
        sorted(module for module in one.keys() - other.keys() if not module.startswith("["))
        for one, other in ((ours, theirs), (theirs, ours))
    )

    def likeness(pair: tuple[str, str]) -> float:
        first, second = (names - {UNKNOWN} for names in (ours[pair[0]], theirs[pair[1]]))
        if first and second:
            return len(first & second) / len(first | second)
        # A stripped file has no names to go by, so it takes the largest of its kind that is left.
        same_kind = pair[0].endswith(".so") == pair[1].endswith(".so")
        return -1 / (1 + len(first | second)) if same_kind and heavy.issuperset(pair) else 0

    scores = {pair: score for pair in product(gone, new) if (score := likeness(pair))}
    renamed: dict[str, str] = {}
    for old, young in sorted(scores, key=lambda pair: -scores[pair]):
        if old not in renamed and young not in renamed.values():
            renamed[old] = young
    return renamed


def _moved(before: set[Function], after: set[Function]) -> dict[Function, Function]:
    """The names that each side has in one module only, such as after static linking."""
    # The kernel has a memcpy of its own.
    ours, theirs = (_grouped(f for f in side if f.module != "[kernel]") for side in (before, after))
    return {
        Function(name, *modules): Function(name, *theirs[name])
        for name, modules in ours.items()
        if name != UNKNOWN and len(modules) == len(theirs.get(name, ())) == 1
    }
