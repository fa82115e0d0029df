"""What a comparison says, and whether it should stop a release."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from tracefleet.answers.summary import number_text, setting_text
from tracefleet_shared.spec.syntax.fields import Scalar

# `higher` and `lower` are for a metric that has no better direction.
Outcome = Literal["better", "worse", "higher", "lower", "no clear difference", "too few runs"]

# With fewer observations, an interval is so wide that hardly any regression would show.
ENOUGH = 3
# With more metrics than this, what changed comes first and tables fold the rest into a line.
MANY = 30
_ROWS = 100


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
    # The gate's one-sided limit: the change is this or worse. None without a better direction.
    bound: float | None = None
    # The changes of the pairs that lay far from the rest and were set aside.
    outliers: list[float] = field(default_factory=list)
    # An automatic metric that nobody asked for. It is not judged, and widens no other's interval.
    aside: bool = False

    @property
    def clear(self) -> bool:
        return self.outcome not in ("no clear difference", "too few runs")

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

    @property
    def size_text(self) -> str:
        return f"{self.change_text} ({'no interval' if self.low is None else self.interval_text})"

    @property
    def bound_text(self) -> str:
        return "-" if self.bound is None else self._text(self.bound)

    @property
    def outliers_text(self) -> str:
        return ", ".join(map(self._text, self.outliers))

    def is_worse(self, value: float | None, tolerance: float) -> bool:
        """Whether a change of `value` is a loss of more than `tolerance`."""
        limit = tolerance * (1 if self.relative else abs(self.baseline.median or 0))
        return value is not None and (value if self.better == "lower" else -value) > limit

    def beyond(self, tolerance: float) -> tuple[bool, bool]:
        """Whether the change is shown to be worse than `tolerance`, and whether it may be."""
        ends = [self.is_worse(end, tolerance) for end in (self.low, self.high)]
        shown = all(ends) or self.is_worse(self.bound, tolerance)
        return shown, shown or any(ends) or self.low is None


def clearest_first(changes: Iterable[Change]) -> list[Change]:
    """Losses, gains and other clear changes, each by size; then the rest, in their order."""

    def place(change: Change) -> tuple[bool, bool, bool, float]:
        size = abs(change.change or 0) if change.clear and change.relative else 0
        return not change.clear, change.outcome != "worse", change.outcome != "better", -size

    return sorted(changes, key=place)


def folded(changes: Sequence[Change]) -> tuple[list[Change], str | None]:
    """The changes that deserve a row each, and one line for the others."""
    many = len({change.metric for change in changes}) > MANY
    alone = all(change.aside for change in changes)
    rows, rest = list[Change](), list[Change]()
    for change in changes:
        plain = not many and (alone or not change.aside)
        room = not many or len(rows) < _ROWS
        (rows if plain or (change.clear and room) else rest).append(change)
    if not rest:
        return rows, None
    if many:
        counts = Counter(change.outcome for change in rest).most_common()
        listed = ", ".join(f"{count:,} {outcome}" for outcome, count in counts)
        return rows, f"{len(rest):,} {'more' if rows else 'in all'}: {listed}."
    return rows, f"No clear difference in {', '.join(dict.fromkeys(c.metric for c in rest))}."


@dataclass(frozen=True)
class Tally:
    label: str
    # Jobs that passed or failed, or in a rate of lost jobs all that ended; retries count once.
    runs: int
    failed: int


@dataclass(frozen=True)
class FailureRate:
    """How often two sides failed or lost jobs at one setting; with an empty `setting`, at all."""

    setting: dict[str, Scalar | None]
    baseline: Tally
    candidate: Tally
    outcome: Outcome
    # The commonest reason: the candidate's, if it failed at all.
    reason: str | None
    # What the tallies' `failed` counts. A lost job ended with no result that can be trusted.
    kind: Literal["failed", "lost"] = "failed"

    @property
    def rose(self) -> bool:
        """Whether the candidate's share is the larger, by chance or not."""
        before, after = self.baseline, self.candidate
        return after.failed * before.runs > before.failed * after.runs

    @property
    def text(self) -> str:
        before, after = self.baseline, self.candidate
        title = f"{after.label} {setting_text(self.setting)}".strip()
        verb, noun = ("lost", "jobs") if self.kind == "lost" else ("failed in", "runs")
        return (
            f"{title}: {verb} {after.failed:,} of {after.runs:,} {noun}, against "
            f"{before.failed:,} of {before.runs:,}" + (f" ({self.reason})" if self.reason else "")
        )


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
    # What may be a regression, but is not shown to be one.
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
    # Only where some job failed or was lost.
    failure_rates: list[FailureRate] = field(default_factory=list)
    # Sides with too few usable runs for any answer, each with the cause.
    shortages: list[str] = field(default_factory=list)
    # The other sides that have pending or cancelled jobs.
    unfinished: list[str] = field(default_factory=list)
    # The intervals hold over this many looks: a growing batch's planned ones, and each `extend`.
    looks: int = 1
    # A growing batch's margin, as a fraction.
    within: float | None = None
    # Of the batch, and of the other one if there is one.
    labels: dict[str, str] = field(default_factory=dict)
    baseline_labels: dict[str, str] = field(default_factory=dict)

    @property
    def _main(self) -> list[Change]:
        return [change for change in self.changes if not change.aside] or self.changes

    @property
    def measured(self) -> bool:
        """Whether any change could be worked out."""
        return any(c.change is not None for c in self._main)

    @property
    def intervals(self) -> int:
        return sum(change.low is not None for change in self._main)

    def gate(self, tolerance: float, *, require_clear: bool = False) -> Gate:
        """Fails on more failed or lost jobs, a loss past `tolerance` (as 0.02), or too few runs.

        With `require_clear` it also fails on whatever is not ruled out.
        """
        judged = [change for change in self.changes if change.better]
        failures = [rate.text for rate in self.failure_rates if rate.outcome == "worse"]
        undecided = [
            rate.text
            for rate in self.failure_rates
            if rate.outcome != "worse" and (rate.rose or rate.kind == "lost")
        ]
        undecided += self.unfinished
        failures += [f"too few usable runs to tell: {text}" for text in self.shortages]
        failures += [f"{name}: the candidate does not report it" for name in self.lost_metrics]
        if not judged:
            failures.append("no metric that has a better direction could be compared")
        for change in judged:
            shown, possible = change.beyond(tolerance)
            title, size = change.title, change.change_text
            if change.change is None:
                failures.append(f"{title}: too few usable runs to tell")
            elif shown and change.observations < ENOUGH:
                failures.append(f"{title}: too few usable runs to tell, and they show {size}")
            elif shown:
                failures.append(f"{title}: a regression of {size}, and at best {change.bound_text}")
            elif change.low is None:
                undecided.append(f"{title}: {size}, with no interval")
            elif possible:
                undecided.append(f"{title}: {change.interval_text}")
            elif any(change.is_worse(value, tolerance) for value in change.outliers):
                undecided.append(f"{title}: pairs set aside at {change.outliers_text}")
        if require_clear:
            failures += [f"not ruled out: {text}" for text in undecided]
        return Gate(not failures, tolerance, failures, undecided)
