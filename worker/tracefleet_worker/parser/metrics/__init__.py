"""A run's metrics. Every source of them is a function from the evidence to readings."""

import math
from collections.abc import Callable, Iterable

from tracefleet_shared.evidence.verdict import Metric
from tracefleet_shared.text import one_line
from tracefleet_worker.parser.evidence import Evidence, Reading
from tracefleet_worker.parser.metrics import counters, patterns, stream, traces
from tracefleet_worker.parser.metrics.traces import CCM, UMC

__all__ = ["CCM", "SOURCES", "UMC", "Source", "add_readings", "metrics_of"]

Source = Callable[[Evidence], Iterable[Reading]]

# The first to give a name keeps it. Each finds the earlier ones' results in `evidence.readings`.
SOURCES: tuple[Source, ...] = (patterns.read, stream.read, counters.read, traces.read)


def add_readings(evidence: Evidence) -> None:
    """Fill `evidence.readings`. A reading with no value is kept only if the plan declares it."""
    for source in SOURCES:
        for reading in source(evidence):
            if reading.declared or _is_finite(reading.value):
                evidence.readings.setdefault(one_line(reading.name), reading)


def metrics_of(evidence: Evidence) -> dict[str, Metric]:
    """The readings as the verdict stores them."""
    return {
        name: Metric(
            value=reading.value if _is_finite(reading.value) else None,
            unit=one_line(reading.unit),
            better=reading.better,
            controlled=reading.controlled,
            automatic=reading.automatic,
        )
        for name, reading in evidence.readings.items()
    }


def _is_finite(value: float | None) -> bool:
    return value is not None and math.isfinite(value)
