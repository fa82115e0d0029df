"""Gives each edge its event ids and writes its lines, with priming and draining."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from tracefleet_shared.errors import InputError
from tracefleet_worker.pto.insert.edges import Edge
from tracefleet_worker.pto.insert.edits import Edits, Order
from tracefleet_worker.pto.insert.layout import Layout
from tracefleet_worker.pto.machine import EVENT_IDS, Pipe
from tracefleet_worker.pto.record.ir.control import loop_header
from tracefleet_worker.pto.record.ir.module import CALLS
from tracefleet_worker.pto.record.ir.syntax import Statement
from tracefleet_worker.pto.trace import Trace

Flag = tuple[Pipe | None, Pipe | None, int]
PipePairs = frozenset[tuple[Pipe, Pipe]]


class _Life(NamedTuple):
    """The range of text in which an id is in use."""

    start: int
    end: int
    function: Statement
    spans_call: bool

    def meets(self, other: "_Life") -> bool:
        if self.function is not other.function:
            return self.spans_call or other.spans_call
        return self.start <= other.end and other.start <= self.end


def flags_in(trace: Trace) -> set[Flag]:
    """The flags that the kernel uses already, itself or inside the library's ops."""
    sites = trace.manifest.sites
    flagged = [
        n for n, site in enumerate(sites) if site.peer and (site.shares_id or not site.implicit)
    ]
    return {
        (sites[number].pipe, sites[number].peer, ident)
        for number in flagged
        for ident in set(trace.ids[trace.sites == number].tolist())
    }


class Events:
    def __init__(self, layout: Layout, edits: Edits, used: set[Flag], reuse: bool) -> None:
        self.layout, self.edits, self.used, self.reuse = layout, edits, used, reuse
        self._calls = [statement.start for statement in layout.block if statement.op in CALLS]
        self._lives: defaultdict[Flag, list[_Life]] = defaultdict(list)
        self._indices: dict[tuple[Statement, int, int], str] = {}
        self._fences: set[tuple[Pipe, Pipe, Statement]] = set()

    def write(self, edges: Iterable[Edge], fenced: PipePairs) -> None:
        """An edge between the pipes of a `fenced` pair gets a flag there and back."""
        for edge in sorted(map(self._hoisted, edges), key=lambda edge: self._life(edge).start):
            one_way = edge.after and (edge.source, edge.to) not in fenced
            first = self._take(edge) if one_way else None
            if first is None:
                self._fence(edge)
            else:
                self._flag(edge, first)

    def _hoisted(self, edge: Edge) -> Edge:
        """Prime outside all enclosing loops, so that a prime cannot overtake the last drain."""
        if edge.slots == 1 and not self.reuse:
            while edge.loop and (outer := self.layout.block[edge.loop].loop):
                edge.loop = outer
        return edge

    def _life(self, edge: Edge) -> _Life:
        start, end = (edge.after.end if edge.after else edge.before.start), edge.before.start
        if edge.loop and (edge.trips or edge.slots > 1):
            start, end = edge.loop.start, edge.loop.end
        spans_call = any(start <= call < end for call in self._calls)
        return _Life(start, end, self.layout.block[edge.before].function, spans_call)

    def _ids(self, edge: Edge) -> list[int]:
        # Library ops use id 0 between the scalar unit and other pipes.
        ids = range("S" in (edge.source, edge.to), EVENT_IDS)
        free = [ident for ident in ids if (edge.source, edge.to, ident) not in self.used]
        if not free:
            raise InputError(f"the kernel's own sync leaves no id for {edge.source}→{edge.to}")
        return free

    def _take(self, edge: Edge) -> int | None:
        """The first of the edge's consecutive ids; the last id of all is kept for fences."""
        life = self._life(edge)
        lives = {ident: self._lives[edge.source, edge.to, ident] for ident in self._ids(edge)[:-1]}
        free = [ident for ident, others in lives.items() if not any(map(life.meets, others))]
        free = [ident for ident in free if self.reuse or not lives[ident]]
        runs = [first for first in free if all(first + n in free for n in range(edge.slots))]
        if not runs:
            return None
        # The id that has been free longest is the least likely to be still in flight.
        first = min(runs, key=lambda ident: max((other.end for other in lives[ident]), default=0))
        for ident in range(first, first + edge.slots):
            lives[ident].append(life)
        return first

    def _fence(self, edge: Edge) -> None:
        """A barrier, or a flag there and back: each half makes it safe to set the other again."""
        one, other = sorted((edge.source, edge.to))
        if (one, other, edge.before) in self._fences:
            return
        self._fences.add((one, other, edge.before))
        if one == other:
            self.edits.before(edge.before, Order.FENCE, f"pto.barrier <PIPE_{one}>")
            return
        for half in (Edge(one, other, None, edge.before), Edge(other, one, None, edge.before)):
            for verb in ("set", "wait"):
                self.edits.before(edge.before, Order.FENCE, _line(verb, half, self._ids(half)[-1]))

    def _flag(self, edge: Edge, first: int) -> None:
        assert edge.after
        ident = (
            self._rotating(edge.loop, edge.slots, first) if edge.loop and edge.slots > 1 else first
        )
        self.edits.after(edge.after, Order.SIGNAL, _line("set", edge, ident))
        self.edits.before(edge.before, Order.WAIT, _line("wait", edge, ident))
        if edge.loop and edge.trips:
            for each in range(first, first + edge.slots):
                self.edits.before(edge.loop, Order.PRIME, _line("set", edge, each))
                self.edits.after(edge.loop, Order.DRAIN, _line("wait", edge, each))

    def _rotating(self, loop: Statement, slots: int, first: int) -> str:
        """The name of `first + trip % slots`, computed at the top of the loop's body."""
        if known := self._indices.get((loop, slots, first)):
            return known

        def value(expression: str) -> str:
            name = self.edits.name()
            self.edits.before(loop.regions[0][0], Order.INDEX, f"{name} = arith.{expression}")
            return name

        if first:
            turn, base = self._rotating(loop, slots, 0), value(f"constant {first} : index")
            name = value(f"addi {turn}, {base} : index")
        else:
            index, start, _, step = loop_header(loop)
            type_ = loop.after(":") or "index"
            trip = value(f"divui {value(f'subi {index}, {start} : {type_}')}, {step} : {type_}")
            if type_ != "index":
                trip = value(f"index_cast {trip} : {type_} to index")
            name = value(f"remui {trip}, {value(f'constant {slots} : index')} : index")
        self._indices[loop, slots, first] = name
        return name


def _line(verb: str, edge: Edge, ident: int | str) -> str:
    pipes = f"<PIPE_{edge.source}>, <PIPE_{edge.to}>"
    if isinstance(ident, str):
        return f"pto.{verb}_flag_dyn[{pipes}, {ident}]"
    return f"pto.{verb}_flag[{pipes}, <EVENT_ID{ident}>]"
