"""A verdict's warnings. They do not change its capture, integrity or analysis."""

import math
from collections.abc import Iterator

from tracefleet_shared.evidence.pair import Step
from tracefleet_shared.evidence.record import Noise
from tracefleet_shared.evidence.verdict import VerdictWarning
from tracefleet_shared.spec.syntax.units import show_size
from tracefleet_shared.text import counted, listed, one_line
from tracefleet_worker.parser.decoders import OPAQUE
from tracefleet_worker.parser.decoders.decoded import RUN_CLOCK
from tracefleet_worker.parser.evidence import Evidence
from tracefleet_worker.parser.evidence.counts import Count
from tracefleet_worker.parser.gates.traces import clocks_of, lost_percent
from tracefleet_worker.parser.metrics.traces import DEVIATION, trend_deviation
from tracefleet_worker.parser.wording import number

Warnings = Iterator[VerdictWarning]

PRE, POST = "pmu_pre", "pmu_post"
# The kernel accounts CPU time in ticks, so a difference of a tick or two means nothing.
_TICK = 0.01
_SHORTEST_WINDOW = 0.5
# Fewer events than this, such as a handful of page faults, vary by chance alone.
_FEWEST_EVENTS = 10_000
_LATE_LOAD_SECONDS = 1.0


def warnings_of(evidence: Evidence) -> list[VerdictWarning]:
    finders = [_deviation, _drift, _counters, _noise, _load_host, _uncontrolled, _assumed]
    finders += [_undecoded, _losses, _whole_run, _omitted]
    return [warning for find in finders for warning in find(evidence)] + evidence.profile_warnings


def _warning(code: str, value: float | None, message: str) -> VerdictWarning:
    rounded = round(value, 3) if value is not None and math.isfinite(value) else None
    return VerdictWarning(code=code, value=rounded, message=one_line(message))


def _deviation(evidence: Evidence) -> Warnings:
    percent = trend_deviation(evidence)
    if percent is not None and abs(percent) > evidence.thresholds.warn_deviation_percent:
        yield _warning(
            DEVIATION,
            percent,
            f"request-path (CCM) traffic differs from PMU traffic by {percent:+.3f} %; read CCM "
            "as request behaviour, and take physical bandwidth from the PMU and UMC",
        )


def _is_measurable(before: Count, after: Count, stretch: float) -> bool:
    if before.unit == "s":
        return abs(after.value - before.value * stretch) > 3 * _TICK
    return max(before.bytes or before.value, after.bytes or after.value) >= _FEWEST_EVENTS


def _drift(evidence: Evidence) -> Warnings:
    pre, post = evidence.counts.get(PRE), evidence.counts.get(POST)
    if not (pre and post and pre.seconds and post.seconds):
        return
    stretch, drifts = post.seconds / pre.seconds, {}
    for name, before in pre.events.items():
        if (after := post.events.get(name)) and _is_measurable(before, after, stretch):
            expected = before.value * stretch
            drifts[name] = 100 * (after.value - expected) / expected if expected else math.inf
    name, percent = max(drifts.items(), key=lambda item: abs(item[1]), default=("", 0.0))
    if abs(percent) > evidence.thresholds.warn_drift_percent:
        change = f"changed by {percent:+.3f} %" if math.isfinite(percent) else "rose from 0"
        yield _warning(
            "pmu_drift",
            percent,
            f"the rate of {name} {change} from {PRE} to {POST}; the workload was not steady, "
            "so the counters may not describe what lies between them",
        )


def _counters(evidence: Evidence) -> Warnings:
    stages = evidence.counts.values()
    shares = [(c.running_percent, name) for counts in stages for name, c in counts.events.items()]
    if shared := sorted(share for share in shares if share[0] < 100):
        names = listed(list(dict.fromkeys(name for _, name in shared)), separator=", ")
        yield _warning(
            "counters_multiplexed",
            shared[0][0],
            f"{names} had a counter for as little as {shared[0][0]:g} % of the time; "
            "their totals are estimates",
        )
    if gaps := {name: why for counts in stages for name, why in counts.gaps.items()}:
        names = listed([f"{name} ({why})" for name, why in gaps.items()], 10, ", ")
        yield _warning(
            "events_not_counted",
            len(gaps),
            f"no count for {names}; nothing is derived from a missing count",
        )
    if narrowed := list(dict.fromkeys(name for counts in stages for name in counts.user_only)):
        yield _warning(
            "counted_user_space_only",
            len(narrowed),
            f"perf lacked the rights to count {listed(narrowed, separator=', ')} in the kernel; "
            "do not compare them with those of a host that has the rights",
        )


def _noise(evidence: Evidence) -> Warnings:
    if paused := evidence.paused_seconds:
        yield _warning(
            "workload_paused",
            paused,
            f"the workload kept starting tasks, so it was paused for {number(paused)} s while perf "
            'attached; its own timings may show that. scope = "system" needs no pause',
        )
    if noise := evidence.record.noise:
        yield from _disturbances(evidence, noise)


def _load_host(evidence: Evidence) -> Warnings:
    if not (evidence.load_run and (ours := evidence.record.pair)):
        return
    theirs = evidence.load_run.record
    if theirs.facts.boot_id and theirs.facts.boot_id == evidence.record.facts.boot_id:
        yield _warning(
            "load_on_same_machine",
            None,
            f"{theirs.host} shares a kernel with this host, so the load competed with the "
            "workload unless each has CPUs of its own",
        )
    elif theirs.noise:
        for found in _disturbances(evidence, theirs.noise):
            yield _warning(f"load_{found.code}", found.value, f"on {theirs.host}, {found.message}")
    if theirs.pair and Step.STARTED in ours.heard_ns.keys() & theirs.pair.said_ns.keys():
        # There and back, less the time that the load took to start.
        passed = ours.heard_ns[Step.STARTED] - ours.said_ns.get(Step.READY, 0)
        taken = theirs.pair.said_ns[Step.STARTED] - theirs.pair.heard_ns.get(Step.READY, 0)
        if (seconds := (passed - taken) / 1e9) > _LATE_LOAD_SECONDS:
            yield _warning(
                "load_started_late",
                seconds,
                f"Redis held the load's start up for {number(seconds)} s, which the workload's "
                "own times include",
            )


