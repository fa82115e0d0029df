"""What a search asks, and what it finds."""

from dataclasses import dataclass, field
from typing import Literal

from tracefleet.answers.compare.comparison import Change, Outcome
from tracefleet.answers.profile_diff.changes import FunctionChange
from tracefleet_shared.spec.batch import Repeats
from tracefleet_shared.spec.syntax.fields import Scalar

USUAL_REPEATS = Repeats.model_validate({"max": 40, "within": "2%"})

Purpose = Literal["ends", "middle", "confirm"]
# `skipped`: the later value gave no measurement. `stopped`: the search cannot go on from here.
StepOutcome = Literal["changed", "unchanged", "unclear", "skipped", "stopped"]


@dataclass(frozen=True)
class Question:
    """Two values to run in pairs."""

    purpose: Purpose
    before: Scalar
    after: Scalar
    # The change between the ends, once it is known.
    whole: Change | None = None
    # The shares of it that the last unchanged and the first changed value have shown so far.
    levels: tuple[float, float] = (0, 1)


@dataclass(frozen=True)
class Step:
    purpose: Purpose
    before: Scalar
    after: Scalar
    batch: str
    repeats: int
    outcome: StepOutcome
    change: Change | None = None
    # Why it was skipped, or stopped the search.
    problem: str | None = None
    simulated: bool = False
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Bisection:
    """Either the value that brought the change, or the `reason` why none is named."""

    steps: list[Step]
    first_changed: Scalar | None = None
    last_unchanged: Scalar | None = None
    # Between those two, from fresh runs: a fraction if `relative`, and else in the metric's unit.
    change: float | None = None
    low: float | None = None
    high: float | None = None
    relative: bool | None = None
    outcome: Outcome | None = None
    reason: str | None = None
    # One of these brought the change, but all before the last could not be measured.
    suspects: list[Scalar] = field(default_factory=list)
    simulated: bool = False
    notes: list[str] = field(default_factory=list)
    # Of a git range: the subject of each commit that is named here.
    subjects: dict[str, str] = field(default_factory=dict)
    # Of traced runs: how the functions' times differ across the change, as `compare` ranks them.
    functions: list[FunctionChange] = field(default_factory=list)
    profile_notes: list[str] = field(default_factory=list)
