"""The session: the operator-level lock on a host, shared by queued jobs and people."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tracefleet_shared.deadline import Deadline
from tracefleet_shared.errors import BusyError
from tracefleet_worker import flock
from tracefleet_worker.host.engine.host import Host
from tracefleet_worker.host.engine.locks import holder
from tracefleet_worker.host.engine.locks.holder import Holder
from tracefleet_worker.host.engine.system import procfs
from tracefleet_worker.host.engine.system.state import State


@contextmanager
def session(host: Host, who: Holder, *, wait: bool = False) -> Iterator[None]:
    """Take the session, unless this command is nested in one that has it."""
    state = host.state
    with flock.lock_file(state.session_lock) as lock, ExitStack() as stack:
        if flock.try_lock(lock) or not _inherited(state):
            _take(host, lock, state.session_lock, state.session_holder, wait)
            stack.enter_context(host.guardian.sharing("session", lock))
            stack.enter_context(holder.announced(state.session_holder, who))
        yield


@contextmanager
def turn(host: Host, *, wait: bool = False) -> Iterator[None]:
    """Take the run lock, so that commands in one session run or recover one at a time."""
    with flock.lock_file(host.state.run_lock) as lock:
        _take(host, lock, host.state.run_lock, host.state.run_holder, wait)
        with host.guardian.sharing("run", lock):
            yield


def _take(host: Host, lock: int, path: Path, record: Path, wait: bool) -> None:
    if wait:
        host.loop.lock(lock)
    elif not flock.try_lock(lock):
        # The winner may not have written its record yet.
        deadline = Deadline(0.1)
        while not holder.recorded(record) and not deadline.passed():
            host.loop.until(lambda: False, 0.01)
        rival = holder.current(record, path) or "another process"
        raise BusyError(f"{host.config.name} is busy: its session is held by {rival}")


def _inherited(state: State) -> bool:
    lineage = procfs.lineage()
    if owner := holder.recorded(state.session_holder):
        return any(pid in lineage for pid in owner.processes)
    return any(flock.holds(pid, state.session_lock) for pid in lineage)
