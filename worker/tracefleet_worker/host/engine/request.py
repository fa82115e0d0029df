"""What the engine is handed: a plan, who wants it, and how to reach the world outside."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from tracefleet_shared.evidence.record import JobRef
from tracefleet_shared.spec.plan import Input, Plan


class LabLease(Protocol):
    """The lab's half of the lease; the engine adds the flock."""

    def acquire(self) -> int:
        """Gives the fencing number, or raises RunEnded."""

    def release(self) -> bool:
        """Tells whether it was held all the while. Never raises."""


@dataclass(frozen=True)
class Request:
    plan: Plan
    run: str
    operator: str
    # An input's archive.
    fetch: Callable[[Input], Iterable[bytes]]
    job: JobRef | None = None
    lease: LabLease | None = None
    # Told the run's directory before it is made.
    on_directory: Callable[[Path], object] = lambda _: None
    on_progress: Callable[[str], object] = lambda _: None
