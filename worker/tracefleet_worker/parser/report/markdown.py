"""The report as Markdown."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence

from rich.cells import cell_len, set_cell_size

from tracefleet_shared.evidence.verdict import Judgement
from tracefleet_shared.profiles.view import View
from tracefleet_shared.render.flame import Flame
from tracefleet_shared.render.markdown import escaped, table
from tracefleet_shared.text import counted
from tracefleet_worker.parser.report import blocks
from tracefleet_worker.parser.wording import number

_BARS = "▁▂▃▄▅▆▇█"
_SPARK_WIDTH = 32
# The flame graph as text: its columns, its rows, and its narrowest frame in percent.
_FLAME_WIDTH, _FLAME_ROWS, _FLAME_LEAST = 100, 40, 2
# A code block has no escapes, and some viewers show tags even there.
_NO_TAGS = str.maketrans("<>", "\u2039\u203a")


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
        case View():
            parts = [f"{escaped(block.caption)}.", _flame(block.flame)]
            parts.append(_table(block.head, block.rows, (0, 1, 2, 3)))
            parts.append(f"{counted(block.more, 'more function')}." if block.more else "")
            return "\n\n".join(filter(None, parts))
        case Judgement(markdown=markdown):
            return markdown.strip("\n")


def _table(
    head: Sequence[str], rows: Sequence[Sequence[blocks.Cell]], numeric: Sequence[int]
) -> str:
    texts = ([escaped(c if isinstance(c, str) else c.text) for c in row] for row in rows)
    return table([*map(escaped, head)], texts, numeric)


def _flame(flame: Flame) -> str:
    """The flame graph's wider frames, as an indented code block, which no name can end."""
    rows: dict[int, str] = {}
    for frame in sorted(flame.frames, key=lambda frame: (frame.row, frame.x)):
        if frame.width >= _FLAME_LEAST and frame.row < _FLAME_ROWS:
            start, end = (round(x * _FLAME_WIDTH / 100) for x in (frame.x, frame.x + frame.width))
            room = max(end - start - 2, 0)
            name = set_cell_size(frame.label, min(cell_len(frame.label), room))
            name = name.translate(_NO_TAGS) + "-" * (room - cell_len(name))
            rows[frame.row] = f"{set_cell_size(rows.get(frame.row, ''), start)}[{name}]"
    return "\n".join(f"    {row}" for row in rows.values())


def _sparkline(series: blocks.Series) -> str:
    step, top = (series.ends[-1] - series.start) / _SPARK_WIDTH, max(series.rates) or 1
    moments = (series.start + step * (index + 0.5) for index in range(_SPARK_WIDTH))
    last = len(series.rates) - 1
    rates = (series.rates[min(last, bisect_left(series.ends, moment))] for moment in moments)
    return "".join(_BARS[round(rate / top * (len(_BARS) - 1))] for rate in rates)
