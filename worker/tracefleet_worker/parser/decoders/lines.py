"""A text file of any length, line by line, as a terminal would have shown it."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from tracefleet_shared.stored import DamagedError
from tracefleet_shared.text import encoding_of
from tracefleet_worker.parser.decoders.terminal import LINE_LIMIT, shown

TEXT_LIMIT = 128 << 20


def check_size(path: Path, limit: int) -> None:
    if path.stat().st_size > limit:
        raise DamagedError(f"it is larger than the limit of {limit >> 20:,} MiB for text")


def read_lines(
    path: Path, *, encoding: str | None = None, limit: int = TEXT_LIMIT
) -> Iterator[str]:
    """Lines with "\\n" for any line end and no codes. One past LINE_LIMIT comes in pieces."""
    check_size(path, limit)
    with path.open("rb") as file:
        yield from shown(pieces(file, encoding or encoding_of(file.peek(4))))


def pieces(file: BinaryIO, encoding: str) -> Iterator[str]:
    """The rest of a file as it was printed, in lines of at most LINE_LIMIT characters."""
    with io.TextIOWrapper(file, encoding, errors="replace", newline="") as text:
        while piece := text.readline(LINE_LIMIT):
            yield piece
