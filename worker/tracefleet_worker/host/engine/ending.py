"""Ends a run: decides its outcome, adds its symbols, removes its work folder and seals it."""

import errno
import traceback
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from pathlib import Path

from tracefleet_shared.durable import sync
from tracefleet_shared.errors import UnreachableError
from tracefleet_shared.evidence.record import EVENTS, OUTPUT, Cause, Outcome
from tracefleet_shared.spec.syntax.units import show_size
from tracefleet_worker.host.engine.collectors.symbols import add_symbols
from tracefleet_worker.host.engine.failure import RunEnded
from tracefleet_worker.host.engine.recovery import quarantine
from tracefleet_worker.host.engine.run_state import Run
from tracefleet_worker.host.engine.sealing.deadline import SealingDeadline
from tracefleet_worker.host.engine.sealing.removal import discard, is_folder, remove_tree
from tracefleet_worker.host.engine.sealing.sealer import Sealer
from tracefleet_worker.host.engine.sealing.sieve import Sieve
from tracefleet_worker.host.engine.system.state import make_shared

_FULL = (errno.ENOSPC, errno.EDQUOT)
# The errors that the engine gets after a job has removed or replaced its files.
_REARRANGED = (errno.ENOENT, errno.EEXIST, errno.ENOTDIR, errno.EISDIR, errno.EACCES, errno.ELOOP)
_FREEING_SECONDS = 2.0
_DISK_FULL = "the host's disk is full"


def outcome_of(error: Exception) -> Outcome:
    if isinstance(error, RunEnded):
        return error.outcome
    if isinstance(error, OSError) and error.errno in _FULL:
        return RunEnded(Cause.DISK_FULL, _DISK_FULL).outcome
    if isinstance(error, UnreachableError):
        return RunEnded(Cause.STORE_UNREACHABLE, str(error), "interrupted").outcome
    traceback.print_exception(error)
    return RunEnded(Cause.ENGINE_ERROR, f"the engine failed: {error!r}", "interrupted").outcome


def finish(run: Run, error: Exception | None) -> None:
    """Seal a run whose tree is dead. `error` is what cut it short."""
    host, record = run.host, run.record
    record.outcome, record.ended = _outcome(run, error), datetime.now(UTC)
    if run.survivors:
        run.unrestored.append(f"the processes {run.survivors} would not die")
    elif run.containment and not run.containment.cgroup.remove():
        run.unrestored.append(f"the processes in {run.containment.cgroup.path} would not die")
    if faults := "; ".join(run.unrestored):
        quarantine.impose(host.state, faults)
        if record.outcome.capture == "succeeded":
            reason = f"{faults}; the host is quarantined"
            record.outcome = RunEnded(Cause.NOT_RESTORED, reason).outcome
    with ExitStack() as quiet:
        # An engine that was told to stop seals at once, even in another local host's window.
        with suppress(RunEnded):
            quiet.enter_context(host.state.window.closed(host.loop.lock))
        if not run.used_up:
            add_symbols(run)
        run.seal = _seal(run, SealingDeadline(run.plan.workload.timeout, host.loop.check))
    if not faults:
        run.journal.end()
    elif not quarantine.current(host.state):  # The disk had no room for it.
        quarantine.impose(host.state, faults)


def _outcome(run: Run, error: Exception | None) -> Outcome:
    stopped = isinstance(error, RunEnded) and error.outcome.capture != "failed"
    if not stopped and run.containment and (starved := run.containment.out_of_memory()):
        return starved.outcome
    if not stopped and (what := _damage(run, error)):
        return RunEnded(Cause.RUN_DAMAGED, f"the job removed or replaced {what}").outcome
    return outcome_of(error) if error else Outcome(capture="succeeded")


def _damage(run: Run, error: Exception | None) -> str | None:
    """Name what the job removed or replaced that the engine needed, if anything."""
    if not is_folder(run.path):
        return "its run's folder"
    if not is_folder(run.path / OUTPUT):
        return "its output folder"
    if run.lost_logs:
        return f"its run's {run.lost_logs[0]}"
    # A workload may clear its work folder away, once no program is left to start there.
    unstarted = isinstance(error, RunEnded) and error.outcome.cause == Cause.NOT_FOUND
    if unstarted and not is_folder(run.work):
        return "its work folder"
    if isinstance(error, OSError) and error.errno in _REARRANGED and error.filename:
        path = Path(str(error.filename))
        if path.is_relative_to(run.path):
            return f"its run's {path.relative_to(run.path)}"
    return None


def _seal(run: Run, deadline: SealingDeadline) -> str:
    discard(run.work, run.work.parent, deadline)
    _remake(run.path)
    sealer = Sealer(run.path, run.record, deadline, run.mask)
    full = run.used_up or run.record.outcome.cause == Cause.DISK_FULL
    kept = sealer.sift()

    def seal() -> str:
        # Once the run is sifted, no file may be added to it.
        if EVENTS in kept.files:
            run.log("sealing", capture=run.record.outcome.capture, cause=run.record.outcome.cause)
        return sealer.seal()

    try:
        if not full:
            return seal()
    except OSError as error:
        if error.errno not in _FULL:
            raise
    _blame(run, kept)
    sealer.shrink(*run.rooms[0].share(run.host.config))
    return seal()


def _remake(run: Path) -> None:
    """Make the run's folder again, if the job removed or replaced it."""
    for folder in reversed(run.parents[:3]):
        if not folder.is_dir():
            remove_tree(folder)
            make_shared(folder)
    with suppress(PermissionError):
        if not is_folder(run):
            remove_tree(run)
            run.mkdir()
        run.chmod(0o755)


def _filled_by_others(run: Run, kept: Sieve) -> bool:
    """Whether the disk is full without this run, of which only `kept` is left by now."""
    runs, work = run.rooms

    def taken() -> bool:
        elsewhere = work.device != runs.device and work.taken_by_others(0, 0)
        return elsewhere or runs.taken_by_others(kept.bytes, kept.inodes)

    # XFS and btrfs show the room of a removed file only after a while, or a sync.
    for room in run.rooms:
        with suppress(OSError):
            sync(room.path, whole_file_system=True)
    return taken() and not run.host.loop.settle(lambda: not taken(), _FREEING_SECONDS)


def _blame(run: Run, kept: Sieve) -> None:
    """Blame a full disk on the lab or the job. Even a success may have truncated files."""
    outcome = run.record.outcome
    if outcome.capture == "cancelled" or outcome.cause == Cause.NOT_RESTORED:
        return
    little = run.held_little if run.used_up else run.rooms[0].is_barely_used_by([run.path], [])
    if little or _filled_by_others(run, kept):
        if outcome.capture != "interrupted":
            run.record.outcome = RunEnded(Cause.DISK_FULL, _DISK_FULL).outcome
        return
    room, kind = run.used_up or (run.rooms[0], "space")
    amount = f"{room.inodes:,} inodes" if kind == "inodes" else show_size(room.bytes)
    reason = f"{_DISK_FULL}: this run used up the {amount} free, and its files were cut back"
    run.record.outcome = RunEnded(Cause.FILLED_DISK, reason).outcome
