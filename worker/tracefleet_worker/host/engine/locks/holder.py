"""Who holds a lock. The record is advice for people; only the flock excludes."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from tracefleet_shared.errors import InputError
from tracefleet_shared.stored import Document
from tracefleet_worker.flock import locker, open_shared
from tracefleet_worker.host.engine.system import procfs
from tracefleet_worker.host.engine.system.state import user_name


class Holder(Document):
    operator: str
    user: str
    what: str
    since: datetime | None = None
    pid: int
    # Pid to start time, for the guardian and the engine: the record holds while either lives.
    processes: dict[int, int | None] = {}
    boot_id: str = ""
    fence: int | None = None
    controls: dict[str, str] = {}

    @classmethod
    def now(cls, operator: str, what: str) -> "Holder":
        """A record that names this engine and its guardian."""
        return cls(
            operator=operator,
            user=user_name(os.geteuid()),
            what=what[:500],
            since=datetime.now(UTC).replace(microsecond=0),
            pid=os.getppid(),
            processes={pid: procfs.start_time(pid) for pid in (os.getppid(), os.getpid())},
            boot_id=procfs.boot_id(),
        )

    def __str__(self) -> str:
        who = self.operator if self.operator == self.user else f"{self.operator} (as {self.user})"
        since = f" since {self.since:%Y-%m-%d %H:%M:%S} UTC" if self.since else ""
        return f"{who}{since}: {self.what} (pid {self.pid})"


@contextmanager
def announced(path: Path, holder: Holder) -> Iterator[None]:
    _write(path, holder.encode())
    try:
        yield
    finally:
        _write(path, b"")


def _write(path: Path, data: bytes) -> None:
    # In place, since a sticky folder lets nobody replace another user's file. A full disk must
    # not keep a lock from being taken or released.
    with suppress(OSError), os.fdopen(open_shared(path, os.O_WRONLY | os.O_NOFOLLOW), "wb") as file:
        status = os.fstat(file.fileno())
        if stat.S_ISREG(status.st_mode) and status.st_nlink == 1:
            # Padded, not truncated: the file keeps its block, so it can be written on a full disk.
            file.write(data.ljust(min(status.st_size, 1 << 16)))


def recorded(path: Path) -> Holder | None:
    """The holder that `path` names, if it still lives."""
    try:
        with os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            holder = Holder.decode(file.read(1 << 16) or b"", str(path))
    except (OSError, InputError):
        return None
    alive = any(
        start and procfs.start_time(pid) == start for pid, start in holder.processes.items()
    )
    return holder if alive and holder.boot_id == procfs.boot_id() else None


def current(record: Path, lock: Path) -> Holder | None:
    """The holder of `lock`, even if it is a site's own tool that keeps no record."""
    if holder := recorded(record):
        return holder
    if (pid := locker(lock)) is None:
        return None
    try:
        user = user_name(Path(f"/proc/{pid}").stat().st_uid)
    except OSError:
        user = "someone"
    command = (procfs.read(f"/proc/{pid}/cmdline") or "").replace("\0", " ").strip()
    return Holder(operator=user, user=user, what=command[:500] or f"a lock on {lock}", pid=pid)
