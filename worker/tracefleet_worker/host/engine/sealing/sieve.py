"""Removes from a run all that cannot be sealed: links, devices, and whatever is past a limit."""

import errno
import os
import stat
from collections import defaultdict
from contextlib import suppress
from itertools import islice
from pathlib import Path

from tracefleet_shared.evidence import bundle, seal
from tracefleet_shared.evidence.bundle import Allowance
from tracefleet_shared.evidence.record import EVENTS, LOAD_LOG, LOGS, OUTPUT, RECORD
from tracefleet_shared.spec.syntax.units import show_size
from tracefleet_worker.host.engine.sealing.removal import remove_tree

OWN_FILES = (EVENTS, *LOGS, LOAD_LOG)
# Holds the folders that were dropped, so that one command can remove them all.
DROPPED = ".dropped"
# Sparse files and hard links take no disk, yet the host hashes them and a parser stores them.
UNWRITTEN_LIMIT = 4 << 30
_LONGEST_PATH = 1000
_LONGEST_NAME = 255
_BLOCK = 4096

Folder = tuple[str, os.stat_result]


class Sieve:
    """One pass over a run. A folder with too many entries is dropped, which bounds the cost.

    Files that stay become the engine's user's. The record is left to the caller.
    """

    def __init__(self, run: Path, allowance: Allowance) -> None:
        self._run, self._allowance = run, allowance
        self._seal_room = seal.SEAL_LIMIT - seal.room_for(RECORD)
        self._unread = 2 * bundle.MEMBER_LIMIT
        self._unwritten = 0
        self._linked: dict[tuple[int, int], dict[str, os.stat_result]] = defaultdict(dict)
        # The size of each file that stays, and what they and their folders take of the disk.
        self.files: dict[str, int] = {}
        self.bytes = self.inodes = 0
        self.dropped: list[str] = []
        # The first name that met a limit, and that limit.
        self.lost: tuple[str, str] | None = None

    def sift(self) -> None:
        with os.scandir(self._run) as listing:
            folders = self._sort_out("", [entry for entry in listing if entry.name != RECORD])
        while folders:
            folders += self._enter(*folders.pop())
        for names in self._linked.values():
            for index, (name, status) in enumerate(names.items()):
                # A file that also has a name outside the run may be anybody's.
                if len(names) == status.st_nlink:
                    self._keep_file(name, status, again=index > 0)
                else:
                    self._drop(name, status)

    def _enter(self, name: str, status: os.stat_result) -> list[Folder]:
        self._own(name, status, 0o755)
        if limit := _name_limit(name) or self._allowance.take(name, status.st_blocks * 512):
            self._drop(name, status, limit)
            return []
        with os.scandir(self._run / name) as listing:
            found = list(islice(listing, self._unread + 1))
        if len(found) > self._unread:
            self._unread = 0
            self._drop(name, status, f"too many files and folders (over {bundle.MEMBER_LIMIT:,})")
            return []
        self._unread -= len(found)
        self._count(status)
        return self._sort_out(f"{name}/", found)

    def _sort_out(self, folder: str, found: list[os.DirEntry[str]]) -> list[Folder]:
        """Keep or drop each file, and return the folders as a stack: the next to enter is last."""
        folders = []
        # The engine's files come first and the output last, so that a flood displaces neither.
        for entry in sorted(found, key=lambda e: (e.name not in OWN_FILES, e.name)):
            name, status = folder + entry.name, entry.stat(follow_symlinks=False)
            if stat.S_ISDIR(status.st_mode):
                folders.append((name, status))
            elif not stat.S_ISREG(status.st_mode):
                self._drop(name, status)
            elif status.st_nlink > 1:
                self._linked[status.st_dev, status.st_ino][name] = status
            else:
                self._keep_file(name, status)
        return sorted(folders, key=lambda pair: (pair[0] == OUTPUT, pair[0]), reverse=True)

    def _keep_file(self, name: str, status: os.stat_result, *, again: bool = False) -> None:
        self._own(name, status, 0o644)
        size, line = status.st_size, seal.room_for(name)
        unwritten = size if again else _holes(self._run / name, size)
        limit: str | None
        if len(self.files) + 1 >= seal.FILE_LIMIT:
            limit = f"more than {seal.FILE_LIMIT:,} files"
        elif line > self._seal_room:
            limit = f"more than {show_size(seal.SEAL_LIMIT)} of names in {seal.SEAL}"
        elif self._unwritten + unwritten > UNWRITTEN_LIMIT:
            limit = f"more than {show_size(UNWRITTEN_LIMIT)} in sparse files and hard links"
        else:
            limit = _name_limit(name) or self._allowance.take(name, size and max(size, _BLOCK))
        if limit:
            self._drop(name, status, limit)
            return
        self._seal_room -= line
        self._unwritten += unwritten
        self.files[name] = size
        if not again:
            self._count(status)

    def _count(self, status: os.stat_result) -> None:
        self.bytes, self.inodes = self.bytes + status.st_blocks * 512, self.inodes + 1

    def _own(self, name: str, status: os.stat_result, mode: int) -> None:
        if status.st_uid != os.geteuid():
            os.chown(self._run / name, os.geteuid(), os.getegid(), follow_symlinks=False)
        if stat.S_IMODE(status.st_mode) != mode:
            (self._run / name).chmod(mode)

    def _drop(self, name: str, status: os.stat_result, limit: str | None = None) -> None:
        self.dropped.append(name)
        if limit and not self.lost:
            self.lost = name, limit
        if stat.S_ISDIR(status.st_mode):
            with suppress(OSError):
                (self._run / DROPPED).mkdir(exist_ok=True)
                (self._run / name).rename(self._run / DROPPED / str(len(self.dropped)))
        remove_tree(self._run / name)


def _name_limit(name: str) -> str | None:
    """The length limit that `name` exceeds, if any. It must unpack into any folder."""
    path = os.fsencode(name)
    if len(path) > _LONGEST_PATH or len(path.rpartition(b"/")[2]) > _LONGEST_NAME:
        return f"a path of more than {_LONGEST_PATH:,} bytes, or {_LONGEST_NAME} in one name"
    return None


def _holes(path: Path, size: int) -> int:
    """The bytes in a file's holes. Its block count would mislead on a disk that compresses."""
    if size <= _BLOCK:
        return 0
    holes = start = 0
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        while (
            holes <= UNWRITTEN_LIMIT and (start := os.lseek(descriptor, start, os.SEEK_HOLE)) < size
        ):
            end = os.lseek(descriptor, start, os.SEEK_DATA)
            holes, start = holes + end - start, end
    except OSError as error:
        # ENXIO: the last hole reaches the file's end.
        holes += size - start if error.errno == errno.ENXIO else 0
    finally:
        os.close(descriptor)
    return holes
