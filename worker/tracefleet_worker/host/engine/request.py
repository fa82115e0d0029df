"""A request for one run: the plan, its operator, and callbacks to the caller."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from tracefleet_shared.evidence.record import JobRef, Outcome
from tracefleet_shared.spec.plan import Input, Plan
from tracefleet_worker.host.engine.partner import Partner


class LabLease(Protocol):
    """The lab's half of the lease; the engine adds the flock."""

    def acquire(self) -> int:
        """Take the lease and return its fencing number, or raise RunEnded."""

    def release(self) -> bool:
        """Release the lease and return whether it was held throughout. Never raises."""


@dataclass(frozen=True)
class Request:
    plan: Plan
    run: str
    operator: str
    # Returns an input's archive.
    fetch: Callable[[Input], Iterable[bytes]]
    permitted_by: str | None = None
    job: JobRef | None = None
    lease: LabLease | None = None
    # The other host, if the plan's load has one of its own.
    partner: Partner | None = None
    # Seconds of rest before the launch.
    cooldown: float = 0.0
    # Which warm-up this run is, from 1; or else the warm-ups that came before it.
    warmup: int | None = None
    warmed_by: tuple[str, ...] = ()
    # With this, the run ends at once in the same way.
    failed_warmup: Outcome | None = None
    # Called with the run's directory before it is made.
    on_directory: Callable[[Path], object] = lambda _: None
    on_progress: Callable[[str], object] = lambda _: None

    @property
    def is_load(self) -> bool:
        """Whether this host runs only the load, with no control, action or stage."""
        return bool(self.partner and self.partner.role == "load")
