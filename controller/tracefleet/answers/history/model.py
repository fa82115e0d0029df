"""What a history says."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from tracefleet.answers.summary import number_text, setting_text
from tracefleet_shared.spec.syntax.fields import Scalar
from tracefleet_shared.text import listed

# `higher` and `lower` are for a metric that has no better direction.
Outcome = Literal["better", "worse", "higher", "lower", "hosts replaced"]


@dataclass(frozen=True)
class Point:
    batch: str
    submitted: datetime
    labels: Mapping[str, str]
    # The median of the batch's runs.
    value: float
    # As the average host would have measured it. None if its hosts ran too rarely to tell.
    adjusted: float | None
    runs: int
    hosts: list[str]


@dataclass(frozen=True)
class Mark:
    """Something besides the subject that differs from `batch` on."""

    batch: str
    # `hosts`, `template`, `parameter NAME`, or a key of the environment such as `kernel`.
    what: str
    detail: str

    @property
    def text(self) -> str:
        return f"{self.what}: {self.detail}"


@dataclass(frozen=True)
class Change:
    # The first batch that differs, and the series' last one before it.
    batch: str
    baseline: str
    submitted: datetime
    labels: Mapping[str, str]
    # The levels on either side.
    before: float
    after: float
    # True: `change` is a fraction of `before`. False: it is in the series' unit.
    relative: bool
    change: float
    outcome: Outcome
    # What else changed after `baseline`, up to `batch`.
    marks: list[Mark]

    @property
    def change_text(self) -> str:
        if not self.relative:
            return ("+" if self.change > 0 else "") + number_text(self.change)
        if abs(self.change) < 0.001:
            return f"{100 * self.change:+.1g}%"
        return f"{self.change:+,.1%}" if self.change < 1000 else ">+99,999%"

    @property
    def command(self) -> str:
        return f"tracefleet compare {self.batch} --baseline {self.baseline}"


@dataclass(frozen=True)
class Series:
    """One metric of one case."""

    metric: str
    unit: str
    better: Literal["higher", "lower"] | None
    params: dict[str, Scalar]
    points: list[Point]
    changes: list[Change]
    # Steps that may be the hosts' doing, since none ran on both sides.
    undecided: list[Change]
    # False while it has too few points for a change to show.
    searched: bool

    @property
    def title(self) -> str:
        unit = f" ({self.unit})" if self.unit else ""
        return f"{self.metric}{unit} {setting_text(self.params)}".rstrip()

    @property
    def steps(self) -> list[Change]:
        """The changes and the undecided steps, in order of time."""
        return sorted([*self.changes, *self.undecided], key=lambda change: change.submitted)


@dataclass(frozen=True)
class LeftOut:
    reason: str
    batches: list[str]

    @property
    def text(self) -> str:
        return f"left out: {self.reason} ({listed(self.batches[::-1], 3, ', ')})"


@dataclass(frozen=True)
class History:
    name: str
    batches: int
    simulated: bool
    series: list[Series]
    marks: list[Mark]
    left_out: list[LeftOut]
    warnings: list[str]
