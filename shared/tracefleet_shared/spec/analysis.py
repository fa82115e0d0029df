"""A template's `[analysis]` and `[metrics]`: what the parser looks for, and its thresholds."""

import re
from collections.abc import Mapping
from typing import Annotated, Literal, Self

import jmespath
from jmespath.exceptions import JMESPathError
from pydantic import AfterValidator, ConfigDict, Field, model_validator

from tracefleet_shared.features import Feature, added
from tracefleet_shared.spec.syntax import formulas
from tracefleet_shared.spec.syntax.fields import InnerPath, Regex, Spec, Word
from tracefleet_shared.spec.syntax.units import Duration


def _query(text: str) -> str:
    try:
        jmespath.compile(text)
    except (JMESPathError, RecursionError) as error:
        cause = str(error).partition("\n")[0].removesuffix(", for expression:").rstrip(":")
        raise ValueError(
            f"{text!r} is not JMESPath ({cause}); "
            'a key that has other characters than letters, digits and _ goes in "double quotes"'
        ) from error
    return text


def _formula(text: str) -> str:
    formulas.parse(text)
    return text


Percent = Annotated[float, Field(ge=0)]
Query = Annotated[str, Field(min_length=1, max_length=2000), AfterValidator(_query)]
Formula = Annotated[Word, Field(max_length=2000), AfterValidator(_formula)]


class MetricSpec(Spec):
    model_config = ConfigDict(serialize_by_alias=True)

    pattern: Regex | None = None
    unit: str = ""
    better: Literal["higher", "lower"] | None = None
    pick: Literal["first", "last", "median"] = "last"
    # Whose output to search; by default the workload's and, failing that, the load's.
    source: Literal["workload", "load"] | None = None
    # The decimal mark, which settles 1,234 and 1.234.
    decimal: Literal[".", ","] | None = added(Feature.DECIMAL_MARK, None)
    # Written as `json`, which is the name of one of pydantic's methods.
    query: Annotated[Query | None, Field(alias="json")] = added(Feature.METRIC_SOURCES, None)
    formula: Formula | None = added(Feature.METRIC_SOURCES, None)
    # A file in the run's output folder, to search in place of what was printed.
    file: InnerPath | None = added(Feature.METRIC_SOURCES, None)

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if [self.pattern, self.query, self.formula].count(None) != 2:
            raise ValueError("needs exactly one of pattern, json and formula")
        if self.file and self.source:
            raise ValueError("file and source both say where to look; keep one")
        if self.formula and (self.file or self.source or self.decimal or self.pick != "last"):
            raise ValueError("a formula searches nothing; remove file, source, pick and decimal")
        return self

    @model_validator(mode="after")
    def _known_groups(self) -> Self:
        if not self.pattern or (regex := re.compile(self.pattern)).groups == 1:
            return self
        if regex.groups != 2 or regex.groupindex.keys() != {"value", "unit"}:
            raise ValueError(
                "pattern needs exactly one (group), around the number, or the two groups "
                "(?P<value>...) and (?P<unit>...); write others as (?:...)"
            )
        if not self.unit:
            raise ValueError('a unit group needs a unit to convert to; add one, as in unit = "ms"')
        # Two groups have no key of their own. Counting `file` as written makes every plan with
        # them, even one that is read back from a run, need the feature that they came with.
        self.model_fields_set.add("file")
        return self


def formulas_of(metrics: Mapping[str, MetricSpec]) -> dict[str, str]:
    return {name: spec.formula for name, spec in metrics.items() if spec.formula}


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
