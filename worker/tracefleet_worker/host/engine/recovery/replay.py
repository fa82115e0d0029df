"""Replays a journal: ends what is left of a run, restores its controls and seals it."""

import os
import sys
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from subprocess import TimeoutExpired

from tracefleet_shared.console import exit_status
from tracefleet_shared.errors import InputError
from tracefleet_shared.evidence.record import (
    EVENTS,
    RECORD,
    Cause,
    ControlRecord,
    Outcome,
    RunRecord,
)
from tracefleet_shared.evidence.seal import SEAL
from tracefleet_shared.spec.host import HostConfig
from tracefleet_shared.stored import DamagedError
from tracefleet_worker.commands import run_command
from tracefleet_worker.host.engine import controls
from tracefleet_worker.host.engine.failure import UnrecoveredError
from tracefleet_worker.host.engine.process import tree
from tracefleet_worker.host.engine.process.cgroups import Cgroup
from tracefleet_worker.host.engine.recovery import journal, quarantine
from tracefleet_worker.host.engine.recovery.journal import Entry, Journal, Opening, Undo
from tracefleet_worker.host.engine.sealing import sealer
from tracefleet_worker.host.engine.sealing.deadline import Check, SealingDeadline
from tracefleet_worker.host.engine.sealing.removal import discard, is_file, is_folder
from tracefleet_worker.host.engine.system import procfs
from tracefleet_worker.host.engine.system.state import State, user_name

_REPLAY_SECONDS = 3600
BOTH_DIED = Outcome(
    capture="interrupted",
    cause=Cause.KILLED,
    reason="the engine and its guardian were killed, or the host went down",
)


def ensure_recovered(state: State, check: Check | None = None) -> None:
    """Refuse a quarantined host, and replay any journal that is left. Needs the run lock."""
    if held := quarantine.current(state):
        raise UnrecoveredError(f"this host is {held}")
    recover(state, BOTH_DIED, check=check)


def recover(
    state: State, outcome: Outcome = BOTH_DIED, *, force: bool = False, check: Check | None = None
) -> Path | None:
    """Undo the journalled run, if there is one, and return its directory. Needs the run lock.

    With `force`, what cannot be undone is accepted as it is. `check` is as for `SealingDeadline`.
    """
    try:
        owner = state.journal.lstat().st_uid
    except FileNotFoundError:
        return None
    if owner != os.geteuid():
        _recover_as(owner, state, force)
        return None
    try:
        undo = journal.read(state.journal)
    except DamagedError as error:
        if not force:
            reason = f"{error}, so check the controls by hand and add --force"
            raise UnrecoveredError(f"this host is {quarantine.impose(state, reason)}") from error
        undo = Undo()
    except InputError as error:
        raise UnrecoveredError(str(error)) from error
    run = _replay(state, undo.opening, undo, outcome, force, check) if undo.opening else None
    Journal(state.journal).end()
    return run


def _replay(
    state: State, opening: Opening, undo: Undo, outcome: Outcome, force: bool, check: Check | None
) -> Path | None:
    same_boot = opening.boot_id == procfs.boot_id()
    faults = []
    if same_boot and opening.cgroup and not Cgroup(opening.cgroup).remove():
        faults.append(f"the processes in {opening.cgroup} would not die")
    if same_boot and (left := tree.end_orphans(opening.mark, undo.started)):
        faults.append(f"the processes {left} of an earlier run would not die")
    records = undo.restored or [baseline.record for baseline in undo.baselines]
    if undo.baselines and undo.restored is None:
        failures = controls.restore([b for b in undo.baselines if same_boot or b.spec.persistent])
        faults += failures
        if not failures:
            with suppress(OSError):
                Journal(state.journal).add(Entry(restored=records))
    held = quarantine.impose(state, "; ".join(faults)) if faults and not force else None
    discard(opening.work_dir, opening.work_dir.parent, SealingDeadline(check=check))
    try:
        run = seal_interrupted(opening.run_dir, outcome, records, check)
    except OSError as error:
        if not force:
            raise UnrecoveredError(
                f"the interrupted run {opening.run_dir} cannot be sealed: {error.strerror}"
            ) from error
        run = None
    if held:
        raise UnrecoveredError(f"this host is {held}")
    return run


def seal_interrupted(
    run: Path, outcome: Outcome, readings: list[ControlRecord], check: Check | None = None
) -> Path | None:
    """Seal what a dead engine left; None if it had not got as far as starting the run."""
    record = None
    # The job may have put anything in the place of the folder or the record.
    with suppress(OSError, InputError):
        if is_folder(run) and is_file(run / RECORD):
            with (run / RECORD).open("rb") as file:
                record = RunRecord.decode(file.read(sealer.OWN_BYTES), RECORD)
    deadline = SealingDeadline(record.plan.workload.timeout if record else 0, check)
    if record is None and not (is_folder(run) and (run / EVENTS).exists()):
        discard(run, run.parent.parent.parent, deadline)
        return None
    if (run / SEAL).exists() and (record is None or record.ended):
        return run
    if record and not record.ended:
        record.outcome, record.controls, record.ended = outcome, readings, datetime.now(UTC)
        with suppress(OSError):
            sealer.log_event(run, "recovered", cause=outcome.cause)
    sealer.seal_run(run, record, deadline)
    return run


def _recover_as(owner: int, state: State, force: bool) -> None:
    """A journal names commands and pids, so it is replayed with its writer's rights only."""
    refusal = (
        f"a run of {user_name(owner)}'s ended without cleaning up; "
        f"{user_name(owner) + ' or ' if owner else ''}root must run `experiment recover`"
    )
    if os.geteuid() != 0:
        raise UnrecoveredError(refusal)
    group = state.journal.lstat().st_gid
    groups = os.getgrouplist(user_name(owner), group)
    argv = [sys.executable, "-P", "-m", __spec__.name, str(state.folder), *["force"] * force]
    try:
        replay = run_command(
            argv, _REPLAY_SECONDS, env={}, cwd="/", user=owner, group=group, extra_groups=groups
        )
        problem = replay.stderr.strip() if replay.returncode else None
    except TimeoutExpired:
        problem = f"it took over {_REPLAY_SECONDS}s"
    except OSError as error:
        problem = f"{error.filename}: {error.strerror}"
    if problem is not None and force:
        state.journal.unlink(missing_ok=True)
    elif problem is not None:
        raise UnrecoveredError(f"{refusal} (tried as that user: {problem.removeprefix('error: ')})")


if __name__ == "__main__":
    _state = State(HostConfig(state_dir=Path(sys.argv[1])))
    sys.exit(exit_status(lambda: recover(_state, force="force" in sys.argv[2:])))
