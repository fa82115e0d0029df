"""Replays a trace with some of its sync changed, to learn what that sync is for."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np

from tracefleet_worker.pto.check.analysis import HORIZON, Analysis
from tracefleet_worker.pto.check.cells import batches, sorted_set
from tracefleet_worker.pto.check.counters import review
from tracefleet_worker.pto.check.replay import replay
from tracefleet_worker.pto.check.tables import (
    LANES,
    SCALAR,
    SCALAR_WRITES,
    Action,
    Budget,
    Step,
    Tables,
)

# The sites of one piece of sync in the source: a barrier, or sets and the waits that they reach.
Group = tuple[int, ...]
# New steps for sites, with pipes in place of lanes.
Change = dict[int, Step]

# Most sync proves needed early, so a trial looks at a short start before it looks at the whole.
_GLANCE = 400
_OVERHEAD = 100
_BASE_BUDGET = 400_000
# What a trial takes for each op and core.
TRIAL_BYTES = 150


class Trials:
    def __init__(self, tables: Tables, analyses: Sequence[Analysis]) -> None:
        self.tables, self.analyses = tables, analyses
        total = sum(len(analysis.run.sites) for analysis in analyses)
        self._budget = Budget(_BASE_BUDGET + 2 * total, "replayed operations")
        self.exhausted = False
        self.group_of = self._groups()
        self.groups = sorted(set(self.group_of.values()))

    def _groups(self) -> dict[int, Group]:
        """Sites join a group by pairing up, or by being instances of one source line."""
        sites, places = self.tables.manifest.sites, self.tables.manifest.places
        used = sorted({number for each in self.analyses for number in each.used.tolist()})
        own = [n for n in used if sites[n].kind in ("set", "wait", "barrier")]
        leaders = {number: number for number in own if not sites[number].implicit}

        def leader(number: int) -> int:
            while leaders[number] != number:
                leaders[number] = leaders[leaders[number]]
                number = leaders[number]
            return number

        written: dict[object, int] = {}
        twins = [
            (n, written.setdefault((s.kind, places[s.place][0], s.pipe, s.peer), n))
            for n, s in ((n, sites[n]) for n in leaders)
        ]
        for one, other in chain(twins, self._pairs()):
            if one in leaders and other in leaders:
                leaders[leader(one)] = leader(other)
        members = defaultdict(list)
        for number in sorted(leaders):
            members[leader(number)].append(number)
        return {number: group for group in map(tuple, members.values()) for number in group}

    def _pairs(self) -> Iterator[tuple[int, int]]:
        for analysis in self.analyses:
            sites, partners = (
                analysis.run.sites,
                np.frombuffer(analysis.pairing.partner, np.int32),
            )
            for part in batches(len(sites)):
                own, partner = sites[part].astype(np.int64), partners[part]
                paired = (partner >= 0) & (self.tables.action[own] == Action.AWAIT)
                keys = sorted_set(own[paired] << 32 | sites[partner[paired]])
                yield from ((key >> 32, key & 0xFFFFFFFF) for key in keys.tolist())

    def losses(
        self, change: Change, kept: Change, roughly: bool = False
    ) -> set[tuple[int, int]] | None:
        """The orders between pipes that `change` loses; None if it fails otherwise.

        `kept` holds the changes already known to be harmless. With `roughly`, only the start
        of a long execution is replayed.
        """
        if not self._afford(len(self.tables.steps) // 20 + len(kept) + 2 * len(self.analyses)):
            return None
        steps = list(self.tables.steps)
        for site, (action, pipe, other) in (kept | change).items():
            scalar = steps[site].pipe - steps[site].pipe % LANES
            steps[site] = Step(action, scalar + pipe, scalar + other)
        changed = np.zeros(len(steps), np.bool_)
        changed[list(change)] = True
        reach, whole = {}, {}
        for number, each in enumerate(self.analyses):
            if len(firsts := each.firsts[changed[each.used]]):
                start = each.run.cores[each.run.core_at(first := int(firsts.min()))].start
                reach[number] = first - start + _GLANCE
                whole[number] = max(core.end - core.start for core in each.run.cores)
        longer = [(number, length) for number, length in whole.items() if length > reach[number]]
        for number, wanted in (*reach.items(), *longer):
            analysis, length = self.analyses[number], min(wanted, whole[number], HORIZON)
            cores = len(analysis.run.cores)
            if cores > 1 and len(analysis.run.sites) > HORIZON:
                self.exhausted = True
                return None
            if not self._afford(min(cores * length, len(analysis.run.sites)) + _OVERHEAD):
                return None
            if (lost := self._lost(analysis, steps, length)) != set():
                return lost
        seen = max(reach.values() if roughly else whole.values(), default=0) <= HORIZON
        self.exhausted |= not seen
        return set() if seen else None

    def _afford(self, units: int) -> bool:
        affords = self._budget.affords(units)
        self.exhausted |= not affords
        return affords

    def _lost(
        self, analysis: Analysis, steps: list[Step], length: int
    ) -> set[tuple[int, int]] | None:
        run, before = analysis.run, analysis.replayed
        after = replay(steps, run, analysis.pairing, length)
        whole = all(length >= core.end - core.start for core in run.cores)
        needs, clocks, order = analysis.needs[: len(after.order)], after.clocks, after.order
        if not np.array_equal(order, before.order[: len(order)]):
            # A wait came before its set, so the ops ran in another order.
            known = before.order[: len(analysis.needs)]
            _, ours, theirs = np.intersect1d(known, order, return_indices=True)
            needs, clocks, order = analysis.needs[ours], clocks[theirs], order[theirs]
        targets, missed = self.tables.pipe[run.sites[order]], (needs > clocks).T
        if lost := {
            (SCALAR if entry % LANES == SCALAR_WRITES else entry % LANES, int(target))
            for entry in np.flatnonzero(missed.any(axis=1)).tolist()
            for target in np.unique(targets[missed[entry]])
        }:
            return lost
        stalls = whole and len(order) < len(before.order)
        if stalls or after.early_sets.keys() - before.early_sets.keys():
            return None
        return (
            None
            if any(review(self.tables, run, analysis.pairing.counters, after.crossings))
            else set()
        )


def without(group: Group) -> Change:
    return dict.fromkeys(group, Step(Action.SKIP))
