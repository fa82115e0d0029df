"""Why a run did not start, or did not run its course."""

from tracefleet_shared.errors import BusyError, InputError
from tracefleet_shared.evidence.record import Outcome
from tracefleet_shared.evidence.verdict import Capture
from tracefleet_shared.text import printable


class RunEnded(Exception):
    """Unwinds a run; its context managers put the host back, and the outcome is sealed."""

    def __init__(self, cause: str, reason: str, capture: Capture = "failed") -> None:
        super().__init__(reason)
        self.outcome = Outcome(capture=capture, cause=cause, reason=printable(reason))


class PreflightError(InputError):
    """Something is wrong with this host, whatever the job."""


class UnfitError(PreflightError):
    """The plan asks for what this host cannot give, which is no fault of the host's."""


class MissingProgramError(UnfitError):
    """A typo, or a broken installation. Only other hosts can tell which."""


class UnrecoveredError(BusyError):
    """An earlier run has left the host in a state that this process cannot put right."""
