"""Escaping and tables for Markdown."""

import re
from collections.abc import Iterable, Sequence

from tracefleet_shared.text import one_line

# Markup, and what GitHub would make a link of. An underscore inside a word is neither.
_MARKUP = re.compile(r"[\\`*\[\]|#~$@]|_(?![^\W_])|_(?<![^\W_]_)|:(?=//)|\.(?<=www\.)", re.I)
# GitHub finds mentions after it has removed the backslash, so a zero-width space follows the `@`.
_MENTION = re.compile(r"(?<![^\W_]\\)@(?=\w)")


def escaped(text: str) -> str:
    text = one_line(text).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return _MENTION.sub("@&#8203;", _MARKUP.sub(r"\\\g<0>", text))


def table(head: Sequence[str], rows: Iterable[Iterable[str]], numeric: Sequence[int] = ()) -> str:
    """A table of cells that are already escaped. The `numeric` columns are aligned right."""
    first, *rest = (f"| {' | '.join(cells)} |" for cells in (head, *rows))
    rule = ("--:" if column in numeric else "---" for column in range(len(head)))
    return "\n".join([first, f"|{'|'.join(rule)}|", *rest])
