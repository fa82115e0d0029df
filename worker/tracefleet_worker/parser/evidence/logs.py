"""A program's log, which may have lost its middle to the host's `log_limit`."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, takewhile
from pathlib import Path

from tracefleet_shared.spec.syntax.units import show_size
from tracefleet_worker.parser.decoders.lines import pieces
from tracefleet_worker.parser.decoders.terminal import shown

LOG_LIMIT = 1 << 30
KEEP_MORE = "print less, or raise log_limit in the host's file"

# A log is searched in blocks, which overlap so that a match may span lines anywhere.
_BLOCK, _OVERLAP = 1 << 19, 1 << 13
# Stands for the lost text, so that \A and \Z do not match at the edges of the gap.
_LOST = "\uffff"
_LINE_ENDS = ("\n", "\r")


@dataclass(frozen=True)
class Log:
    path: Path
    # "workload" or "load", or the name of an output file.
    source: str
    # Bytes that the host left out, by the run's record.
    dropped: int = 0
    # None for a file, which may be in any Unicode encoding.
    encoding: str | None = "utf-8"

    @property
    def loss(self) -> str:
        return f"{show_size(self.dropped)} of the {self.source}'s output was left out of its log"

    def lines(self) -> Iterator[str]:
        return shown(self._pieces())

    def start(self, pattern: str) -> Iterator[re.Match[str]]:
        """The matches before the gap; all of them, if there is none."""
        if not self.dropped:
            return matches(pattern, self.lines())
        return _clear_of_gap(pattern, chain(shown(self._before_gap()), [_LOST]))

    def end(self, pattern: str) -> Iterator[re.Match[str]]:
        """The matches after the gap; all of them, if there is none."""
        if not self.dropped:
            return matches(pattern, self.lines())
        return _clear_of_gap(pattern, chain([_LOST + "\n"], shown(self._after_gap())))

    def all_matches(self, pattern: str) -> Iterator[re.Match[str]]:
        return chain(self.start(pattern), self.end(pattern) if self.dropped else ())

    @property
    def _note(self) -> str:
        """The line that the host writes in the gap, after a line end of its own."""
        return f"[tracefleet: {self.dropped} bytes of output left out]\n"

    def _pieces(self) -> Iterator[str]:
        return pieces(self.path, LOG_LIMIT, self.encoding)

    def _before_gap(self) -> Iterator[str]:
        """The text before the note, without the line that the gap cuts."""
        line: list[str] = []
        for piece in takewhile(lambda piece: piece != self._note, self._pieces()):
            if line and line[-1].endswith(_LINE_ENDS):
                yield from line
                line = []
            # Of a line that is longer than a block, only the end is held back.
            if len(line) > 8:
                yield line.pop(0)
            line.append(piece)

    def _after_gap(self) -> Iterator[str]:
        """The text after the note, without the line that the gap cuts."""
        rest = self._pieces()
        # Each test consumes the pieces up to the one that it looks for.
        if self._note in rest and any(piece.endswith(_LINE_ENDS) for piece in rest):
            yield from rest


def _clear_of_gap(pattern: str, lines: Iterable[str]) -> Iterator[re.Match[str]]:
    return (match for match in matches(pattern, lines) if _LOST not in match[0])


def matches(pattern: str, lines: Iterable[str]) -> Iterator[re.Match[str]]:
    """As `finditer` on the joined lines, holding only one block of them at a time."""
    regex = re.compile(pattern, re.MULTILINE)
    block: list[str] = []
    size = start = 0
    for line in lines:
        block.append(line)
        if (size := size + len(line)) < _BLOCK:
            continue
        text = "".join(block)
        resume = end = len(text) - _OVERLAP
        for match in regex.finditer(text, start):
            if match.start() >= end:
                break
            resume = max(resume, match.end())
            yield match
        # What is kept before `start` lets `^` and look-behinds see what they would in the whole.
        block, size, start = [text[resume - _OVERLAP :]], 0, _OVERLAP
    yield from regex.finditer("".join(block), start)
