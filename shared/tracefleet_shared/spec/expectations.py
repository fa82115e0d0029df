"""A template's `[[expect]]`: bounds on a metric, or text that must not be printed."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from tracefleet_shared.spec.syntax.fields import Name, Regex, Spec, Title


class Expectation(Spec):
    # A metric's name, in which * and ? are wildcards.
    metric: Title | None = None
    min: float | None = None
    max: float | None = None
    absent: Regex | None = None
    # It applies on the hosts that have all of these.
    tags: list[Name] = []

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        if (self.metric is None) == (self.absent is None):
            raise ValueError("needs either metric, with min or max, or absent")
        is_bounded = (self.min, self.max) != (None, None)
        if self.metric and not is_bounded:
            raise ValueError("metric needs min, max or both")
        if self.absent and is_bounded:
            raise ValueError("min and max go with metric, not with absent")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError(f"min ({self.min:.15g}) is above max ({self.max:.15g})")
        return self


Expectations = Annotated[list[Expectation], Field(max_length=200)]
