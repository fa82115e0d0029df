"""A run's profile: where its samples fell. The parser derives it from a trace and its symbols."""

from typing import NamedTuple, Self

from pydantic import model_validator

from tracefleet_shared.evidence.verdict import Verdict
from tracefleet_shared.stored import Document

# The name of all addresses of a module that lie in no symbol.
UNKNOWN = "[unknown]"
# The code of the warning that says why a traced run has no profile.
PROFILE_FAILED = "profile_failed"
# The codes of the warnings that limit what a run's profile tells.
LIMITING = (
    "profile_unknown",
    "profile_partial",
    "symbols_unreadable",
    "samples_lost",
    "sampling_throttled",
)
NO_PROFILE = (
    "there is no profile, because perf was missing or not allowed to record on the host; install "
    "perf there (Debian: linux-perf) and set kernel.perf_event_paranoid to 2 or less"
)


class Function(NamedTuple):
    name: str
    # A file's name without its folder, or one such as [kernel], [vdso] or [jit].
    module: str


# Stands for the callers that were cut out of rare stacks, to bound a profile's size.
CUT = Function("[callers cut]", "")


class Stack(NamedTuple):
    # Indexes into `Profile.functions`, from the root to the sampled function.
    frames: tuple[int, ...]
    samples: int
    # The sum of the samples' periods.
    weight: int


class CutCaller(NamedTuple):
    """What a function's total lacks in `Profile.stacks`, because it was cut out of some."""

    function: int
    samples: int
    weight: int


class Profile(Document):
    event: str
    # What a weight counts: "ns" for a clock, else "events".
    unit: str
    # The trace covers the workload from exec to exit, so its weights are the run's totals.
    whole_run: bool
    # Without one, each stack has one frame.
    call_graph: bool
    functions: list[Function]
    stacks: list[Stack]
    # Add these to the totals that the stacks give. Self counts need nothing added.
    cut_callers: list[CutCaller] = []

    @model_validator(mode="after")
    def _frames_exist(self) -> Self:
        known = len(self.functions)
        if not all(s.frames and min(s.frames) >= 0 and max(s.frames) < known for s in self.stacks):
            raise ValueError("a stack is empty, or names a function that is not listed")
        if not all(0 <= caller.function < known for caller in self.cut_callers):
            raise ValueError("a cut caller is not listed")
        return self


def why_no_profile(verdict: Verdict) -> str:
    """One sentence for a run that has no profile: why, and how to get one."""
    for warning in verdict.warnings:
        if warning.code == PROFILE_FAILED:
            return warning.message
    if not verdict.usable:
        return f"there is no profile: {verdict.reason or 'the job has no usable run'}"
    if "procfs" in verdict.sources.values():
        return NO_PROFILE
    return (
        "there is no profile, because perf took no samples; give the template a stage with "
        'collector = "trace" and duration = "workload", and a workload that keeps a CPU busy'
    )
