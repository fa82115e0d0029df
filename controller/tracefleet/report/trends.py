"""Lays out a history's plots. Batches are evenly spaced, and all plots share that axis."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from statistics import median
from typing import NamedTuple
from urllib.parse import urlencode

from tracefleet.answers.history.model import Change, History, Point, Series
from tracefleet.answers.summary import labels_text, number_text
from tracefleet.report.plots import evenly
from tracefleet_shared.render.charts import Axis, Event, Level, Spot, Trend
from tracefleet_shared.render.pages import tone
from tracefleet_shared.text import shortened

_TICKS = 5
# In percent of the width: a step nearer than this to the next one gets no text.
_TEXT_WIDTH = 22


class Plot(NamedTuple):
    series: Series
    chart: Trend


def comparison_link(series: Series, step: Change) -> str:
    query = urlencode({"baseline": step.baseline, "metric": series.metric})
    return f"/batches/{step.batch}?{query}"


def _value(point: Point) -> float:
    return point.value if point.adjusted is None else point.adjusted


def _range(values: Sequence[float], levels: Sequence[float]) -> tuple[float, float]:
    """Without the few wild values that would flatten all the others."""
    ordered, cut = sorted(values), len(values) // 10
    low, high = min(ordered[cut], *levels), max(ordered[-1 - cut], *levels)
    reach = 3 * (high - low)
    near = [v for v in ordered if not reach or low - reach <= v <= high + reach]
    return min(near[0], low), max(near[-1], high)


def _spot(point: Point, x: float, y: float, outside: bool) -> Spot:
    measured, adjusted = number_text(point.value), number_text(_value(point))
    words = [
        measured if measured == adjusted else f"{adjusted} (measured {measured})",
        f"{point.submitted:%Y-%m-%d %H:%M}",
        labels_text(point.labels),
        shortened(", ".join(point.hosts), 60),
    ]
    style = "warn" if outside else "quiet" if point.adjusted is None else "c0"
    return Spot(x, y, style, " · ".join(filter(None, words)), f"/batches/{point.batch}")


def _stretches(series: Series) -> Iterator[Sequence[Point]]:
    starts = {step.batch for step in series.steps}
    edges = [at for at, point in enumerate(series.points) if point.batch in starts]
    return (series.points[a:b] for a, b in pairwise([0, *edges, len(series.points)]))


def _steps(series: Series, places: Mapping[str, float]) -> Iterator[Event]:
    room = 100.0 + _TEXT_WIDTH
    for step in reversed([step for step in series.steps if step.batch in places]):
        x, title = places[step.batch], f"{step.change_text} {labels_text(step.labels)}".strip()
        text = ""
        if room - x >= _TEXT_WIDTH:
            room, text = x, shortened(title, 26)
        link = comparison_link(series, step)
        yield Event(x, tone(step.outcome), f"{step.outcome}: {title}", text, link)


def _chart(
    series: Series, places: Mapping[str, float], ticks: list[str], marks: list[Event]
) -> Trend:
    levels = [
        (places[shown[0].batch], places[shown[-1].batch], median(map(_value, stretch)))
        for stretch in _stretches(series)
        if (shown := [point for point in stretch if point.batch in places])
    ]
    points = [point for point in series.points if point.batch in places]
    low, high = _range([*map(_value, points)], [level for *_, level in levels])
    axis = Axis(low, high)
    return Trend(
        [
            _spot(p, places[p.batch], axis.at(_value(p)), not low <= _value(p) <= high)
            for p in points
        ],
        [Level(start, end, axis.at(level)) for start, end, level in levels],
        list(_steps(series, places)),
        marks,
        ticks,
        axis.ticks(),
    )


def plots(history: History, last: int, page: int, size: int) -> tuple[list[Plot], int]:
    """One page of the series that the `last` batches have, and how many those are."""
    times = {point.batch: point.submitted for series in history.series for point in series.points}
    batches = sorted(times, key=times.__getitem__)[-last:]
    places = {b: round(100 * at / max(len(batches) - 1, 1), 2) for at, b in enumerate(batches)}
    dates = [times[batch] for batch in evenly(batches, _TICKS)]
    form = "%Y-%m-%d" if len({d.date() for d in dates}) == len(dates) else "%m-%d %H:%M"
    ticks = [format(date, form) for date in dates] + [""] * (len(dates) < 2)
    texts: dict[str, list[str]] = {}
    for mark in history.marks:
        texts.setdefault(mark.batch, []).append(mark.text)
    marks = [Event(places[b], "quiet", "; ".join(texts[b])) for b in texts if b in places]
    current = [series for series in history.series if series.points[-1].batch in places]
    chosen = sorted(current, key=lambda s: not s.steps)[(page - 1) * size : page * size]
    return [Plot(s, _chart(s, places, ticks, marks)) for s in chosen], len(current)
