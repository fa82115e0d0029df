"""Makes a run's directory and journal, and sees that the run is sealed however it ends."""

import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime

from tracefleet_shared.evidence.record import OUTPUT, RECORD, RunRecord
from tracefleet_shared.evidence.seal import SEAL, digest_of
from tracefleet_worker.host.engine.ending import finish, outcome_of
from tracefleet_worker.host.engine.failure import PreflightError
from tracefleet_worker.host.engine.host import Host
from tracefleet_worker.host.engine.preflight import Cleared
from tracefleet_worker.host.engine.process.containment import Containment
from tracefleet_worker.host.engine.recovery.journal import Journal, Opening
from tracefleet_worker.host.engine.recovery.replay import BOTH_DIED, recover
from tracefleet_worker.host.engine.request import Request
from tracefleet_worker.host.engine.run_state import Run
from tracefleet_worker.host.engine.sealing import sealer
from tracefleet_worker.host.engine.sealing.removal import remove_tree
from tracefleet_worker.host.engine.system import procfs
from tracefleet_worker.host.engine.system.disk import Room
from tracefleet_worker.host.engine.system.facts import host_facts
from tracefleet_worker.host.engine.system.state import make_shared
from tracefleet_worker.versions import host_versions

_RESERVE_BYTES = 256 << 10


def _path_part(name: str) -> str:
    return re.sub(r"[^\w.@+-]+", "-", name).strip(".-")[:60] or "unnamed"


@contextmanager
def run_directory(host: Host, request: Request, cleared: Cleared) -> Iterator[Run]:
    """Create a run. However the body ends, kill its processes and seal it with the outcome."""
    run = _plan_run(host, request, cleared)
    _create(run)
    cut_short = None
    try:
        with run.resources:
            try:
                yield run
            finally:
                run.end_tree()
    except Exception as error:
        cut_short = error
    try:
        finish(run, cut_short)
    except Exception as error:
        # Replay the journal now, while the locks are still held.
        recover(host.state, outcome_of(error), check=host.loop.check)
        run.record = RunRecord.decode((run.path / RECORD).read_bytes(), RECORD)
        run.seal = digest_of((run.path / SEAL).read_bytes())


def _plan_run(host: Host, request: Request, cleared: Cleared) -> Run:
    started, plan = datetime.now(UTC), request.plan
    name = f"{started:%Y%m%dT%H%M%S}.{started.microsecond // 1000:03}Z-{request.run[-8:]}"
    cgroup = host.cgroups.for_run(request.run)
    record = RunRecord(
        run=request.run,
        host=host.config.name,
        tags=host.config.tags,
        operator=request.operator,
        permitted_by=request.permitted_by,
        job=request.job,
        pair=request.partner.record if request.partner else None,
        warmup=request.warmup,
        warmed_by=list(request.warmed_by),
        plan_digest=plan.digest,
        plan=plan,
        simulated=cleared.simulated,
        contained=cgroup is not None,
        started=started,
        started_ns=procfs.now_ns(),
        # Placeholder outcome: it stays only if the engine and the guardian both die.
        outcome=BOTH_DIED,
        facts=host_facts(),
        versions=host_versions(),
        tools=cleared.tools,
    )
    state = host.state
    path = state.runs / _path_part(request.operator) / _path_part(plan.template) / name
    work, rooms = state.work / request.run, (Room.of(state.runs), Room.of(state.work))
    if any(step.cache for step in plan.prepare) and not os.path.lexists(state.cached_work):
        work = state.cached_work
    journal, containment = Journal(state.journal), Containment(cgroup) if cgroup else None
    return Run(host, request, cleared, path, work, record, journal, rooms, containment)


def _create(run: Run) -> None:
    state = run.host.state
    opening = Opening(
        boot_id=procfs.boot_id(),
        mark=run.host.mark,
        run_dir=run.path,
        work_dir=run.work,
        cgroup=run.containment.cgroup.path if run.containment else None,
    )
    try:
        with ExitStack() as undo:
            if not state.runs.is_dir() or not run.host.config.runs_dir:
                make_shared(state.runs)
            for folder in (run.path.parent.parent, run.path.parent, state.work):
                make_shared(folder)
            run.request.on_directory(run.path)
            run.journal.begin(opening)
            undo.callback(run.journal.end)
            if run.containment:
                undo.callback(run.containment.cgroup.remove)
                run.containment.create()
            for folder, mode in ((run.path, 0o755), (run.work, 0o700)):
                folder.mkdir()
                undo.callback(remove_tree, folder)
                folder.chmod(mode)
            (run.path / OUTPUT).mkdir()
            with (run.path / sealer.RESERVE).open("xb", buffering=0) as reserve:
                os.posix_fallocate(reserve.fileno(), 0, _RESERVE_BYTES)
            sealer.write_record(run.path, run.record)
            undo.pop_all()
    except OSError as error:
        raise PreflightError(
            f"cannot make {error.filename or run.path}: {error.strerror}"
        ) from error
    run.log("started", run=run.request.run)
