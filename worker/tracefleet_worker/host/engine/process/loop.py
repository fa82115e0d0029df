"""The engine's one way to wait. It blocks in poll(), so an idle run never wakes the machine."""

import fcntl
import math
import os
import select
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from tracefleet_shared.deadline import Deadline
from tracefleet_worker.flock import try_lock
from tracefleet_worker.host.engine.process.child import Child

Callback = Callable[[], object]
T = TypeVar("T")

# In CPU time, and short enough for the heartbeat's thread to get its turns.
_SLICE = 0.005


class _Timer(Deadline):
    def __init__(self, seconds: float, callback: Callback, repeat: bool) -> None:
        super().__init__(seconds)
        self.callback, self._period = callback, seconds if repeat else math.inf

    def fire(self) -> None:
        # Counted from when it was due, so that a sampling rate does not drift.
        self._due = max(self._due + self._period, time.monotonic())
        self.callback()


class Loop:
    """One for each process, on its main thread. It reaps every child, adopted ones too."""

    def __init__(self) -> None:
        self._poll = select.poll()
        self._readers: dict[int, Callback] = {}
        self._checks: list[Callback] = []
        self._timers: list[_Timer] = []
        self.children: dict[int, Child] = {}
        # The adopted child, which is timed, and charged with the orphans of its session.
        self._timed: Child | None = None
        self._woken, self._waker = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self.add_reader(self._woken, self._on_wake)
        signal.set_wakeup_fd(self._waker, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, self._on_child)
        self._computing: Callback | None = None
        signal.signal(signal.SIGVTALRM, self._on_slice)

    def close(self) -> None:
        signal.set_wakeup_fd(-1)
        os.close(self._woken)
        os.close(self._waker)

    def wake(self) -> None:
        """Make the current wait test its condition again. Any thread may call it."""
        with suppress(BlockingIOError):
            os.write(self._waker, b"\0")

    def add_reader(self, descriptor: int, callback: Callback) -> None:
        self._readers[descriptor] = callback
        self._poll.register(descriptor, select.POLLIN)

    def remove_reader(self, descriptor: int) -> None:
        if self._readers.pop(descriptor, None):
            self._poll.unregister(descriptor)

    def spawn(self, argv: list[str], **options: Any) -> Child:
        popen = subprocess.Popen(argv, **options)
        self.children[popen.pid] = child = Child(popen.pid, popen)
        return child

    def adopt(self, pid: int, *, timed: bool) -> Child:
        """Follow an orphan that leads a session. A `timed` one's exit is noted even while busy."""
        self.children[pid] = child = Child(pid)
        if timed:
            self._timed = child
        return child

    def _on_child(self, *_: object) -> None:
        if self._timed:
            self._timed.note_exit()

    def reap(self) -> bool:
        """Collect the children that have ended, and return whether any is left."""
        while True:
            try:
                ended = os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
            except ChildProcessError:
                self._timed = None
                return False
            if not ended:
                return True
            self._collect(ended.si_pid)

    def _collect(self, pid: int) -> None:
        if child := self.children.pop(pid, None):
            child.note_exit()
        # Another thread may collect a child of its own first.
        with suppress(ChildProcessError, ProcessLookupError):
            session = os.getsid(pid)
            _, status, used = os.wait4(pid, 0)
            if self._timed and session == self._timed.pid:
                self._timed.charge(used)
            if child:
                child.reaped(status)

    def _on_wake(self) -> None:
        with suppress(BlockingIOError):
            os.read(self._woken, 4096)
        self.reap()

    @contextmanager
    def watching(self, check: Callback) -> Iterator[None]:
        """Call `check` whenever something has happened; it ends the wait by raising."""
        self._checks.append(check)
        try:
            yield
        finally:
            self._checks.remove(check)

    @contextmanager
    def timer(self, seconds: float, callback: Callback, *, repeat: bool = False) -> Iterator[None]:
        self._timers.append(timer := _Timer(seconds, callback, repeat))
        try:
            yield
        finally:
            self._timers.remove(timer)

    def check(self) -> None:
        for check in self._checks:
            check()

    def compute(self, work: Callable[[], T], check: Callback) -> T:
        """Run one long call, such as a regex search, while checks and timers still apply.

        `re` keeps the interpreter's lock but runs signal handlers, so a timer of CPU time breaks
        in. It never fires for quick work. `check` is called then too, and ends the work by raising.
        """
        self._computing = check
        try:
            signal.setitimer(signal.ITIMER_VIRTUAL, _SLICE)
            return work()
        finally:
            self._computing = None
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)

    def _on_slice(self, *_: object) -> None:
        if self._computing:
            self._computing()
            self.check()
            self._fire_timers()
            signal.setitimer(signal.ITIMER_VIRTUAL, _SLICE)

    def until(self, done: Callback, timeout: float = math.inf) -> bool:
        """Wait for `done`; False if the time ran out first."""
        deadline = Deadline(timeout)
        while True:
            self.check()
            if done():
                return True
            if deadline.passed():
                return False
            self._step(min(each.left for each in (deadline, *self._timers)))
            self._fire_timers()

    def settle(self, done: Callback, timeout: float = math.inf) -> bool:
        """Like `until`, for clean-up, which no check or timer may cut short."""
        deadline = Deadline(timeout)
        while not (finished := done()) and not deadline.passed():
            self._step(deadline.left)
        return bool(finished)

    def _step(self, seconds: float) -> None:
        # poll() takes a C int of milliseconds.
        for descriptor, _ in self._poll.poll(min(seconds, 86400) * 1000):
            if callback := self._readers.get(descriptor):
                callback()

    def _fire_timers(self) -> None:
        for timer in [timer for timer in self._timers if timer.passed()]:
            timer.fire()

    def lock(self, descriptor: int, mode: int = fcntl.LOCK_EX) -> None:
        """Wait for a flock while output is read and checks apply."""
        if try_lock(descriptor, mode):
            return
        # The thread locks a copy, so that a lock won after the wait was given up is released.
        copy, taken = os.dup(descriptor), threading.Event()

        def take() -> None:
            fcntl.flock(copy, mode)
            os.close(copy)
            taken.set()
            self.wake()

        threading.Thread(target=take, daemon=True).start()
        self.until(taken.is_set)
