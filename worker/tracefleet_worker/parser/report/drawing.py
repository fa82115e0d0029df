"""The timeline and the charts as inline SVG. Their colours come from the page's style."""

import math
from html import escape

from tracefleet_shared.text import one_line
from tracefleet_worker.parser.report.blocks import Chart, Series, Timeline
from tracefleet_worker.parser.wording import number

_WIDTH, _RIGHT = 920, 840
_ROW, _PLOT_HEIGHT, _TOP, _AXIS = 24, 170, 22, 24
_PREFIXES = ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k"))


def escaped(text: str) -> str:
    return escape(one_line(text))


def _ticks(top: float, most: int) -> list[float]:
    """Round numbers from 0 to `top` or just past it."""
    top = min(max(top, 1e-9), 1e300) if top else 1.0
    power = 10.0 ** math.floor(math.log10(top / most))
    step = next(power * m for m in (1, 2, 2.5, 5, 10, 20) if power * m * most >= top)
    return [step * index for index in range(math.ceil(top / step - 1e-9) + 1)]


def _short(value: float) -> str:
    size, prefix = next((pair for pair in _PREFIXES if value >= pair[0]), (1, ""))
    return f"{value / size:.4g}{prefix}"


class _TimeAxis:
    def __init__(self, left: int, right: int, end: float) -> None:
        self.left, self.right, self._end = left, right, end or 1.0

    def x(self, seconds: float) -> float:
        return self.left + (self.right - self.left) * min(1.0, seconds / self._end)

    def draw(self, bottom: int) -> str:
        return "".join(
            f'<path class="grid" d="M{self.x(tick):.1f} {_TOP}V{bottom + 4}"/>'
            f'<text x="{self.x(tick):.1f}" y="{bottom + 18}" text-anchor="middle">{tick:g} s</text>'
            for tick in _ticks(self._end, 10)
            if tick <= self._end * 1.001
        )


def _svg(label: str, bottom: int, parts: list[str]) -> str:
    return (
        f'<div class="wide"><svg viewBox="0 0 {_WIDTH} {bottom + _AXIS}" role="img" '
        f'aria-label="{escaped(label)}">{"".join(parts)}</svg></div>'
    )


def draw_timeline(timeline: Timeline) -> str:
    axis = _TimeAxis(130, _RIGHT, max(span.end for span in timeline.spans))
    bottom = _TOP + _ROW * len(timeline.spans)
    parts = [axis.draw(bottom)]
    for index, span in enumerate(timeline.spans):
        y, left, right = _TOP + _ROW * index, axis.x(span.start), axis.x(span.end)
        name = span.name if len(span.name) <= 16 else f"{span.name[:15]}…"
        parts.append(
            f'<text class="name" x="{axis.left - 10}" y="{y + 16}" text-anchor="end">'
            f'{escaped(name)}</text><rect class="{span.kind}" x="{left:.1f}" y="{y + 4}" '
            f'width="{max(1.5, right - left):.1f}" height="16" rx="3"><title>{escaped(span.name)}: '
            f"{span.start:.3f} s to {span.end:.3f} s</title></rect>"
            f'<text x="{right + 6:.1f}" y="{y + 16}">{span.end - span.start:.3f} s</text>'
        )
    if timeline.ready is not None:
        x = axis.x(timeline.ready)
        parts.append(
            f'<path class="ready" d="M{x:.1f} {_TOP - 4}V{bottom}"/>'
            f'<text class="name" x="{x:.1f}" y="{_TOP - 9}" text-anchor="middle">ready</text>'
        )
    return _svg("Timeline of the run", bottom, parts)


def draw_chart(chart: Chart) -> str:
    axis = _TimeAxis(56, _WIDTH - 24, max(series.ends[-1] for series in chart.series))
    bottom = _TOP + _PLOT_HEIGHT
    ticks = _ticks(1.02 * max(max(series.rates) for series in chart.series), 5)
    parts = [axis.draw(bottom), f'<text x="0" y="11">{escaped(chart.unit)}</text>']
    for tick in ticks:
        y = bottom - _PLOT_HEIGHT * tick / ticks[-1]
        parts.append(
            f'<path class="grid" d="M{axis.left} {y:.1f}H{axis.right}"/>'
            f'<text x="{axis.left - 8}" y="{y + 4:.1f}" text-anchor="end">{_short(tick)}</text>'
        )
    legend = []
    for index, series in enumerate(chart.series):
        steps = _steps(series, axis, bottom, ticks[-1])
        name = escaped(series.name)
        parts.append(f'<path class="line c{index}" d="{steps}"><title>{name}</title></path>')
        legend.append(f'<li><i class="c{index}"></i>{name} <span>{number(series.mean)}</span></li>')
    return (
        f"<figure><h3>{escaped(chart.title)}</h3>{_svg(chart.title, bottom, parts)}"
        f'<ul class="legend"><li><span>mean {escaped(chart.unit)}:</span></li>'
        f"{''.join(legend)}</ul></figure>"
    )


def _steps(series: Series, axis: _TimeAxis, bottom: int, top: float) -> str:
    heights = [bottom - _PLOT_HEIGHT * min(1.0, rate / top) for rate in series.rates]
    steps = (f"V{y:.1f}H{axis.x(end):.1f}" for y, end in zip(heights, series.ends, strict=True))
    return f"M{axis.x(series.start):.1f} {heights[0]:.1f}{''.join(steps)}"
