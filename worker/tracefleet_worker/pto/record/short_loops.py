"""Tells whether a loop ran too briefly to show what its sync is for.

A flag that guards a tile against the next trip looks needless until a trip reuses that tile.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tracefleet_worker.pto.machine import EVENT_IDS
from tracefleet_worker.pto.trace import Manifest, Stream, Trace

MIN_TRIPS = 3
# Each slot of a rotating buffer needs an id.
_MAX_SLOTS = EVENT_IDS


class Loop(NamedTuple):
    file: str
    lines: range
    # No input can change its number of trips.
    fixed: bool


def has_short_loop(trace: Trace, loops: Sequence[Loop]) -> bool:
    """Whether a loop that is not fixed made few trips in every execution, or reused no slot."""
    short = _bodies(trace.manifest, loops)
    met, counts = set[Loop](), trace.operand_counts()
    for stream in trace.streams() if short else ():
        runs = np.bincount(stream.sites, minlength=len(counts))
        for loop, sites in list(short.items()):
            if trips := int(runs[sites].max()):
                met.add(loop)
            few = [site for site in sites if 1 < runs[site] <= _MAX_SLOTS]
            if trips >= MIN_TRIPS and (trips > _MAX_SLOTS or _reuses(trace, stream, few)):
                del short[loop]
    return not met.isdisjoint(short)


def _bodies(manifest: Manifest, loops: Sequence[Loop]) -> dict[Loop, list[int]]:
    """For each loop that is not fixed, the sites that lie in it and in no loop within it."""
    innermost: dict[tuple[str, int], Loop] = {}
    for loop in sorted(loops, key=lambda loop: -len(loop.lines)):
        innermost |= {(loop.file, line): loop for line in loop.lines}
    bodies = defaultdict(list)
    for number, site in enumerate(manifest.sites):
        frames = (manifest.lines[line] for line in manifest.places[site.place])
        around = next(filter(None, (innermost.get((f.file, f.line)) for f in frames)), None)
        if around and not around.fixed:
            bodies[around].append(number)
    return bodies


def _reuses(trace: Trace, stream: Stream, sites: list[int]) -> bool:
    """Whether each of the sites came back to an address of each tile that it writes."""
    manifest, counts = trace.manifest, trace.operand_counts()[stream.sites]
    firsts = np.cumsum(counts, dtype=np.int64) - counts
    for site in sites:
        starts = firsts[stream.sites == site]
        for offset, (region, mode) in enumerate(manifest.sites[site].operands):
            is_tile = mode == "write" and manifest.regions[region].space != "gm"
            if is_tile and len(np.unique(stream.addresses[starts + offset])) == len(starts):
                return False
    return True
