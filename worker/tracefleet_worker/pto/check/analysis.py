"""Replays one run and finds its races."""

from collections import Counter
from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np

from tracefleet_worker.pto.check.cells import Cells, batches, sorted_set
from tracefleet_worker.pto.check.counters import pair_counters, review
from tracefleet_worker.pto.check.dependences import Dependences, Rules
from tracefleet_worker.pto.check.launches import Run
from tracefleet_worker.pto.check.pairing import NOBODY, Pairing, pair
from tracefleet_worker.pto.check.replay import Replayed, replay
from tracefleet_worker.pto.check.scalar_cache import NEVER, CacheTimes, cache_times
from tracefleet_worker.pto.check.tables import (
    LANES,
    READ,
    SCALAR,
    Access,
    Accesses,
    Action,
    Tables,
    Work,
)
from tracefleet_worker.pto.trace import Ints, Longs

MAX_RACES = 1_000
_MAX_EDGES = 5_000
# The most instructions of a run that a trial replays.
HORIZON = 400_000
_EXECUTION_BYTES = 4_000


class Lack(IntEnum):
    """What two accesses lack, so that the later one may miss the earlier."""

    NOTHING = 0
    ORDER = 1
    # A dcci after the earlier one, which is a scalar store; a dsb after that dcci.
    FLUSH = 2
    DSB = 3
    # A dcci before the later one, whose line may have been fetched too early.
    INVALIDATE = 4


@dataclass
class Race:
    """The first unordered meeting of two operands of the source, in the order they were meant."""

    first: Access
    second: Access
    count: int
    lack: Lack
    # No dcci ever writes back the first access, which is a scalar store.
    unflushed: bool = False


@dataclass
class Analysis:
    run: Run
    # The sites that run, and the instruction at which each first does.
    used: Longs
    firsts: Longs
    pairing: Pairing
    replayed: Replayed
    # Shaped like the clocks: the last instruction on each lane that an op needs and does follow.
    # It has rows only for the ops within the horizon.
    needs: Ints
    races: dict[tuple[int, int], Race] = field(default_factory=dict)
    # How often one operand of the source depends on another, early in the run.
    edges: Counter[tuple[int, int]] = field(default_factory=Counter)
    # Data passes through a scalar cache, which `needs` does not describe.
    uses_cache: bool = False


class _Order:
    """Tells what pairs of accesses lack."""

    def __init__(self, tables: Tables, analysis: Analysis, accesses: Accesses, work: Work) -> None:
        self.tables, self.analysis, self.accesses = tables, analysis, accesses
        self.times = cache_times(tables, analysis.run, accesses, work)
        self.nbytes = 12 * len(accesses.operand) + 4 * len(analysis.run.sites) if self.times else 0
        work.memory.keep(self.nbytes)
        if self.times:
            order = analysis.replayed.order
            self.row_of = np.zeros(len(analysis.run.sites), np.int32)
            self.row_of[order] = np.arange(len(order))

    def lacks(self, first: Longs, second: Longs, row: Longs) -> Longs:
        """The earlier accesses are all on one lane. Those in order are noted as needs."""
        tables, analysis, clocks = self.tables, self.analysis, self.analysis.replayed.clocks
        earlier, later = self.accesses.operand[first], self.accesses.operand[second]
        lane, needed = int(tables.operand_lane[earlier[0]]), self.accesses.instruction[first]
        entry = tables.operand_entry[earlier]
        if lane % LANES == SCALAR:
            # Global memory is published by dcci and dsb; a flag from S is for the core's own pipes.
            elsewhere = tables.operand_lane[later] // LANES != lane // LANES
            direct = (elsewhere & tables.operand_in_gm[earlier]) | tables.operand_is_line[earlier]
            entry = np.where(direct, lane, entry)
        ordered = needed <= clocks[row, entry]
        noted = ordered & (row < len(analysis.needs))
        np.maximum.at(analysis.needs, (row[noted], entry[noted]), needed[noted])
        if not self.times:
            return np.where(ordered, Lack.NOTHING, Lack.ORDER)
        cached = tables.cached[tables.operand_site]
        analysis.uses_cache |= bool(cached[earlier].any() or cached[later].any())
        at_fetch = self.row_of[self.times.fetched[second]]
        lacks = {
            Lack.ORDER: ~ordered,
            Lack.FLUSH: self.times.flushed[first] > clocks[row, lane],
            Lack.INVALIDATE: np.maximum(needed, self.times.flushed[first]) > clocks[at_fetch, lane],
            Lack.DSB: self.times.synced[first] > clocks[at_fetch, lane],
        }
        return np.select(list(lacks.values()), list(lacks), Lack.NOTHING)


