"""The measured window: the lease is held, and the plan's controls are in force."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from tracefleet_shared.evidence.record import Cause, LeaseRecord
from tracefleet_worker.host.engine import controls
from tracefleet_worker.host.engine.controls.control import Baseline
from tracefleet_worker.host.engine.failure import RunEnded
from tracefleet_worker.host.engine.locks import holder
from tracefleet_worker.host.engine.locks.holder import Holder
from tracefleet_worker.host.engine.process.noise import Reading
from tracefleet_worker.host.engine.recovery.journal import Entry
from tracefleet_worker.host.engine.run_state import Run
from tracefleet_worker.host.engine.system.procfs import now_ns


@contextmanager
def machine(run: Run) -> Iterator[None]:
    """Hold the lease's flock, from before the launch even when only the stages are measured.

    A workload started earlier would disturb the flock's holder, and might end during the wait.
    """
    host = run.host
    with host.state.window.opened(host.loop.lock) as lock, host.guardian.sharing("lease", lock):
        yield


@contextmanager
def measured_window(run: Run, who: Holder) -> Iterator[None]:
    with _lease(run, who), _controls(run):
        before = Reading.take(run.host.loop, run.host.cgroups.home)
        try:
            yield
        finally:
            run.record.noise = Reading.take(run.host.loop, run.host.cgroups.home).since(before)


@contextmanager
def _lease(run: Run, who: Holder) -> Iterator[None]:
    host, lab = run.host, run.request.lease
    host.loop.check()
    fence = lab.acquire() if lab else None
    record = LeaseRecord(kind="redis" if lab else "flock", fence=fence, acquired_ns=now_ns())
    run.record.lease = record
    run.log("lease_acquired", fence=fence)
    leased = who.model_copy(update={"fence": fence, "controls": run.controls})
    try:
        with holder.announced(host.state.lease_holder, leased):
            yield
    finally:
        record.released_ns = now_ns()
        record.held_throughout = lab.release() if lab else True
        run.log("lease_released", held=record.held_throughout)
    if not record.held_throughout:
        raise RunEnded(Cause.LEASE_LOST, "the lease lapsed during the run", "interrupted")


@contextmanager
def _controls(run: Run) -> Iterator[None]:
    if not run.controls:
        yield
        return
    # Every baseline comes before the first write, since one control may move another.
    baselines = [_baseline(run, name, word) for name, word in run.controls.items()]
    run.record.controls = [baseline.record for baseline in baselines]
    run.journal.add(Entry(baselines=baselines))
    try:
        for baseline in baselines:
            _apply(run, baseline)
        yield
    finally:
        failures = controls.restore(baselines)
        run.unrestored += failures
        run.log("controls_restored", failures=failures)
        if not failures:
            with suppress(OSError):
                run.journal.add(Entry(restored=run.record.controls))


def _baseline(run: Run, name: str, word: str) -> Baseline:
    try:
        return controls.baseline(run.host.config, name, word)
    except controls.ControlError as error:
        raise RunEnded(
            Cause.CONTROL_FAILED, f"the control {name} cannot be read: {error}"
        ) from error


def _apply(run: Run, baseline: Baseline) -> None:
    record = baseline.record
    run.host.loop.check()
    try:
        controls.apply(baseline)
    except controls.ControlError as error:
        reason = f"the control {record.name} did not take the value {record.requested}: {error}"
        raise RunEnded(Cause.CONTROL_FAILED, reason) from error
    run.log("control_set", control=record.name, value=record.requested)
