"""Metrics from the counting stages: instructions per cycle, bandwidths, rates and totals."""

from collections.abc import Iterator
from itertools import islice

from tracefleet_worker.parser.evidence import Evidence, Reading
from tracefleet_worker.parser.evidence.counts import CLOCKS, DRAM, DRAM_READ, DRAM_WRITE

_EVENT_LIMIT = 64


def read(evidence: Evidence) -> Iterator[Reading]:
    yield Reading("ipc", _ipc(evidence), better="higher")
    yield bandwidth("dram", pmu_traffic(evidence))
    events = {name: c for counts in evidence.counts.values() for name, c in counts.events.items()}
    for name, count in islice(events.items(), _EVENT_LIMIT):
        if count.bytes is not None:
            yield bandwidth(name, _rate(evidence, name, in_bytes=True))
        elif name in CLOCKS:
            yield Reading("cpus_utilized", _rate(evidence, name))
        else:
            yield Reading(f"{name}_rate", _rate(evidence, name), f"{count.unit or 1}/s")
    yield from islice(_totals(evidence), _EVENT_LIMIT)


def _totals(evidence: Evidence) -> Iterator[Reading]:
    """Only a whole-run stage has totals: those of a timed one depend on its duration."""
    for stage in evidence.stages:
        if stage.spec.is_whole_run and stage.counts:
            for name, count in stage.counts.events.items():
                if count.bytes is None:
                    yield Reading(f"{name}_total", count.value, count.unit)
                else:
                    yield Reading(f"{name}_total", count.bytes, "bytes")


def bandwidth(name: str, per_second: float | None) -> Reading:
    """The metric NAME_bandwidth, from bytes per second."""
    return Reading(f"{name}_bandwidth", None if per_second is None else per_second / 1e6, "MB/s")


def pmu_traffic(evidence: Evidence) -> float | None:
    """DRAM bytes per second by the PMU; None if it counted only reads or only writes."""
    both = _rate(evidence, DRAM_READ, DRAM_WRITE, in_bytes=True)
    return _rate(evidence, DRAM, in_bytes=True) if both is None else both


def _rate(evidence: Evidence, *names: str, in_bytes: bool = False) -> float | None:
    """The events' sum per second, over the stages that counted all of them."""
    total = seconds = 0.0
    for counts in evidence.counts.values():
        events = map(counts.events.get, names)
        values = [(e.bytes if in_bytes else e.value) if e else None for e in events]
        if counts.seconds and None not in values:
            total += sum(filter(None, values))
            seconds += counts.seconds
    return total / seconds if seconds else None


def _ipc(evidence: Evidence) -> float | None:
    stages = [counts.events for counts in evidence.counts.values()]
    both = [events for events in stages if "cycles" in events and "instructions" in events]
    cycles = sum(events["cycles"].value for events in both)
    return sum(events["instructions"].value for events in both) / cycles if cycles else None
