"""Pairs each wait with its set and each get_buf with its release, and notes broken rules."""

from array import array
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from tracefleet_worker.pto.check.cells import batches
from tracefleet_worker.pto.check.counters import Counters
from tracefleet_worker.pto.check.launches import Run
from tracefleet_worker.pto.check.tables import Action, Tables
from tracefleet_worker.pto.machine import BUFFER_IDS, EVENT_IDS
from tracefleet_worker.pto.trace import Site

NOBODY = -1
# The partner of a get_buf that has no release before it, and so passes at once.
FREE = -2

Rule = Literal[
    "double_set",
    "leftover_set",
    "out_of_range",
    "wrapped",
    "library_id",
    "self_flag",
    "early_notify",
    "missing_dcci",
    "no_buffer_ids",
    "buffer_out_of_range",
    "double_get",
    "release_without_get",
    "release_on_other_pipe",
    "never_released",
]
_MAX_BREACHES = 1_000


@dataclass
class Breach:
    """The first time that a pair of sites broke a rule. The numbers are of instructions."""

    rule: Rule
    at: int
    other: int | None
    count: int = 0
    ids: set[int] = field(default_factory=set)


@dataclass
class Pairing:
    # For a wait, its set; for a set, its wait. The same for get_buf and rls_buf.
    partner: "array[int]"
    # For a set, the wait that must have lowered the flag by then.
    lowered_by: "array[int]"
    counters: Counters
    breaches: dict[tuple[Rule, int, int], Breach] = field(default_factory=dict)
    # The first wait on each flag that is awaited before it is ever set.
    unprimed: list[int] = field(default_factory=list)

    def breach(self, run: Run, rule: Rule, at: int, other: int | None = None) -> None:
        key = rule, int(run.sites[at]), NOBODY if other is None else int(run.sites[other])
        if key in self.breaches or len(self.breaches) < _MAX_BREACHES:
            breach = self.breaches.setdefault(key, Breach(rule, at, other))
            breach.count += 1
            if len(breach.ids) < BUFFER_IDS:
                breach.ids.add(int(run.ids[at]))


class _Flag:
    __slots__ = ("last_set", "latest", "open", "paired", "raised")

    def __init__(self) -> None:
        # Sets that await a wait when `raised`; otherwise waits that await a set. The first
        # `paired` of them are done with. A deque would take ten times the memory.
        self.open, self.paired = array("i"), 0
        self.raised = False
        self.last_set = self.latest = NOBODY


class _Pairer:
    """Pairs the instructions of one core."""

    def __init__(self, tables: Tables, run: Run, pairing: Pairing) -> None:
        self.manifest, self.run, self.pairing = tables.manifest, run, pairing
        self.flags: defaultdict[tuple[object, ...], _Flag] = defaultdict(_Flag)
        self.held: dict[int, int] = {}
        self.released: dict[int, int] = {}

    def site(self, index: int) -> Site:
        return self.manifest.sites[int(self.run.sites[index])]

    def breach(self, rule: Rule, at: int, other: int | None = None) -> None:
        self.pairing.breach(self.run, rule, at, other)

    def flag(self, index: int, site: Site, ident: int) -> None:
        if not 0 <= ident < EVENT_IDS:
            self.breach("out_of_range", index)
            # Keeps the number of flags small while near misses still pair up.
            ident = EVENT_IDS + ident % 64
        if site.pipe == site.peer:
            # It counts once, as no prime or drain can mend it.
            if site.kind == "set" or (site.pipe, site.peer, ident, False) not in self.flags:
                self.breach("self_flag", index)
            if site.kind == "set":
                self.flags[site.pipe, site.peer, ident, False] = _Flag()
            else:
                self.pairing.partner[index] = FREE
            return
        if site.shares_id and site.kind == "set":
            theirs = self.flags.get((site.pipe, site.peer, ident, False))
            if theirs and theirs.open:
                self.breach("library_id", index, theirs.open[-1])
        flag = self.flags[site.pipe, site.peer, ident, site.implicit]
        partner, raising = self.pairing.partner, site.kind == "set"
        if raising:
            if (last := flag.last_set) != NOBODY and not site.implicit:
                self.pairing.lowered_by[index] = partner[last]
                if flag.latest == last:
                    self.breach("double_set", index, last)
                    if site.wrapped or self.site(last).wrapped:
                        self.breach("wrapped", index, last)
            flag.last_set = index
        elif flag.latest == NOBODY:
            self.pairing.unprimed.append(index)
        flag.latest = index
        if flag.open and flag.raised != raising:
            partner[index] = other = flag.open[flag.paired]
            partner[other] = index
            flag.paired += 1
            if 2 * flag.paired >= len(flag.open):
                del flag.open[: flag.paired]
                flag.paired = 0
        else:
            flag.raised = raising
            flag.open.append(index)

    def buffer(self, index: int, site: Site, ident: int) -> None:
        if self.manifest.arch != "a5":
            self.breach("no_buffer_ids", index)
        if not 0 <= ident < BUFFER_IDS:
            self.breach("buffer_out_of_range", index)
            ident = BUFFER_IDS + ident % 64
        holder = self.held.pop(ident, None)
        if site.kind == "get_buf":
            if holder is not None:
                self.breach("double_get", index, holder)
            self.held[ident] = index
            self.pairing.partner[index] = release = self.released.pop(ident, FREE)
            if release != FREE:
                self.pairing.partner[release] = index
            return
        if holder is None:
            self.breach("release_without_get", index)
        elif self.site(holder).pipe != site.pipe:
            self.breach("release_on_other_pipe", index, holder)
        self.released[ident] = index

    def close(self) -> None:
        for flag in self.flags.values():
            for index in memoryview(flag.open)[flag.paired :] if flag.raised else ():
                self.breach("leftover_set", index)
        for index in self.held.values():
            self.breach("never_released", index)


def pair(tables: Tables, run: Run, counters: Counters) -> Pairing:
    blank, sites = array("i", [NOBODY]), tables.manifest.sites
    pairing = Pairing(blank * len(run.sites), blank * len(run.sites), counters)
    paired = np.isin(tables.action, (Action.SIGNAL, Action.AWAIT, Action.SKIP))
    for core in run.cores:
        pairer, own = _Pairer(tables, run, pairing), run.sites[core.start : core.end]
        for part in batches(len(own)):
            chosen = core.start + part.start + np.flatnonzero(paired[own[part]])
            columns = chosen.tolist(), run.sites[chosen].tolist(), run.ids[chosen].tolist()
            for index, number, ident in zip(*columns, strict=True):
                site = sites[number]
                if site.kind in ("set", "wait"):
                    pairer.flag(index, site, ident)
                else:
                    pairer.buffer(index, site, ident)
        pairer.close()
    return pairing
