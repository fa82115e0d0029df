"""The report as one HTML page, with no script and nothing fetched."""

from collections.abc import Iterable

from tracefleet_shared.render import pages
from tracefleet_shared.render.charts import Axis, Bar, Lane, Lanes, Mark, Steps
from tracefleet_shared.text import one_line
from tracefleet_worker.parser.report.blocks import Block, Chart, Timeline
from tracefleet_worker.parser.wording import number

_STYLES = {"process": "quiet", "lease": "c2", "stage": "c0"}


def render(title: str, content: Iterable[Block]) -> str:
    return pages.render(
        f"{__package__}/run.html",
        title=title,
        blocks=[(type(block).__name__, block) for block in content],
        lanes=_lanes,
        steps=_steps,
        number=number,
    )


def _from_zero(top: float, steps: int) -> Axis:
    return Axis(0, min(max(top, 1e-9), 1e300) if top else 1, steps)


def _lanes(timeline: Timeline) -> Lanes:
    time, lanes = _from_zero(max(span.end for span in timeline.spans), 7), []
    for name, kind, start, end in timeline.spans:
        title = f"{one_line(name)}: {start:.3f} s to {end:.3f} s"
        width = round(max(time.at(end) - time.at(start), 0.3), 2)
        bar = Bar(time.at(start), width, _STYLES[kind], title)
        lanes.append(Lane(one_line(name), [bar], f"{end - start:.3f} s"))
    marks = [] if timeline.ready is None else [Mark(time.at(timeline.ready), "ready")]
    return Lanes(lanes, time.ticks("s"), marks=marks)


def _steps(chart: Chart) -> Steps:
    time = _from_zero(max(series.ends[-1] for series in chart.series), 7)
    rate = _from_zero(max(max(series.rates) for series in chart.series), 5)
    lines = []
    for name, start, ends, rates, _ in chart.series:
        points = zip(map(time.at, (start, *ends)), map(rate.at, (rates[0], *rates)), strict=True)
        lines.append((one_line(name), list(points)))
    return Steps(lines, time.ticks("s"), rate.ticks())
