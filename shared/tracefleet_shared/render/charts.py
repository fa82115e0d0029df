"""What the macros in `charts.html` draw.

Positions are in percent of the plot, unless pixels are named. A `style` is a list of the theme's
CSS classes. Ticks are labels, spread evenly from one edge of the plot to the other.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

_COLOURS = 8
_PREFIXES = ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k"))


def colour(number: int) -> str:
    """The style of a chart's nth series."""
    return f"c{number % _COLOURS}"


class Axis:
    """A linear scale that covers `low` to `high` in about `steps` round steps."""

    def __init__(self, low: float, high: float, steps: int = 4) -> None:
        if high - low <= max(abs(high) * 1e-9, 1e-200):
            margin = abs(high) / 10 if abs(high) > 1e-100 else 1
            low, high = low - margin, high + margin
        power = 10.0 ** math.floor(math.log10((high - low) / steps))
        self._step = next(m * power for m in (1, 2, 5, 10, 20) if m * power * steps >= high - low)
        self._first, self._last = math.floor(low / self._step), math.ceil(high / self._step)

    def at(self, value: float) -> float:
        share = (value / self._step - self._first) / (self._last - self._first)
        return round(100 * min(max(share, 0), 1), 2)

    def ticks(self, unit: str = "") -> list[str]:
        size, prefix = next(((s, p) for s, p in _PREFIXES if self._step >= s), (1, ""))
        values = (index * self._step for index in range(self._first, self._last + 1))
        *labels, last = (f"{v / size:,.10g}{prefix if v else ''}" for v in values)
        return [*labels, f"{last} {unit}".rstrip()]


class LogAxis:
    """A scale from one power of `base` to another, which covers `low` to `high`."""

    def __init__(self, low: float, high: float, base: int) -> None:
        self._base = base
        self._first, last = math.floor(self._power(low)), math.ceil(self._power(high))
        self._step = math.ceil((last - self._first) / 6)
        self._span = self._step * math.ceil((last - self._first) / self._step)

    def _power(self, value: float) -> float:
        return round(math.log(value, self._base), 9)

    def at(self, value: float) -> float:
        return round(100 * (self._power(value) - self._first) / self._span, 2)

    def ticks(self) -> list[str]:
        powers = range(self._first, self._first + self._span + 1, self._step)
        return [f"{float(self._base) ** power:,.10g}" for power in powers]


class Mark(NamedTuple):
    x: float
    text: str


class Dot(NamedTuple):
    x: float
    # From 0 at the top of its row to 1 at the bottom.
    y: float
    style: str
    title: str


class Strip(NamedTuple):
    name: str
    dots: list[Dot]
    median: Mark


class Bar(NamedTuple):
    x: float
    width: float
    style: str
    title: str
    label: str = ""
    link: str = ""
    # In pixels; `top` counts from the middle of the lane.
    top: int = -10
    height: int = 20


class Lane(NamedTuple):
    name: str
    bars: list[Bar]
    note: str = ""


class Lanes(NamedTuple):
    """Bars in rows. Bands and marks cross all rows, and are labelled above them."""

    lanes: list[Lane]
    ticks: list[str]
    bands: Sequence[Bar] = ()
    marks: Sequence[Mark] = ()


class Steps(NamedTuple):
    # Each line's name and points. A point's y holds from the x before it, and counts upwards.
    lines: list[tuple[str, list[tuple[float, float]]]]
    ticks: list[str]
    levels: list[str]


class Knot(NamedTuple):
    """A median and its range, counting upwards."""

    x: float
    y: float
    low: float
    high: float
    title: str


class Curve(NamedTuple):
    name: str
    style: str
    knots: list[Knot]


class Curves(NamedTuple):
    curves: list[Curve]
    ticks: list[str]
    levels: list[str]


class Spot(NamedTuple):
    x: float
    # Counts upwards, as a level's does.
    y: float
    style: str
    title: str
    link: str


class Level(NamedTuple):
    start: float
    end: float
    y: float


class Event(NamedTuple):
    """A line across a plot, with its label above."""

    x: float
    style: str
    title: str
    label: str = ""
    link: str = ""


class Trend(NamedTuple):
    spots: list[Spot]
    levels: list[Level]
    steps: list[Event]
    marks: list[Event]
    ticks: list[str]
    scale: list[str]


class Box(NamedTuple):
    """A node of a graph. `x` and `y` are its centre, in pixels."""

    x: float
    y: float
    style: str
    title: str
    label: str


class Arrow(NamedTuple):
    """A Bézier curve in pixels: its start, two control points, and the tip."""

    points: list[tuple[float, float]]
    style: str
    title: str
