"""A job's own program (a prepare step, the workload or the load), run on a pty.

On a pipe, C's stdio would hold the readiness marker back until the program exits.
"""

import errno
import os
import signal
import stat
import termios
import time
from collections import deque
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path

from cachetools import LRUCache

from tracefleet_shared.deadline import Deadline
from tracefleet_shared.evidence.record import Cause, Process, Usage
from tracefleet_shared.evidence.seal import hash_while
from tracefleet_shared.spec.plan import Announced, Command, Workload
from tracefleet_shared.spec.syntax import placeholders
from tracefleet_shared.spec.syntax.units import show_seconds, show_size
from tracefleet_worker.host.engine.failure import RunEnded
from tracefleet_worker.host.engine.process import tree
from tracefleet_worker.host.engine.process.binding import bound_as
from tracefleet_worker.host.engine.process.containment import Account
from tracefleet_worker.host.engine.process.launcher import Held, Launch
from tracefleet_worker.host.engine.process.output import CappedLog, MarkerSearch
from tracefleet_worker.host.engine.run_state import Run
from tracefleet_worker.host.engine.sealing.removal import is_file, is_folder, remove_tree
from tracefleet_worker.host.engine.secrets.masking import MaskedStream
from tracefleet_worker.host.engine.system.environment import workload_environment
from tracefleet_worker.host.engine.system.procfs import now_ns

# Enough reads to empty a pty, but finite in case a daemon keeps writing.
_DRAIN_READS = 64
# The CPU time that one search for a marker may take; a sound pattern needs microseconds.
_SEARCH_SECONDS = 2.0
_EXECUTABLE_LIMIT = 16 << 30
_HASH_SECONDS = 5.0

# Repeats would otherwise hash a large executable for longer than they run it.
_digests: LRUCache[tuple[int, ...], str] = LRUCache(64)


def open_log(run: Run, name: str) -> CappedLog:
    if not is_folder(run.path):
        raise FileNotFoundError(errno.ENOENT, "the run's folder is gone", str(run.path))
    # An earlier program may have left a pipe here, which would never open.
    if not is_file(path := run.path / name):
        remove_tree(path)
    log = CappedLog(path, run.host.config.log_limit)
    opened = path.lstat()

    def note_if_lost() -> None:
        if not (is_file(path) and os.path.samestat(opened, path.lstat())):
            run.lost_logs.append(name)

    def check() -> None:
        if log.error:
            raise log.error

    run.resources.callback(check)
    run.resources.callback(log.close)
    run.resources.callback(note_if_lost)
    run.resources.enter_context(run.host.loop.watching(check))
    return log