def _disturbances(evidence: Evidence, noise: Noise) -> Warnings:
    others = noise.other_cpu + noise.steal
    if noise.seconds >= _SHORTEST_WINDOW and others > 2 * _TICK * noise.cpus:
        percent = 100 * others / noise.seconds
        if percent > evidence.thresholds.warn_noise_percent:
            yield _warning(
                "noisy_host",
                percent,
                f"other processes and steal took {percent:.1f} % of one CPU in the measured "
                "window; rates and times may show their load",
            )
    for code, amount, what in (
        ("host_swapped", noise.swapped_pages, "pages were swapped"),
        ("thermal_throttled", noise.thermal_throttles, "thermal events slowed the CPUs"),
        ("cgroup_throttled", noise.cgroup_throttled, "s were taken by the cgroup's CPU limit"),
    ):
        if amount:
            message = f"{number(amount)} {what} in the measured window; rates may be too low"
            yield _warning(code, amount, message)


def _uncontrolled(evidence: Evidence) -> Warnings:
    record = evidence.record
    if evidence.is_controlled or not (record.plan.metrics or evidence.output.stream_runs):
        return
    percent, share = None, "part"
    workload, lease = record.workload, record.lease
    if workload and lease and (workload.ended_ns or 0) > workload.started_ns and lease.released_ns:
        start, end = workload.started_ns, workload.ended_ns or 0
        inside = max(0, min(end, lease.released_ns) - max(start, lease.acquired_ns))
        percent = 100 * (1 - inside / (end - start))
        share = f"{percent:.1f} %"
    yield _warning(
        "metric_outside_controls",
        percent,
        f"the controls were not in force for {share} of the workload's time, so metrics from its "
        'output cannot show their effect; use lease = "workload"',
    )


def _assumed(evidence: Evidence) -> Warnings:
    doubts: dict[str, list[str]] = {}
    for name, reading in evidence.readings.items():
        for code, doubt in reading.doubts.items():
            doubts.setdefault(code, []).append(f"{name}: {doubt}")
    for code, found in doubts.items():
        yield _warning(code, len(found), listed(found, 3))


def _undecoded(evidence: Evidence) -> Warnings:
    opaque = {stage.name: stage.files for stage in evidence.stages if stage.decoder == OPAQUE}
    parts = [f"{counted(files, 'file')} of {name}" for name, files in opaque.items() if files]
    carried = [(name, t.undecoded_bytes) for _, name, t in evidence.traces if t.undecoded_bytes]
    parts += [f"{show_size(size)} of hardware trace in {name}" for name, size in carried]
    if parts:
        yield _warning(
            "trace_not_decoded",
            sum(opaque.values()) + len(carried),
            f"sealed but not decoded: {listed(parts, separator=', ')}; no gate vouches for it",
        )
    if len(clocks := clocks_of(evidence)) == 1 and clocks != [RUN_CLOCK]:
        yield _warning(
            "trace_clock_foreign",
            None,
            f"the trace is timed by {clocks[0]}, so nothing shows that it lies inside its stage",
        )


def _losses(evidence: Evidence) -> Warnings:
    traces = [trace for _, _, trace in evidence.traces]
    if lost := sum(trace.lost for trace in traces):
        percent = lost_percent(sum(trace.samples for trace in traces), lost)
        message = f"{counted(lost, 'sample')} lost ({number(percent)} %); the trace's rates are low"
        yield _warning("samples_lost", percent, message)
    if throttles := sum(trace.throttles for trace in traces):
        yield _warning(
            "sampling_throttled",
            throttles,
            f"the kernel paused sampling {counted(throttles, 'time')}, so busy moments have too "
            "few samples; lower the frequency",
        )


def _whole_run(evidence: Evidence) -> Warnings:
    workload = evidence.record.workload
    if not (workload and workload.usage):
        return
    used = workload.usage.user_time + workload.usage.system_time
    for stage in (stage for stage in evidence.stages if stage.spec.is_whole_run):
        if stage.traces and stage.samples < evidence.thresholds.min_samples:
            yield _warning(
                "few_samples",
                stage.samples,
                f"{stage.name} has {counted(stage.samples, 'sample')} of a workload that used "
                f"{number(used)} s of CPU time; raise its frequency, or repeat the run",
            )
        clock = stage.counts.events.get("task-clock") if stage.counts else None
        if clock and 0 <= clock.value < 0.8 * used - 5 * _TICK:
            yield _warning(
                "work_not_counted",
                100 * (1 - clock.value / used),
                f"{stage.name} counted {number(clock.value)} s of the workload's {number(used)} s "
                'of CPU time; perf loses a child that gains rights, unless scope = "system"',
            )


def _omitted(evidence: Evidence) -> Warnings:
    record = evidence.record
    load = evidence.load_run.record.load if evidence.load_run else record.load
    if dropped := sum(p.dropped_bytes for p in (record.workload, load) if p):
        yield _warning(
            "log_capped",
            dropped,
            f"{show_size(dropped)} of output was left out of the middle of a log; no metric or "
            "validation is given that it could have changed",
        )
    if record.dropped:
        yield _warning(
            "files_dropped",
            len(record.dropped),
            f"left out, as special or past a limit: {listed(record.dropped, separator=', ')}",
        )
