"""A program's output: kept in a capped log and searched for its marker, in bounded memory."""

import codecs
import re
from contextlib import suppress
from pathlib import Path

from tracefleet_shared.text import one_line

# A marker is found across reads if it is no longer than this.
_OVERLAP = 4096


class CappedLog:
    """A log that keeps only its start and end once it is full. Write errors go to `error`."""

    def __init__(self, path: Path, limit: int) -> None:
        self._file = path.open("ab", buffering=0)
        self._tail_limit = limit // 4
        self._room = limit - self._tail_limit
        self._tail = bytearray()
        self._recent = b""
        self.dropped = 0
        self.error: OSError | None = None

    def write(self, data: bytes) -> None:
        self._recent = (self._recent + data[-_OVERLAP:])[-_OVERLAP:]
        self._store(data[: self._room])
        self._tail += data[self._room :]
        self._room = max(self._room - len(data), 0)
        if (excess := len(self._tail) - self._tail_limit) > 0:
            del self._tail[:excess]
            self.dropped += excess

    def _store(self, data: bytes) -> None:
        try:
            while data and not self.error:
                data = data[self._file.write(data) :]
        except OSError as error:
            self.error = error

    def last_words(self) -> str:
        """A recent line that reports an error, or else the last line."""
        lines = self._recent.decode(errors="replace").strip().splitlines() or [""]
        errors = [line for line in lines if re.search(r"(?i)\berror:", line)]
        return one_line((errors[0] if errors else lines[-1]).strip()[-300:])

    def close(self) -> None:
        if self.dropped:
            self._store(f"\n[tracefleet: {self.dropped} bytes of output left out]\n".encode())
        self._store(bytes(self._tail))
        with suppress(OSError):
            self._file.close()


class MarkerSearch:
    def __init__(self, pattern: str) -> None:
        self._pattern = re.compile(pattern, re.MULTILINE)
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        # The search starts after one character of context, which tells whether ^ may match there.
        self._text = "\n"
        self.line: str | None = None

    def feed(self, data: bytes) -> bool:
        """Whether the marker has now been seen."""
        text = self._text + self._decoder.decode(data).replace("\r\n", "\n").replace("\r", "\n")
        if match := self._pattern.search(text, 1):
            start = max(text.rfind("\n", 0, match.start()) + 1, match.start() - 200)
            self.line = one_line(text[start : start + 500].partition("\n")[0])
        self._text = text[-_OVERLAP:]
        return match is not None
