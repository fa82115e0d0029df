"""Reads an ELF file's headers and symbols, in either word size and byte order, within limits."""

import os
import struct
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

import numpy as np

from tracefleet_shared.evidence.symbol_file import Gap
from tracefleet_worker.host.symbols.access import NoNamesError
from tracefleet_worker.host.symbols.table import GLOBAL, LOCAL, ROW, WEAK, Table

SYMTAB, RELA, DYNSYM = 2, 4, 11
SECTION_LIMIT = 512 << 20
_SMALL_LIMIT = 1 << 20
_LOAD, _NOTE, _NOTE_SECTION, _NO_BITS = 1, 4, 7, 8
_BUILD_ID, _EXECUTABLE, _ARM = 3, 1, 40
# Untyped, which assembly may leave a function; a function; and a function's resolver.
_CODE = (0, 2, 10)
_SYMBOL = {
    False: {"name": "u4", "value": "u4", "size": "u4", "info": "u1", "other": "u1", "in": "u2"},
    True: {"name": "u4", "info": "u1", "other": "u1", "in": "u2", "value": "u8", "size": "u8"},
}


class Segment(NamedTuple):
    kind: int
    flags: int
    offset: int
    address: int
    size: int
    alignment: int


class Section(NamedTuple):
    name: int
    kind: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int


class Elf:
    """Whatever is wrong with the file raises NoNamesError."""

    def __init__(self, file: BinaryIO) -> None:
        self.file, self._length = file, file.seek(0, os.SEEK_END)
        head = self._read(0, 64)
        if head[:4] != b"\x7fELF" or head[4] not in (1, 2) or head[5] not in (1, 2):
            raise NoNamesError(Gap.UNREADABLE)
        self.wide, self.order = head[4] == 2, "<" if head[5] == 1 else ">"
        fields = struct.unpack_from(self._layout("HHIWWWIHHHHHH"), head, 16)
        self.machine: int = fields[1]
        segments_at, sections_at = fields[4:6]
        segments, sections, names = fields[9], fields[11], fields[12]
        self.segments = list(self._segments(segments_at, segments))
        self.sections = [Section(*row) for row in self._rows("IIWWWWIIWW", sections_at, sections)]
        self._names = self.content(self.sections[names], 16 << 20) if names < sections else b""

    def _layout(self, letters: str) -> str:
        return self.order + letters.replace("W", "Q" if self.wide else "I")

    def _read(self, offset: int, size: int, limit: int = SECTION_LIMIT) -> bytes:
        if offset + size > self._length:
            raise NoNamesError(Gap.UNREADABLE)
        if size > limit:
            raise NoNamesError(Gap.LIMIT)
        self.file.seek(offset)
        if len(data := self.file.read(size)) < size:
            raise NoNamesError(Gap.CHANGED)
        return data

    def _rows(self, letters: str, offset: int, count: int) -> Iterator[tuple[int, ...]]:
        row = struct.Struct(self._layout(letters))
        return row.iter_unpack(self._read(offset, count * row.size))

    def _segments(self, offset: int, count: int) -> Iterator[Segment]:
        for row in self._rows("IIWWWWWW", offset, count):
            places = (0, 1, 2, 3, 5, 7) if self.wide else (0, 6, 1, 2, 4, 7)
            yield Segment(*(row[place] for place in places))

    def content(self, section: Section, limit: int = SECTION_LIMIT) -> bytes:
        return b"" if section.kind == _NO_BITS else self._read(section.offset, section.size, limit)

    def named(self, name: bytes) -> Section | None:
        return next(
            (s for s in self.sections if self._names.startswith(name + b"\0", s.name)), None
        )

    def of_kind(self, kind: int) -> Section | None:
        return next((s for s in self.sections if s.kind == kind and s.size), None)

    def linked(self, section: Section) -> Section:
        if section.link >= len(self.sections):
            raise NoNamesError(Gap.UNREADABLE)
        return self.sections[section.link]

    def build_id(self) -> str:
        # A debug file's segments may point at bytes that it no longer has.
        places: list[Section | Segment] = [s for s in self.sections if s.kind == _NOTE_SECTION]
        places = places or [s for s in self.segments if s.kind == _NOTE]
        for place in places[:16]:
            notes = self._read(place.offset, min(place.size, 1 << 16))
            if found := build_id_in(notes, self.order, 8 if place.alignment == 8 else 4):
                return found
        return ""

    def debug_link(self) -> tuple[str, int] | None:
        """The name and CRC-32 of its debug file."""
        section = self.named(b".gnu_debuglink")
        link = self.content(section, _SMALL_LIMIT) if section else b""
        name = link[:-4].partition(b"\0")[0]
        if not name or b"/" in name:
            return None
        return os.fsdecode(name), struct.unpack(self.order + "I", link[-4:])[0]

    def addresses(self, offsets: list[int]) -> dict[int, int]:
        """The address that the symbols use for each file offset that is loaded."""
        loads = [segment for segment in self.segments if segment.kind == _LOAD]
        found: dict[int, int] = {}
        for load in sorted(loads[:64], key=lambda segment: segment.flags & _EXECUTABLE):
            shift, end = load.address - load.offset, load.offset + load.size
            found |= {at: (at + shift) % (1 << 64) for at in offsets if load.offset <= at < end}
        return found

    def entries(self, section: Section) -> np.ndarray:
        """All the entries of a symbol table."""
        entry = np.dtype([(key, self.order + kind) for key, kind in _SYMBOL[self.wide].items()])
        data = self.content(section)
        return np.frombuffer(data, entry, len(data) // entry.itemsize)

    def symbols(self, kind: int) -> Table:
        """The functions in its SYMTAB or DYNSYM. One with no size holds no address."""
        if not (section := self.of_kind(kind)):
            return Table.of([])
        found = self.entries(section)
        found = found[np.isin(found["info"] & 15, _CODE) & (found["size"] > 0) & (found["in"] > 0)]
        rows = np.zeros(len(found), ROW)
        # On 32-bit Arm the lowest bit marks Thumb code.
        rows["start"] = found["value"] >> 1 << 1 if self.machine == _ARM else found["value"]
        rows["end"], rows["name"] = rows["start"] + found["size"], found["name"]
        binding = found["info"] >> 4
        rows["binding"] = np.select([binding == 1, binding == 2], [GLOBAL, WEAK], LOCAL)
        names = self.content(self.linked(section)) + b"\0"
        return Table.sorted(rows[rows["name"] < len(names)], names)


def build_id_in(notes: bytes, order: str = "=", alignment: int = 4) -> str:
    """The GNU build id among ELF notes, in hexadecimal, or ""."""
    at = 0
    while at + 12 <= len(notes):
        owner_size, size, kind = struct.unpack_from(order + "III", notes, at)
        start = at + 12 + owner_size
        start += -start % alignment
        if kind == _BUILD_ID and notes[at + 12 : at + 12 + owner_size] == b"GNU\0":
            return notes[start : start + min(size, 64)].hex()
        at = start + size + -size % alignment
    return ""


def same_build(recorded: str, found: str) -> bool:
    """A trace keeps at most 20 bytes of an id, and may pad a shorter one with zeros."""
    return bool(found) and recorded[:40].ljust(40, "0") == found[:40].ljust(40, "0")
