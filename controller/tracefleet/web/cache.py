"""Caches that refresh in the background, so that no page waits for a slow source."""

import threading
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Generic, TypeVar

from cachetools import LRUCache

from tracefleet_shared import logs
from tracefleet_shared.errors import TracefleetError, UnreachableError

Value = TypeVar("Value")

# A source that takes this much longer than usual is reported as silent.
_OVERDUE_SECONDS = 5.0
# After a read, wait this many times its duration before the next.
_REST = 4


@dataclass(frozen=True)
class Patience:
    """Seconds to wait for a first answer, and for a newer one."""

    first: float
    newer: float


# A page asks again by itself; a program may ask only once.
PAGE, PROGRAM = Patience(2, 0.3), Patience(20, 1)


@dataclass(frozen=True)
class Answer(Generic[Value]):
    """A cached value, an error, both (the value is older), or neither (still being read)."""

    value: Value | None = None
    error: TracefleetError | None = None


class Kept(Generic[Value]):
    """One cached value. It is refreshed only on request, so an idle dashboard reads nothing."""

    def __init__(self, source: str, read: Callable[[Value | None], Value], seconds: float) -> None:
        self._source, self._read, self._seconds = source, read, seconds
        self._answer = Answer[Value]()
        self._lock, self._idle = threading.Lock(), threading.Event()
        self._idle.set()
        self._began = self._took = self._due = 0.0

    def _renew_if_due(self) -> None:
        with self._lock:
            if self._idle.is_set() and time.monotonic() >= self._due:
                self._idle.clear()
                self._began = time.monotonic()
                threading.Thread(target=self._renew, daemon=True).start()

    def _renew(self) -> None:
        earlier, rest = self._answer.value, min(self._seconds, 1)
        try:
            self._answer = Answer(self._read(earlier))
            self._took = time.monotonic() - self._began
            rest = max(self._seconds, _REST * self._took if earlier is not None else 0)
        except TracefleetError as error:
            self._answer = Answer(earlier if isinstance(error, UnreachableError) else None, error)
        except Exception as error:
            logs.warning("the dashboard failed", error=repr(error))
            self._answer = Answer(earlier, TracefleetError(f"the dashboard failed: {error!r}"))
        self._due = time.monotonic() + rest
        self._idle.set()

    def get(self, patience: Patience) -> Answer[Value]:
        self._renew_if_due()
        first = self._answer.value is None and self._answer.error is None
        seconds = patience.first if first else patience.newer
        done = self._idle.wait(self._began + seconds - time.monotonic())
        answer, waited = self._answer, time.monotonic() - self._began
        if not (done or first or answer.error) and waited > _OVERDUE_SECONDS + _REST * self._took:
            silent = UnreachableError(f"{self._source} has not answered for {waited:.0f} s")
            return Answer(answer.value, silent)
        return answer

    def wait(self) -> Value:
        """Block until the value is read. For background reads that depend on this one."""
        self._renew_if_due()
        self._idle.wait()
        answer = self._answer
        if answer.value is None:
            raise answer.error or UnreachableError(f"{self._source} has not answered")
        return answer.value


class Shelf(Generic[Value]):
    """Cached values by key. Beyond `most`, the least recently used is dropped."""

    def __init__(self, source: str, most: int, seconds: float) -> None:
        self._source, self._seconds = source, seconds
        self._kept = LRUCache[Hashable, Kept[Value]](most)
        self._lock = threading.Lock()

    def at(self, key: Hashable, read: Callable[[Value | None], Value]) -> Kept[Value]:
        with self._lock:
            return self._kept.setdefault(key, Kept(self._source, read, self._seconds))
