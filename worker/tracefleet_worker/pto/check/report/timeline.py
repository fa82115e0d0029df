"""Estimates when each op runs: as early as its sync allows, for a time set by its bytes."""

from array import array
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tracefleet_worker.pto.check.analysis import Analysis
from tracefleet_worker.pto.check.tables import LANES, Tables
from tracefleet_worker.pto.machine import PIPES, Pipe
from tracefleet_worker.pto.trace import Ints, Longs, Manifest, Site, Sites

# Cycles to start an op, and bytes per cycle of its largest operand. Round guesses, not measured.
_COSTS: dict[Pipe, tuple[int, int]] = {
    "S": (10, 8),
    "MTE2": (200, 64),
    "MTE1": (20, 256),
    "M": (20, 128),
    "FIX": (100, 128),
    "V": (20, 128),
    "MTE3": (200, 64),
}
_CHUNK = 1 << 11
# Peak memory of estimating and drawing.
BYTES_PER_OP = 60


class Usage(NamedTuple):
    number: int
    # The pipe, after its core if there are several.
    name: str
    ops: int
    busy: int
    # The idle stretches between the pipe's first op and its last.
    bubbles: int
    idle: int


@dataclass(frozen=True)
class Timeline:
    """The estimate. `sites`, `starts` and `ends` have one entry per op, in replay order."""

    sites: Sites
    starts: Longs
    ends: Longs
    lanes: list[Usage]
    # Warm-up ends when every pipe that works repeatedly has started, and drain begins when the
    # first of them is done. Between the two lies the steady state, if there is one.
    steady: tuple[int, int]
    total: int

    def phases(self) -> list[tuple[str, int, int]]:
        start, end = self.steady
        return [("warm-up", 0, start), ("steady state", start, end), ("drain", end, self.total)]


def _cost(manifest: Manifest, site: Site) -> int:
    start, rate = _COSTS[site.pipe or "S"]
    regions = (manifest.regions[number] for number, _ in site.operands)
    return start + max((min(r.length * r.runs, r.extent) for r in regions), default=0) // rate


def estimate(tables: Tables, analysis: Analysis) -> Timeline:
    sites = analysis.run.sites[analysis.replayed.order]
    manifest, pipes = tables.manifest, tables.lane[sites]
    costs = np.array([_cost(manifest, site) for site in manifest.sites], np.int64)[sites]
    ends = _ends(analysis, pipes.astype(np.int32), costs)
    starts = ends - costs
    lanes, spans = [], []
    for number in np.unique(pipes).tolist():
        began, ended = starts[pipes == number], ends[pipes == number]
        gaps = began[1:] - ended[:-1]
        busy, bubbles = int((ended - began).sum()), int(np.count_nonzero(gaps))
        name = f"{analysis.run.label(number // LANES)} {PIPES[number % LANES]}".strip()
        lanes.append(Usage(number, name, len(began), busy, bubbles, int(gaps.sum())))
        spans.append((len(began), int(began[0]), int(ended[-1])))
    most = max((count for count, _, _ in spans), default=0)
    regular = [span for span in spans if span[0] > 1 and 16 * span[0] >= most] or spans
    warm = max((began for _, began, _ in regular), default=0)
    drain = max(warm, min((ended for _, _, ended in regular), default=0))
    return Timeline(sites, starts, ends, lanes, (warm, drain), int(ends.max(initial=0)))


def _ends(analysis: Analysis, pipes: Ints, costs: Longs) -> Longs:
    order, clocks = analysis.replayed.order, analysis.replayed.clocks
    used = np.unique(pipes).tolist()
    # Ops count from 1, so that 0 stands for "none", which ended at time 0.
    ranks = {pipe: np.concatenate(([0], 1 + np.flatnonzero(pipes == pipe))) for pipe in used}
    indices = {pipe: order[ranks[pipe][1:] - 1] for pipe in used}
    ends = array("q", [0])
    end_of = ends.__getitem__
    for start in range(0, len(order), _CHUNK):
        part = slice(start, start + _CHUNK)
        # On its own pipe an op follows the one before it; elsewhere, what its clock says.
        known = (np.where(pipes[part] == p, order[part] - 1, clocks[part, p]) for p in used)
        after = [
            ranks[pipe][np.searchsorted(indices[pipe], clock, side="right")].tolist()
            for pipe, clock in zip(used, known, strict=True)
        ]
        for cost, earlier in zip(costs[part].tolist(), zip(*after, strict=True), strict=True):
            ends.append(max(map(end_of, earlier)) + cost)
    return np.frombuffer(ends, np.int64)[1:]
