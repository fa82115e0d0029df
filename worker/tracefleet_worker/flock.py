"""Lock files that every user of the machine shares. Never unlinked; released only by closing."""

import errno
import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def open_shared(path: Path, flags: int) -> int:
    """Open a file, creating it with mode 666 if it is missing."""
    # O_CREAT alone is refused on another user's file in a sticky folder (protected_regular).
    # O_NONBLOCK keeps a planted FIFO from hanging us.
    while True:
        try:
            return os.open(path, flags | os.O_NONBLOCK)
        except FileNotFoundError:
            if path.is_symlink():
                raise
        try:
            descriptor = os.open(path, flags | os.O_CREAT | os.O_EXCL, 0o666)
        except FileExistsError:
            continue
        os.fchmod(descriptor, 0o666)
        return descriptor


@contextmanager
def lock_file(path: Path) -> Iterator[int]:
    # NFS needs a file open for writing for an exclusive flock, and for reading for a shared one.
    # A local file system needs neither, so whoever may only read the file can lock it there.
    try:
        descriptor = open_shared(path, os.O_RDWR)
    except OSError:
        descriptor = open_shared(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def try_lock(descriptor: int, mode: int = fcntl.LOCK_EX) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError as error:
        if error.errno != errno.EBADF:
            raise
        path = str(Path(f"/proc/self/fd/{descriptor}").readlink())
        reason = "on this file system, locking it needs the right to write it"
        raise PermissionError(errno.EACCES, reason, path) from error
    return True


def locker(path: Path) -> int | None:
    """The pid that took an exclusive flock on `path`, found without touching the lock."""
    try:
        status, table = path.stat(), Path("/proc/locks").read_text()
    except OSError:
        return None
    file = f"{os.major(status.st_dev):02x}:{os.minor(status.st_dev):02x}:{status.st_ino}"
    for line in table.splitlines():
        match line.split():
            case [_, "FLOCK", _, "WRITE", pid, locked, *_] if locked == file:
                return int(pid)
    return None


def holds(pid: int, path: Path) -> bool:
    """Whether `pid` has a descriptor that carries an exclusive flock on `path`."""
    try:
        descriptors = list(Path(f"/proc/{pid}/fd").iterdir())
    except OSError:
        return False
    for descriptor in descriptors:
        try:
            if descriptor.samefile(path):
                about = Path(f"/proc/{pid}/fdinfo/{descriptor.name}").read_text()
                if "FLOCK" in about and "WRITE" in about:
                    return True
        except OSError:
            continue
    return False
