"""Lays out the estimated timeline as a chart with a lane for each pipe of each core."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tracefleet_shared.render.charts import Bar, Lane, Lanes
from tracefleet_worker.pto.check.analysis import Analysis
from tracefleet_worker.pto.check.findings import locate_site
from tracefleet_worker.pto.check.report.timeline import Timeline
from tracefleet_worker.pto.check.tables import LANES, Tables
from tracefleet_worker.pto.machine import PIPES

STYLES = {"S": "c7", "MTE2": "c0", "MTE1": "c6", "M": "c4", "FIX": "c3", "V": "c2", "MTE3": "c1"}
_MAX_BARS = 160
# In percent of a `wide` chart: a letter of a label, and the gap after a bar.
_LETTER, _GAP = 0.9, 0.12


class _Panel(NamedTuple):
    """A stretch of time and where it is drawn."""

    begin: int
    end: int
    x: float
    width: float

    def span(self, begin: int, end: int) -> tuple[float, float]:
        scale = self.width / max(1, self.end - self.begin)
        begin, end = max(begin, self.begin), min(end, self.end)
        return round(self.x + (begin - self.begin) * scale, 2), round((end - begin) * scale, 2)


def _panels(timeline: Timeline) -> list[_Panel]:
    """One panel, or for a long run its start and its end, at the same scale."""
    bars = _MAX_BARS * len({lane.number // LANES for lane in timeline.lanes})
    if len(timeline.ends) <= bars:
        return [_Panel(0, timeline.total, 0, 100)]
    ends = np.sort(timeline.ends)
    length = int(min(ends[bars // 4], timeline.total - ends[-bars // 4]))
    length = min(max(length, 1), timeline.total // 2)
    return [_Panel(0, length, 0, 48), _Panel(timeline.total - length, timeline.total, 52, 48)]


def _fitting(label: str, width: float) -> str:
    return label if width > _LETTER * (len(label) + 0.5) else ""


def lanes_of(tables: Tables, analysis: Analysis, timeline: Timeline) -> Lanes:
    racing = {int(tables.operand_site[operand]) for pair in analysis.races for operand in pair}
    panels, bands = _panels(timeline), []
    for panel in panels:
        for name, begin, end in timeline.phases():
            x, width = panel.span(begin, end)
            if width > 0:
                style = "faint" if name == "steady state" else ""
                bands.append(Bar(x, width, style, name, _fitting(name, width)))
    lanes = [
        Lane(name, [bar for p in panels for bar in _bars(tables, timeline, lane, p, racing)])
        for lane, name, *_ in timeline.lanes
    ]
    cut = [f"{panels[0].end:,} … {panel.begin:,}" for panel in panels[1:]]
    return Lanes(lanes, ["0", *cut, f"{timeline.total:,} cycles"], bands)


def _bars(
    tables: Tables, timeline: Timeline, lane: int, panel: _Panel, racing: set[int]
) -> Iterator[Bar]:
    own, pipe = np.flatnonzero(tables.lane[timeline.sites] == lane), PIPES[lane % LANES]
    first = int(np.searchsorted(timeline.ends[own], panel.begin, side="right"))
    previous = int(timeline.ends[own[first - 1]]) if first else None
    for op in own[first : first + 2 * _MAX_BARS]:
        begin, end, site = int(timeline.starts[op]), int(timeline.ends[op]), int(timeline.sites[op])
        if previous is not None and (gap := panel.span(previous, begin))[1] > 0:
            title = f"bubble: {pipe} idles for about {begin - previous:,} cycles"
            yield Bar(*gap, "bubble", title, top=-1, height=3)
        if begin >= panel.end:
            break
        x, width = panel.span(begin, end)
        where = locate_site(tables.manifest, tables.manifest.sites[site])
        style = STYLES[pipe] + (" outlined" if site in racing else "")
        width = round(max(width - _GAP, _GAP), 2)
        yield Bar(x, width, style, f"{where.op} at {where}", _fitting(where.op, width))
        previous = end
