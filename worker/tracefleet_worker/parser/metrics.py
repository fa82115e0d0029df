"""A run's metrics: those that the template declares, and those that its data allows."""

import math
import statistics
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Literal

from tracefleet_shared.evidence.verdict import Metric
from tracefleet_shared.text import one_line
from tracefleet_worker.parser.counts import CLOCKS, DRAM, DRAM_READ, DRAM_WRITE
from tracefleet_worker.parser.decoders.decoded import ChannelSummary
from tracefleet_worker.parser.evidence import Evidence

CCM, UMC = "CCM", "UMC"
DEVIATION = "ccm_pmu_trend_deviation"

_EVENT_LIMIT = 64

Named = Iterator[tuple[str, Metric]]


def metrics_of(evidence: Evidence) -> dict[str, Metric]:
    """A declared metric keeps its name when a derived one would have the same."""
    metrics = dict(_from_output(evidence))
    for name, metric in (*_from_counters(evidence), *_from_traces(evidence)):
        if metric.value is not None:
            metrics.setdefault(one_line(name), metric)
    return metrics


def output_is_controlled(evidence: Evidence) -> bool:
    plan = evidence.record.plan
    return plan.workload.lease == "workload" or not plan.controls


def _metric(
    value: float | None, unit: str = "", better: Literal["higher", "lower"] | None = None
) -> Metric:
    finite = value is not None and math.isfinite(value)
    return Metric(value=value if finite else None, unit=one_line(unit), better=better)


def _from_output(evidence: Evidence) -> Named:
    rates: dict[str, list[float]] = {}
    for run in evidence.output.stream_runs:
        for kernel, rate in run.rates.items():
            if rate is not None:
                rates.setdefault(f"stream_{kernel.lower()}", []).append(rate)
    found = {
        name: _metric(evidence.output.metrics[name].value, spec.unit, spec.better)
        for name, spec in evidence.record.plan.metrics.items()
    }
    for name, values in rates.items():
        found.setdefault(name, _metric(statistics.median(values), "MB/s", "higher"))
    for name, metric in found.items():
        metric.controlled = output_is_controlled(evidence)
        yield name, metric


def _rate(evidence: Evidence, names: Iterable[str], what: str = "value") -> float | None:
    """The events' sum per second, over the stages that counted all of them."""
    total = seconds = 0.0
    for counts in evidence.counts.values():
        events = [counts.events.get(name) for name in names]
        values = [getattr(event, what) if event else None for event in events]
        if counts.seconds and None not in values:
            total += sum(filter(None, values))
            seconds += counts.seconds
    return total / seconds if seconds else None


def pmu_traffic(evidence: Evidence) -> float | None:
    """DRAM bytes per second by the PMU. Reads without writes are no total."""
    both = _rate(evidence, (DRAM_READ, DRAM_WRITE), "bytes")
    return _rate(evidence, (DRAM,), "bytes") if both is None else both


def _ipc(evidence: Evidence) -> float | None:
    stages = [counts.events for counts in evidence.counts.values()]
    both = [events for events in stages if "cycles" in events and "instructions" in events]
    cycles = sum(events["cycles"].value for events in both)
    return sum(events["instructions"].value for events in both) / cycles if cycles else None


def _megabytes(rate: float | None) -> Metric:
    return _metric(None if rate is None else rate / 1e6, "MB/s")


def _from_counters(evidence: Evidence) -> Named:
    yield "ipc", _metric(_ipc(evidence), "", "higher")
    yield "dram_bandwidth", _megabytes(pmu_traffic(evidence))
    events = {name: c for counts in evidence.counts.values() for name, c in counts.events.items()}
    for name, count in islice(events.items(), _EVENT_LIMIT):
        if count.bytes is not None:
            yield f"{name}_bandwidth", _megabytes(_rate(evidence, (name,), "bytes"))
        elif name in CLOCKS:
            yield "cpus_utilized", _metric(_rate(evidence, (name,)))
        else:
            yield f"{name}_rate", _metric(_rate(evidence, (name,)), f"{count.unit or 1}/s")


def _channel_rate(evidence: Evidence, kind: str, *, in_bytes: bool) -> float | None:
    """The sum over the channels of a kind; with several such stages, their mean."""

    def weight(channel: ChannelSummary) -> float:
        return channel.bytes_per_count if in_bytes else 1.0

    sums = []
    for stage in evidence.stages:
        channels = [c for trace in stage.traces.values() for c in trace.channels if c.kind == kind]
        weighed = [(channel.rate, weight(channel)) for channel in channels if weight(channel)]
        # With one of its files unread, a stage's sum would be too low.
        if weighed and not stage.faults and all(rate is not None for rate, _ in weighed):
            sums.append(sum((rate or 0) * factor for rate, factor in weighed))
    return sum(sums) / len(sums) if sums else None


def trend_deviation(evidence: Evidence) -> float | None:
    requests, pmu = _channel_rate(evidence, CCM, in_bytes=True), pmu_traffic(evidence)
    return round(100 * (requests - pmu) / pmu, 3) if requests is not None and pmu else None


def _from_traces(evidence: Evidence) -> Named:
    yield "umc_bandwidth", _megabytes(_channel_rate(evidence, UMC, in_bytes=True))
    # A request is not a transfer, so CCM never gives a bandwidth.
    yield "ccm_request_rate", _metric(_channel_rate(evidence, CCM, in_bytes=False), "1/s")
    yield DEVIATION, _metric(trend_deviation(evidence), "%")
