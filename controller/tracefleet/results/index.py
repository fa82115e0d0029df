"""A batch's index: copies of its records in job order, each as a line `[number,"tag",record]`.

It is only a cache. A copy counts while its tag is the one that the store lists for the record.
"""

import io
import json
import re
from collections.abc import Iterable, Iterator

import zstandard

_HEAD = re.compile(rb'\[(\d{1,9}),("[^"]*"),')
_LINE_LIMIT = 64 << 20

Entry = tuple[int, str, bytes]


def encode(entries: Iterable[Entry]) -> bytes:
    compressor, parts = zstandard.ZstdCompressor(write_checksum=True).compressobj(), []
    for number, tag, record in entries:
        # JSON has line ends only where a space does as well.
        flat = record.strip().replace(b"\n", b" ")
        parts.append(compressor.compress(b"[%d,%s,%s]\n" % (number, _quoted(tag), flat)))
    return b"".join([*parts, compressor.flush()])


def _quoted(tag: str) -> bytes:
    return json.dumps(tag).encode()


def _lines(data: bytes) -> Iterator[bytes]:
    with io.BufferedReader(zstandard.ZstdDecompressor().stream_reader(data), 1 << 18) as text:
        yield from iter(lambda: text.readline(_LINE_LIMIT), b"")


def _entries(data: bytes) -> Iterator[tuple[int, bytes, bytes]]:
    try:
        # The checksum comes last, and nothing is handed out before it has held.
        for _ in _lines(data):
            pass
    except zstandard.ZstdError:
        return
    for line in _lines(data):
        if (head := _HEAD.match(line)) and line.endswith(b"]\n"):
            yield int(head[1]), head[2], line[head.end() : -2]


class Index:
    """Looks records up in rising job order, with one line in memory at a time."""

    def __init__(self, data: bytes) -> None:
        self._entries = _entries(data)
        self._current = next(self._entries, None)

    def copy_of(self, number: int, tag: str) -> bytes | None:
        while self._current and self._current[0] < number:
            self._current = next(self._entries, None)
        if self._current and self._current[:2] == (number, _quoted(tag)):
            return self._current[2]
        return None
