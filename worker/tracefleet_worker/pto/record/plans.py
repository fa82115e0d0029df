"""Works out, once for each distinct call, the sites and operands that record it."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, cast

from tracefleet_shared.errors import InputError
from tracefleet_worker.pto.machine import CACHE_LINE, PIPES, Arch, Core, Pipe
from tracefleet_worker.pto.record import inner_sync, ops
from tracefleet_worker.pto.record.cross_core import Doubt, Sync
from tracefleet_worker.pto.record.operands import Operand, Tensor, Tile, footprint, touched
from tracefleet_worker.pto.record.tables import Tables
from tracefleet_worker.pto.trace import CacheOp, GapKind, Kind, Mode, Region, Site

_MODES: dict[str, tuple[Mode, ...]] = {
    "r": ("read",),
    "w": ("write",),
    "s": ("scratch",),
    "u": ("read", "write"),
    "a": ("add",),
}
_PIPE = "|".join(sorted(PIPES, key=len, reverse=True))
_FLAG = re.compile(rf"({_PIPE})([>~])({_PIPE})(\d?)(\??)")
_REMOTE = "waits for a signal from outside this launch; if it comes, and what it orders, is unknown"


class Call(NamedTuple):
    """A tile op as the kernel wrote it, without addresses."""

    name: str
    place: int
    operands: tuple[Operand, ...]
    outputs: int | None = None
    # The template arguments or attributes that bear on sync; see OPTIONS in cpp/log.py.
    options: frozenset[str] = frozenset()
    core: Core = "any"
    # A role for each operand, for an op whose name does not give them.
    roles: str = ""


class Plan(NamedTuple):
    """How to record a call, however often it runs."""

    # A site and an id for each instruction.
    words: tuple[int, ...] = ()
    # For each recorded operand: which of the call's it is, the distance from its address, and a
    # mask that aligns the sum.
    operands: tuple[tuple[int, int, int], ...] = ()
    # The operand that the call's row and column point into.
    window: tuple[int, Tile] | None = None
    # It may order cores in a way that the trace does not show.
    unsure: bool = False


class Planner:
    def __init__(self, tables: Tables, arch: Arch) -> None:
        self.tables, self.arch = tables, arch

    def call(self, call: Call) -> Plan:
        key = ops.queue_move(ops.key_of(call.name), call.operands)
        if key in ops.SETTINGS:
            return Plan()
        if key == "comm_tnotify":
            site = Site(kind="op", name=call.name, place=call.place, pipe="S", notifies=True)
            return Plan((self.tables.sites.add(site), 0, *self._sync_words("|", call)))
        if key in ("comm_twait", "comm_ttest"):
            self.tables.gap("cross_core", call.name, call.place, _REMOTE)
            return Plan(unsure=True)
        if key.startswith("comm_") and key not in ops.OPS:
            return self.opaque_sync("cross_core", call.name, call.place)
        known = key in ops.OPS and call.operands
        pipe = ops.pipe_of(key, call.operands, self.arch, call.core) if known else None
        if pipe is None:
            self.tables.gap("unknown_op", call.name, call.place)
            return Plan(unsure=bool(re.search("asm|sync|flag|push|pop|call", key)))
        if "unit_flag" in call.options:
            self.tables.gap("unit_flag", call.name, call.place)
        return self._op(key, call, pipe)

    def opaque_sync(self, kind: GapKind, name: str, place: int, why: str = "") -> Plan:
        """Record sync that is not modelled as a full barrier, since it may supply any order."""
        self.tables.gap(kind, name, place, why)
        return Plan(self.inner_sync("|", name, place), unsure=True)

    def cross_core(self, name: str, place: int, steps: Iterable[Sync] | Doubt) -> Plan:
        if isinstance(steps, Doubt):
            return self.opaque_sync("cross_core", name, place, steps.why)
        words: list[int] = []
        for kind, channel, pipe, ident in steps:
            if channel and not pipe:
                return self.opaque_sync("cross_core", name, place, "names PIPE_ALL")
            site = Site(
                kind=kind, name=name, place=place, pipe=pipe, channel=channel, implicit=not channel
            )
            words += self.tables.sites.add(site), max(-(1 << 31), min(ident, (1 << 31) - 1))
        return Plan(tuple(words))

    def inner_sync(self, script: str, name: str, place: int) -> tuple[int, ...]:
        """The instructions of a script that has only flags and barriers."""
        call = Call(name, place, ())
        return tuple(n for word in script.split() for n in self._sync_words(word, call))

    def cache_site(self, name: str, place: int, cache_op: CacheOp, buffer: str = "") -> int:
        site = Site(kind="op", name=name, place=place, pipe="S", cache_op=cache_op, buffer=buffer)
        return self.tables.sites.add(site)

    def _op(self, key: str, call: Call, pipe: Pipe) -> Plan:
        roles = call.roles or ops.roles_of(key, call.operands, call.outputs)
        shapes, window = touched(key, call.operands, roles)
        use = inner_sync.Use(call.operands, roles, call.options)
        script = inner_sync.script_of(key, use, self.arch)
        if unsure := isinstance(script, inner_sync.Unknown):
            self.tables.gap("unknown_op", call.name, call.place, script.why)
        if "atomic" in call.options:
            roles = "a" + roles[1:]
        # An op on no bytes returns before its sync.
        if not isinstance(script, str) or footprint(shapes[0]) is None:
            script = f"{pipe}:*"
        words: list[int] = []
        picks: list[tuple[int, int, int]] = []
        for word in script.split():
            on, colon, chosen = word.partition(":")
            if colon:
                parts = _parts(chosen, shapes, roles, call)
                words += self._step(key, call, cast("Pipe", on), parts, picks), 0
            else:
                words += self._sync_words(word, call)
        return Plan(tuple(words), tuple(picks), window, unsure and "simt" in call.options)

    def _step(
        self,
        key: str,
        call: Call,
        pipe: Pipe,
        parts: Iterable[tuple[int, Operand, str]],
        picks: list[tuple[int, int, int]],
    ) -> int:
        """Add the site of an op's work on one pipe, and extend `picks` by its operands."""
        operands: list[tuple[int, Mode]] = []
        # An op that takes scratch in global memory flushes the cache by itself.
        flushes = key == "mgather" and len(call.operands) > 3
        through_cache = pipe == "S" and key not in ("ld_dev", "st_dev") and not flushes
        cached = False
        for number, shape, role in parts:
            if (covered := footprint(shape)) is None:
                continue
            region, shift = covered
            for mode in _MODES[role]:
                operands.append((self.tables.regions.add(region), mode))
                picks.append((number, shift, -1))
            cached |= through_cache and region.space == "gm"
            if through_cache and region.space == "gm" and role != "r":
                line = Region(space="gm", buffer=region.buffer, length=CACHE_LINE, line=True)
                # A store of up to 8 bytes is aligned, and so lies in one line.
                for end in (0,) if region.extent <= 8 else (0, region.extent - 1):
                    operands.append((self.tables.regions.add(line), "read"))
                    picks.append((number, shift + end, -CACHE_LINE))
        if len(operands) > 16:
            raise InputError(f"{call.name} has too many operands")
        site = Site(
            kind="op",
            name=call.name,
            place=call.place,
            pipe=pipe,
            operands=tuple(operands),
            accumulates=_accumulation(key, call) if pipe == "M" else None,
            pads=pipe == "MTE2" and key.startswith("tfillpad"),
            cached=cached,
            indexed=key in ("mgather", "mscatter"),
        )
        return self.tables.sites.add(site)

    def _sync_words(self, word: str, call: Call) -> tuple[int, ...]:
        """The instructions of a flag or a barrier in a script."""
        inside = Site(kind="barrier", name=call.name, place=call.place, implicit=True)
        if not (flag := _FLAG.fullmatch(word)):
            return self.tables.sites.add(inside.model_copy(update={"pipe": word[1:] or None})), 0
        source, arrow, to, ident, sometimes = flag.groups()
        fields = {
            "pipe": source,
            "peer": to,
            "shares_id": arrow == ">",
            "sometimes": bool(sometimes),
        }
        kinds: tuple[Kind, ...] = ("set", "wait")
        sites = (inside.model_copy(update=fields | {"kind": kind}) for kind in kinds)
        return tuple(n for site in sites for n in (self.tables.sites.add(site), int(ident or 0)))


