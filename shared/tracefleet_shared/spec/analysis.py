"""A template's `[analysis]` and `[metrics]`: what the parser looks for, and its thresholds."""

import re
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from tracefleet_shared.features import Feature, added
from tracefleet_shared.spec.syntax.fields import Regex, Spec
from tracefleet_shared.spec.syntax.units import Duration

Percent = Annotated[float, Field(ge=0)]


class MetricSpec(Spec):
    pattern: Regex
    unit: str = ""
    better: Literal["higher", "lower"] | None = None
    pick: Literal["first", "last", "median"] = "last"
    # Whose output to search; by default the workload's and, failing that, the load's.
    source: Literal["workload", "load"] | None = None
    # The decimal mark, which settles 1,234 and 1.234.
    decimal: Literal[".", ","] | None = added(Feature.DECIMAL_MARK, None)

    @model_validator(mode="after")
    def _one_group(self) -> Self:
        if re.compile(self.pattern).groups != 1:
            raise ValueError(
                "pattern needs exactly one (group), around the number; write others as (?:...)"
            )
        return self


class AnalysisSpec(Spec):
    # The workload's output is in a format that the parser decodes, and carries its validation.
    output: Literal["stream"] | None = None
    # What the workload prints when it has checked its own results.
    validation: Regex | None = None
    # What the files in the workload's output folder are judged as.
    subject: Literal["pto-sync"] | None = None

    # Past these a gate fails.
    min_samples: Annotated[int, Field(ge=1)] = 5
    max_lost_percent: Annotated[Percent, Field(le=100)] = 0.0
    max_channel_skew: Duration = 0.05
    # A collector starts a moment before its stage's recorded start, and stops a moment after.
    stage_tolerance: Duration = 0.25

    # Past these the verdict warns.
    warn_drift_percent: Percent = 10.0
    warn_deviation_percent: Percent = 10.0
    warn_noise_percent: Percent = 10.0
