"""Metrics from the traces' channels: DRAM accesses (UMC) and requests (CCM)."""

from collections.abc import Iterator

from tracefleet_worker.parser.evidence import Evidence, Reading
from tracefleet_worker.parser.metrics.counters import bandwidth, pmu_traffic

CCM, UMC = "CCM", "UMC"
DEVIATION = "ccm_pmu_trend_deviation"


def read(evidence: Evidence) -> Iterator[Reading]:
    yield bandwidth("umc", _rate(evidence, UMC, in_bytes=True))
    # A request is not a transfer, so CCM never gives a bandwidth.
    yield Reading("ccm_request_rate", _rate(evidence, CCM, in_bytes=False), "1/s")
    yield Reading(DEVIATION, trend_deviation(evidence), "%")


def trend_deviation(evidence: Evidence) -> float | None:
    """By how many per cent CCM's traffic exceeds the PMU's."""
    requests, pmu = _rate(evidence, CCM, in_bytes=True), pmu_traffic(evidence)
    return round(100 * (requests - pmu) / pmu, 3) if requests is not None and pmu else None


def _rate(evidence: Evidence, kind: str, *, in_bytes: bool) -> float | None:
    """The sum over the channels of a kind; with several such stages, their mean."""
    sums = []
    for stage in evidence.stages:
        channels = [c for trace in stage.traces.values() for c in trace.channels if c.kind == kind]
        weighed = [(c.rate, w) for c in channels if (w := c.bytes_per_count if in_bytes else 1)]
        # With one of its files unread, a stage's sum would be too low.
        if weighed and not stage.faults and all(rate is not None for rate, _ in weighed):
            sums.append(sum((rate or 0) * weight for rate, weight in weighed))
    return sum(sums) / len(sums) if sums else None
