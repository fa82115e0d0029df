"""Replays one execution and finds its races."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tracefleet_worker.pto.check.cells import batches, cover, sorted_set
from tracefleet_worker.pto.check.dependences import Dependences, Rules
from tracefleet_worker.pto.check.pairing import NOBODY, Pairing, pair
from tracefleet_worker.pto.check.replay import Replayed, replay
from tracefleet_worker.pto.check.tables import Accesses, Action, Tables, Work
from tracefleet_worker.pto.machine import PIPES
from tracefleet_worker.pto.memory_budget import MemoryBudget
from tracefleet_worker.pto.trace import Ints, Longs, Stream

MAX_RACES = 1_000
_MAX_EDGES = 5_000
# The most instructions of an execution that a trial replays.
HORIZON = 400_000
_EXECUTION_BYTES = 4_000


class Access(NamedTuple):
    instruction: int
    operand: int
    address: int


@dataclass
class Race:
    """The first time that two operands of the source met unordered; in program order."""

    first: Access
    second: Access
    count: int


@dataclass
class Analysis:
    stream: Stream
    # The sites that run, and the instruction at which each first does.
    used: Longs
    firsts: Longs
    pairing: Pairing
    replayed: Replayed
    # Shaped like the clocks: the last instruction on each pipe that an op needs and does follow.
    # It has rows only for the ops within the horizon.
    needs: Ints
    races: dict[tuple[int, int], Race] = field(default_factory=dict)
    # How often one operand of the source depends on another, early in the execution.
    edges: Counter[tuple[int, int]] = field(default_factory=Counter)


def analyse(
    tables: Tables, rules: Rules, stream: Stream, accesses: Accesses, work: Work
) -> Analysis:
    # First, because it needs the most memory.
    cells = cover(tables, accesses, work)
    analysis = _replayed(tables, stream, work.memory)
    replayed = analysis.replayed
    for earlier, later, rows in Dependences(tables, accesses, cells, work).of(replayed.order):
        _count_edges(analysis, accesses.operand[earlier[:2000]], accesses.operand[later[:2000]])
        binding = rules.need_sync(accesses.operand[earlier], accesses.operand[later])
        first, second, row = earlier[binding], later[binding], rows[binding]
        if not len(first):
            continue
        # A batch's earlier accesses are all on one pipe.
        pipe = int(tables.operand_pipe[accesses.operand[first[0]]])
        needed = accesses.instruction[first]
        ordered = needed <= replayed.clocks[row, pipe]
        noted = ordered & (row < len(analysis.needs))
        np.maximum.at(analysis.needs[:, pipe], row[noted], needed[noted])
        if not ordered.all():
            _note_races(analysis, accesses, first[~ordered], second[~ordered])
    in_order = sorted(analysis.races.items(), key=lambda item: (item[1].second, item[1].first))
    analysis.races = dict(in_order)
    work.memory.free(cells.nbytes)
    return analysis


def _replayed(tables: Tables, stream: Stream, memory: MemoryBudget) -> Analysis:
    length = len(stream.sites)
    first = np.full(len(tables.steps), length)
    ops = 0
    for part in batches(length):
        sites = stream.sites[part]
        np.minimum.at(first, sites, part.start + np.arange(len(sites)))
        ops += int(np.count_nonzero(tables.action[sites] == Action.OP))
    used = np.flatnonzero(first < length)
    memory.keep(8 * length + 16 * len(used) + _EXECUTION_BYTES)
    memory.borrow(5 * length)
    pairing = pair(tables, stream)
    memory.keep(4 * (1 + len(PIPES)) * ops)
    replayed = replay(tables.steps, stream.sites, pairing)
    del pairing.lowered_by[HORIZON:]
    memory.free(4 * (length - len(pairing.lowered_by)))
    early = replayed.clocks[: np.count_nonzero(replayed.order < HORIZON)]
    memory.keep(early.nbytes + 200 * len(replayed.early_sets))
    return Analysis(stream, used, first[used], pairing, replayed, np.full_like(early, NOBODY))


def _count_edges(analysis: Analysis, earlier: Ints, later: Ints) -> None:
    if len(analysis.edges) < _MAX_EDGES:
        analysis.edges.update(zip(earlier.tolist(), later.tolist(), strict=True))


def _note_races(analysis: Analysis, accesses: Accesses, one: Longs, other: Longs) -> None:
    pairs = sorted_set(np.maximum(one, other) << 32 | np.minimum(one, other))
    first, second = pairs & 0xFFFFFFFF, pairs >> 32
    keys = accesses.operand[first].astype(np.int64) << 32 | accesses.operand[second]
    found = np.unique(keys, return_index=True, return_counts=True)
    for both, at, count in zip(*(each[:MAX_RACES].tolist() for each in found), strict=True):
        key = both >> 32, both & 0xFFFFFFFF
        if key in analysis.races:
            analysis.races[key].count += count
        elif len(analysis.races) < MAX_RACES:
            a, b = (Access(*(int(each[n]) for each in accesses)) for n in (first[at], second[at]))
            analysis.races[key] = Race(a, b, count)