def _parts(
    chosen: str, shapes: Sequence[Operand], roles: str, call: Call
) -> Iterator[tuple[int, Operand, str]]:
    """The number, shape and role of each operand that a step of a script names."""
    every = ",".join(map(str, range(len(shapes))))
    for digits, given, first in re.findall(r"(\d+)([rw]?)(!?)", chosen.replace("*", every)):
        number = int(digits)
        # Unit flags order the accumulator in hardware.
        if number >= len(shapes) or ("unit_flag" in call.options and shapes[number].space == "acc"):
            continue
        shape, role = shapes[number], given
        if first and isinstance(shape, Tile):
            shape, role = shape.part(1, 1), given or "w"
        for each in _per_vector_core(shape, call) if number == 0 else [shape]:
            yield number, each, role or roles[number]


def _per_vector_core(to: Operand, call: Call) -> list[Operand]:
    """The destination of a move from the accumulator, in each vector core that it reaches."""
    source = call.operands[min(1, len(call.operands) - 1)]
    if isinstance(to, Tensor) or isinstance(source, Tensor) or to.space != "vec":
        return [to]
    if "split_rows" in call.options:
        to = to._replace(valid_rows=min(to.valid_rows, -(-source.valid_rows // 2)))
    elif "split_cols" in call.options:
        to = to._replace(valid_cols=min(to.valid_cols, -(-source.valid_cols // 2)))
    else:
        return [to._replace(subblock=1) if "second_vector" in call.options else to]
    return [to, to._replace(subblock=1)]


def _accumulation(key: str, call: Call) -> tuple[int, int] | None:
    for operand, role in zip(
        call.operands, ops.roles_of(key, call.operands, call.outputs), strict=True
    ):
        if isinstance(operand, Tile) and operand.space == "acc" and role in "ru":
            rows, cols = operand.valid_rows, operand.valid_cols
            return max(0, min(rows, operand.rows)), max(0, min(cols, operand.cols))
    return None
