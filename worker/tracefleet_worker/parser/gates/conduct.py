"""Gates on how the run was conducted: its stages, workload, controls and lease."""

from collections.abc import Callable, Iterator

from tracefleet_shared.evidence.record import ControlRecord, Identity, LeaseRecord
from tracefleet_shared.spec.plan import waits_for
from tracefleet_shared.text import counted, listed
from tracefleet_worker.parser.decoders import OPAQUE
from tracefleet_worker.parser.evidence import Evidence
from tracefleet_worker.parser.gates.check import Check, decided, not_applicable
from tracefleet_worker.parser.wording import milliseconds

NO_STAGES = not_applicable("the plan has no stages")


def stages_completed(evidence: Evidence) -> Check:
    if not evidence.stages:
        return NO_STAGES
    faults = []
    for stage in evidence.stages:
        if not stage.record or stage.record.started_ns is None:
            faults.append(f"{stage.name} did not run")
        elif not stage.record.completed:
            faults.append(f"{stage.name} did not complete")
        elif not stage.files:
            faults.append(f"{stage.name} wrote no file")
        elif stage.decoder == OPAQUE and not stage.bytes:
            # No other gate reads an opaque stage's files.
            faults.append(f"{stage.name} wrote only empty files")
    return decided(faults, f"{counted(len(evidence.stages), 'stage')} completed and wrote files")


def stage_order(evidence: Evidence) -> Check:
    if not evidence.stages:
        return NO_STAGES
    workload = evidence.record.workload
    timed = _has_timed_stages(evidence)
    if not workload or workload.ended_ns is None or (timed and workload.ready_ns is None):
        return Check("fail", "the record does not show when the workload was ready, and ended")
    faults = list(_disorder(evidence, workload.ready_ns or 0, workload.ended_ns))
    faults += _partial(evidence, workload.started_ns, workload.ended_ns)
    facts = []
    if whole := [stage.name for stage in evidence.stages if stage.spec.is_whole_run]:
        facts.append(f"{listed(whole, separator=' and ')} ran from the workload's exec to its exit")
    if timed:
        which = "every other stage" if whole else "every stage"
        facts.append(f"{which} ran in its turn, after ready and before the workload ended")
    return decided(faults, listed(facts))


def _has_timed_stages(evidence: Evidence) -> bool:
    return not all(stage.spec.is_whole_run for stage in evidence.stages)


def _partial(evidence: Evidence, started: int, ended: int) -> Iterator[str]:
    for stage in (stage for stage in evidence.stages if stage.spec.is_whole_run):
        if not stage.window:
            yield f"{stage.name} has no start or no end"
            continue
        start, end = stage.window
        if start > started:
            yield f"{stage.name} started {milliseconds(start - started)} after the workload"
        if end < ended:
            yield f"{stage.name} ended {milliseconds(ended - end)} before the workload"


def _disorder(evidence: Evidence, ready: int, ended: int) -> Iterator[str]:
    windows = {stage.name: stage.window for stage in evidence.stages}
    for name, before in waits_for(evidence.record.plan.stages).items():
        if not (window := windows[name]):
            yield f"{name} has no start or no end"
            continue
        start, end = window
        if end <= start:
            yield f"{name} does not end after it starts"
        if start < ready:
            yield f"{name} started {milliseconds(ready - start)} before the workload was ready"
        if end > ended:
            yield f"{name} ended {milliseconds(end - ended)} after the workload"
        for other in before:
            if (earlier := windows[other]) and start < earlier[1]:
                yield f"{name} started {milliseconds(earlier[1] - start)} before {other} ended"


def workload_identity(evidence: Evidence) -> Check:
    if not evidence.stages:
        return NO_STAGES
    if not _has_timed_stages(evidence):
        return not_applicable("whole-run stages follow one process from its exec to its exit")
    samples = evidence.record.identity
    if absent := sorted({"before", "during", "after"} - {sample.when for sample in samples}):
        return Check("fail", f"the workload was not sampled {' or '.join(absent)} the stages")
    first = samples[0]
    faults = dict.fromkeys(_changes(first, samples))
    return decided(faults, f"{_process(first)} in all {len(samples)} samples")


