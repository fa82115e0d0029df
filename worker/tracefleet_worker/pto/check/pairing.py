"""Pairs each wait with its set and each get_buf with its release, and notes broken rules."""

from array import array
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from tracefleet_worker.pto.check.cells import batches
from tracefleet_worker.pto.check.tables import Action, Tables
from tracefleet_worker.pto.machine import BUFFER_IDS, EVENT_IDS
from tracefleet_worker.pto.trace import Site, Stream

NOBODY = -1
# The partner of a get_buf that has no release before it, and so passes at once.
FREE = -2

Rule = Literal[
    "double_set",
    "leftover_set",
    "out_of_range",
    "wrapped",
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


@dataclass
class Pairing:
    # For a wait, its set; for a set, its wait. The same for get_buf and rls_buf.
    partner: "array[int]"
    # For a set, the wait that must have lowered the flag by then.
    lowered_by: "array[int]"
    breaches: dict[tuple[Rule, int, int], Breach] = field(default_factory=dict)


class _Flag:
    __slots__ = ("last_set", "latest", "open", "paired", "raised")

    def __init__(self) -> None:
        # Sets that await a wait when `raised`; otherwise waits that await a set. The first
        # `paired` of them are done with. A deque would take ten times the memory.
        self.open, self.paired = array("i"), 0
        self.raised = False
        self.last_set = self.latest = NOBODY


class _Pairer:
    def __init__(self, tables: Tables, stream: Stream) -> None:
        self.manifest, self.stream = tables.manifest, stream
        blank = array("i", [NOBODY])
        self.pairing = Pairing(blank * len(stream.sites), blank * len(stream.sites))
        self.flags: defaultdict[tuple[object, ...], _Flag] = defaultdict(_Flag)
        self.held: dict[int, int] = {}
        self.released: dict[int, int] = {}

    def site(self, index: int) -> Site:
        return self.manifest.sites[int(self.stream.sites[index])]

    def breach(self, rule: Rule, at: int, other: int | None = None) -> None:
        sites, breaches = self.stream.sites, self.pairing.breaches
        key = rule, int(sites[at]), NOBODY if other is None else int(sites[other])
        if key in breaches or len(breaches) < _MAX_BREACHES:
            breaches.setdefault(key, Breach(rule, at, other)).count += 1

    def flag(self, index: int, site: Site, ident: int) -> None:
        if not 0 <= ident < EVENT_IDS:
            self.breach("out_of_range", index)
            # Keeps the number of flags small while near misses still pair up.
            ident = EVENT_IDS + ident % 64
        flag = self.flags[site.pipe, site.peer, ident, site.implicit]
        partner, raising = self.pairing.partner, site.kind == "set"
        if raising:
            if (last := flag.last_set) != NOBODY:
                self.pairing.lowered_by[index] = partner[last]
                if flag.latest == last:
                    self.breach("double_set", index, last)
                    if site.wrapped or self.site(last).wrapped:
                        self.breach("wrapped", index, last)
            flag.last_set = index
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


def pair(tables: Tables, stream: Stream) -> Pairing:
    pairer, sites = _Pairer(tables, stream), tables.manifest.sites
    paired = np.isin(tables.action, (Action.SIGNAL, Action.AWAIT))
    for part in batches(len(stream.sites)):
        chosen = part.start + np.flatnonzero(paired[stream.sites[part]])
        columns = chosen.tolist(), stream.sites[chosen].tolist(), stream.ids[chosen].tolist()
        for index, number, ident in zip(*columns, strict=True):
            site = sites[number]
            if site.kind in ("set", "wait"):
                pairer.flag(index, site, ident)
            else:
                pairer.buffer(index, site, ident)
    pairer.close()
    return pairer.pairing
