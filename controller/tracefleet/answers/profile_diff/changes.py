"""What a comparison of profiles says."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from tracefleet.answers.compare.comparison import Comparison, Outcome
from tracefleet.answers.summary import number_text, setting_text
from tracefleet_shared.spec.syntax.fields import Scalar
from tracefleet_shared.text import counted

SECONDS, SHARE = "s", "share"
# A table has the clear changes up to the first number, and is filled up to the second.
_MOST_ROWS, _LEAST_ROWS = 40, 8


@dataclass(frozen=True)
class FunctionChange:
    """The time spent in one function itself, for one candidate at one setting."""

    name: str
    module: str
    candidate: str
    setting: dict[str, Scalar | None]
    # Of all the figures: "s" or an event's name, each per run, or "share" (0.1 is a tenth).
    unit: str
    # Each side's median.
    before: float
    after: float
    change: float
    low: float | None
    high: float | None
    # A share is `higher` or `lower`, since it also moves when other functions do.
    outcome: Outcome
    design: str
    observations: int
    # Measured against the functions that kept their proportions, which cancels each run's speed.
    adjusted: bool

    @property
    def clear(self) -> bool:
        return self.outcome not in ("no clear difference", "too few runs")

    @property
    def title(self) -> str:
        return f"{self.candidate} {setting_text(self.setting)}".strip()

    @property
    def measure(self) -> str:
        """What the texts below count."""
        return {SECONDS: "ms per run", SHARE: "% of samples"}.get(self.unit, f"{self.unit} per run")

    def text(self, value: float, signed: bool = False) -> str:
        factor = {SECONDS: 1000, SHARE: 100}.get(self.unit, 1)
        return "+" * (signed and value > 0) + number_text(round(value * factor, 2) + 0.0)

    @property
    def change_text(self) -> str:
        percent = f" ({self.change / self.before:+,.0%})" if self.before else ""
        return self.text(self.change, signed=True) + percent

    @property
    def interval_text(self) -> str:
        if self.low is None or self.high is None:
            return "-"
        return f"{self.text(self.low, signed=True)} to {self.text(self.high, signed=True)}"


@dataclass(frozen=True)
class ProfiledComparison(Comparison):
    # Ranked, over all candidates and settings.
    functions: list[FunctionChange] = field(default_factory=list)
    # What was compared and what was not; with no functions, why there are none.
    profile_notes: list[str] = field(default_factory=list)


def tables(functions: Sequence[FunctionChange]) -> list[tuple[list[FunctionChange], str | None]]:
    """For each candidate and setting, the functions that deserve a row and a line for the rest."""
    groups: dict[str, list[FunctionChange]] = {}
    for function in functions:
        groups.setdefault(function.title, []).append(function)
    found = []
    for group in groups.values():
        count = min(max(sum(f.clear for f in group), _LEAST_ROWS), _MOST_ROWS)
        rest, clear = group[count:], sum(f.clear for f in group[count:])
        line = f"{counted(len(rest), 'more function')}, {clear or 'none'} with a clear change."
        found.append((group[:count], line if rest else None))
    return found
