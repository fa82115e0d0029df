"""Lays out a metric against a numeric parameter, with a line for each setting of the others."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from tracefleet.answers.compare.sides import by_setting
from tracefleet.answers.summary import Kind, Summary, number_text, setting_text
from tracefleet.report.plots import evenly, is_plotted
from tracefleet_shared.render.charts import Axis, Curve, Curves, Knot, LogAxis, colour

_LEAST_VALUES, _MOST_VALUES, _MOST_LINES = 3, 100, 8
# Values that span this factor get a logarithmic axis.
_WIDE = 16


@dataclass(frozen=True)
class Scaling:
    metric: str
    kind: Kind
    parameter: str
    chart: Curves
    logarithmic: bool
    # The settings that have no line.
    hidden: int


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e150


def scaled_parameter(
    runs: Sequence[Summary], names: Sequence[str], liked: str | None
) -> str | None:
    """`liked` if it can make a curve, or else the numeric parameter with the most values."""
    sizes = {
        name: len(values)
        for name in names
        if len(values := {run.params.get(name) for run in runs}) >= _LEAST_VALUES
        and all(map(_is_number, values))
    }
    return liked if liked in sizes else max(sizes, key=sizes.__getitem__, default=None)


def scaling(
    metric: str, kind: Kind, parameter: str, others: Sequence[str], runs: Sequence[Summary]
) -> Scaling | None:
    settings = by_setting((run for run in runs if is_plotted(run, metric)), others)
    lines = {
        setting_text(dict(zip(others, key, strict=True))): [
            (float(x or 0), sorted(run.metrics[metric] for run in at))
            for (x,), at in evenly([*by_setting(group, [parameter]).items()], _MOST_VALUES)
        ]
        for key, group in [*settings.items()][:_MOST_LINES]
    }
    if all(len(points) < _LEAST_VALUES for points in lines.values()):
        return None
    xs = sorted({x for points in lines.values() for x, _ in points})
    ys = [values[end] for points in lines.values() for _, values in points for end in (0, -1)]
    wide = xs[0] > 1e-150 and xs[-1] >= _WIDE * xs[0]
    base = 2 if wide and all(math.log2(x).is_integer() for x in xs) else 10
    across = LogAxis(xs[0], xs[-1], base) if wide else Axis(xs[0], xs[-1])
    up = Axis(min(0, *ys), max(0, *ys))

    def knot(name: str, x: float, values: list[float]) -> Knot:
        middle = median(values)
        title = f"{name} {parameter}={x:,.10g}: {number_text(middle)} {kind.unit}".strip()
        return Knot(across.at(x), up.at(middle), up.at(values[0]), up.at(values[-1]), title)

    curves = [
        Curve(name, colour(number), [knot(name, *point) for point in points])
        for number, (name, points) in enumerate(lines.items())
    ]
    chart = Curves(curves, across.ticks(), up.ticks())
    return Scaling(metric, kind, parameter, chart, wide, len(settings) - len(lines))
