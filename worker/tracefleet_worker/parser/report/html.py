"""The report as one HTML page, with no script and nothing fetched."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path

from tracefleet_worker.parser.report import blocks
from tracefleet_worker.parser.report.drawing import draw_chart, draw_timeline, escaped

_POLICY = "default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'"


@cache
def _style() -> str:
    return Path(__file__).with_name("style.css").read_text(encoding="utf-8")


def render(title: str, content: Iterable[blocks.Block]) -> str:
    body = "\n".join(map(_block, content))
    return (
        '<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>{escaped(title)}</title>\n<style>\n{_style()}</style>\n</head>\n"
        f"<body>\n<main>\n<h1>{escaped(title)}</h1>\n{body}\n</main>\n</body>\n</html>\n"
    )


def _block(block: blocks.Block) -> str:
    match block:
        case blocks.Heading(text):
            return f"<h2>{escaped(text)}</h2>"
        case blocks.Note(label, text, tone):
            return f'<p class="note {tone}"><b>{escaped(label)}:</b> {escaped(text)}</p>'
        case blocks.Facts(items):
            return f'<dl class="facts">{"".join(_fact(*item) for item in items)}</dl>'
        case blocks.Table():
            return _table(block)
        case blocks.Timeline():
            return draw_timeline(block)
        case blocks.Chart():
            return draw_chart(block)
        case blocks.Verbatim(_, html):
            return f"<section>{html}</section>"


def _fact(name: str, fact: blocks.Toned) -> str:
    word, _, rest = escaped(fact.text).partition(" ")
    return f'<div class="{fact.tone}"><dt>{name}</dt><dd><b>{word}</b> {rest}</dd></div>'


def _table(table: blocks.Table) -> str:
    def cell(tag: str, column: int, content: blocks.Cell) -> str:
        text, tone = (content, "") if isinstance(content, str) else content
        classes = f"{tone} number".lstrip() if column in table.numeric else tone
        opening = f'{tag} class="{classes}"' if classes else tag
        return f"<{opening}>{escaped(text)}</{tag}>"

    def row(tag: str, cells: Iterable[blocks.Cell]) -> str:
        return f"<tr>{''.join(cell(tag, *item) for item in enumerate(cells))}</tr>\n"

    body = "".join(row("td", cells) for cells in table.rows)
    return (
        f'<div class="wide"><table>\n<thead>{row("th", table.head)}</thead>\n'
        f"<tbody>{body}</tbody></table></div>"
    )
