"""The threads of a workload's processes, which come and go while perf attaches to them."""

import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from tracefleet_shared.deadline import Deadline
from tracefleet_worker.host.engine.process.loop import Loop
from tracefleet_worker.host.engine.process.tree import send
from tracefleet_worker.host.engine.system import procfs

Tree = Callable[[], list[int]]

_POLL = 0.01
# A process that may not be signalled can fork for ever.
_STOP_ROUNDS = 20


class Task(NamedTuple):
    pid: int
    tid: int


def tasks_of(pids: list[int]) -> set[Task]:
    tasks: set[Task] = set()
    for pid in pids:
        tasks.update(Task(pid, tid) for tid in procfs.threads(pid))
        # A leader that left by pthread_exit is still listed, and perf cannot attach to it.
        if (leader := procfs.stat(pid)) is None or leader.state in "ZX":
            tasks.discard(Task(pid, pid))
    return tasks


def end_within(loop: Loop, tree: Tree, tasks: set[Task], seconds: float) -> bool:
    """Wait for `tasks` to end, and for the processes that they start. False if any is left."""
    deadline, known = Deadline(seconds), set(tree())
    while tasks:
        if deadline.passed():
            return False
        loop.until(lambda: False, _POLL)
        pids = tree()
        whole = {task.pid for task in tasks if task.pid == task.tid}
        for pid in pids:
            # A new orphan may be the child of any of them.
            stat = None if pid in known else procfs.stat(pid)
            if stat and (stat.parent in whole or stat.parent == os.getpid()):
                whole.add(pid)
        known.update(pids)
        tasks = {task for task in tasks_of(pids) if task in tasks or task.pid in whole}
    return True


@contextmanager
def paused(tree: Tree) -> Iterator[None]:
    """Pause the processes. Parents stop first and resume last, so none sees a stopped child."""
    seen = {pid for pid in tree() if (stat := procfs.stat(pid)) and stat.state in "Tt"}
    stopped: list[int] = []
    try:
        for _ in range(_STOP_ROUNDS):
            if not (running := [pid for pid in tree() if pid not in seen]):
                break
            seen.update(running)
            stopped += running
            send(running, signal.SIGSTOP)
        yield
    finally:
        send(reversed(stopped), signal.SIGCONT)
