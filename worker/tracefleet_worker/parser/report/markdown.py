"""The report as Markdown."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence

from tracefleet_shared.evidence.verdict import Judgement
from tracefleet_shared.render.markdown import escaped, table
from tracefleet_worker.parser.report import blocks
from tracefleet_worker.parser.wording import number

_BARS = "▁▂▃▄▅▆▇█"
_SPARK_WIDTH = 32


def render(title: str, content: Iterable[blocks.Block]) -> str:
    return "\n\n".join([f"# {escaped(title)}", *map(_block, content)]) + "\n"


def _block(block: blocks.Block) -> str:
    match block:
        case blocks.Heading(text):
            return f"## {escaped(text)}"
        case blocks.Note(label, text):
            return f"**{escaped(label)}:** {escaped(text)}"
        case blocks.Facts(items):
            return "\n".join(f"- **{name}:** {escaped(text)}" for name, text, _ in items)
        case blocks.Table(head, rows, numeric):
            return _table(head, rows, numeric)
        case blocks.Timeline(spans, ready):
            rows = [(s.name, f"{s.start:.3f}", f"{s.end:.3f}") for s in spans]
            moments = [] if ready is None else [("workload ready", f"{ready:.3f}", "")]
            return _table(("What", "From (s)", "To (s)"), [*rows, *moments], (1, 2))
        case blocks.Chart(title, unit, series):
            rows = [(one.name, number(one.mean), _sparkline(one)) for one in series]
            means = _table(("Channel", f"Mean ({unit})", "Over time"), rows, (1,))
            return f"### {escaped(title)}\n\n{means}"
        case Judgement(markdown=markdown):
            return markdown.strip("\n")


def _table(
    head: Sequence[str], rows: Sequence[Sequence[blocks.Cell]], numeric: Sequence[int]
) -> str:
    texts = ([escaped(c if isinstance(c, str) else c.text) for c in row] for row in rows)
    return table([*map(escaped, head)], texts, numeric)


def _sparkline(series: blocks.Series) -> str:
    step, top = (series.ends[-1] - series.start) / _SPARK_WIDTH, max(series.rates) or 1
    moments = (series.start + step * (index + 0.5) for index in range(_SPARK_WIDTH))
    last = len(series.rates) - 1
    rates = (series.rates[min(last, bisect_left(series.ends, moment))] for moment in moments)
    return "".join(_BARS[round(rate / top * (len(_BARS) - 1))] for rate in rates)
