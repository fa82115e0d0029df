"""A text file of any length, line by line, as a terminal would have shown it."""

import io
import json
from collections.abc import Iterator
from pathlib import Path

from tracefleet_shared.stored import DamagedError
from tracefleet_worker.parser.decoders.terminal import LINE_LIMIT, shown

TEXT_LIMIT = 128 << 20


def read_lines(path: Path) -> Iterator[str]:
    """Lines with "\\n" for any line end and no codes. One past LINE_LIMIT comes in pieces."""
    return shown(pieces(path, TEXT_LIMIT))


def pieces(path: Path, limit: int, encoding: str | None = None) -> Iterator[str]:
    """A file of up to `limit` bytes as it was printed, cut at line ends and at LINE_LIMIT."""
    if path.stat().st_size > limit:
        raise DamagedError(f"it is larger than the limit of {limit >> 20:,} MiB for text")
    with path.open("rb") as file:
        encoding = encoding or json.detect_encoding(file.peek(4))
        with io.TextIOWrapper(file, encoding, errors="replace", newline="") as text:
            while piece := text.readline(LINE_LIMIT):
                yield piece
