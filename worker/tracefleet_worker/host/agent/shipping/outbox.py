"""The worker's own part of the state folder: its identity, and its shipped and unshipped runs.

An entry is a link to a run's directory. It is made before the run and moves to `shipped/` only
after the commit marker is in the store, so no restart loses a sealed run.
"""

import math
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tracefleet_shared import ids
from tracefleet_shared.deadline import Deadline
from tracefleet_shared.durable import sync, write_file
from tracefleet_shared.errors import BusyError
from tracefleet_shared.retry import persist
from tracefleet_worker.flock import lock_file, try_lock
from tracefleet_worker.host.engine.failure import PreflightError
from tracefleet_worker.host.engine.system.procfs import boot_id
from tracefleet_worker.host.engine.system.state import State, user_name

# A worker that was just killed leaves its guardian or engine cleaning up.
_PREDECESSOR_SECONDS = 10
_LOCK = "worker.lock"


class Outbox:
    def __init__(self, state: State) -> None:
        self.folder = state.folder / "worker"
        self.inputs = self.folder / "inputs"
        self.joined = self.folder / "joined"
        self._waiting = self.folder / "outbox"
        self._shipped = self.folder / "shipped"

    @contextmanager
    def owned(self) -> Iterator[None]:
        """Hold the lock that makes this the one worker of its state folder."""
        self.folder.mkdir(mode=0o700, exist_ok=True)
        if (owner := self.folder.lstat().st_uid) != os.geteuid():
            raise PreflightError(
                f"{self.folder} is {user_name(owner)}'s; run the worker as that user"
            )
        for folder in (self.inputs, self._waiting, self._shipped):
            folder.mkdir(exist_ok=True)
        sync(self.folder)
        with lock_file(self.folder / _LOCK) as lock:

            def take() -> None:
                if not try_lock(lock):
                    raise BusyError(f"another worker is using the state_dir {self.folder.parent}")

            persist(take, on=BusyError, until=Deadline(_PREDECESSOR_SECONDS).passed, longest=0.05)
            yield

    def identity(self) -> str:
        """Names this state and this copy of it, by the boot and the lock file.

        The worker holds that file's lock, so an earlier worker with the same identity is dead.
        """
        lock = (self.folder / _LOCK).stat()
        return f"{self._origin()}:{boot_id()}:{lock.st_dev}:{lock.st_ino}"

    def shares_origin(self, identity: str) -> bool:
        return identity.partition(":")[0] == self._origin()

    def _origin(self) -> str:
        path = self.folder / "identity"
        if not path.exists():
            write_file(path, [secrets.token_hex(8).encode()])
        return path.read_text()

    def add(self, run: str, path: Path) -> None:
        (self._waiting / run).symlink_to(path)
        sync(self._waiting)

    def drop(self, run: str) -> None:
        """Leave the run's directory, if it has one, to whoever looks after the host."""
        for folder in (self._waiting, self._shipped):
            (folder / run).unlink(missing_ok=True)

    def waiting(self) -> dict[str, Path]:
        """The oldest first."""
        return _by_age(self._waiting)

    def mark_shipped(self, run: str) -> None:
        # A run that is shipped again has moved already.
        with suppress(FileNotFoundError):
            (self._waiting / run).replace(self._shipped / run)
            os.utime(self._shipped / run, follow_symlinks=False)

    def shipped(self, before: float = math.inf) -> dict[str, Path]:
        """The oldest first."""
        return _by_age(self._shipped, before)


def _by_age(folder: Path, before: float = math.inf) -> dict[str, Path]:
    found = []
    for link in folder.iterdir():
        # The other thread may have moved or pruned it.
        with suppress(FileNotFoundError):
            if ids.is_run(link.name) and (time := link.lstat().st_mtime_ns) < before * 1e9:
                found.append((time, link.name, link.readlink()))
    return {run: path for _, run, path in sorted(found)}
