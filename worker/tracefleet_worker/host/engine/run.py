"""One run, from top to bottom."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext

from tracefleet_shared.evidence.record import LOAD_LOG, WORKLOAD_LOG, Cause
from tracefleet_shared.spec.plan import Load
from tracefleet_worker.host.engine.collectors.stages import Stages
from tracefleet_worker.host.engine.collectors.symbols import note_before
from tracefleet_worker.host.engine.directory import run_directory
from tracefleet_worker.host.engine.failure import RunEnded
from tracefleet_worker.host.engine.host import Host
from tracefleet_worker.host.engine.lease import machine, measured_window
from tracefleet_worker.host.engine.locks import holder
from tracefleet_worker.host.engine.locks.holder import Holder
from tracefleet_worker.host.engine.pair.sides import RemoteLoad, drive_load
from tracefleet_worker.host.engine.pair.together import machines, together
from tracefleet_worker.host.engine.partner import Partner
from tracefleet_worker.host.engine.preflight import preflight
from tracefleet_worker.host.engine.preparation import prepare
from tracefleet_worker.host.engine.preparation.action import take_action
from tracefleet_worker.host.engine.program import Program, open_log
from tracefleet_worker.host.engine.request import Request
from tracefleet_worker.host.engine.run_state import Run
from tracefleet_worker.host.engine.sealing.removal import sweep


def execute(host: Host, request: Request, who: Holder) -> Run:
    """Make and seal a run. The caller has the session and its turn, and the host is recovered."""
    plan, partner = request.plan, request.partner
    if partner and not request.is_load:
        partner.lead(request.run, request.warmup)
    with holder.announced(host.state.run_holder, who), ExitStack() as outside_windows:
        outside_windows.enter_context(host.state.window.closed(host.loop.lock))
        sweep(host.state, host.loop.check)
        role = partner.role if partner else None
        cleared = preflight(host.config, host.state, host.cgroups, plan, role)
        with (
            run_directory(host, request, cleared) as run,
            together(run, partner) if partner else nullcontext(),
        ):
            if partner and request.is_load and plan.load:
                _run_load(run, who, outside_windows, partner, plan.load)
            else:
                _run_workload(run, who, outside_windows)
    return run


def _run_workload(run: Run, who: Holder, outside_windows: ExitStack) -> None:
    plan, partner = run.plan, run.request.partner
    load: Program | RemoteLoad | None = RemoteLoad(run, partner) if partner else None
    with outside_windows:
        if failed := run.request.failed_warmup:
            raise RunEnded(Cause(failed.cause or ""), failed.reason or "", failed.capture)
        note_before(run)
        prepare(run)
        workload = Program(run, "workload", plan.workload, WORKLOAD_LOG)
        if plan.load and not partner:
            load = Program(run, "load", plan.load, LOAD_LOG)
    window, whole = measured_window(run, who), plan.workload.lease == "workload"
    stages = Stages(run, workload, load)
    with machines(run, partner) if partner else machine(run):
        # Under the flock, so that no upload heats the host or refills its caches.
        _cool_down(run)
        take_action(run)
        if isinstance(load, RemoteLoad):
            load.wait_quiet()
        with window if whole else nullcontext(), _running(run, workload, load, stages):
            with nullcontext() if whole else window:
                stages.run_timed()
            _wait_for_end(run, workload, load)
            stages.finish()


def _run_load(
    run: Run, who: Holder, outside_windows: ExitStack, partner: Partner, spec: Load
) -> None:
    """All that the load's host does, when the load has one of its own."""
    with outside_windows:
        prepare(run)
        load = Program(run, "load", spec, LOAD_LOG)
    with machines(run, partner):
        _cool_down(run)
        with measured_window(run, who):
            drive_load(run, partner, load, spec.timeout)


def _cool_down(run: Run) -> None:
    if seconds := run.request.cooldown:
        run.request.on_progress("cooling down")
        run.host.loop.until(lambda: False, seconds)
        run.record.cooldown = seconds
        run.log("cooled_down", seconds=seconds)


@contextmanager
def _running(
    run: Run, workload: Program, load: Program | RemoteLoad | None, stages: Stages
) -> Iterator[None]:
    """Start the workload and the load and wait until they are ready. On exit, kill them all."""
    loop, plan = run.host.loop, run.plan
    with ExitStack() as stack:
        stack.callback(_end_all, run, workload, load if isinstance(load, Program) else None)
        stack.enter_context(stages.opened())
        run.request.on_progress("starting the workload")
        with workload.hold(open_log(run, WORKLOAD_LOG)):
            stages.before_exec()
            loop.check()
        run.record.workload = workload.record
        stack.callback(workload.abandon)
        stack.enter_context(loop.timer(plan.workload.timeout, workload.time_out))
        workload.wait_ready()
        if isinstance(load, RemoteLoad):
            load.start()
        elif load and plan.load:
            run.record.load = load.start(open_log(run, LOAD_LOG))
            stack.callback(load.abandon)
            stack.enter_context(loop.timer(plan.load.timeout, load.time_out))
            stack.enter_context(loop.watching(load.check_status))
            load.wait_ready()
        yield


def _end_all(run: Run, *programs: Program | None) -> None:
    run.end_tree()
    # Record their exits now, while the lease still holds.
    for program in programs:
        if program and program.started:
            program.ended()


def _wait_for_end(run: Run, workload: Program, load: Program | RemoteLoad | None) -> None:
    spec = run.plan.workload
    if spec.until == "exit":
        workload.wait_exit()
    elif spec.until == "load" and load:
        run.host.loop.until(lambda: load.ended() or workload.ended())
        if not load.ended():
            raise workload.failure(
                Cause.EARLY_EXIT, f"{workload.how_it_ended()} before the load ended"
            )
    if load:
        load.stop(spec.stop_timeout)
    workload.stop(spec.stop_timeout)
