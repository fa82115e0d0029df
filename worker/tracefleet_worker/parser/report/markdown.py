"""The report as Markdown."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Sequence

from tracefleet_shared.text import one_line
from tracefleet_worker.parser.report import blocks
from tracefleet_worker.parser.wording import number

# Markup, and what GitHub would make a link of. An underscore inside a word is neither.
_MARKUP = re.compile(r"[\\`*\[\]|#~$@]|_(?![^\W_])|_(?<![^\W_]_)|:(?=//)|\.(?<=www\.)", re.I)
_BARS = "▁▂▃▄▅▆▇█"
_SPARK_WIDTH = 32


def escaped(text: str) -> str:
    text = one_line(text).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return _MARKUP.sub(r"\\\g<0>", text)


def render(title: str, content: Iterable[blocks.Block]) -> str:
    return "\n\n".join([f"# {escaped(title)}", *map(_block, content)]) + "\n"


def _block(block: blocks.Block) -> str:
    match block:
        case blocks.Heading(text):
            return f"## {escaped(text)}"
        case blocks.Note(label, text):
            return f"**{escaped(label)}:** {escaped(text)}"
        case blocks.Facts(items):
            return "\n".join(f"- **{name}:** {escaped(fact.text)}" for name, fact in items)
        case blocks.Table(head, rows, numeric):
            return _table(head, rows, numeric)
        case blocks.Timeline(spans, ready):
            rows = [(s.name, f"{s.start:.3f}", f"{s.end:.3f}") for s in spans]
            moments = [] if ready is None else [("workload ready", f"{ready:.3f}", "")]
            return _table(("What", "From (s)", "To (s)"), [*rows, *moments], (1, 2))
        case blocks.Chart(title, unit, series):
            rows = [(one.name, number(one.mean), _sparkline(one)) for one in series]
            table = _table(("Channel", f"Mean ({unit})", "Over time"), rows, (1,))
            return f"### {escaped(title)}\n\n{table}"
        case blocks.Verbatim(markdown):
            return markdown.strip("\n")


def _table(
    head: Sequence[str], rows: Sequence[Sequence[blocks.Cell]], numeric: Sequence[int]
) -> str:
    def line(cells: Sequence[blocks.Cell]) -> str:
        texts = (escaped(cell if isinstance(cell, str) else cell.text) for cell in cells)
        return f"| {' | '.join(texts)} |"

    rule = ["--:" if column in numeric else "---" for column in range(len(head))]
    return "\n".join([line(head), f"|{'|'.join(rule)}|", *map(line, rows)])


def _sparkline(series: blocks.Series) -> str:
    step, top = (series.ends[-1] - series.start) / _SPARK_WIDTH, max(series.rates) or 1
    moments = (series.start + step * (index + 0.5) for index in range(_SPARK_WIDTH))
    last = len(series.rates) - 1
    rates = (series.rates[min(last, bisect_left(series.ends, moment))] for moment in moments)
    return "".join(_BARS[round(rate / top * (len(_BARS) - 1))] for rate in rates)
