"""A trace's mappings, forks and execs, in the order of their times.

Each CPU has a buffer of its own, so a sample can come before its mapping in the file.
"""

import os
import struct
from operator import attrgetter
from pathlib import Path

import numpy as np

from tracefleet_shared.stored import DamagedError
from tracefleet_worker.perf_file.data import read_data
from tracefleet_worker.perf_file.events import EventIndex
from tracefleet_worker.perf_file.header import Header, read_header
from tracefleet_worker.perf_file.mappings import Change, Exec, Fork, Mapping, Module
from tracefleet_worker.perf_file.records import Batch, Numbers

MMAP, COMM, FORK, MMAP2 = 1, 3, 7, 10
CHANGE_LIMIT = 1_000_000
NAME_BYTES_LIMIT = 16 << 20
MODE, KERNEL_MODE, USER_MODE = 7, 1, 2

# In `misc`. By the record's type, the first means: not code; an exec; a fork that perf made up.
_FLAG, _HAS_BUILD_ID = 1 << 13, 1 << 14
_ANONYMOUS = ("//anon", "/dev/zero", "/anon_hugepage", "/SYSV", "/memfd:")
_ANONYMOUS_AREAS = ("[anon", "[heap]", "[stack")


class Timeline:
    def __init__(self, changes: list[Change], *, timed: bool) -> None:
        self.changes = sorted(changes, key=attrgetter("time"))
        # If not, a record's number in the file stands for its time.
        self.timed = timed
        self._times = np.array([change.time for change in self.changes], np.uint64)
        pids = np.array([change.pid for change in self.changes], np.uint64)
        # A key is a pid and a change's number, from 1. The first is there for every search to find.
        keys = pids << 32 | np.arange(1, len(pids) + 1, dtype=np.uint64)
        self._keys = np.insert(np.sort(keys), 0, 0)

    def states(self, pids: Numbers, times: Numbers) -> Numbers:
        """For each moment, how many of `changes` to apply to see its process as it then was."""
        keys = pids.astype(np.uint64) << 32 | self._times.searchsorted(times, "right").view("u8")
        latest = self._keys[self._keys.searchsorted(keys, "right") - 1]
        return np.where(latest >> 32 == pids, latest & 0xFFFF_FFFF, 0)

    def first_exec(self, pid: int) -> int | None:
        execs = (c.time for c in self.changes if c.pid == pid and isinstance(c.what, Exec))
        return next(execs, None)


def read_timeline(path: Path) -> Timeline:
    with path.open("rb") as file:
        reader = TimelineReader(header := read_header(file))
        read_data(file, header, reader.add)
    return reader.finish()


class TimelineReader:
    def __init__(self, header: Header) -> None:
        self._header, self._events = header, EventIndex(header)
        self._changes: list[Change] = []
        self._modules: dict[Module, Module] = {}
        self._records = self._name_bytes = 0

    @property
    def _timed(self) -> bool:
        return all(event.time_from_end for event in self._header.events)

    def finish(self) -> Timeline:
        return Timeline(self._changes, timed=self._timed)

    def add(self, batch: Batch, kinds: Numbers) -> None:
        wanted = (kinds == MMAP) | (kinds == COMM) | (kinds == FORK) | (kinds == MMAP2)
        places = np.flatnonzero(wanted)
        first, self._records = self._records, self._records + len(kinds)
        if not (len(places) and self._header.events):
            return
        offsets = batch.offsets[places]
        times = self._times(batch, offsets) if self._timed else first + places
        columns = offsets, kinds[places], batch.field(offsets + 4, "u2"), times
        for offset, kind, misc, time in zip(*(column.tolist() for column in columns), strict=True):
            body = batch.body(offset)
            pid, parent = struct.unpack_from(batch.order + "II", body)
            if kind == COMM:
                if misc & _FLAG:
                    self._changes.append(Change(time, pid, Exec()))
            elif kind == FORK:
                # A new thread has its parent's pid.
                if pid != parent:
                    self._changes.append(Change(time, pid, Fork(None if misc & _FLAG else parent)))
            elif misc & MODE == USER_MODE and not misc & _FLAG:
                mapping = self._mapping(kind, misc, pid, body)
                if mapping.start < mapping.end:
                    self._changes.append(Change(time, pid, mapping))
        if len(self._changes) > CHANGE_LIMIT or self._name_bytes > NAME_BYTES_LIMIT:
            raise DamagedError(
                f"it has over {CHANGE_LIMIT:,} mappings, forks and execs, "
                f"or {NAME_BYTES_LIMIT >> 20} MiB of their names"
            )

    def _times(self, batch: Batch, offsets: Numbers) -> Numbers:
        """Each record ends with some of its event's sample fields, the time among them."""
        events, sizes = self._header.events, batch.sizes(offsets)
        from_end = np.array([event.time_from_end for event in events])
        owners: Numbers = np.zeros(1, np.int64)
        if len(events) > 1 and "identifier" in events[0].offsets:
            owners = self._events.of_ids(batch.field(offsets + sizes - 8, "u8"))
        if (sizes < 8 + from_end[owners]).any():
            raise DamagedError("a record is too short for its type")
        return batch.field(offsets + sizes - from_end[owners], "u8")

    def _mapping(self, kind: int, misc: int, pid: int, body: bytes) -> Mapping:
        order = self._header.order
        start, length, offset = struct.unpack_from(order + "3Q", body, 8)
        path = os.fsdecode(body[64 if kind == MMAP2 else 32 :].partition(b"\0")[0])
        base, build_id = start - offset, self._header.build_ids.get(path, "")
        if path.startswith(_ANONYMOUS + _ANONYMOUS_AREAS):
            base, module = 0, Module("jit", "[jit]", pid=pid)
        elif path == "[vdso]":
            # A 32-bit process has another vdso than the one that the host can read.
            module = Module("vdso" if start >> 32 else "other", path, build_id)
            base = start
        elif not path.startswith("/"):
            module = Module("other", path)
        elif kind == MMAP:
            module = Module("file", path, build_id)
        elif misc & _HAS_BUILD_ID:
            size, digits = struct.unpack_from("B3x20s", body, 32)
            module = Module("file", path, digits[:size].hex())
        else:
            major, minor, inode = struct.unpack_from(order + "IIQ", body, 32)
            # The kernel's device numbers have 12 and 20 bits.
            device = os.makedev(major & 0xFFF, minor & 0xFFFFF)
            module = Module("file", path, build_id, device, inode)
        if module not in self._modules:
            self._name_bytes += 64 + len(path)
        return Mapping(start, start + length, base, self._modules.setdefault(module, module))
