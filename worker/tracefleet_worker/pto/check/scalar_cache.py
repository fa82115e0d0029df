"""When the scalar unit's accesses to global memory take effect, given each core's data cache.

A load sees memory as it was when its line was fetched. A store reaches memory, with all of its
line, at any time until dcci and then dsb have run. Pointer arguments are taken to start a line.
"""

from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np

from tracefleet_worker.pto.check.launches import Run
from tracefleet_worker.pto.check.tables import READ, Accesses, Tables, Work
from tracefleet_worker.pto.machine import CACHE_LINE
from tracefleet_worker.pto.trace import Ints

NEVER = np.iinfo(np.int32).max
# An access to more lines than this counts as one to all of its buffer.
_MAX_LINES = 1_024
_ALL_LINES = None


class CacheTimes(NamedTuple):
    """For each access, the number of an instruction."""

    # A cached load: the one that fetched its oldest line. Any other access: its own.
    fetched: Ints
    # A cached store: the dcci that wrote it back, and the dsb after that. Any other access: -1.
    flushed: Ints
    synced: Ints


class _Cache:
    """One core's cache. A line is known by its buffer and its number."""

    def __init__(self, times: CacheTimes) -> None:
        self.times = times
        self.fetched: defaultdict[str, dict[int | None, int]] = defaultdict(dict)
        self.dirty: defaultdict[tuple[str, int | None], list[int]] = defaultdict(list)
        self.dirty_lines: Counter[int] = Counter()
        self.unsynced: list[int] = []

    def touch(
        self, index: int, access: int, buffer: str, lines: range, reads: bool, holds: bool
    ) -> None:
        """`holds` is for a store, and for the rest of the line that is written back with it."""
        fetched = self.fetched[buffer]
        keys: list[int | None] = list(lines) if len(lines) <= _MAX_LINES else [_ALL_LINES]
        oldest = min(fetched.setdefault(line, index) for line in keys)
        if keys == [_ALL_LINES]:
            oldest = next(iter(fetched.values()))
        if reads:
            self.times.fetched[access] = min(oldest, fetched.get(_ALL_LINES, oldest))
        if holds:
            self.times.flushed[access] = self.times.synced[access] = NEVER
            self.dirty_lines[access] = len(keys)
            for line in keys:
                self.dirty[buffer, line].append(access)

    def flush(self, index: int, buffer: str, line: int | None) -> None:
        self.fetched[buffer].pop(line, None)
        for access in self.dirty.pop((buffer, line), ()):
            self.dirty_lines[access] -= 1
            if not self.dirty_lines[access]:
                del self.dirty_lines[access]
                self.times.flushed[access] = index
                self.unsynced.append(access)

    def flush_all(self, index: int) -> None:
        for key in list(self.dirty):
            self.flush(index, *key)
        self.fetched.clear()

    def sync(self, index: int) -> None:
        self.times.synced[self.unsynced] = index
        self.unsynced.clear()


def cache_times(tables: Tables, run: Run, accesses: Accesses, work: Work) -> CacheTimes | None:
    """None if no access goes through a cache."""
    if not tables.cached.any() or not (count := int(np.count_nonzero(tables.cached[run.sites]))):
        return None
    sites, regions = tables.manifest.sites, tables.manifest.regions
    work.memory.borrow(12 * len(accesses.operand) + 600 * count)
    never = np.full(len(accesses.operand), -1, np.int32)
    times = CacheTimes(accesses.instruction.copy(), never, never.copy())
    relevant = tables.cached | np.array([bool(site.cache_op) for site in sites], np.bool_)
    for core in run.cores:
        cache = _Cache(times)
        chosen = core.start + np.flatnonzero(relevant[run.sites[core.start : core.end]])
        firsts = np.searchsorted(accesses.instruction, chosen)
        for index, first in zip(chosen.tolist(), firsts.tolist(), strict=True):
            site = sites[int(run.sites[index])]
            if site.cache_op == "line":
                cache.flush(index, site.buffer, int(run.ids[index]))
            elif site.cache_op:
                (cache.flush_all if site.cache_op == "all" else cache.sync)(index)
            for access, (number, _) in enumerate(site.operands, first):
                if (region := regions[number]).space != "gm":
                    continue
                start = int(accesses.address[access])
                lines = range(start // CACHE_LINE, (start + region.extent - 1) // CACHE_LINE + 1)
                work.spend(10 + 5 * min(len(lines), _MAX_LINES))
                work.memory.borrow(300 * (len(cache.dirty) + len(cache.fetched[region.buffer])))
                reads = bool(tables.operand_mode[accesses.operand[access]] == READ)
                cache.touch(index, access, region.buffer, lines, reads, region.line or not reads)
    return times
