"""The parts of perf.data that describe it: the header, the events' attributes and their names."""

import os
import re
import struct
from contextlib import suppress
from dataclasses import dataclass, field
from typing import BinaryIO

from tracefleet_shared.stored import DamagedError

MAGICS = {b"PERFILE2": "<", b"2ELIFREP": ">"}
BUILD_ID, EVENT_DESC = 2, 12
EVENT_LIMIT = 4096
ID_LIMIT = 4 << 20

_PIPE_HEADER = 16
_FILE_HEADER = 104
_SMALLEST_ATTR = 64
_DIR_FORMAT = 24
_NAMES_LIMIT = 32 << 20
_BUILD_IDS_LIMIT = 4 << 20
_CLOSING_WORDS = re.compile(rb"(?:\[ perf record: [ -~]{1,200} \]\n)+\Z")
_FREQ, _SAMPLE_ID_ALL, _USE_CLOCKID, _WRITE_BACKWARD = 10, 18, 25, 27
_READ, _CALLCHAIN = 1 << 4, 1 << 5
_HAS_ID_SIZE = 1 << 15
# cpu-clock and task-clock, by type and config.
_CLOCK_EVENTS = {(1, 0), (1, 1)}
# The fixed fields that start a sample, in order, with their bits in `sample_type`.
_FIELDS = {
    "identifier": 16,
    "ip": 0,
    "tid": 1,
    "time": 2,
    "addr": 3,
    "id": 6,
    "stream_id": 9,
    "cpu": 7,
    "period": 8,
}
_GENERIC_NAMES = {
    0: ("cycles", "instructions", "cache-references", "cache-misses", "branches", "branch-misses"),
    1: ("cpu-clock", "task-clock", "page-faults", "context-switches", "cpu-migrations"),
}


@dataclass
class Event:
    # Its place among the file's events.
    index: int
    name: str
    # Where each fixed field is in a sample, in bytes.
    offsets: dict[str, int]
    # The id of the clock that times it; None for perf's own.
    clock: int | None
    # Its ring buffer is dumped newest first.
    backward: bool
    # Packed 64-bit ids: one for each CPU or thread that it was opened on.
    ids: bytes
    # What a sample weighs if it carries no period.
    period: int
    counts_nanoseconds: bool
    call_graph: bool
    # The form of the counters' values that follow a sample's fixed fields; None if none do.
    read_format: int | None
    # Its other records end with fields of a sample.
    stamps_all: bool

    @property
    def fixed_size(self) -> int:
        return 8 + 8 * len(self.offsets)

    @property
    def time_from_end(self) -> int:
        """How many bytes before its end a record that is no sample has its time; 0 if none."""
        if not (self.stamps_all and "time" in self.offsets):
            return 0
        return 8 * len(self.offsets.keys() & {"time", "id", "stream_id", "cpu", "identifier"})


