"""Keeps symbol tables between runs, in a folder that only the engine's user can enter."""

import hashlib
import os
import stat
import struct
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np

from tracefleet_shared.durable import write_file
from tracefleet_worker.host.symbols.table import ROW, Table

# Raise it when the same file would give another table.
_VERSION = 1
# The CRC-32 of the rest, and the number of rows. The rows and the names follow.
_HEAD = struct.Struct("<IQ")
_BLOCK = 4096


class Cache:
    """Any failure of the cache only costs time."""

    def __init__(self, folder: Path, limit: int) -> None:
        self._folder, self._limit = folder, limit
        self._usable = False
        with suppress(OSError):
            folder.mkdir(0o700, exist_ok=True)
            # Anyone may make a folder in the state folder, and so could have made this one.
            status = folder.lstat()
            private = stat.S_ISDIR(status.st_mode) and not status.st_mode & 0o077
            self._usable = private and status.st_uid == os.geteuid()

    def table(self, build_id: str, source: object, read: Callable[[], Table]) -> Table:
        """The table that `read` gives.

        A job chooses its files' build ids, so `source` must also say which files are read.
        """
        if not self._usable:
            return read()
        digest = hashlib.sha256(repr((_VERSION, source)).encode()).hexdigest()
        path = self._folder / f"{build_id or 'none'}-{digest[:32]}"
        with suppress(OSError, struct.error):
            data = path.read_bytes()
            checksum, count = _HEAD.unpack_from(data)
            if checksum == zlib.crc32(memoryview(data)[4:]):
                os.utime(path)
                rows = np.frombuffer(data, ROW, count, _HEAD.size)
                return Table(rows, data[_HEAD.size + rows.nbytes :])
        table = read()
        if _HEAD.size + table.rows.nbytes + len(table.names) <= self._limit:
            body = struct.pack("<Q", len(table.rows)) + table.rows.tobytes() + table.names
            with suppress(OSError):
                self.prune(room=4 + len(body))
                write_file(path, [struct.pack("<I", zlib.crc32(body)), body])
        return table

    def prune(self, room: int = 0) -> None:
        """Remove the tables that were used longest ago, until `room` is left within the limit."""
        if not self._usable:
            return
        with suppress(OSError):
            entries = [(path.stat(), path) for path in self._folder.iterdir()]
            for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime_ns):
                if (room := room + max(status.st_size, _BLOCK)) > self._limit:
                    path.unlink()
