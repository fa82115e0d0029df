"""Adds lines to a kernel's text and leaves the rest of it as it was written."""

import re
from collections.abc import Container
from enum import IntEnum

from tracefleet_worker.pto.record.ir.syntax import Source, Statement


class Order(IntEnum):
    """Among the lines that land in one gap between statements."""

    FLUSH = 0
    DRAIN = 1
    SIGNAL = 2
    INDEX = 3
    WAIT = 4
    FENCE = 5
    INVALIDATE = 6
    PRIME = 7


_REST_OF_LINE = re.compile(r"[ \t]*(//[^\n]*)?(?=\n)")


class Edits:
    def __init__(self, source: Source) -> None:
        self.source = source
        self._added: list[tuple[int, Order, str]] = []
        self._prefix = "%sync"
        while self._prefix in source.text:
            self._prefix += "_"
        self._names = 0

    def __len__(self) -> int:
        return len(self._added)

    def name(self) -> str:
        """A value's name that the kernel does not use."""
        self._names += 1
        return f"{self._prefix}{self._names}"

    def _indent(self, statement: Statement) -> str:
        line = self.source.line(self.source.position(statement.start)[0])
        return line[: len(line) - len(line.lstrip())]

    def before(self, statement: Statement, order: Order, line: str) -> None:
        self._added.append((statement.start, order, f"{line}\n{self._indent(statement)}"))

    def after(self, statement: Statement, order: Order, line: str) -> None:
        indent, rest = self._indent(statement), _REST_OF_LINE.match(self.source.text, statement.end)
        text = f"\n{indent}{line}" + ("" if rest else f"\n{indent}")
        self._added.append((rest.end() if rest else statement.end, order, text))

    def _sorted(self) -> list[tuple[int, Order, str]]:
        return sorted(self._added, key=lambda added: added[:2])

    def text(self) -> str:
        pieces: list[str] = []
        done = 0
        for offset, _, text in self._sorted():
            pieces += self.source.text[done:offset], text
            done = offset
        return "".join([*pieces, self.source.text[done:]])

    def lines(self) -> list[int]:
        """The number in the new text of each added line, in the order of the text."""
        found, breaks = [], 0
        for offset, _, text in self._sorted():
            found.append(self.source.position(offset)[0] + breaks + text.startswith("\n"))
            breaks += text.count("\n")
        return found

    def drop(self, lines: Container[int]) -> None:
        """Take back the added lines with these numbers."""
        numbered = zip(self.lines(), self._sorted(), strict=True)
        self._added = [added for line, added in numbered if line not in lines]
