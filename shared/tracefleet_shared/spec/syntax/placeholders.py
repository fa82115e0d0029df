"""`{{ name }}`: identifiers only, one pass; all other braces are literal.

Text is filled in twice, once for the plan and once on the host. A parameter's value that looks
like a placeholder is escaped in between, so that it reaches the program as it was given.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from tracefleet_shared.spec.syntax.fields import IDENTIFIER

_PLACEHOLDER = re.compile(rf"\{{\{{[ \t]*({IDENTIFIER}(?:\.{IDENTIFIER})*)[ \t]*\}}\}}")

OPEN = "literal.open"
WORKLOAD_ADDRESS = "workload.address"
RUN_NAMES = frozenset({"run.python", "run.output", "run.workdir", WORKLOAD_ADDRESS})
SECRET = "secret."
MATCH_NUMBER = "match.number"
# What it stands for. Plans hold this text, so a change to it would change their digests.
NUMBER = (
    r"(?:(?:(?<![\w-])[-+\u2212])?"
    # A comma is a part of the number unless it stands in a row of fields.
    r"(?:(?<![,\d])\d+(?:[.,'_\u2019\xa0\u202f]\d+)+(?!\d|[\d.]*,\S)|\d+(?:\.\d+)?|\.\d+)"
    r"(?:[eE][-+]?\d+)?)"
)


@dataclass(frozen=True)
class Slot:
    name: str


def split(text: str) -> list[str | Slot]:
    """The literal parts and the placeholders of `text`, in order."""
    parts = enumerate(_PLACEHOLDER.split(text))
    return [
        ("{{" if part == OPEN else Slot(part)) if index % 2 else part
        for index, part in parts
        if part
    ]


def names(text: str) -> list[str]:
    return [part.name for part in split(text) if isinstance(part, Slot)]


def secrets(texts: Iterable[str]) -> set[str]:
    """The names of the host's secrets that these texts use."""
    used = (name for text in texts if SECRET in text for name in names(text))
    return {name.removeprefix(SECRET) for name in used if name.startswith(SECRET)}


def as_written(pattern: str) -> str:
    """A planned pattern for a message, with its placeholder for a number put back."""
    return pattern.replace(NUMBER, f"{{{{ {MATCH_NUMBER} }}}}")


def join(parts: Iterable[str | Slot]) -> str:
    """The inverse of `split`."""
    text = literal = ""
    for part in parts:
        if isinstance(part, str):
            literal += part
        else:
            text += f"{_escape(literal)}{{{{ {part.name} }}}}"
            literal = ""
    return text + _escape(literal)


def _escape(literal: str) -> str:
    if "{{" not in literal:
        return literal
    return _PLACEHOLDER.sub(lambda match: f"{{{{ {OPEN} }}}}{match[0][2:]}", literal)


def fill(text: str, values: Mapping[str, str]) -> str:
    """Fill in the remaining placeholders on the host, which leaves plain text."""
    return "".join(values[part.name] if isinstance(part, Slot) else part for part in split(text))
