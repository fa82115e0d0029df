"""What a comparison says, and whether it should stop a release."""

from dataclasses import dataclass
from typing import Literal

from tracefleet.summary import number_text, setting_text
from tracefleet_shared.evidence.verdict import Scalar

# `higher` and `lower` are for a metric that has no better direction.
Outcome = Literal["better", "worse", "higher", "lower", "no clear difference", "too few runs"]

# With fewer observations, an interval is so wide that hardly any regression would show.
_ENOUGH = 3


@dataclass(frozen=True)
class Side:
    label: str
    runs: int
    median: float | None


@dataclass(frozen=True)
class Change:
    """One metric at one setting of the other parameters."""

    metric: str
    unit: str
    better: Literal["higher", "lower"] | None
    setting: dict[str, Scalar | None]
    baseline: Side
    candidate: Side
    # True: `change`, `low` and `high` are fractions of the baseline. False: they are in `unit`.
    relative: bool
    change: float | None
    low: float | None
    high: float | None
    outcome: Outcome
    design: str
    # Pairs, or across hosts the hosts of the side that has fewer.
    observations: int
    method: str | None

    @property
    def title(self) -> str:
        return " ".join(
            filter(None, (self.metric, self.candidate.label, setting_text(self.setting)))
        )

    def _text(self, value: float) -> str:
        if not self.relative:
            return ("+" if value > 0 else "") + number_text(value)
        return f"{value:+,.1%}" if value < 1000 else ">+99,999%"

    @property
    def change_text(self) -> str:
        return "-" if self.change is None else self._text(self.change)

    @property
    def interval_text(self) -> str:
        if self.low is None or self.high is None:
            return "-"
        return f"{self._text(self.low)} to {self._text(self.high)}"

    def beyond(self, tolerance: float) -> tuple[bool, bool]:
        """Whether all of the interval, and whether any of it, is worse than `tolerance`."""
        if self.low is None or self.high is None:
            return False, True
        limit = tolerance * (1 if self.relative else abs(self.baseline.median or 0))
        least, most = (self.low, self.high) if self.better == "lower" else (-self.high, -self.low)
        return least > limit, most > limit


@dataclass(frozen=True)
class LeftOut:
    reason: str
    # The metrics that these jobs do not count for; none means all.
    metrics: list[str]
    jobs: list[str]


@dataclass(frozen=True)
class Gate:
    passed: bool
    tolerance: float
    # Why it did not pass.
    failures: list[str]
    # Intervals that reach past the tolerance without lying wholly beyond it.
    undecided: list[str]


@dataclass(frozen=True)
class Comparison:
    batch: str
    # The parameter, or the other batch.
    by: str | None
    baseline: str | None
    # The chance that all intervals hold at once.
    confidence: float
    simulated: bool
    changes: list[Change]
    left_out: list[LeftOut]
    warnings: list[str]
    # Metrics with a better direction that the baseline has and a candidate lacks.
    lost_metrics: list[str]

    @property
    def intervals(self) -> int:
        return sum(change.low is not None for change in self.changes)

    def gate(self, tolerance: float) -> Gate:
        """Fails if a whole interval is worse than `tolerance`, such as 0.02, or it cannot tell."""
        judged = [change for change in self.changes if change.better]
        failures = [f"{name}: the candidate does not report it" for name in self.lost_metrics]
        undecided = []
        if not judged:
            failures.append("no metric that has a better direction could be compared")
        for change in judged:
            wholly, partly = change.beyond(tolerance)
            if wholly:
                failures.append(f"{change.title}: a regression of {change.interval_text}")
            elif partly and (change.low is None or change.observations < _ENOUGH):
                failures.append(f"{change.title}: too few usable runs to tell")
            elif partly:
                undecided.append(f"{change.title}: {change.interval_text}")
        return Gate(not failures, tolerance, failures, undecided)
