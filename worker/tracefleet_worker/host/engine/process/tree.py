"""Ends a run's whole process tree, daemonised children included."""

import ctypes
import os
import resource
import secrets
import signal
import time
from collections.abc import Iterable
from contextlib import suppress

from tracefleet_worker.host.engine.process.loop import Loop
from tracefleet_worker.host.engine.system import procfs

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
# Linux has not enforced this limit since 2.4, yet every descendant inherits it, through setsid
# and a cleared environment. That makes it a mark by which to find a tree that has lost its root.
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
    """Give this process, and all that it starts from now on, a mark of its own."""
    mark = (1 << 61) + secrets.randbits(60)
    try:
        resource.setrlimit(_RLIMIT_LOCKS, (mark, resource.getrlimit(_RLIMIT_LOCKS)[1]))
    except (OSError, ValueError):
        return None
    return mark


def send(pids: Iterable[int], number: int) -> None:
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def end_tree(loop: Loop, grace: float) -> list[int]:
    """End every descendant of this subreaper; gives those that would not die."""

    def empty() -> bool:
        return not loop.reap()

    if empty():
        return []
    if grace:
        tree = procfs.descendants(os.getpid())
        send(tree, signal.SIGTERM)
        send(tree, signal.SIGCONT)
        loop.settle(empty, grace)
    deadline = time.monotonic() + _PATIENCE
    while not empty() and time.monotonic() < deadline:
        send(procfs.descendants(os.getpid()), signal.SIGKILL)
        loop.settle(empty, 0.02)
    return [] if empty() else procfs.descendants(os.getpid())


def end_orphans(mark: int | None, started: dict[int, int]) -> list[int]:
    """End what is left of a run whose engine and guardian died; gives those that would not die.

    `started` maps recorded pids to their start times, so that a reused pid is left alone.
    """
    deadline = time.monotonic() + _PATIENCE
    spared = set(procfs.lineage())
    while True:
        roots = {pid for pid, start in started.items() if procfs.start_time(pid) == start}
        roots |= {pid for pid in procfs.pids() if mark and _carries(pid, mark)}
        roots -= spared
        left = [*roots, *procfs.descendants(*roots)] if roots else []
        if not left or time.monotonic() > deadline:
            return left
        send(left, signal.SIGKILL)
        time.sleep(0.005)


def _carries(pid: int, mark: int) -> bool:
    marked = f" {mark} " in (procfs.read(f"/proc/{pid}/limits") or "")
    return marked and procfs.start_time(pid) is not None
