"""The free room on a host's disks, in bytes and inodes, and whether a run is what used it up."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tracefleet_shared.spec.host import HostConfig

# ext4's default: one inode for each 16 KiB.
_BYTES_PER_INODE = 16 << 10
_FEWEST_INODES = 64
# A file system refuses writes a little before it shows nothing free.
_LAST_BYTES, _LAST_INODES = 16 << 20, 16
# What stays of a run that filled the disk: at least its record and logs, and at most this.
_KEPT_BYTES, _KEPT_MEMBERS = (64 << 10, 64 << 20), (8, 1000)
_MOST_COUNTED = 10_000


@dataclass(frozen=True)
class Room:
    """What is free on the disk that holds `path`, or would hold it."""

    path: Path
    device: int
    bytes: int
    inodes: int
    # 0 on a file system that has no fixed number, such as btrfs.
    all_inodes: int

    @classmethod
    def of(cls, path: Path) -> "Room":
        there = next(p for p in (path, *path.parents) if os.path.exists(p))  # noqa: PTH110
        status = os.statvfs(there)
        free = status.f_bavail * status.f_frsize
        return cls(path, there.stat().st_dev, free, status.f_favail, status.f_files)

    def inodes_needed(self, config: HostConfig) -> int:
        needed = max(config.min_free_disk // _BYTES_PER_INODE, _FEWEST_INODES)
        return min(needed, self.all_inodes // 10)

    def used_up(self) -> str | None:
        """Which of the two, "space" or "inodes", has run out since this was measured."""
        now = Room.of(self.path)
        if now.bytes < min(_LAST_BYTES, self.bytes // 100):
            return "space"
        if self.inodes and now.inodes <= min(_LAST_INODES, self.inodes // 100):
            return "inodes"
        return None

    def taken_by_others(self, own_bytes: int, own_inodes: int) -> bool:
        """Whether most of this room would be gone even without the run's own files."""
        now = Room.of(self.path)
        return now.bytes + own_bytes < self.bytes / 2 or now.inodes + own_inodes < self.inodes / 2

    def is_barely_used_by(self, folders: Iterable[Path], pids: Iterable[int]) -> bool:
        """Whether these folders, and the deleted files that these processes hold, take under half.

        False if they cannot all be counted quickly.
        """
        size, most = 0, min(self.inodes // 2 if self.all_inodes else _MOST_COUNTED, _MOST_COUNTED)
        try:
            for count, found in enumerate(_files(folders, pids), 1):
                size += found.st_blocks * 512 * (found.st_dev == self.device)
                if size >= self.bytes / 2 or count >= most:
                    return False
        except OSError:
            return False
        return True

    def share(self, config: HostConfig) -> tuple[int, int]:
        """The bytes and inodes that a failed run may keep: a tenth of what the host can spare."""
        spare = self.inodes - self.inodes_needed(config) if self.all_inodes else self.bytes
        return (
            _within((self.bytes - config.min_free_disk) // 10, *_KEPT_BYTES),
            _within(spare // 10, *_KEPT_MEMBERS),
        )


def _files(folders: Iterable[Path], pids: Iterable[int]) -> Iterator[os.stat_result]:
    for pid in pids:
        for descriptor in Path(f"/proc/{pid}/fd").glob("*"):
            with suppress(FileNotFoundError, ProcessLookupError):
                if not (found := descriptor.stat()).st_nlink:
                    yield found
    waiting = [str(folder) for folder in folders]
    while waiting:
        with suppress(FileNotFoundError), os.scandir(waiting.pop()) as entries:
            for entry in entries:
                yield entry.stat(follow_symlinks=False)
                waiting += [entry.path] if entry.is_dir(follow_symlinks=False) else []


def _within(value: int, least: int, most: int) -> int:
    return max(least, min(value, most))
