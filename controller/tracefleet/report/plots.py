"""Lays out the plots of a batch and the lab's timeline for the shared chart macros."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from statistics import median
from typing import NamedTuple, TypeVar
from urllib.parse import quote

from tracefleet.answers.compare.comparison import Change
from tracefleet.answers.summary import Kind, Summary, number_text
from tracefleet_shared.render.charts import Axis, Bar, Dot, Lane, Lanes, Mark, Strip, colour
from tracefleet_shared.spec.syntax.units import show_seconds

Item = TypeVar("Item")

_DOTS = 48
# The timeline starts after the last pause that outlasts both this and all that has run since.
_PAUSE = timedelta(minutes=5)


@dataclass(frozen=True)
class MetricPlot:
    metric: str
    kind: Kind
    strips: list[Strip]
    ticks: list[str]
    # Whether a row has more runs than dots.
    thinned: bool


def evenly(items: Sequence[Item], most: int) -> Sequence[Item]:
    """Pick at most `most` evenly spaced items, including the first and the last."""
    if len(items) <= most:
        return items
    return [items[round(index * (len(items) - 1) / (most - 1))] for index in range(most)]


def is_plotted(run: Summary, metric: str) -> bool:
    value = run.metrics.get(metric)
    return value is not None and run.kinds[metric].controlled and abs(value) < 1e150


def metric_plot(
    metric: str, kind: Kind, rows: Mapping[str, Sequence[Summary]], hosts: Sequence[str]
) -> MetricPlot | None:
    """A row of dots for each setting, or None if no run has a value that counts."""

    def value(run: Summary) -> float:
        return run.metrics[metric]

    def counts(run: Summary) -> bool:
        return is_plotted(run, metric)

    ranked = {
        k: runs for k, row in rows.items() if (runs := sorted(filter(counts, row), key=value))
    }
    if not ranked:
        return None
    ends = [value(runs[end]) for runs in ranked.values() for end in (0, -1)]
    axis, places = Axis(min(ends), max(ends)), {host: n for n, host in enumerate(hosts)}

    def dot(run: Summary) -> Dot:
        place = places.get(run.host or "", 0)
        title = f"{number_text(value(run))} {kind.unit} on {run.host}, job {run.number}"
        return Dot(axis.at(value(run)), (place + 0.5) / max(len(hosts), 1), colour(place), title)

    strips = []
    for label, runs in ranked.items():
        middle = median(map(value, runs))
        dots = [dot(run) for run in evenly(runs, _DOTS)]
        strips.append(Strip(label, dots, Mark(axis.at(middle), number_text(middle))))
    thinned = any(len(runs) > _DOTS for runs in ranked.values())
    return MetricPlot(metric, kind, strips, axis.ticks(), thinned)


class Whisker(NamedTuple):
    """A change and its interval, in percent of the width. No change is at 50."""

    change: Change
    x: float | None
    low: float | None
    high: float | None


def whiskers(changes: Sequence[Change]) -> list[Whisker]:
    """Place each change on its metric's own scale, where halving and doubling are equally long."""

    def lengths(c: Change) -> list[float | None]:
        ends = (c.change, c.low, c.high)
        return [math.log1p(max(v, -1 + 1e-15)) if v is not None and c.relative else v for v in ends]

    reach: dict[tuple[str, bool], float] = defaultdict(float)
    for c in changes:
        longest = max(abs(length or 0) for length in lengths(c))
        reach[c.metric, c.relative] = max(reach[c.metric, c.relative], longest)

    def place(c: Change, length: float | None) -> float | None:
        scale = reach[c.metric, c.relative] or 1
        return None if length is None else round(50 + 46 * length / scale, 2)

    return [Whisker(c, *(place(c, length) for length in lengths(c))) for c in changes]


@dataclass(frozen=True)
class Attempt:
    run: str
    batch: str
    # The batch's name, while the ledger holds it.
    name: str | None
    host: str
    operator: str
    started: datetime
    # The present time, if it is still running.
    ended: datetime
    outcome: str


@dataclass(frozen=True)
class Timeline:
    chart: Lanes
    # Each batch's style, and its first attempt.
    legend: list[tuple[str, Attempt]]
    day: str


def _since_last_pause(attempts: Iterable[Attempt]) -> list[Attempt]:
    recent: list[Attempt] = []
    for attempt in sorted(attempts, key=lambda attempt: attempt.ended, reverse=True):
        start = min((later.started for later in recent), default=attempt.ended)
        if recent and start - attempt.ended > max(_PAUSE, recent[0].ended - start):
            break
        recent.append(attempt)
    return recent[::-1]


def timeline(attempts: Iterable[Attempt]) -> Timeline | None:
    if not (recent := _since_last_pause(attempts)):
        return None
    start = min(attempt.started for attempt in recent)
    length = max(recent[-1].ended - start, timedelta(seconds=4))
    lanes = {host: Lane(host, []) for host in sorted({a.host for a in recent})}
    legend: dict[str, tuple[str, Attempt]] = {}
    for a in recent:
        style, _ = legend.setdefault(a.batch, (colour(len(legend)), a))
        style += " run going" if a.outcome == "running" else " run"
        x, took = round(100 * (a.started - start) / length, 2), a.ended - a.started
        title = f"{a.name or a.batch} by {a.operator}: {a.run}, {a.outcome}, "
        title += show_seconds(took.total_seconds())
        width = round(max(100 * took / length, 0.2), 2)
        lanes[a.host].bars.append(bar := Bar(x, width, style, title, link=f"/jobs/{quote(a.run)}"))
        if a.outcome not in ("succeeded", "running"):
            lanes[a.host].bars.append(bar._replace(style="bad", top=11, height=3))
    ticks = [f"{start + length * quarter / 4:%H:%M:%S}" for quarter in range(5)]
    return Timeline(Lanes([*lanes.values()], ticks), [*legend.values()], f"{start:%Y-%m-%d}")
