"""Gates on the decoded traces."""

import math
from collections.abc import Callable, Iterator
from functools import wraps

from tracefleet_shared.text import counted, listed
from tracefleet_worker.parser.decoders import OPAQUE
from tracefleet_worker.parser.decoders.decoded import RUN_CLOCK, ChannelSummary
from tracefleet_worker.parser.evidence import Evidence, StageData
from tracefleet_worker.parser.gates.check import Check, decided, not_applicable
from tracefleet_worker.parser.wording import milliseconds, number

# The lowest and the highest rate at which a trace samples by default or by procfs, in Hz.
_SLOWEST_DEFAULT, _FASTEST_PROCFS = 100, 1000
# The kernel divides CPU time into user and system by ticks, so this much of either is in doubt.
_UNSURE_SECONDS = 0.05


def _no_trace(evidence: Evidence) -> Check:
    if opaque := [stage.name for stage in evidence.stages if stage.decoder == OPAQUE]:
        return not_applicable(f"sealed but not decoded: {listed(opaque, separator=', ')}")
    return not_applicable("no stage recorded a trace")


def _on_traces(gate: Callable[[Evidence], Check]) -> Callable[[Evidence], Check]:
    """Make a gate `not_applicable` if there is no trace, or if it would pass an unreadable one."""

    @wraps(gate)
    def guarded(evidence: Evidence) -> Check:
        tracing = [stage for stage in evidence.stages if stage.is_tracing]
        if not tracing:
            return _no_trace(evidence)
        unread = [stage.name for stage in tracing if stage.faults or not stage.traces]
        check = gate(evidence)
        if unread and check.status != "fail":
            return not_applicable(f"no readable trace from {listed(unread, separator=', ')}")
        return check

    return guarded


def _channels(evidence: Evidence) -> list[tuple[str, ChannelSummary]]:
    return [
        (f"{stage.name}: {channel.name}", channel)
        for stage, _, trace in evidence.traces
        for channel in trace.channels
    ]


def packet_format(evidence: Evidence) -> Check:
    tracing = [stage for stage in evidence.stages if stage.is_tracing]
    if not tracing:
        return _no_trace(evidence)
    faults = [fault for stage in tracing for fault in stage.faults]
    faults += [f"{s.name}: there is no trace" for s in tracing if not (s.traces or s.faults)]
    samples = sum(trace.samples for _, _, trace in evidence.traces)
    files = counted(len(evidence.traces), "file")
    return decided(faults, f"{counted(samples, 'sample')} in {files}, all well formed")


@_on_traces
def timestamps_monotonic(evidence: Evidence) -> Check:
    channels = [(label, channel) for label, channel in _channels(evidence) if channel.samples]
    faults = [
        f"{name}: {counted(trace.untimed, 'sample')} with no timestamp"
        for _, name, trace in evidence.traces
        if trace.untimed
    ]
    faults += [
        f"{label} steps back in time {counted(channel.backward_steps, 'time')}"
        for label, channel in channels
        if channel.backward_steps
    ]
    if not faults and not channels:
        return not_applicable("there are no samples")
    if not faults and (unordered := [label for label, c in channels if not c.ordered]):
        return not_applicable(
            f"{listed(unordered)} is not written in order (record with --sample-cpu)"
        )
    return decided(faults, f"time never steps back in {counted(len(channels), 'channel')}")


def lost_percent(samples: int, lost: int) -> float:
    return 100 * lost / (samples + lost) if lost else 0.0


@_on_traces
def stream_continuity(evidence: Evidence) -> Check:
    limit = evidence.thresholds.max_lost_percent
    faults = []
    for _, name, trace in evidence.traces:
        if trace.cut:
            faults.append(f"{name}: {trace.cut}")
        if (percent := lost_percent(trace.samples, trace.lost)) > limit:
            faults.append(
                f"{name}: {counted(trace.lost, 'sample')} lost, {number(percent)} % "
                f"(max_lost_percent is {limit:g})"
            )
    faults += [
        f"{label} has {counted(channel.out_of_turn, 'packet')} repeated or out of turn"
        for label, channel in _channels(evidence)
        if channel.out_of_turn
    ]
    lost = sum(trace.lost for _, _, trace in evidence.traces)
    return decided(faults, f"every trace is whole, and reports {counted(lost, 'sample')} lost")


def clocks_of(evidence: Evidence) -> list[str]:
    return sorted({clock for _, _, trace in evidence.traces for clock in trace.clocks})


