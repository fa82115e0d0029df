"""What the engine tells the symboliser. The engine imports this, so it must not load NumPy."""

import hashlib
import os
import stat
import time
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Self

# Runtimes write their perf maps here, whatever TMPDIR says.
PERF_MAPS = Path("/tmp")
_MAP_LIMIT = 10_000
_TAIL = 4096


@dataclass(frozen=True)
class Before:
    """What the host was like before the run's first program started."""

    wall_ns: int
    # By file name, each perf map's size and `tail_digest`.
    perf_maps: dict[str, tuple[int, str]]
    kernel_modules: list[tuple[str, int, int]]

    @classmethod
    def note(cls) -> Self:
        maps = {}
        for path in islice(PERF_MAPS.glob("perf-*.map"), _MAP_LIMIT):
            with suppress(OSError):
                descriptor = open_regular(path)
                try:
                    size = os.fstat(descriptor).st_size
                    maps[path.name] = size, tail_digest(descriptor, size)
                finally:
                    os.close(descriptor)
        return cls(time.time_ns(), maps, kernel_modules())


@dataclass(frozen=True)
class Trace:
    files: list[Path]
    # When its first sample can have been taken.
    started_wall_ns: int
    output: Path


@dataclass(frozen=True)
class Rights:
    uid: int
    gid: int
    groups: list[int]


@dataclass(frozen=True)
class Request:
    traces: list[Trace]
    before: Before
    # The job's, where they are not the engine's.
    rights: Rights | None
    debug_dirs: list[Path]
    cache: Path
    cache_bytes: int
    # No further module is read after this long.
    seconds: float


def open_regular(path: Path, *, follow: bool = False) -> int:
    """Open a plain file to read. Opening a device or a pipe could block, or have effects."""
    if stat.S_ISREG(path.stat(follow_symlinks=follow).st_mode):
        flags = os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY | (0 if follow else os.O_NOFOLLOW)
        descriptor = os.open(path, flags)
        if stat.S_ISREG(os.fstat(descriptor).st_mode):
            return descriptor
        os.close(descriptor)
    raise PermissionError(f"{path} is not a plain file")


def tail_digest(descriptor: int, size: int) -> str:
    """A digest of the bytes just before `size`, to tell later whether a file was appended to."""
    return hashlib.sha256(os.pread(descriptor, min(size, _TAIL), max(size - _TAIL, 0))).hexdigest()


def kernel_modules(listing: Path = Path("/proc/modules")) -> list[tuple[str, int, int]]:
    """Each loaded module's name, address and size."""
    try:
        rows = [line.split() for line in listing.read_text().splitlines()]
    except OSError:
        return []
    return sorted((row[0], int(row[5], 16), int(row[1])) for row in rows)
