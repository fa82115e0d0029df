"""Chooses the flags and barriers that order every conflict, whichever way control flows.

A flag's set and wait go in one block, the innermost that holds both ops, so no branch or trip count
can unbalance them. Each block is then walked with vector clocks, and an order that earlier edges
already imply gets no edge. Sync inside a nested region earns no credit, since it may not run.
"""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from tracefleet_worker.pto.insert.conflicts import Conflicts, Op, fewer_slots
from tracefleet_worker.pto.insert.layout import Block, Layout
from tracefleet_worker.pto.machine import PIPES, Pipe
from tracefleet_worker.pto.record.ir.module import LOOPS
from tracefleet_worker.pto.record.ir.syntax import Statement


@dataclass(eq=False)
class Edge:
    """A set after one statement and a wait before another, or a barrier if the pipes are one."""

    source: Pipe
    to: Pipe
    # None puts the set right before the wait, which is always right and never overlaps anything.
    after: Statement | None
    before: Statement
    # How many trips later the wait comes. If any, the flag is primed and drained around `loop`.
    trips: int = 0
    loop: Statement | None = None
    # How many ids it takes turns with.
    slots: int = 1


class _Need(NamedTuple):
    source: Pipe
    to: Pipe
    after: int
    before: int


def choose(conflicts: Conflicts, layout: Layout, rotate: bool) -> list[Edge]:
    """With `rotate`, ops that take turns in n slots are assumed to meet again n trips later."""
    needs: defaultdict[Block, dict[_Need, int]] = defaultdict(dict)
    adjacent: dict[tuple[Pipe, Pipe, Statement], None] = {}
    for (earlier, later), slots in conflicts.pairs.items():
        depth = _fork(earlier, later)
        a, b = earlier.path[depth], later.path[depth]
        block, repeats = layout.block[b], any(each.op in LOOPS for each in later.path[:depth])
        together = layout.block[a] is block
        if together and (layout.index[a] < layout.index[b] or block.loop):
            need = _Need(earlier.pipe, later.pipe, layout.index[a], layout.index[b])
            needs[block][need] = fewer_slots(slots, needs[block].get(need, 0))
        elif repeats:
            adjacent[earlier.pipe, later.pipe, later.path[-1]] = None
    edges = [edge for block, own in needs.items() for edge in _Walk(block, own, rotate).edges()]
    return edges + [Edge(source, to, None, before) for source, to, before in adjacent]


def _fork(a: Op, b: Op) -> int:
    """The depth at which the paths of two ops diverge."""
    parted = (n for n, (x, y) in enumerate(zip(a.path, b.path, strict=False)) if x is not y)
    return next(parted, min(len(a.path), len(b.path)) - 1)


_Clock = dict[Pipe, int]


class _Walk:
    """Goes through a block trip after trip. Time counts statements from the first trip's start."""

    def __init__(self, block: Block, needs: dict[_Need, int], rotate: bool) -> None:
        self.block, self.size = block, len(block.statements)
        loop = block.loop
        counted = loop is not None and loop.op == "scf.for" and loop.regions[0] is block.statements
        self.slots = max(1, *needs.values()) if rotate and counted else 1
        # Needs by the trip and the statement before which they must be met.
        self.due: defaultdict[tuple[int, int], list[_Need]] = defaultdict(list)
        for need, slots in needs.items():
            distance = self.slots if slots in (0, self.slots) else 1
            self.due[0 if need.after < need.before else distance, need.before].append(need)
        self.known: dict[Pipe, _Clock] = {pipe: dict.fromkeys(PIPES, -1) for pipe in PIPES}
        self.history: list[dict[Pipe, _Clock]] = []
        self.chosen: defaultdict[int, list[tuple[int, Edge]]] = defaultdict(list)

    def edges(self) -> list[Edge]:
        for trip in range(1 + max(trip for trip, _ in self.due)):
            for index in range(self.size):
                for after, edge in self.chosen[index]:
                    self._apply(edge, after + (trip - edge.trips) * self.size)
                # The latest first, since it may imply the rest; a round trip may spare a barrier.
                due = self.due.get((trip, index), [])
                for need in sorted(due, key=lambda need: (need.source == need.to, -need.after)):
                    if self.known[need.to][need.source] < need.after:
                        self._add(need, trip)
                self.history.append(dict(self.known))
        return [edge for chosen in self.chosen.values() for _, edge in chosen]

    def _add(self, need: _Need, trips: int) -> None:
        statements = self.block.statements
        edge = Edge(need.source, need.to, None, statements[need.before])
        if need.source != need.to:
            edge.after, edge.trips, edge.loop = statements[need.after], trips, self.block.loop
            # Forward flags rotate too, or a pipe that runs ahead could set one twice.
            edge.slots = trips or self.slots
        self.chosen[need.before].append((need.after, edge))
        self._apply(edge, need.after)

    def _apply(self, edge: Edge, set_at: int) -> None:
        if edge.source == edge.to:
            news = {edge.to: len(self.history) - 1}
        else:
            news = self.history[set_at][edge.source] | {edge.source: set_at}
        # The scalar unit issues every instruction, so its waits order all pipes.
        for pipe in PIPES if edge.to == "S" else (edge.to,):
            self.known[pipe] = {p: max(n, news.get(p, n)) for p, n in self.known[pipe].items()}