@_on_traces
def clock_base(evidence: Evidence) -> Check:
    clocks = clocks_of(evidence)
    faults = [f"timestamps mix {listed(clocks, separator=' and ')}"] if len(clocks) > 1 else []
    for stage, name, trace in evidence.traces:
        if not trace.clocks and any(channel.samples for channel in trace.channels):
            faults.append(f"{name} does not name its clock")
        elif stage.spec.collector == "trace" and trace.clocks - {RUN_CLOCK}:
            faults.append(f"{name} was asked for {RUN_CLOCK} and has {', '.join(clocks)}")
    if not faults and not clocks:
        return not_applicable("there are no timestamps")
    return decided(faults, f"every timestamp is {''.join(clocks)}")


@_on_traces
def channel_alignment(evidence: Evidence) -> Check:
    if len(clocks := clocks_of(evidence)) != 1:
        return not_applicable("the timestamps have no one clock to be compared on")
    faults: list[str] = []
    facts: list[str] = []
    limit = evidence.thresholds.max_channel_skew * 1e9
    for stage in evidence.stages:
        channels = [c for trace in stage.traces.values() for c in trace.channels if c.samples]
        if len(continuous := [channel for channel in channels if channel.continuous]) > 1:
            skew, laggard = _skew(continuous)
            found = f"{stage.name}: channels start and end within {milliseconds(skew)}"
            facts.append(found)
            if skew > limit:
                faults.append(
                    f"{stage.name}: {laggard} is {milliseconds(skew)} out of step "
                    f"(max_channel_skew is {milliseconds(limit)})"
                )
        if channels and clocks == [RUN_CLOCK]:
            faults += _outside(stage, channels, evidence.thresholds.stage_tolerance * 1e9)
            facts.append(f"{stage.name}: every sample lies in the stage")
    if not facts:
        return not_applicable(f"{clocks[0]} cannot be compared with the run's, or with a channel's")
    return decided(faults, listed(facts))


def _skew(channels: list[ChannelSummary]) -> tuple[int, str]:
    """How much later than the others a channel starts, or earlier it ends; and its name."""
    first, last = min(c.first_ns for c in channels), max(c.last_ns for c in channels)
    return max((max(c.first_ns - first, last - c.last_ns), c.name) for c in channels)


def _outside(stage: StageData, channels: list[ChannelSummary], tolerance: float) -> Iterator[str]:
    if not stage.window:
        yield f"{stage.name}: the stage has no start or end to compare its samples with"
        return
    start, end = stage.window
    beyond = max(max(start - c.first_ns, c.last_ns - end) for c in channels)
    if beyond > tolerance:
        yield (
            f"{stage.name}: samples lie {milliseconds(beyond)} outside the stage "
            f"(stage_tolerance is {milliseconds(tolerance)})"
        )


@_on_traces
def enough_samples(evidence: Evidence) -> Check:
    least = evidence.thresholds.min_samples
    traced = [stage for stage in evidence.stages if stage.traces]
    faults = []
    for stage in traced:
        channels = [c for trace in stage.traces.values() for c in trace.channels if c.continuous]
        sizes = [(stage.name, stage.samples)]
        sizes += [(f"{stage.name}: {channel.name}", channel.samples) for channel in channels]
        due = min(least, _samples_due(evidence, stage)) if stage.spec.is_whole_run else least
        faults += [
            f"{name} has {counted(samples, 'sample')} (min_samples is {least})"
            for name, samples in sizes
            if samples < due
        ]
    found = [f"{stage.name} has {counted(stage.samples, 'sample')}" for stage in traced]
    brief = any(stage.samples < least for stage in traced)
    excuse = ", but the workload did too little to give that many" if brief else ""
    return decided(faults, f"{listed(found)} (min_samples is {least}{excuse})")


def _samples_due(evidence: Evidence, stage: StageData) -> float:
    """How many samples a sound whole-run trace surely has. A brief or idle workload owes none."""
    workload = evidence.record.workload
    if not (workload and workload.usage and stage.record):
        return math.inf
    # procfs samples by the clock; perf samples work, and perhaps only that in user space.
    by_clock = stage.record.source == "procfs"
    seconds = (workload.seconds or 0) if by_clock else workload.usage.user_time
    rate = min(stage.spec.frequency or _SLOWEST_DEFAULT, _FASTEST_PROCFS)
    return (seconds - _UNSURE_SECONDS) * rate // 2
