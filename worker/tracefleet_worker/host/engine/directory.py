"""A run in the making: its directory, its record and its journal, from creation to the seal."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from tracefleet_shared.evidence.record import OUTPUT, RECORD, RunRecord
from tracefleet_shared.evidence.seal import SEAL, digest_of
from tracefleet_shared.spec.plan import Plan
from tracefleet_worker.host.engine import procfs, sealing, tree
from tracefleet_worker.host.engine.disk import Room
from tracefleet_worker.host.engine.ending import finish, outcome_of
from tracefleet_worker.host.engine.facts import host_facts
from tracefleet_worker.host.engine.failure import PreflightError
from tracefleet_worker.host.engine.host import Host
from tracefleet_worker.host.engine.journal import Entry, Journal, Opening
from tracefleet_worker.host.engine.order import Order
from tracefleet_worker.host.engine.preflight import Cleared
from tracefleet_worker.host.engine.recovery import BOTH_DIED, recover
from tracefleet_worker.host.engine.removal import is_folder
from tracefleet_worker.host.engine.state import make_shared
from tracefleet_worker.versions import host_versions

# From SIGTERM to SIGKILL, for what is still alive when a run is over.
_GRACE = 0.5
_RESERVE_BYTES = 256 << 10


@dataclass
class Run:
    host: Host
    order: Order
    cleared: Cleared
    path: Path
    work: Path
    record: RunRecord
    journal: Journal
    # What was free at the start, for the run's folder and for its work folder.
    rooms: tuple[Room, Room]
    # The one that had run out when the run ended, and of what.
    used_up: tuple[Room, str] | None = None
    # Logs that the job removed or replaced while they were being written.
    lost_logs: list[str] = field(default_factory=list)
    # Closed once the process tree is dead, and before the seal.
    resources: ExitStack = field(default_factory=ExitStack)
    # What keeps the host from being as it was found.
    unrestored: list[str] = field(default_factory=list)
    survivors: list[int] = field(default_factory=list)
    # The digest of SHA256SUMS, once there is one.
    seal: str = ""

    @property
    def plan(self) -> Plan:
        return self.order.plan

    @property
    def values(self) -> dict[str, str]:
        output, work = str(self.path / OUTPUT), str(self.work)
        return {"run.python": sys.executable, "run.output": output, "run.workdir": work}

    def log(self, event: str, **details: object) -> None:
        # A full disk shows in the workload's log; here it must not cut a clean-up short.
        with suppress(OSError):
            if is_folder(self.path):
                sealing.log_event(self.path, event, **details)

    def note_process(self, pid: int) -> None:
        if start := procfs.start_time(pid):
            self.journal.add(Entry(started={pid: start}))

    def end_tree(self) -> None:
        # First, since files that a process holds open go with it.
        for room in self.rooms:
            if not self.used_up and (kind := room.used_up()):
                self.used_up = room, kind
        if not self.survivors:
            self.survivors = tree.end_tree(self.host.loop, _GRACE)


def _path_part(name: str) -> str:
    return re.sub(r"[^\w.@+-]+", "-", name).strip(".-")[:60] or "unnamed"


@contextmanager
def run_directory(host: Host, order: Order, cleared: Cleared) -> Iterator[Run]:
    """However the body ends, the tree is ended and the run is sealed with the reason."""
    run = _plan_run(host, order, cleared)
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
        # The locks are about to go, and the journal must not outlast them unreplayed.
        recover(host.state, outcome_of(error), check=host.loop.check)
        run.record = RunRecord.decode((run.path / RECORD).read_bytes(), RECORD)
        run.seal = digest_of((run.path / SEAL).read_bytes())


def _plan_run(host: Host, order: Order, cleared: Cleared) -> Run:
    started, plan = datetime.now(UTC), order.plan
    name = f"{started:%Y%m%dT%H%M%S}.{started.microsecond // 1000:03}Z-{order.run[-8:]}"
    record = RunRecord(
        run=order.run,
        host=host.config.name,
        operator=order.operator,
        job=order.job,
        plan_digest=plan.digest,
        plan=plan,
        simulated=cleared.simulated,
        started=started,
        started_ns=procfs.now_ns(),
        # True of a draft that is never replaced.
        outcome=BOTH_DIED,
        facts=host_facts(),
        versions=host_versions(),
        tools=cleared.tools,
    )
    state = host.state
    path = state.runs / _path_part(order.operator) / _path_part(plan.template) / name
    work, rooms = state.work / order.run, (Room.of(state.runs), Room.of(state.work))
    return Run(host, order, cleared, path, work, record, Journal(state.journal), rooms)


def _create(run: Run) -> None:
    state = run.host.state
    opening = Opening(
        boot_id=procfs.boot_id(), mark=run.host.mark, run_dir=run.path, work_dir=run.work
    )
    try:
        with ExitStack() as undo:
            if not state.runs.is_dir() or not run.host.config.runs_dir:
                make_shared(state.runs)
            for folder in (run.path.parent.parent, run.path.parent, state.work):
                make_shared(folder)
            run.order.on_directory(run.path)
            run.journal.begin(opening)
            undo.callback(run.journal.end)
            for folder, mode in ((run.path, 0o755), (run.work, 0o700)):
                folder.mkdir()
                undo.callback(sealing.remove_tree, folder)
                folder.chmod(mode)
            (run.path / OUTPUT).mkdir()
            with (run.path / sealing.RESERVE).open("xb", buffering=0) as reserve:
                os.posix_fallocate(reserve.fileno(), 0, _RESERVE_BYTES)
            sealing.write_record(run.path, run.record)
            undo.pop_all()
    except OSError as error:
        raise PreflightError(
            f"cannot make {error.filename or run.path}: {error.strerror}"
        ) from error
    run.log("started", run=run.order.run)
