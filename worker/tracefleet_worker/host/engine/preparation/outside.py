"""Stamps the files outside the work folder that a step may read: programs, and paths it names."""

import hashlib
import os
import re
import stat
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

# It is written anew whenever a shared library is installed.
_LIBRARIES = Path("/etc/ld.so.cache")
# An absolute path within a word, as in CC=/opt/cc, -I/opt/include or a shell script.
_PATH = re.compile(r"""(?:^|[\s=:,;'"<>(@]|-[A-Za-z]|file://)(/(?!/)[^\s=:,;'"<>()|&]+)""")
_NOT_FILES = (Path("/proc"), Path("/sys"), Path("/dev"))
_FILE_LIMIT = 200_000
_LOG_BYTES = 1 << 20


class Stamp(NamedTuple):
    inode: int
    mode: int
    size: int
    modified: int
    changed: int


class UncacheableError(Exception):
    """Says why the cache cannot be used for a step, which then simply runs."""


def _stamp(status: os.stat_result) -> Stamp:
    return Stamp(
        status.st_ino, status.st_mode, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    )


def installed(search: str, work: Path) -> list[tuple[str, Stamp]]:
    """All programs on a PATH, since `make` stays the same when its compiler changes."""
    paths, stamps = [_LIBRARIES], []
    for folder in map(Path, dict.fromkeys(search.split(":"))):
        if folder.is_absolute() and not folder.is_relative_to(work):
            with suppress(OSError):
                paths += sorted(folder.iterdir())
    for path in paths:
        with suppress(OSError):
            if path is _LIBRARIES or (path.is_file() and os.access(path, os.X_OK)):
                stamps.append((str(path), _stamp(path.stat())))
    return stamps


def named(texts: Iterable[str], state: Path, check: Callable[[], None]) -> dict[str, Stamp]:
    """All that lies under the absolute paths in `texts`, but for the host's `state` folder."""
    roots = {root for text in texts for root in (text, *_PATH.findall(text))}
    stamps: dict[str, Stamp] = {}
    for root in sorted(root for root in roots if root.startswith("/") and root.strip("/")):
        # Of /src/*.c or /src/$name, all of /src counts.
        waiting = [top := Path(re.sub(r"/[^/]*[*?\[$].*", "", root) or root)]
        while waiting:
            path = waiting.pop()
            if any(map(path.is_relative_to, (state, *_NOT_FILES))):
                continue
            if len(stamps) > _FILE_LIMIT:
                raise UncacheableError(f"it names over {_FILE_LIMIT:,} files, with those in {root}")
            check()
            with suppress(OSError):
                if stat.S_ISREG((status := path.stat()).st_mode):
                    stamps[str(path)] = _stamp(status)
                # Links to folders below the top may form a cycle.
                elif stat.S_ISDIR(status.st_mode) and (path == top or not path.is_symlink()):
                    waiting += path.iterdir()
    return stamps


def logs_written(before: dict[str, Stamp], after: dict[str, Stamp]) -> list[str]:
    """The logs that a step began or added to. Any other change is one that a copy would lack."""
    changed = sorted({path for path, _ in before.items() ^ after.items()})
    for path in changed:
        old, new = before.get(path), after.get(path)
        small = new and new.size - (old.size if old else 0) <= _LOG_BYTES and not new.mode & 0o111
        if not (new and small and (not old or (old.inode == new.inode and old.size < new.size))):
            raise UncacheableError(f"{path}, outside the work folder, changed while it ran")
    return changed


def digest(stamps: dict[str, Stamp], without: Collection[str]) -> str:
    kept = sorted((path, stamps[path]) for path in stamps.keys() - without)
    return hashlib.sha256(ascii(kept).encode()).hexdigest()
