"""A run's metrics. Every source of them is a function from the evidence to readings."""

import math
from collections.abc import Callable, Iterable

from tracefleet_shared.evidence.verdict import Metric
from tracefleet_shared.text import one_line
from tracefleet_worker.parser.evidence import Evidence, Reading
from tracefleet_worker.parser.metrics import (
    counters,
    formulas,
    outputs,
    patterns,
    process,
    queries,
    stream,
    traces,
)
from tracefleet_worker.parser.metrics.traces import CCM, UMC

__all__ = ["CCM", "SOURCES", "UMC", "Source", "add_readings", "metrics_of"]

Source = Callable[[Evidence], Iterable[Reading]]

# The first to give a name keeps it, except that an automatic reading yields to a declared one.
# Each finds the earlier ones' results in `evidence.readings`.
SOURCES: tuple[Source, ...] = (
    patterns.read,
    queries.read,
    outputs.read,
    stream.read,
    counters.read,
    traces.read,
    process.read,
    # Last, since a formula may use any other metric.
    formulas.read,
)


def add_readings(evidence: Evidence) -> None:
    """Fill `evidence.readings`. A reading with no value is kept only if the plan declares it."""
    for source in SOURCES:
        for reading in source(evidence):
            name = one_line(reading.name)
            earlier = evidence.readings.get(name)
            is_free = not earlier or (earlier.automatic and reading.declared)
            if is_free and (reading.declared or _is_finite(reading.value)):
                evidence.readings[name] = reading
    process.judge_by_wall_time(evidence)


def metrics_of(evidence: Evidence) -> dict[str, Metric]:
    """The readings as the verdict stores them, the automatic ones last."""
    return {
        name: Metric(
            value=reading.value if _is_finite(reading.value) else None,
            unit=one_line(reading.unit),
            better=reading.better,
            controlled=reading.controlled,
            automatic=reading.automatic,
        )
        for name, reading in sorted(evidence.readings.items(), key=lambda item: item[1].automatic)
    }


def _is_finite(value: float | None) -> bool:
    return value is not None and math.isfinite(value)
