"""Folders to unpack bundles in. A file beside each is locked while its parser lives."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tracefleet_worker.flock import try_lock

_PREFIX = "tracefleet-parser-run-"
_LOCK = ".lock"
_PROBE_BYTES = 1 << 20


@contextmanager
def scratch_folder() -> Iterator[Path]:
    remove_orphans()
    while True:
        with tempfile.NamedTemporaryFile(prefix=_PREFIX, suffix=_LOCK, delete=False) as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            # Another parser may have taken it for an orphan's before it was locked.
            if not os.fstat(lock.fileno()).st_nlink:
                continue
            folder = Path(lock.name).with_suffix("")
            try:
                folder.mkdir(mode=0o700)
                yield folder
            finally:
                _remove(Path(lock.name))
            return


def remove_orphans() -> None:
    """Remove what this user's killed parsers left."""
    for path in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*{_LOCK}"):
        with suppress(OSError):
            if path.lstat().st_uid == os.geteuid():
                with path.open("r+b") as lock:
                    if try_lock(lock.fileno()):
                        _remove(path)


def _remove(lock: Path) -> None:
    with suppress(FileNotFoundError):
        shutil.rmtree(lock.with_suffix(""))
    lock.unlink(missing_ok=True)


def check_disk() -> None:
    """Raise OSError if not even a small bundle could be unpacked."""
    with scratch_folder() as folder:
        (folder / "probe").write_bytes(bytes(_PROBE_BYTES))
