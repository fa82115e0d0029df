"""The errors that keep a run from starting, or end it early."""

from tracefleet_shared.errors import BusyError, InputError
from tracefleet_shared.evidence.record import Cause, Outcome
from tracefleet_shared.evidence.verdict import Capture
from tracefleet_shared.text import printable


class RunEnded(Exception):
    """Unwinds a run; its context managers put the host back, and the outcome is sealed."""

    def __init__(self, cause: Cause, reason: str, capture: Capture = "failed") -> None:
        super().__init__(reason)
        self.outcome = Outcome(capture=capture, cause=cause, reason=printable(reason))


class PreflightError(InputError):
    """This host can run no job at all."""


class UnfitError(PreflightError):
    """The host is healthy, but lacks something that this plan needs."""


class MissingProgramError(UnfitError):
    """A program is missing: a typo if other hosts lack it too, else a broken installation."""


class UnrecoveredError(BusyError):
    """An earlier run has left the host in a state that this process cannot put right."""
