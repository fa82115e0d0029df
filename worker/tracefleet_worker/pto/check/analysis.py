"""Everything that replaying one execution shows."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tracefleet_worker.pto.check.cells import sorted_set
from tracefleet_worker.pto.check.dependences import Rules, dependences
from tracefleet_worker.pto.check.protocol import NOBODY, Pairing, pair
from tracefleet_worker.pto.check.replay import Replayed, replay
from tracefleet_worker.pto.check.tables import Accesses, Budget, Tables
from tracefleet_worker.pto.trace import Ints, Stream

MAX_RACES = 1_000
_MAX_EDGES = 5_000


class Access(NamedTuple):
    instruction: int
    operand: int
    address: int


@dataclass
class Race:
    """The first time that two operands of the source met unordered; in program order."""

    first: Access
    second: Access
    count: int = 0


@dataclass
class Analysis:
    stream: Stream
    pairing: Pairing
    replayed: Replayed
    # Shaped like the clocks: the last instruction on each pipe that an op needs and does follow.
    needs: Ints
    races: dict[tuple[int, int], Race] = field(default_factory=dict)
    # How often one operand of the source depends on another, early in the execution.
    edges: Counter[tuple[int, int]] = field(default_factory=Counter)


def analyse(
    tables: Tables, rules: Rules, stream: Stream, accesses: Accesses, work: Budget
) -> Analysis:
    pairing = pair(tables, stream)
    replayed = replay(tables.steps, stream.sites, pairing)
    analysis = Analysis(stream, pairing, replayed, np.full_like(replayed.clocks, NOBODY))
    row = np.full(len(stream.sites), NOBODY, np.int32)
    row[replayed.order] = np.arange(len(replayed.order), dtype=np.int32)
    row = row[accesses.instruction]
    chosen = np.argsort(row, kind="stable")[np.count_nonzero(row == NOBODY) :].astype(np.int32)
    for earlier, later in dependences(tables, accesses, chosen, work):
        _count_edges(analysis, accesses.operand[earlier[:2000]], accesses.operand[later[:2000]])
        binding = rules.need_sync(accesses.operand[earlier], accesses.operand[later])
        first, second = earlier[binding], later[binding]
        if not len(first):
            continue
        # A batch's earlier accesses are all on one pipe.
        pipe = int(tables.operand_pipe[accesses.operand[first[0]]])
        needed, rows = accesses.instruction[first], row[second]
        ordered = needed <= replayed.clocks[rows, pipe]
        np.maximum.at(analysis.needs[:, pipe], rows[ordered], needed[ordered])
        if not ordered.all():
            _note_races(analysis, accesses, first[~ordered], second[~ordered])
    in_order = sorted(analysis.races.items(), key=lambda item: (item[1].second, item[1].first))
    analysis.races = dict(in_order)
    return analysis


def _count_edges(analysis: Analysis, earlier: Ints, later: Ints) -> None:
    if len(analysis.edges) < _MAX_EDGES:
        analysis.edges.update(zip(earlier.tolist(), later.tolist(), strict=True))


def _note_races(analysis: Analysis, accesses: Accesses, one: Ints, other: Ints) -> None:
    pairs = sorted_set(np.maximum(one, other).astype(np.int64) << 32 | np.minimum(one, other))
    first, second = pairs & 0xFFFFFFFF, pairs >> 32
    keys = accesses.operand[first].astype(np.int64) << 32 | accesses.operand[second]
    _, where, counts = np.unique(keys, return_index=True, return_counts=True)
    for at, count in zip(where[:MAX_RACES], counts.tolist(), strict=False):
        a, b = (Access(*(int(column[n]) for column in accesses)) for n in (first[at], second[at]))
        key = a.operand, b.operand
        if key in analysis.races or len(analysis.races) < MAX_RACES:
            analysis.races.setdefault(key, Race(a, b)).count += count
