"""A store in a folder, with the same layout as a bucket."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tracefleet_shared.chunks import file_chunks
from tracefleet_shared.durable import make_folder, write_file
from tracefleet_shared.errors import InputError
from tracefleet_shared.store.base import MissingError, RefusedError, Store


class FileStore(Store):
    parallel = 1

    def __init__(self, root: Path) -> None:
        self._root = root
        self.url = root.as_uri()

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            cause = f"{error.filename}: {error.strerror}" if error.filename else error.strerror
            raise RefusedError(f"the store {self.url} is unreachable: {cause}") from error

    def _path(self, key: str) -> Path:
        if ".." in key.split("/") or key.startswith("/") or "\0" in key:
            raise InputError(f"{key!r} is not a key in the store")
        return self._root / key

    def check(self) -> None:
        # The store's own folder is made on first use; a missing parent is a lost mount or a typo.
        with self._reaching():
            os.scandir(self._root if os.path.lexists(self._root) else self._root.parent).close()

    def is_made(self) -> bool:
        return os.path.lexists(self._root)

    def make(self) -> None:
        with self._reaching():
            make_folder(self._root)

    def _write(self, key: str, chunks: Iterable[bytes], *, replace: bool) -> bool:
        path = self._path(key)
        with self._reaching():
            if not path.parent.is_dir():
                self.check()
                make_folder(path.parent)
            try:
                write_file(path, chunks, replace=replace)
            except FileExistsError:
                return False
        return True

    def create(self, key: str, chunks: Iterable[bytes]) -> bool:
        return self._write(key, chunks, replace=False)

    def replace(self, key: str, data: bytes) -> None:
        self._write(key, [data], replace=True)

    def stream(self, key: str) -> Iterator[bytes]:
        with self._reaching():
            try:
                yield from file_chunks(self._path(key))
            except FileNotFoundError:
                # With the whole folder gone, a bundle is out of reach rather than lost.
                self._root.stat() if key.startswith("bundles/") else self.check()
                raise MissingError(f"{self.url}/{key} does not exist") from None

    def exists(self, key: str) -> bool:
        with self._reaching():
            return self._path(key).is_file()

    def list(self, prefix: str) -> dict[str, str]:
        folder, _, start = prefix.rpartition("/")
        with self._reaching():
            return dict(self._walk(folder and folder + "/", start))

    def _walk(self, folder: str, start: str) -> Iterator[tuple[str, str]]:
        try:
            with os.scandir(self._path(folder)) as listing:
                entries = [e for e in listing if e.name.startswith(start) and e.name[0] != "."]
        except FileNotFoundError:
            self.check()
            return
        for entry in entries:
            if entry.is_dir():
                yield from self._walk(f"{folder}{entry.name}/", "")
            else:
                status = entry.stat()
                yield folder + entry.name, f"{status.st_size}-{status.st_mtime_ns}-{status.st_ino}"

    def delete(self, key: str) -> None:
        with self._reaching():
            self._path(key).unlink(missing_ok=True)
        # A bucket has no empty folders. The top ones stay, since every batch writes to them.
        with suppress(OSError):
            for folder in self._path(key).parents[: max(key.count("/") - 1, 0)]:
                folder.rmdir()
