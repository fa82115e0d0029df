"""A template's `[[outputs]]`: a benchmark's own report, which becomes metrics."""

from typing import Literal

from tracefleet_shared.spec.syntax.fields import InnerPath, Name, Spec


class OutputSpec(Spec):
    format: Name = "auto"
    # In the run's output folder. By default, what the workload or else the load printed.
    file: InnerPath | None = None
    source: Literal["workload", "load"] | None = None
