"""Follows the batches as they finish, and keeps how far the controllers have told of them."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, cast

from tracefleet_shared.queue.connection import Connection

# The others wait this long for a controller that died while it held a bookmark.
_HOLD_SECONDS = 60
# Notes are dropped once they have not been written for this long.
_NOTE_SECONDS = 90 * 86400


class Closed(NamedTuple):
    """A batch's place among the finished ones."""

    # By Redis's clock, in milliseconds.
    at: int
    batch: str


def closed_after(connection: Connection, last: Closed) -> list[Closed]:
    """The next batches that finished, oldest first. One that was reopened comes again."""
    # Not the present millisecond, in which another batch may yet close and sort first.
    until = f"({connection.now()}"
    with connection.reaching():
        found = connection.redis.zrangebyscore("tf:closed", last.at, until, 0, 500, withscores=True)
    closed = (Closed(int(at), str(batch)) for batch, at in cast("list[tuple[str, float]]", found))
    return [one for one in closed if one > last]


class Bookmark:
    def __init__(self, connection: Connection, subject: str) -> None:
        self._connection, self._key = connection, f"tf:told:{subject}"
        self._holder = secrets.token_hex(8)

    def place(self) -> Closed:
        """The last batch that was dealt with. A new bookmark starts at the present."""
        if (stored := self._connection.one("GET", self._key)) is None:
            self._connection.one("SET", self._key, f"{self._connection.now()}:", "NX")
            return self.place()
        at, _, batch = stored.partition(":")
        return Closed(int(at), batch)

    def move(self, place: Closed) -> None:
        self._connection.one("SET", self._key, f"{place.at}:{place.batch}")

    @contextmanager
    def held(self) -> Iterator[bool]:
        """Gives False while another controller holds it."""
        one, key = self._connection.one, f"{self._key}:holder"
        one("SET", key, self._holder, "NX", "EX", _HOLD_SECONDS)
        try:
            yield one("GET", key) == self._holder
        finally:
            if one("GET", key) == self._holder:
                one("DEL", key)

    def note(self, name: str) -> str | None:
        """What was told so far of the batches of this name."""
        stored: str | None = self._connection.one("GET", f"{self._key}:of:{name}")
        return stored

    def write_note(self, name: str, text: str) -> None:
        self._connection.one("SET", f"{self._key}:of:{name}", text, "EX", _NOTE_SECONDS)
