"""A text file of any length, line by line, as a terminal would have shown it."""

import io
import re
from collections.abc import Iterator
from pathlib import Path

from tracefleet_shared.stored import DamagedError
from tracefleet_shared.text import encoding_of

TEXT_LIMIT = 128 << 20
LINE_LIMIT = 1 << 16

_ESCAPES = re.compile(r"\x1b\[[0-9;?]{0,64}[A-Za-z]|\ufeff")


def read_lines(
    path: Path, *, encoding: str | None = None, limit: int = TEXT_LIMIT
) -> Iterator[str]:
    """Lines with "\\n" for any line end and no colours. One past LINE_LIMIT comes in pieces."""
    if path.stat().st_size > limit:
        raise DamagedError(f"it is larger than the limit of {limit >> 20:,} MiB for text")
    with path.open("rb") as file:
        encoding = encoding or encoding_of(file.peek(4))
        with io.TextIOWrapper(file, encoding, errors="replace") as text:
            while line := text.readline(LINE_LIMIT):
                yield _ESCAPES.sub("", line) if "\x1b" in line or "\ufeff" in line else line
