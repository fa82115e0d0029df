"""Backs off from jobs that met a fault which uses no attempt, and from those alone."""

import time
from typing import NamedTuple

from tracefleet_shared.queue.rows import Lane


class _Rest(NamedTuple):
    seconds: float
    until: float
    reason: str


class Rests:
    SHORTEST, LONGEST = 0.5, 60.0

    def __init__(self) -> None:
        self._rests: dict[tuple[str, tuple[str, ...]], _Rest] = {}

    def note(self, lane: Lane, fault: str | None) -> None:
        last = self._rests.pop((lane.batch, lane.needs), None)
        if fault:
            seconds = min(2 * last.seconds, self.LONGEST) if last else self.SHORTEST
            self._rests[lane.batch, lane.needs] = _Rest(seconds, time.monotonic() + seconds, fault)

    def reason(self, lane: Lane) -> str | None:
        """None once the lane may be tried again."""
        rest = self._rests.get((lane.batch, lane.needs))
        return rest.reason if rest and time.monotonic() < rest.until else None