def describe_exit(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    return f"was killed by signal {-status} ({signal.strsignal(-status)})"


class Program:
    """One program of a job. Create it outside the measured window: that hashes its executable."""

    def __init__(self, run: Run, role: str, command: Command, log_name: str) -> None:
        self._run, self._command, self._log_name = run, command, log_name
        self.role, self.started = role, False
        self._timed = False
        self._account: Account | None = None
        values = run.values
        self._argv = [placeholders.fill(word, values) for word in command.argv]
        self.env = workload_environment(run.host.config, run.cleared.user)
        self.env |= {"TRACEFLEET_RUN": run.request.run, "TRACEFLEET_HOST": run.host.config.name}
        if partner := run.request.partner:
            self.env["TRACEFLEET_ROLE"] = partner.role
        values |= {placeholders.SECRET + name: text for name, text in run.cleared.secrets.items()}
        self.env |= {name: placeholders.fill(text, values) for name, text in command.env.items()}
        self._output = MaskedStream(run.mask)
        self._ready = command.ready if isinstance(command, Announced) else None
        self._search = MarkerSearch(self._ready.marker) if self._ready else None
        # Output that is not yet searched, with the time that it was read.
        self._unsearched: deque[tuple[int, bytes]] = deque()
        self._executable, self._sha256 = self._resolve()

    def _resolve(self) -> tuple[str, str | None]:
        name, work = self._argv[0], self._run.work
        search = ":".join(str(work / folder) for folder in self.env["PATH"].split(":"))
        user = self._run.cleared.user
        if not (path := user.which(str(work / name) if "/" in name else name, search)):
            reason = f"cannot start: {name} is missing, or {user.name} may not run it"
            raise self.failure(Cause.NOT_FOUND, reason)
        with suppress(OSError):
            return path, self._digest(path)
        return path, None

    def _digest(self, path: str) -> str:
        status = Path(path).stat()
        if not stat.S_ISREG(status.st_mode):
            raise self.failure(Cause.NOT_FOUND, f"cannot start: {path} is not a regular file")
        if status.st_size > _EXECUTABLE_LIMIT:
            limit = show_size(_EXECUTABLE_LIMIT)
            raise self.failure(Cause.PROGRAM_TOO_LARGE, f"cannot start: {path} is over {limit}")

        # A program of ordinary size is hashed however short its timeout is.
        patience = max(self._command.timeout, _HASH_SECONDS)
        deadline = Deadline(patience)

        def go_on() -> bool:
            self._run.host.loop.check()
            return not deadline.passed()

        version = (status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns)
        if not (digest := _digests.get(version) or hash_while(path, go_on)):
            limit = show_seconds(patience)
            raise self.failure(Cause.TIMEOUT, f"cannot start: hashing {path} took over {limit}")
        _digests[version] = digest
        return digest

    def is_set_id(self) -> bool:
        """Whether exec will give it another user or group."""
        status, user = Path(self._executable).stat(), self._run.cleared.user
        as_user = status.st_mode & stat.S_ISUID and status.st_uid != user.uid
        return bool(as_user or (status.st_mode & stat.S_ISGID and status.st_gid != user.gid))

    def failure(self, cause: Cause, what: str) -> RunEnded:
        return RunEnded(cause, f"the {self.role} {what}")

    def start(self, log: CappedLog) -> Process:
        """Start it at once. To measure it, use `hold` instead."""
        if self._run.containment:
            # It must be in its cgroup before it can start a child.
            with self.hold(log, timed=False):
                pass
            return self.record
        with self._terminal_for(log) as launch, self._starting(), bound_as(self._command):
            started = now_ns()
            self._child = launch.directly(self._run.host.loop)
        self._note_launch()
        return self._follow(started)

    @contextmanager
    def hold(self, log: CappedLog, *, timed: bool = True) -> Iterator[None]:
        """Make its process, so that it has a pid. Leaving the block runs the program."""
        self._timed = timed
        with self._terminal_for(log) as launch:
            with self._starting(), bound_as(self._command):
                held = Held(self._run.host.loop, launch, timed=timed)
            with closing(held):
                self._child = held.child
                self._note_launch()
                if containment := self._run.containment:
                    memory = self._command.memory if isinstance(self._command, Workload) else None
                    self._account = containment.admit(self.pid, self.role, memory)
                yield
                if self._account:
                    self._account.open()
                with self._starting():
                    started = held.release()
        self._follow(started)

    @contextmanager
    def _terminal_for(self, log: CappedLog) -> Iterator[Launch]:
        run, user = self._run, self._run.cleared.user
        self._log = log
        self._terminal, theirs = os.openpty()
        run.resources.callback(os.close, self._terminal)
        try:
            with self._starting():
                _make_plain(theirs)
                user.give(theirs)
            yield Launch(self._executable, self._argv, self.env, run.work, user, theirs)
        finally:
            os.close(theirs)

    @contextmanager
    def _starting(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            user = self._run.cleared.user.name
            reason = f"cannot start: {self._argv[0]}: {error.strerror} (as {user})"
            raise self.failure(Cause.NOT_FOUND, reason) from error

    def _note_launch(self) -> None:
        self.pid = self._child.pid
        self._run.note_process(self.pid)
        self._run.log("launched", program=self.role, pid=self.pid)

    def described(self, started: int) -> Process:
        """Its record as it is at the start."""
        return Process(
            argv=self._argv,
            user=self._run.cleared.user.name,
            executable=self._executable,
            sha256=self._sha256,
            log=self._log_name,
            started_ns=started,
        )

    def _follow(self, started: int) -> Process:
        run, self.started = self._run, True
        self.record = self.described(started)
        os.set_blocking(self._terminal, False)
        run.host.loop.add_reader(self._terminal, self._read)
        run.resources.callback(self._close)
        return self.record

    def _read(self) -> bool:
        try:
            data = os.read(self._terminal, 1 << 16)
        except BlockingIOError:
            return False
        except OSError:  # EIO: every writer has gone.
            data = b""
        if not data:
            self._stop_reading()
            return False
        self._log.write(self._output.feed(data))
        if self._search:
            self._unsearched.append((self._child.exited_ns or now_ns(), data))
        return True

    def _stop_reading(self) -> None:
        self._run.host.loop.remove_reader(self._terminal)
        self._log.write(self._output.rest())

    def _drain(self) -> None:
        for _ in range(_DRAIN_READS):
            if not self._read():
                break

    def ended(self) -> bool:
        if self.record.ended_ns is None and self._child.returncode is not None:
            if self._account:
                self._account.close()
            self._drain()
            self.record.ended_ns = self._child.exited_ns
            self.record.exit_status = self._child.returncode
            self._run.log("exited", program=self.role, status=self._child.returncode)
        return self.record.ended_ns is not None

    def abandon(self) -> None:
        """Record that the engine stops it, if it still runs. `Run.end_tree` does the killing."""
        self.record.stopped = self.record.stopped or not self.ended()

    def _close(self) -> None:
        if self.ended() and self._timed:
            used = self.usage()
            self.record.usage = self._account.added_to(used) if self._account else used
        self._drain()
        self._stop_reading()
        self.record.dropped_bytes = self._log.dropped

    def usage(self) -> Usage:
        """What those of its processes that have ended used."""
        return self._child.usage()

    def how_it_ended(self) -> str:
        said = self._log.last_words()
        return describe_exit(self._child.returncode) + (f" (it said: {said})" if said else "")

    def time_out(self) -> None:
        if not self.ended():
            limit = show_seconds(self._command.timeout)
            raise self.failure(Cause.TIMEOUT, f"ran past its timeout of {limit}")

    def wait_ready(self) -> None:
        if not (ready := self._ready):
            return
        loop, marker = self._run.host.loop, f"its readiness marker '{ready.marker}'"
        deadline, limit = Deadline(ready.timeout), f"timeout of {show_seconds(ready.timeout)}"
        late = self.failure(Cause.NOT_READY, f"was not ready in time: {limit} for {marker}")
        cost = f"one search for {marker} took over {show_seconds(_SEARCH_SECONDS)} of CPU time"
        slow = self.failure(Cause.MARKER_TOO_SLOW, f"was not seen to be ready: {cost}; simplify it")

        def check_search(started: float) -> None:
            if time.thread_time() - started > _SEARCH_SECONDS:
                raise slow
            if deadline.passed():
                raise late

        def seen() -> bool:
            while self._search and self._unsearched:
                read_ns, data = self._unsearched.popleft()
                check = partial(check_search, time.thread_time())
                if loop.compute(partial(self._search.feed, data), check):
                    self.record.ready_ns = read_ns
                    # The line is cut where a read ended, which may be inside a secret.
                    self.record.ready_line = None if self._run.mask else self._search.line
                    self._search = None
                    self._run.log("ready", program=self.role)
            return not self._search

        try:
            loop.until(lambda: seen() or self.ended(), ready.timeout)
            if seen():
                return
        except MemoryError as error:
            raise slow from error
        finally:
            self._search = None
            self._unsearched.clear()
        if self.ended():
            raise self.failure(Cause.EARLY_EXIT, f"{self.how_it_ended()} before printing {marker}")
        raise late

    def check_status(self) -> None:
        if self.ended() and self.record.exit_status and not self.record.stopped:
            raise self.failure(Cause(f"{self.role.split()[0]}_failed"), self.how_it_ended())

    def wait_exit(self) -> None:
        self._run.host.loop.until(self.ended)
        self.check_status()

    def stop(self, patience: float) -> None:
        """Send SIGTERM, and wait `patience` seconds for it to print its results and exit."""
        if not self.ended():
            self.record.stopped = True
            tree.send([-self.pid], signal.SIGTERM)
            self._run.host.loop.until(self.ended, patience)
        self.check_status()

    def kill(self) -> None:
        """Send SIGKILL to a program that `stop` did not end, and wait for it."""
        if not self.ended():
            tree.send([-self.pid], signal.SIGKILL)
        self._run.host.loop.until(self.ended)


def _make_plain(terminal: int) -> None:
    """Turn newline translation off, and widen the pty so that nothing is wrapped."""
    attributes = termios.tcgetattr(terminal)
    attributes[1] &= ~termios.OPOST
    termios.tcsetattr(terminal, termios.TCSANOW, attributes)
    termios.tcsetwinsize(terminal, (50, 200))