def analyse(
    tables: Tables, rules: Rules, run: Run, accesses: Accesses, cells: Cells, work: Work
) -> Analysis:
    analysis = _replayed(tables, run, work)
    order = _Order(tables, analysis, accesses, work)
    for earlier, later, rows in Dependences(tables, accesses, cells, work).of(
        analysis.replayed.order
    ):
        _count_edges(analysis, accesses.operand[earlier[:2000]], accesses.operand[later[:2000]])
        one, other = accesses.operand[earlier], accesses.operand[later]
        binding = rules.need_sync(one, other)
        if analysis.pairing.counters.unsure:
            binding &= tables.operand_lane[one] // LANES == tables.operand_lane[other] // LANES
        first, second, row = earlier[binding], later[binding], rows[binding]
        if not len(first):
            continue
        lacks = order.lacks(first, second, row)
        for lack in np.unique(lacks[lacks > 0]).tolist():
            _note_races(analysis, accesses, first[lacks == lack], second[lacks == lack], Lack(lack))
    in_order = sorted(analysis.races.items(), key=lambda item: (item[1].second, item[1].first))
    analysis.races = dict(in_order)
    if len(run.cores) > 1:
        _orient_races(tables, analysis, accesses, work)
    if order.times:
        never = set(accesses.instruction[order.times.flushed == NEVER].tolist())
        for race in analysis.races.values():
            race.unflushed = race.first.instruction in never
    _check_notifies(tables, analysis, accesses, order.times)
    work.memory.free(order.nbytes)
    return analysis


def _replayed(tables: Tables, run: Run, work: Work) -> Analysis:
    length, memory, width = len(run.sites), work.memory, LANES * len(run.cores)
    first = np.full(len(tables.steps), length)
    ops = crossings = 0
    for part in batches(length):
        sites = run.sites[part]
        np.minimum.at(first, sites, part.start + np.arange(len(sites)))
        ops += int(np.count_nonzero(tables.action[sites] == Action.OP))
        crossings += int(np.isin(tables.action[sites], (Action.SEND, Action.RECEIVE)).sum())
    used = np.flatnonzero(first < length)
    memory.keep(8 * length + 16 * len(used) + _EXECUTION_BYTES * len(run.cores))
    memory.borrow(5 * length)
    pairing = pair(tables, run, pair_counters(tables, run, work))
    memory.keep(4 * (1 + width) * ops)
    memory.borrow(crossings * (200 + 8 * width))
    replayed = replay(tables.steps, run, pairing)
    pairing.counters.problems += review(tables, run, pairing.counters, replayed.crossings)
    replayed.crossings.clear()
    del pairing.lowered_by[HORIZON:]
    memory.free(4 * (length - len(pairing.lowered_by)))
    # The cores take turns, so the start of a long run is no range of instructions.
    horizon = HORIZON if len(run.cores) == 1 or length <= HORIZON else 0
    early = replayed.clocks[: np.count_nonzero(replayed.order < horizon)]
    memory.keep(early.nbytes + 200 * len(replayed.early_sets))
    return Analysis(run, used, first[used], pairing, replayed, np.full_like(early, NOBODY))


def _count_edges(analysis: Analysis, earlier: Ints, later: Ints) -> None:
    if len(analysis.edges) < _MAX_EDGES:
        analysis.edges.update(zip(earlier.tolist(), later.tolist(), strict=True))


