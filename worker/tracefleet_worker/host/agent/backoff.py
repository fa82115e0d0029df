"""Leaves jobs alone for a while after a fault that uses no attempt, so that none spins."""

from typing import NamedTuple

from tracefleet_shared.deadline import Deadline
from tracefleet_shared.queue.rows import Lane


class _Pause(NamedTuple):
    seconds: float
    end: Deadline
    reason: str


class Backoff:
    SHORTEST, LONGEST = 0.5, 60.0

    def __init__(self) -> None:
        self._pauses: dict[tuple[str, tuple[str, ...]], _Pause] = {}

    def note(self, lane: Lane, fault: str | None) -> None:
        last = self._pauses.pop((lane.batch, lane.needs), None)
        if fault:
            seconds = min(2 * last.seconds, self.LONGEST) if last else self.SHORTEST
            self._pauses[lane.batch, lane.needs] = _Pause(seconds, Deadline(seconds), fault)

    def reason(self, lane: Lane) -> str | None:
        """Why the lane is left alone; None once it may be tried again."""
        pause = self._pauses.get((lane.batch, lane.needs))
        return pause.reason if pause and not pause.end.passed() else None