def _process(sample: Identity) -> str:
    return f"pid {sample.pid} started at tick {sample.start_time}"


def _changes(first: Identity, samples: list[Identity]) -> Iterator[str]:
    for sample in samples:
        if sample.start_time is None:
            yield f"{sample.when} the stages, pid {sample.pid} was gone"
        elif sample.boot_id != first.boot_id:
            yield f"{sample.when} the stages, the host had rebooted"
        elif (sample.pid, sample.start_time) != (first.pid, first.start_time):
            yield f"{sample.when} the stages, {_process(first)} had become {_process(sample)}"


Readings = dict[str, str] | None


def _controls(
    evidence: Evidence, moment: str, readings: Callable[[ControlRecord], tuple[Readings, Readings]]
) -> Check:
    """Compare what each control read as at one moment with what it should have."""
    planned = evidence.record.plan.controls
    if not planned:
        return not_applicable("the plan sets no controls")
    recorded = {control.name: control for control in evidence.record.controls}
    faults = []
    for name, value in planned.items():
        if not (control := recorded.get(name)) or control.requested != value:
            faults.append(f"{name} was never set to {value}")
        elif differences := list(_differences(*readings(control))):
            cause = f" ({control.error})" if control.error else ""
            faults.append(f"{name}, {moment}: {listed(differences, 3, ', ')}{cause}")
    settings = [f"{name} = {value}" for name, value in planned.items()]
    return decided(faults, f"as expected {moment}: {listed(settings, 10, ', ')}")


def _differences(found: Readings, wanted: Readings) -> Iterator[str]:
    if not found or not wanted:
        yield "there is no reading"
        return
    for target in dict.fromkeys([*wanted, *found]):
        if found.get(target) != wanted.get(target):
            yield f"{target} read {found.get(target)!r} instead of {wanted.get(target)!r}"


def controls_read_back(evidence: Evidence) -> Check:
    return _controls(
        evidence, "once set", lambda c: (c.read_back, dict.fromkeys(c.before, c.expected))
    )


def controls_unchanged(evidence: Evidence) -> Check:
    return _controls(evidence, "at the end of the window", lambda c: (c.at_end, c.read_back))


def controls_restored(evidence: Evidence) -> Check:
    check = _controls(evidence, "once restored", lambda c: (c.restored, c.before))
    if check.status != "pass":
        return check
    names = listed(list(evidence.record.plan.controls), 10, ", ")
    return Check("pass", f"read as before the run: {names}")


def lease_held(evidence: Evidence) -> Check:
    if not (lease := evidence.record.lease):
        return Check("fail", "the lease was never taken")
    if lease.released_ns is None or not lease.held_throughout:
        return Check("fail", "the lease lapsed, was taken away, or was never released")
    fence = "" if lease.fence is None else f" with fencing number {lease.fence}"
    held = milliseconds(lease.released_ns - lease.acquired_ns)
    return decided(
        _uncovered(evidence, lease, lease.released_ns), f"the {lease.kind} lease{fence}, for {held}"
    )


def _uncovered(evidence: Evidence, lease: LeaseRecord, released: int) -> Iterator[str]:
    windows = {stage.name: stage.window for stage in evidence.stages}
    if evidence.record.plan.workload.lease == "workload":
        workload = evidence.record.workload
        if not workload or workload.ended_ns is None:
            yield "the record does not show when the workload ended"
        else:
            windows["the workload"] = workload.started_ns, workload.ended_ns
    for name, window in windows.items():
        if window and (beyond := max(lease.acquired_ns - window[0], window[1] - released)) > 0:
            yield f"{name} ran {milliseconds(beyond)} outside the lease"