def _note_races(
    analysis: Analysis, accesses: Accesses, one: Longs, other: Longs, lack: Lack
) -> None:
    if lack == Lack.ORDER:
        one, other = np.minimum(one, other), np.maximum(one, other)
    pairs = sorted_set(other << 32 | one)
    first, second = pairs & 0xFFFFFFFF, pairs >> 32
    keys = accesses.operand[first].astype(np.int64) << 32 | accesses.operand[second]
    found = np.unique(keys, return_index=True, return_counts=True)
    for both, at, count in zip(*(each[:MAX_RACES].tolist() for each in found), strict=True):
        key = both >> 32, both & 0xFFFFFFFF
        race = Race(accesses.at(first[at]), accesses.at(second[at]), count, lack)
        if known := analysis.races.get(key):
            # A missing dsb is only a doubt, so it must not stand for a fault.
            race.count += known.count
            known.count = race.count
            analysis.races[key] = race if known.lack == Lack.DSB != lack else known
        elif len(analysis.races) < MAX_RACES:
            analysis.races[key] = race


def _orient_races(tables: Tables, analysis: Analysis, accesses: Accesses, work: Work) -> None:
    """Two cores have no program order. Take the nth read of an address to want its nth write."""
    run = analysis.run

    def turn(access: Access) -> tuple[int, bool]:
        start = run.cores[run.core_at(access.instruction)].start
        before = slice(*np.searchsorted(accesses.instruction, (start, access.instruction)).tolist())
        work.spend((before.stop - before.start) // 64)
        others = accesses.operand[before][accesses.address[before] == access.address]
        mode, memory = tables.operand_mode, tables.operand_memory
        alike = (mode[others] == mode[access.operand]) & (memory[others] == memory[access.operand])
        return int(alike.sum()), bool(mode[access.operand] == READ)

    for race in analysis.races.values():
        apart = run.core_at(race.first.instruction) != run.core_at(race.second.instruction)
        if apart and race.lack == Lack.ORDER and turn(race.first) > turn(race.second):
            race.first, race.second = race.second, race.first


def _check_notifies(
    tables: Tables, analysis: Analysis, accesses: Accesses, times: CacheTimes | None
) -> None:
    """A signal to another device must follow the end of its core's stores, and their dcci."""
    run, (order, clocks) = analysis.run, (analysis.replayed.order, analysis.replayed.clocks)
    notifies = np.array([site.notifies for site in tables.manifest.sites], np.bool_)
    if not notifies[analysis.used].any():
        return
    stores = np.zeros(len(notifies), np.bool_)
    stores[tables.operand_site[tables.operand_in_gm & (tables.operand_mode != READ)]] = True
    rows = np.flatnonzero(notifies[run.sites[order]])
    for lane in np.unique(tables.lane[stores & (tables.pipe != SCALAR)]).tolist():
        own = np.flatnonzero((stores & (tables.lane == lane))[run.sites])
        mine = rows[tables.lane[run.sites[order[rows]]] // LANES == lane // LANES]
        last = np.concatenate(([NOBODY], own))[np.searchsorted(own, order[mine])]
        for row, store in zip(mine.tolist(), last.tolist(), strict=True):
            if store > clocks[row, lane]:
                analysis.pairing.breach(run, "early_notify", int(order[row]), store)
            elif row < len(analysis.needs):
                analysis.needs[row, lane] = max(store, analysis.needs[row, lane])
    if times:
        # Each core's instructions lie together, so the next signal is its own if it has one.
        signals = np.append(np.sort(order[rows]), len(run.sites))
        dirty = np.flatnonzero(times.flushed >= 0)
        following = signals[np.searchsorted(signals, accesses.instruction[dirty])]
        late = (following < len(run.sites)) & (times.flushed[dirty] > following)
        for access, signal in zip(dirty[late].tolist(), following[late].tolist(), strict=True):
            store = int(accesses.instruction[access])
            if run.core_at(store) == run.core_at(signal):
                analysis.pairing.breach(run, "missing_dcci", signal, store)
