"""Keeps copies of work folders between runs, in a folder that only the engine's user can enter.

An entry is a folder with the copy and a label. The label is written last and holds the copy's
digest, which is checked at every use. Callers hold the run lock.
"""

import hashlib
import math
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tracefleet_shared.durable import write_file
from tracefleet_shared.errors import InputError
from tracefleet_shared.evidence.seal import hash_while
from tracefleet_shared.spec.syntax.units import show_size
from tracefleet_shared.stored import Document
from tracefleet_worker.commands import run_command
from tracefleet_worker.host.engine.host import Host
from tracefleet_worker.host.engine.preparation import outside
from tracefleet_worker.host.engine.preparation.outside import Stamp, UncacheableError
from tracefleet_worker.host.engine.sealing.removal import left_over_in, remove_tree
from tracefleet_worker.host.engine.system.disk import Room

_LABEL, _COPY = "label.json", "work"
# The least that a file, a folder or a link counts for.
_BLOCK = 4096


class Content(NamedTuple):
    # Of names, modes, link targets and bytes. Times are left out: inputs get new ones in each run.
    digest: str
    size: int


class _Label(Document):
    key: str
    run: str
    digest: str
    size: int
    # The digest of the files outside that the step names, without the logs that it wrote there.
    named: str
    logs: list[str]


class BuildCache:
    def __init__(self, host: Host) -> None:
        self._host, self._limit = host, host.config.build_cache
        self._folder = host.state.builds

    def content(self, work: Path, owner: int) -> Content:
        """Digest a work folder, in which no process may be working."""
        found, size = [], 0
        for path, status in self._walk(work):
            # A hard link to another user's file would be read with the engine's rights.
            if status.st_uid != owner:
                raise UncacheableError(f"{path.relative_to(work)} belongs to another user")
            size += max(status.st_size, _BLOCK)
            if size > self._limit:
                limit = show_size(self._limit)
                raise UncacheableError(f"the work folder is over the host's build_cache of {limit}")
            found.append((path, status.st_mode))
        digest = hashlib.sha256()
        for path, mode in found:
            name, inside = str(path.relative_to(work)), None
            if stat.S_ISREG(mode):
                inside = hash_while(path, self._go_on)
            elif stat.S_ISLNK(mode):
                inside = str(path.readlink())
            elif not stat.S_ISDIR(mode):
                raise UncacheableError(f"{name} is neither a file, a folder nor a link")
            digest.update(ascii((name, mode, inside)).encode())
        return Content(digest.hexdigest(), size)

    def restore(
        self, key: str, work: Path, owner: int, named: dict[str, Stamp]
    ) -> tuple[str, Content] | None:
        """Replace `work` with the entry's copy, and return the run that made it and its content.

        With no sound entry, it returns None and `work` is as it was.
        """
        entry = self._opened() / key
        label = _label_of(entry)
        if not label or label.named != outside.digest(named, label.logs):
            return None
        staged, replaced = left_over_in(work.parent), left_over_in(work.parent)
        try:
            with suppress(OSError, UncacheableError):
                self._copy(entry / _COPY, staged)
                if (content := self.content(staged, owner)).digest == label.digest:
                    os.utime(entry / _LABEL)
                    work.rename(replaced)
                    try:
                        staged.rename(work)
                    except OSError:
                        replaced.rename(work)
                        raise
                    return label.run, content
        finally:
            remove_tree(staged)
            remove_tree(replaced)
        remove_tree(entry)
        return None

    def keep(
        self,
        key: str,
        work: Path,
        content: Content,
        run: str,
        named: dict[str, Stamp],
        logs: list[str],
    ) -> None:
        entry, wanted = self._opened() / key, self._host.config.min_free_disk + content.size

        def short() -> bool:
            return Room.of(self._folder).bytes < wanted

        remove_tree(entry)
        self.evict(short, content.size)
        if short():
            raise UncacheableError("a copy would leave less than min_free_disk")
        label = _Label(
            key=key,
            run=run,
            digest=content.digest,
            size=content.size,
            named=outside.digest(named, logs),
            logs=logs,
        )
        try:
            entry.mkdir()
            self._copy(work, entry / _COPY)
            write_file(entry / _LABEL, [label.encode()])
        except BaseException:
            remove_tree(entry)
            raise

    def evict(self, short: Callable[[], object], room: int = 0) -> None:
        """Remove half-written entries, then others, starting with the least recently used.

        It stops once `room` more bytes are within the limit, and the disk is no longer `short`.
        """
        entries = []
        for entry in self._opened().iterdir():
            if label := _label_of(entry):
                entries.append(((entry / _LABEL).stat().st_mtime_ns, entry, label.size))
            else:
                remove_tree(entry)
        total = room + sum(size for _, _, size in entries)
        for _, entry, size in sorted(entries):
            if total <= self._limit and not short():
                break
            remove_tree(entry)
            total -= size

    def _opened(self) -> Path:
        self._folder.mkdir(0o700, exist_ok=True)
        # Anyone may make a folder in the state folder, and so could have made this one.
        status = self._folder.lstat()
        private = stat.S_ISDIR(status.st_mode) and not status.st_mode & 0o077
        if not private or status.st_uid != os.geteuid():
            raise UncacheableError(f"{self._folder} is not a folder of this user's alone")
        return self._folder

    def _walk(self, root: Path) -> Iterator[tuple[Path, os.stat_result]]:
        waiting = [root]
        while waiting and self._go_on():
            path = waiting.pop()
            yield path, (status := path.lstat())
            if stat.S_ISDIR(status.st_mode):
                waiting += sorted(path.iterdir())

    def _copy(self, source: Path, target: Path) -> None:
        done = run_command(["cp", "-aT", "--", source, target], math.inf, go_on=self._go_on)
        if done.returncode:
            raise UncacheableError(f"copying failed: {done.stderr.strip()[-300:]}")

    def _go_on(self) -> bool:
        self._host.loop.check()
        return True


def _label_of(entry: Path) -> _Label | None:
    with suppress(OSError, InputError):
        if (label := _Label.decode((entry / _LABEL).read_bytes(), _LABEL)).key == entry.name:
            return label
    return None
