"""Where things go in the plots, in percent of the width. Pure; the templates draw them."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from statistics import median
from typing import NamedTuple, TypeVar

from tracefleet.answers.compare.comparison import Change
from tracefleet.answers.summary import Kind, Summary, number_text

Item = TypeVar("Item")

COLOURS = 8
_DOTS = 48
# The timeline goes back to the last pause that is longer than this, and than all since.
_PAUSE = timedelta(minutes=5)
_PREFIXES = ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k"))


class Tick(NamedTuple):
    x: float
    text: str


class Dot(NamedTuple):
    x: float
    # From 0 to 1: each host has its own height in a row.
    y: float
    colour: int
    title: str


class Strip(NamedTuple):
    label: str
    dots: list[Dot]
    median: Tick


@dataclass(frozen=True)
class MetricPlot:
    metric: str
    kind: Kind
    strips: list[Strip]
    ticks: list[Tick]
    # Whether a row has more runs than dots.
    thinned: bool


def evenly(items: Sequence[Item], most: int) -> Sequence[Item]:
    """At most `most` items, the first and the last among them."""
    if len(items) <= most:
        return items
    return [items[round(index * (len(items) - 1) / (most - 1))] for index in range(most)]


class _Axis:
    """From one round number to another."""

    def __init__(self, low: float, high: float) -> None:
        if high - low <= max(abs(high) * 1e-9, 1e-200):
            margin = abs(high) / 10 if abs(high) > 1e-100 else 1
            low, high = low - margin, high + margin
        power = 10.0 ** math.floor(math.log10((high - low) / 4))
        self._step = next(m * power for m in (1, 2, 5, 10, 20) if m * power * 4 >= high - low)
        self._first, self._last = math.floor(low / self._step), math.ceil(high / self._step)

    def x(self, value: float) -> float:
        return round(100 * (value / self._step - self._first) / (self._last - self._first), 2)

    def ticks(self) -> list[Tick]:
        size, prefix = next(((s, p) for s, p in _PREFIXES if self._step >= s), (1, ""))
        values = (index * self._step for index in range(self._first, self._last + 1))
        return [Tick(self.x(v), f"{v / size:,.10g}{prefix if v else ''}") for v in values]


def metric_plot(
    metric: str, kind: Kind, rows: Mapping[str, Sequence[Summary]], hosts: Sequence[str]
) -> MetricPlot | None:
    """A row of dots for each setting, or None if no run has a value that counts."""

    def value(run: Summary) -> float:
        return run.metrics[metric]

    def counts(run: Summary) -> bool:
        return metric in run.metrics and run.kinds[metric].controlled and abs(value(run)) < 1e150

    ranked = {
        k: runs for k, row in rows.items() if (runs := sorted(filter(counts, row), key=value))
    }
    if not ranked:
        return None
    ends = [value(runs[end]) for runs in ranked.values() for end in (0, -1)]
    axis, places = _Axis(min(ends), max(ends)), {host: n for n, host in enumerate(hosts)}

    def dot(run: Summary) -> Dot:
        place = places.get(run.host or "", 0)
        title = f"{number_text(value(run))} {kind.unit} on {run.host}, job {run.number}"
        return Dot(axis.x(value(run)), (place + 0.5) / max(len(hosts), 1), place % COLOURS, title)

    strips = []
    for label, runs in ranked.items():
        middle = median(map(value, runs))
        dots = [dot(run) for run in evenly(runs, _DOTS)]
        strips.append(Strip(label, dots, Tick(axis.x(middle), number_text(middle))))
    thinned = any(len(runs) > _DOTS for runs in ranked.values())
    return MetricPlot(metric, kind, strips, axis.ticks(), thinned)


class Whisker(NamedTuple):
    """No change is at 50."""

    change: Change
    x: float | None
    low: float | None
    high: float | None


def whiskers(changes: Sequence[Change]) -> list[Whisker]:
    """Each metric has its own scale, on which a halving and a doubling are equally long."""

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
    # The batch's, while the ledger knows it.
    name: str | None
    host: str
    operator: str
    started: datetime
    # For one that is running, now.
    ended: datetime
    outcome: str


class Bar(NamedTuple):
    attempt: Attempt
    x: float
    width: float
    colour: int


@dataclass(frozen=True)
class Timeline:
    lanes: dict[str, list[Bar]]
    ticks: list[Tick]
    # One bar of each batch.
    legend: list[Bar]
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
    lanes: dict[str, list[Bar]] = {host: [] for host in sorted({a.host for a in recent})}
    legend: dict[str, Bar] = {}
    for a in recent:
        colour = legend[a.batch].colour if a.batch in legend else len(legend) % COLOURS
        x, width = 100 * (a.started - start) / length, 100 * (a.ended - a.started) / length
        lanes[a.host].append(bar := Bar(a, round(x, 2), round(max(width, 0.2), 2), colour))
        legend.setdefault(a.batch, bar)
    ticks = [Tick(x, f"{start + length * x / 100:%H:%M:%S}") for x in range(0, 101, 25)]
    return Timeline(lanes, ticks, list(legend.values()), f"{start:%Y-%m-%d}")