@dataclass
class Header:
    order: str
    events: list[Event] = field(default_factory=list)
    data_start: int = _PIPE_HEADER
    # None when the data goes on to the end of the file.
    data_size: int | None = None
    cut: str | None = None
    # In hexadecimal, by path. `perf record -B` leaves them out.
    build_ids: dict[str, str] = field(default_factory=dict)
    _id_bytes: int = 0

    def add_event(self, attr: bytes, ids: bytes) -> None:
        self._id_bytes += len(ids)
        if len(attr) < _SMALLEST_ATTR or len(ids) % 8:
            raise DamagedError("an event's attributes have an impossible size")
        if len(self.events) == EVENT_LIMIT or self._id_bytes > 8 * ID_LIMIT:
            raise DamagedError(f"it has more than {EVENT_LIMIT:,} events or {ID_LIMIT:,} ids")
        kind, _, config, period, sample_type, form = struct.unpack_from(self.order + "II4Q", attr)
        present = [name for name, bit in _FIELDS.items() if sample_type >> bit & 1]
        offsets = {name: 8 * place for place, name in enumerate(present, 1)}
        generic = _GENERIC_NAMES.get(kind, ())
        name = generic[config] if config < len(generic) else f"type {kind} config {config:#x}"
        clock = None
        if self._flag(attr, _USE_CLOCKID) and len(attr) >= 96:
            (clock,) = struct.unpack_from(self.order + "i", attr, 92)
        event = Event(
            len(self.events),
            name,
            offsets,
            clock,
            backward=self._flag(attr, _WRITE_BACKWARD),
            ids=ids,
            period=1 if self._flag(attr, _FREQ) else period,
            counts_nanoseconds=(kind, config) in _CLOCK_EVENTS,
            call_graph=bool(sample_type & _CALLCHAIN),
            read_format=form if sample_type & _READ else None,
            stamps_all=self._flag(attr, _SAMPLE_ID_ALL),
        )
        self.events.append(event)

    def _flag(self, attr: bytes, bit: int) -> bool:
        # A big-endian compiler fills bit fields from the top of each byte.
        return bool(attr[40 + bit // 8] >> (bit % 8 if self.order == "<" else 7 - bit % 8) & 1)

    def add_piped_event(self, body: bytes) -> None:
        size = struct.unpack_from(self.order + "I", body, 4)[0] or _SMALLEST_ATTR
        self.add_event(body[:size], body[size:])

    def name_events(self, description: bytes) -> None:
        """Name the events from the EVENT_DESC feature. If it is damaged, generic names stay."""
        with suppress(struct.error):
            count, attr_size = struct.unpack_from(self.order + "II", description)
            at = 8
            for event in self.events[:count]:
                ids, length = struct.unpack_from(self.order + "II", description, at + attr_size)
                at += attr_size + 8
                name = description[at : at + min(length, 200)].partition(b"\0")[0]
                event.name = name.decode(errors="replace") or event.name
                at += length + 8 * ids

    def add_build_ids(self, table: bytes) -> None:
        """Read the BUILD_ID feature, as far as it is whole."""
        entry, at = struct.Struct(self.order + "4xHH4x20sB3x"), 0
        while at + entry.size <= len(table):
            misc, size, digits, length = entry.unpack_from(table, at)
            if size <= entry.size:
                return
            path = os.fsdecode(table[at + entry.size : at + size].partition(b"\0")[0])
            self.build_ids[path] = digits[: length if misc & _HAS_ID_SIZE else None].hex()
            at += size


def read_header(file: BinaryIO) -> Header:
    length = file.seek(0, os.SEEK_END)
    file.seek(0)
    head = file.read(_FILE_HEADER)
    if len(head) < _PIPE_HEADER or head[:8] not in MAGICS:
        raise DamagedError("it does not start with the header of perf.data (PERFILE2)")
    header = Header(MAGICS[head[:8]])
    (size,) = struct.unpack_from(header.order + "Q", head, 8)
    if size == _PIPE_HEADER:
        header.data_size = _before_closing_words(file, length) - _PIPE_HEADER
        return header
    if size < _FILE_HEADER:
        raise DamagedError(f"its header has the impossible size {size}")
    try:
        _read_sections(_Sections(file, length), head, header)
    except _CutError:
        header.cut = header.cut or "it is cut short: its header points past the end of the file"
    return header


def _before_closing_words(file: BinaryIO, length: int) -> int:
    """Where a pipe's data ends. With `2>&1`, perf's last messages follow it."""
    start = file.seek(max(_PIPE_HEADER, length - 1024))
    words = _CLOSING_WORDS.search(file.read(1024))
    return start + words.start() if words else length


class _CutError(Exception):
    pass


@dataclass
class _Sections:
    file: BinaryIO
    length: int

    def check(self, offset: int, size: int) -> None:
        if size and offset + size > self.length:
            raise _CutError

    def read(self, offset: int, size: int, limit: int) -> bytes:
        self.check(offset, size)
        if size > limit:
            raise DamagedError(f"its header names a section of {size:,} bytes")
        self.file.seek(min(offset, self.length))
        return self.file.read(size)


def _read_sections(sections: _Sections, head: bytes, header: Header) -> None:
    header.data_size = 0
    sections.check(0, _FILE_HEADER)
    fields = struct.unpack_from(header.order + "11Q", head, 16)
    entry_size, attrs_at, attrs_size, data_at, data_size = fields[:5]
    if not _SMALLEST_ATTR + 16 <= entry_size <= 4096 or not attrs_size or attrs_size % entry_size:
        raise DamagedError("its table of events has an impossible size")
    table = sections.read(attrs_at, attrs_size, EVENT_LIMIT * entry_size)
    for end in range(entry_size, len(table) + 1, entry_size):
        ids_at, ids_size = struct.unpack_from(header.order + "QQ", table, end - 16)
        ids = sections.read(ids_at, ids_size, 8 * ID_LIMIT)
        header.add_event(table[end - entry_size : end - 16], ids)
    features = [bit for bit in range(256) if fields[7 + bit // 64] >> bit % 64 & 1]
    if _DIR_FORMAT in features:
        raise DamagedError("its samples are in other files; record without --threads")
    header.data_start, header.data_size = min(data_at, sections.length), data_size or None
    if not data_size:
        header.cut = "perf was killed: the header was never given the size of the data"
        return
    sections.check(data_at, data_size)
    table = sections.read(data_at + data_size, 16 * len(features), 16 * 256)
    places = struct.iter_unpack(header.order + "QQ", table)
    for feature, (offset, size) in zip(features, places, strict=True):
        sections.check(offset, size)
        if feature == EVENT_DESC and size <= _NAMES_LIMIT:
            header.name_events(sections.read(offset, size, _NAMES_LIMIT))
        elif feature == BUILD_ID and size <= _BUILD_IDS_LIMIT:
            header.add_build_ids(sections.read(offset, size, _BUILD_IDS_LIMIT))
