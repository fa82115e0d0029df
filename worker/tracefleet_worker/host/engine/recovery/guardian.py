"""The guardian: the engine's parent, a subreaper that holds the flocks until all is restored.

    guardian -- engine -- workload, load, collectors

Both are subreapers, so whichever is killed, the other has the run's whole tree below it. One pair
serves any number of runs, which keeps forks of a large interpreter out of each job.
"""

import math
import os
import signal
import socket
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import NoReturn

from tracefleet_shared.console import exit_status, note
from tracefleet_shared.evidence.record import Cause
from tracefleet_shared.spec.host import HostConfig
from tracefleet_worker.flock import lock_file, try_lock
from tracefleet_worker.host.engine.failure import RunEnded
from tracefleet_worker.host.engine.host import GuardianLink, Host
from tracefleet_worker.host.engine.process import tree
from tracefleet_worker.host.engine.process.cgroups import Delegation, take_over
from tracefleet_worker.host.engine.process.loop import Loop
from tracefleet_worker.host.engine.process.signals import (
    GUARDIAN_DIED,
    LEASE_LAPSING,
    Signals,
    stop_signals,
)
from tracefleet_worker.host.engine.recovery.replay import recover
from tracefleet_worker.host.engine.system.state import State

Body = Callable[[Host], int | None]

_CRASHED = 70
# Of a lease's life: when the engine is asked to stop, and when it is killed for not doing so.
_ASK_AT, _KILL_AT = 0.8, 0.95


def guard(config: HostConfig, body: Body, *, restart: bool = False, terminal: bool = False) -> int:
    """Run `body` in an engine process and return its exit status.

    With `restart`, an engine that dies is replaced. With `terminal`, the engine stays in this
    process group; otherwise it leaves, so that one kill of the group cannot take both.
    """
    state = State(config)
    state.create()
    tree.adopt_orphans()
    cgroups = take_over()
    while True:
        guardian = _Guardian(config, state, cgroups)
        status = guardian.watch(body, terminal)
        died = status < 0 or (status == _CRASHED and not terminal)
        if died and restart:
            time.sleep(0.5)
        if not (died and restart) or guardian.stopping:
            break
    # All is done, so one more signal must not replace the exit status.
    for number in stop_signals():
        signal.signal(number, signal.SIG_IGN)
    return 1 if died else status


class _Guardian:
    def __init__(self, config: HostConfig, state: State, cgroups: Delegation) -> None:
        self._config, self._state, self._cgroups = config, state, cgroups
        self._held: dict[str, int] = {}
        self._lease = (math.inf, 0.0)
        self._asked = self._killed = False
        self.stopping = False

    def watch(self, body: Body, terminal: bool) -> int:
        self._line, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        # Blocked across the fork, so that none arrives before its handler.
        handled = [*stop_signals(), GUARDIAN_DIED, LEASE_LAPSING]
        signal.pthread_sigmask(signal.SIG_BLOCK, handled)
        parent = os.getpid()
        if not (engine := os.fork()):
            self._line.close()
            _be_engine(self._config, self._state, self._cgroups, theirs, parent, body, terminal)
        theirs.close()
        self._engine: int | None = engine
        loop = Loop()
        for number in stop_signals():
            signal.signal(number, self._forward)
        if not terminal:
            # Ctrl-Z would stop only the guardian, and leave the run unguarded.
            signal.signal(signal.SIGTSTP, lambda *_: None)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, handled)

        self._serve()
        self._engine = None
        status = os.waitstatus_to_exitcode(os.waitpid(engine, 0)[1])
        self._cgroups.kill_runs()
        # A command under trace-run may be a run of its own, which restores when it is asked to.
        tree.end_tree(loop, grace=1.0 if terminal else 0)
        self._recover(status)
        for lock in self._held.values():
            os.close(lock)
        self._line.close()
        loop.close()
        return status

    def _forward(self, number: int, _: object) -> None:
        self.stopping = True
        if self._engine:
            os.kill(self._engine, number)

    def _serve(self) -> None:
        """Answer the engine until its end of the line closes, as it does when it dies."""
        while True:
            since, seconds = self._lease
            due = since + seconds * (_KILL_AT if self._asked else _ASK_AT)
            self._line.settimeout(min(max(due - time.monotonic(), 0.001), 86400))
            try:
                message, locks, _, _ = socket.recv_fds(self._line, 256, 1)
            except TimeoutError:
                if time.monotonic() >= due:
                    self._stop_lapsing_engine()
                continue
            except ConnectionError:
                # Reported once, ahead of what the engine had sent before it died.
                continue
            if not message:
                return
            self._obey(message.decode().split(), locks)

    def _obey(self, words: list[str], locks: list[int]) -> None:
        match words:
            case ["hold", name]:
                os.set_inheritable(locks[0], False)
                self._held[name] = locks[0]
            case ["drop", name]:
                os.close(self._held.pop(name))
                with suppress(OSError):
                    self._line.send(b"dropped")
            case ["lease", since, seconds]:
                self._lease, self._asked = (float(since), float(seconds)), False

    def _stop_lapsing_engine(self) -> None:
        if self._asked:
            self._killed, self._lease = True, (math.inf, 0.0)
        tree.send(
            [self._engine] if self._engine else [], signal.SIGKILL if self._asked else LEASE_LAPSING
        )
        self._asked = True

    def _recover(self, status: int) -> None:
        if self._killed:
            ending = RunEnded(Cause.HUNG, "the engine hung as its lease ran out", "interrupted")
        else:
            how = f"was killed by {_signal_name(-status)}" if status < 0 else "crashed"
            ending = RunEnded(Cause.KILLED, f"the engine {how}", "interrupted")
        with ExitStack() as stack:
            ours = "run" in self._held or (
                "session" in self._held
                and try_lock(stack.enter_context(lock_file(self._state.run_lock)))
            )
            if ours:
                exit_status(lambda: self._replay(ending))

    def _check(self) -> None:
        if self.stopping:
            raise RunEnded(Cause.SIGNAL, "stopped by a signal", "interrupted")

    def _replay(self, ending: RunEnded) -> None:
        run = recover(self._state, ending.outcome, check=self._check)
        with suppress(OSError):
            note(f"{ending}; the host is restored" + (f" and {run} is sealed" if run else ""))


def _signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:  # Most real-time signals have none.
        return f"signal {number}"


def _be_engine(
    config: HostConfig,
    state: State,
    cgroups: Delegation,
    line: socket.socket,
    parent: int,
    body: Body,
    terminal: bool,
) -> NoReturn:
    status = _CRASHED
    try:
        if not terminal:
            os.setsid()
        tree.adopt_orphans()
        mark = tree.mark_descendants()
        host = Host(config, state, Loop(), Signals(), GuardianLink(line), mark, cgroups)
        tree.signal_on_parent_death(GUARDIAN_DIED)
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        if os.getppid() == parent:
            status = exit_status(lambda: _checked(host, body))
    except BaseException:
        traceback.print_exc()
    finally:
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError, ValueError):
                stream.flush()
        os._exit(status)


def _checked(host: Host, body: Body) -> int | None:
    try:
        with host.loop.watching(host.signals.check):
            return body(host)
    except RunEnded as ending:
        note(f"{ending} before anything had started")
        return 1
