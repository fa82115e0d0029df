"""A template's `[[outputs]]`: a benchmark's own report, which becomes metrics."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, model_validator

from tracefleet_shared.errors import suggest
from tracefleet_shared.spec.syntax.fields import InnerPath, Name, Spec

AUTO = "auto"
FORMATS = (
    "babelstream",
    "bencher-metric-format",
    "cargo-bench",
    "fio",
    "github-action-benchmark",
    "go-test",
    "google-benchmark",
    "hpl",
    "hyperfine",
    "intel-mlc",
    "iperf3",
    "jmh",
    "pgbench",
    "pyperf",
    "pytest-benchmark",
    "redis-benchmark",
    "stress-ng",
    "sysbench",
    "wrk",
)


def _known_format(name: str) -> str:
    # Only the parser knows the plug-ins. The dot lets a misspelt name be refused before any run.
    if name not in (AUTO, *FORMATS) and "." not in name:
        raise ValueError(
            f"{name!r} is not a known format; {suggest(name, (AUTO, *FORMATS))} "
            "(a plug-in's name has a dot, as in acme.bench)"
        )
    return name


class OutputSpec(Spec):
    format: Annotated[Name, AfterValidator(_known_format)] = AUTO
    # In the run's output folder. By default, what the workload or else the load printed.
    file: InnerPath | None = None
    source: Literal["workload", "load"] | None = None
    # Goes before each metric's name, with a dot, to keep two outputs apart.
    prefix: Name | None = None
    # The direction of the figures for which the format has none.
    better: Literal["higher", "lower"] | None = None

    @model_validator(mode="after")
    def _one_place(self) -> Self:
        if self.file and self.source:
            raise ValueError("give file or source, not both")
        return self
