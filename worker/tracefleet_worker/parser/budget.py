"""A bound on the time that a run's own regular expressions may take."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

SECONDS = 5.0


class OverBudgetError(Exception):
    pass


class CpuBudget:
    """Limits CPU time, not wall time, so that a busy or paused parser gives the same verdict.

    It interrupts `re` with a signal, so it works on the main thread only.
    """

    def __init__(self, extra_seconds: float = 0.0) -> None:
        self._seconds = self._left = SECONDS + extra_seconds

    def _expire(self, *_: object) -> None:
        raise OverBudgetError(f"the patterns took more than {self._seconds:.3g} s of CPU time")

    @contextmanager
    def spend(self) -> Iterator[None]:
        if self._left <= 0:
            self._expire()
        previous = signal.signal(signal.SIGVTALRM, self._expire)
        left, self._left = self._left, 0.0
        try:
            signal.setitimer(signal.ITIMER_VIRTUAL, left)
            try:
                yield
            finally:
                self._left = signal.setitimer(signal.ITIMER_VIRTUAL, 0)[0]
        finally:
            signal.signal(signal.SIGVTALRM, previous)
