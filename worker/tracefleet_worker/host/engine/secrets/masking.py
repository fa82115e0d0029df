"""Puts a star for each byte of a secret. The length stays, so binary files keep their offsets."""

import json
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from urllib.parse import quote, quote_plus

from tracefleet_shared.chunks import CHUNK

# A part of a secret that is this long is masked too: a line of it, or a start that was cut off.
_PART = 12


def _forms(secret: str) -> set[str]:
    """The ways in which programs repeat a value: as it is, trimmed, in JSON, in a URL, by line."""
    escaped = (json.dumps(secret, ensure_ascii=only)[1:-1] for only in (True, False))
    lines = (line for line in map(str.strip, secret.split("\n")) if len(line) >= _PART)
    return {secret, secret.strip(), *escaped, quote(secret, safe=""), quote_plus(secret), *lines}


def _places(data: bytes, part: bytes, start: int = 0) -> Iterator[int]:
    """Where `part` begins, overlaps included."""
    while (found := data.find(part, start)) >= 0:
        yield found
        start = found + 1


class Mask:
    def __init__(self, secrets: Iterable[str]) -> None:
        self._forms = {form.encode() for secret in secrets for form in _forms(secret)}

    def __bool__(self) -> bool:
        return bool(self._forms)

    def cover(self, data: bytes, shown: bytearray) -> None:
        """Star in `shown` the places where `data` has a secret."""
        for form in self._forms:
            for place in _places(data, form):
                shown[place : place + len(form)] = b"*" * len(form)

    def open_end(self, data: bytes) -> int:
        """The first place from which the rest of `data` could still become a secret."""
        starts = (
            place
            for form in self._forms
            for place in _places(data, form[:1], max(len(data) - len(form) + 1, 0))
            if form.startswith(memoryview(data)[place:])
        )
        return min(starts, default=len(data))

    def text(self, text: str) -> str:
        self.cover(data := os.fsencode(text), shown := bytearray(data))
        return os.fsdecode(bytes(shown))

    def file(self, path: Path, go_on: Callable[[], bool]) -> bool | None:
        """Mask a file in place. Return whether it held a secret, or None if `go_on` said stop."""
        stream, done, changed = MaskedStream(self), 0, False
        with path.open("r+b", buffering=0) as file:
            while go_on():
                data = file.read(CHUNK)
                shown = stream.feed(data) if data else stream.rest()
                if shown != os.pread(file.fileno(), len(shown), done):
                    os.pwrite(file.fileno(), shown, done)
                    changed = True
                done += len(shown)
                if not data:
                    return changed
        return None


class MaskedStream:
    """Masks output that comes in pieces, by holding back an end that may begin a secret."""

    def __init__(self, mask: Mask) -> None:
        self._mask = mask
        # What is held back, as it came and with the stars that it has so far.
        self._held, self._shown = b"", bytearray()

    def feed(self, data: bytes) -> bytes:
        if not self._mask:
            return data
        whole, shown = self._held + data, self._shown + data
        self._mask.cover(whole, shown)
        end = self._mask.open_end(whole)
        self._held, self._shown = whole[end:], shown[end:]
        return bytes(shown[:end])

    def rest(self) -> bytes:
        """What was held back, once no more will come."""
        shown, self._held, self._shown = self._shown, b"", bytearray()
        return bytes(shown) if len(shown) < _PART else b"*" * len(shown)
