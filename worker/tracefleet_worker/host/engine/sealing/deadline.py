"""The time limit on removing and hashing a run's files, since a job can leave any amount."""

from collections.abc import Callable

from tracefleet_shared.deadline import Deadline
from tracefleet_shared.evidence.record import Cause
from tracefleet_shared.spec.syntax.units import show_seconds
from tracefleet_worker.host.engine.failure import RunEnded

# On top of the workload's timeout.
EXTRA_SECONDS = 60.0
# After a cancel or a signal, so that a stopped run of ordinary size is still sealed whole.
_STOP_SECONDS = 5.0

Check = Callable[[], object]


class SealingDeadline(Deadline):
    """A deadline that is cut to a few seconds once `check` raises RunEnded, as on a cancel."""

    def __init__(self, timeout: float = 0.0, check: Check | None = None) -> None:
        super().__init__(seconds := timeout + EXTRA_SECONDS)
        self._check = check
        # The outcome to record if it passes.
        self.ending = RunEnded(Cause.TIMEOUT, f"sealing took more than {show_seconds(seconds)}")

    def ahead(self) -> bool:
        """Whether there is time left. Any thread may call it."""
        try:
            if check := self._check:
                check()
        except RunEnded as ending:
            self._check, self.ending = None, ending
            super().__init__(min(self.left, _STOP_SECONDS))
        return not self.passed()
