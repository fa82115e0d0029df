"""Finds and ends a run's processes, daemonised children included."""

import ctypes
import os
import resource
import secrets
import signal
import time
from collections.abc import Container, Iterable
from contextlib import suppress

from tracefleet_shared.deadline import Deadline
from tracefleet_worker.host.engine.process.cgroups import Cgroup
from tracefleet_worker.host.engine.process.loop import Loop
from tracefleet_worker.host.engine.system import procfs

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
# Linux has not enforced this limit since 2.4, yet every descendant inherits it, through setsid
# and a cleared environment. So its value marks a run's processes, even once they are orphans.
_RLIMIT_LOCKS = 10
_PATIENCE = 10.0


def _prctl(option: int, value: int) -> None:
    zero = ctypes.c_ulong(0)
    if ctypes.CDLL(None, use_errno=True).prctl(option, ctypes.c_ulong(value), zero, zero, zero):
        raise OSError(ctypes.get_errno(), "prctl failed")


def adopt_orphans() -> None:
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def signal_on_parent_death(number: int) -> None:
    _prctl(_PR_SET_PDEATHSIG, number)


def mark_descendants() -> int | None:
    """Set a random mark that every process started from now on inherits, and return it."""
    mark = (1 << 61) + secrets.randbits(60)
    try:
        resource.setrlimit(_RLIMIT_LOCKS, (mark, resource.getrlimit(_RLIMIT_LOCKS)[1]))
    except (OSError, ValueError):
        return None
    return mark


def processes(
    without: Container[int] = (), started: dict[int, int] | None = None, mark: int | None = None
) -> list[int]:
    """A run's living processes, leaving out the branches that start in `without`.

    They are all that is below this subreaper, parents first. For a run whose engine died, pass
    its `mark`, and `started`: pids with their start times, so that a reused pid is left alone.
    """
    stats = {pid: s for pid in procfs.pids() if pid not in without and (s := procfs.stat(pid))}
    children: dict[int, list[int]] = {}
    for pid, stat in stats.items():
        children.setdefault(stat.parent, []).append(pid)
    if started is None:
        found = children.pop(os.getpid(), [])
    else:
        found = [p for p, s in stats.items() if started.get(p) == s.start_time or _has(p, mark)]
    for pid in found:
        found.extend(children.pop(pid, ()))
    return [pid for pid in dict.fromkeys(found) if not stats[pid].dead]


def _has(pid: int, mark: int | None) -> bool:
    return bool(mark) and f" {mark} " in (procfs.read(f"/proc/{pid}/limits") or "")


def send(pids: Iterable[int], number: int) -> None:
    """Signal each process that still exists. A negative pid names a process group."""
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def end_tree(loop: Loop, grace: float, cgroup: Cgroup | None = None) -> list[int]:
    """End every descendant of this subreaper, and return those that would not die."""

    def empty() -> bool:
        return not loop.reap()

    if empty():
        return []
    if grace:
        send(found := processes(), signal.SIGTERM)
        send(found, signal.SIGCONT)
        loop.settle(empty, grace)
    if cgroup:
        cgroup.kill()
    deadline = Deadline(_PATIENCE)
    while not empty() and not deadline.passed():
        send(processes(), signal.SIGKILL)
        loop.settle(empty, 0.02)
    return [] if empty() else processes()


def end_orphans(mark: int | None, started: dict[int, int]) -> list[int]:
    """End what a dead engine and guardian left running, and return those that would not die."""
    deadline, spared = Deadline(_PATIENCE), procfs.lineage()
    while (left := processes(spared, started, mark)) and not deadline.passed():
        send(left, signal.SIGKILL)
        time.sleep(0.005)
    return left
