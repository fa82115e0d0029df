"""The report's timeline, charts and table of counters."""

import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice

from tracefleet_worker.parser.decoders.decoded import ChannelSummary
from tracefleet_worker.parser.evidence import Evidence
from tracefleet_worker.parser.metrics import CCM, UMC
from tracefleet_worker.parser.report.blocks import (
    Block,
    Cell,
    Chart,
    Heading,
    Note,
    Series,
    Span,
    Table,
    Timeline,
    Toned,
)
from tracefleet_worker.parser.wording import number

_CHART_LIMIT, _SERIES_LIMIT, _ROW_LIMIT = 24, 8, 200
_TITLES = {
    CCM: "CCM request behaviour (not bandwidth)",
    UMC: "UMC physical traffic",
    "PERF": "perf samples",
    "PROC": "procfs samples",
}


def timeline(evidence: Evidence) -> Iterator[Block]:
    record = evidence.record
    found = [Span("prepare", "process", p.started_ns, p.ended_ns or 0) for p in record.prepare]
    if lease := record.lease:
        found.append(Span("lease", "lease", lease.acquired_ns, lease.released_ns or 0))
    for name, process in (("workload", record.workload), ("load", record.load)):
        if process:
            found.append(Span(name, "process", process.started_ns, process.ended_ns or 0))
    if (theirs := evidence.load_run) and (load := theirs.record.load) and load.ended_ns:
        shift = theirs.least_shift or 0
        name = f"load on {theirs.record.host}"
        found.append(Span(name, "process", load.started_ns + shift, load.ended_ns + shift))
    found += [Span(stage.name, "stage", *stage.window) for stage in evidence.stages if stage.window]

    def seconds(moment: float) -> float:
        return max(0.0, (moment - record.started_ns) / 1e9)

    spans = [
        Span(s.name, s.kind, seconds(s.start), seconds(s.end)) for s in found if s.end > s.start
    ]
    if spans:
        ready = record.workload.ready_ns if record.workload else None
        yield Heading("Timeline")
        yield Timeline(spans, None if ready is None else seconds(ready))


def rate_charts(evidence: Evidence) -> Iterator[Block]:
    groups: dict[tuple[str, str, str], list[ChannelSummary]] = defaultdict(list)
    for stage, _, trace in evidence.traces:
        for channel in trace.channels:
            if channel.rates and math.isfinite(max(channel.rates) * _scaled(channel)[1]):
                groups[stage.name, channel.kind, _scaled(channel)[0]].append(channel)
    if groups:
        yield Heading("Rates per channel")
    for (name, kind, unit), channels in islice(groups.items(), _CHART_LIMIT):
        title = f"{name}: {_TITLES.get(kind, kind)}"
        origin = min(channel.first_ns for channel in channels)
        if len(channels) > _SERIES_LIMIT:
            title += f", the {_SERIES_LIMIT} busiest of {len(channels):,} channels"
        busiest = sorted(range(len(channels)), key=lambda index: -channels[index].total)
        shown = [channels[index] for index in sorted(busiest[:_SERIES_LIMIT])]
        yield Chart(title, unit, [_series(channel, origin) for channel in shown])
    if len(groups) > _CHART_LIMIT:
        yield Note("Not drawn", f"{len(groups) - _CHART_LIMIT:,} more groups of channels")


def _scaled(channel: ChannelSummary) -> tuple[str, float]:
    """The unit to draw a channel in, and the factor from its counts per second."""
    if channel.kind == UMC and channel.bytes_per_count:
        return "MB/s", channel.bytes_per_count / 1e6
    if channel.unit == "ns":
        return "CPUs", 1e-9
    return f"{channel.unit or 'counts'}/s", 1.0


def _series(channel: ChannelSummary, origin: int) -> Series:
    start, factor = (channel.first_ns - origin) / 1e9, _scaled(channel)[1]
    ends, rates = [start + end for end in channel.ends], [rate * factor for rate in channel.rates]
    return Series(channel.name, start, ends, rates, (channel.rate or 0) * factor)


def counter_table(evidence: Evidence) -> Iterator[Block]:
    if evidence.counts:
        yield Heading("Counters")
        head = ("Stage", "Event", "Total", "Per second", "Unit", "Time counted")
        rows = list(islice(_counter_rows(evidence), _ROW_LIMIT + 1))
        yield Table(head, rows[:_ROW_LIMIT], numeric=(2, 3, 5))
        if len(rows) > _ROW_LIMIT:
            yield Note("Not shown", "the other events; pattern-trace inspect lists a file's")


def _counter_rows(evidence: Evidence) -> Iterator[tuple[Cell, ...]]:
    for stage, counts in evidence.counts.items():
        for name, count in counts.events.items():
            rate = count.value / counts.seconds if counts.seconds else None
            share = f"{count.running_percent:g} %"
            running = Toned(share, "warn") if count.running_percent < 100 else share
            yield stage, name, number(count.value), number(rate), count.unit, running
        for name, why in counts.gaps.items():
            yield stage, name, Toned(why, "warn"), "", "", ""
