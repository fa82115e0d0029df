"""Bounds the work that follows a run, whose size the job decides: removing and hashing files."""

import time
from collections.abc import Callable

from tracefleet_shared.evidence.record import Cause
from tracefleet_shared.spec.syntax.units import show_seconds
from tracefleet_worker.host.engine.failure import RunEnded

# On top of the workload's timeout.
EXTRA_SECONDS = 60.0
# After a cancel or a signal, so that a stopped run of ordinary size is still sealed whole.
_STOP_SECONDS = 5.0

Check = Callable[[], object]


class Deadline:
    """`check` raises RunEnded once the engine is told to stop, which brings the deadline near."""

    def __init__(self, timeout: float = 0.0, check: Check | None = None) -> None:
        seconds = timeout + EXTRA_SECONDS
        self._due, self._check = time.monotonic() + seconds, check
        # Why the time is up, once it is.
        self.ending = RunEnded(Cause.TIMEOUT, f"sealing took more than {show_seconds(seconds)}")

    def ahead(self) -> bool:
        """Whether there is time left. From any thread."""
        try:
            if check := self._check:
                check()
        except RunEnded as ending:
            self._check, self.ending = None, ending
            self._due = min(self._due, time.monotonic() + _STOP_SECONDS)
        return time.monotonic() < self._due
