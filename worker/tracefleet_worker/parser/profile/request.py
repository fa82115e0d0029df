"""What is asked of a run's profile, and what comes of it. Importing this brings no NumPy."""

from dataclasses import dataclass, field

from tracefleet_shared.evidence.profile import Profile
from tracefleet_shared.evidence.verdict import VerdictWarning


@dataclass(frozen=True)
class ProfileRequest:
    # By default, the first that has samples.
    stage: str | None = None
    event: str | None = None
    cpu_seconds: float = 300.0


@dataclass
class Profiled:
    profile: Profile | None = None
    warnings: list[VerdictWarning] = field(default_factory=list)
