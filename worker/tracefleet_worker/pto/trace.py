"""The trace format, which is all that passes from `record` to `check`. See docs/pto-sync.md."""

import stat
from collections.abc import Iterator
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Annotated, ClassVar, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import ConfigDict, Field, ValidationError
from pydantic_core import from_json

from tracefleet_shared.errors import InputError
from tracefleet_shared.stored import DamagedError, Document, NewerFormatError, Part
from tracefleet_worker.pto.machine import Arch, Core, LaunchKind, Pipe, Space
from tracefleet_worker.pto.memory_budget import MemoryBudget

MANIFEST = "pto-trace.json"
INSTRUCTIONS = "pto-instructions.bin"
ADDRESSES = "pto-addresses.bin"

MAX_INSTRUCTIONS = 5_000_000
MAX_OPERANDS = 8_000_000
MAX_SITES = 50_000
MAX_EXECUTIONS = 2_048
MAX_CORES = 24
MAX_ADDRESS = 1 << 40
MAX_TEXT = 200
MAX_CALLERS = 5
# Revision 1 recorded no launches, no cache operations and little of the sync inside ops.
REVISION = 2
_MAX_MANIFEST_BYTES = 32 << 20
_MAX_ROW = 256
_ROWS_AT_ONCE = 1 << 18

Ints = NDArray[np.int32]
Longs = NDArray[np.int64]
# A long trace has to fit in a parser, so its columns are as narrow as their values allow.
Sites = NDArray[np.uint16 | np.int32]
Ids = NDArray[np.int8 | np.int32]

# "signal" and "await" pass between cores, and need version 2 of the format.
Kind = Literal["op", "set", "wait", "barrier", "get_buf", "rls_buf", "signal", "await"]
# An FFTS signal has a mode, and its wait has none. The soft channels are SYNCALL's counters in
# global memory, for which the id is the number of cores that take part, or 0 for all.
Channel = Literal[
    "ffts", "ffts0", "ffts1", "ffts2", "intra", "soft_vector", "soft_cube", "soft_mixed"
]
# dcci on one line, whose number is the id; dcci on all lines; dsb.
CacheOp = Literal["line", "all", "sync"]
# "add" is an atomic update; two of them need no order. "scratch" writes an unknown part.
Mode = Literal["read", "write", "add", "scratch"]
GapKind = Literal["unknown_op", "cross_core", "data_branch", "unit_flag", "not_reached"]

Index = Annotated[int, Field(ge=0, lt=1 << 31)]
Size = Annotated[int, Field(gt=0, le=MAX_ADDRESS)]
Text = Annotated[str, Field(max_length=MAX_TEXT)]
_TABLE = Field(max_length=4 * MAX_SITES, fail_fast=True)


class Line(NamedTuple):
    file: Text
    line: Index
    column: Index
    text: Text


# Indices of lines: an instruction's own, then those of its callers.
Place = Annotated[tuple[Index, ...], Field(min_length=1, max_length=1 + MAX_CALLERS)]


class Row(Part):
    model_config = ConfigDict(frozen=True)


class Region(Row):
    """The bytes of an operand, counted from its address: one run, repeated at strides."""

    space: Space
    # Names the pointer in "gm". Different buffers never overlap.
    buffer: Text = ""
    # False for a tile with no address: it lies in a private range of unlimited size.
    placed: bool = True
    # Tells tiles apart that may share an address.
    tile: Index = 0
    # The tile's name in the source, and the place where it got its address.
    name: Text = ""
    assigned: Index | None = None
    # Which vector core's memory it is, when a cube core writes it.
    subblock: Literal[0, 1] = 0
    # The cache line around a scalar store, which is read and later written back whole.
    line: bool = False
    length: Size
    repeats: Annotated[tuple[tuple[Size, Size], ...], Field(max_length=8)] = ()

    @property
    def extent(self) -> int:
        return self.length + sum((count - 1) * stride for count, stride in self.repeats)

    @property
    def runs(self) -> int:
        return prod(count for count, _ in self.repeats)


class Site(Row):
    """An instruction without its addresses and its id, which change from one pass to the next."""

    kind: Kind
    name: Text
    place: Index
    # A flag's source pipe. A barrier with no pipe covers them all.
    pipe: Pipe | None = None
    # A flag's destination pipe.
    peer: Pipe | None = None
    operands: Annotated[tuple[tuple[Index, Mode], ...], Field(max_length=16)] = ()
    # (m, n) of a matrix product that adds to its accumulator.
    accumulates: tuple[Index, Index] | None = None
    # It writes only the padding of its destination, which a load into the tile leaves alone.
    pads: bool = False
    # Supplied by the library inside an op, not written by the author.
    implicit: bool = False
    # An Event that got its id after the counter of its pipe pair had wrapped.
    wrapped: bool = False
    # An implicit flag that takes one of the author's ids. Other implicit flags only give order.
    shares_id: bool = False
    # An implicit flag on some paths only: it takes its id, and gives no order.
    sometimes: bool = False
    channel: Channel | None = None
    # A scalar access to global memory that goes through the core's data cache.
    cached: bool = False
    cache_op: CacheOp | None = None
    # The pointer that a dcci on one line names.
    buffer: Text = ""
    # Tile data picks which bytes of its operand in global memory it touches.
    indexed: bool = False
    # It tells another device that earlier stores are there to be read.
    notifies: bool = False

    @property
    def does_work(self) -> bool:
        """Whether it is a tile op, or a store or a signal by the scalar unit."""
        return self.notifies or any(self.pipe != "S" or mode != "read" for _, mode in self.operands)


class Gap(Row):
    """Something that the kernel did and the trace cannot express."""

    kind: GapKind
    name: Text
    place: Index
    # Says more than the kind does. It continues a sentence that starts with the name.
    why: Text = ""


class Execution(Part):
    """One pass through an entry, on one core, with one choice of inputs."""

    entry: Text
    core: Core = "any"
    inputs: Annotated[dict[Text, Text], Field(max_length=_MAX_ROW)] = {}
    instructions: Index


class Member(NamedTuple):
    """A core of a launch. Cores that do exactly the same share an execution."""

    execution: Index
    core: Core
    block: Index
    subblock: Literal[0, 1]


class Launch(Part):
    """Executions that run at the same time. Of many blocks, only some are members."""

    entry: Text
    inputs: Annotated[dict[Text, Text], Field(max_length=_MAX_ROW)] = {}
    kind: LaunchKind
    blocks: Annotated[int, Field(gt=0, le=MAX_ADDRESS)] = 1
    members: Annotated[list[Member], Field(min_length=1, max_length=MAX_CORES)]
    # A gap may hide order between the cores, so no fault between them can be claimed.
    unsure: bool = False


class Manifest(Document):
    NEWEST: ClassVar[int] = 2

    revision: Index = 1
    kernel: Text
    arch: Arch
    lines: Annotated[list[Line], _TABLE]
    places: Annotated[list[Place], _TABLE]
    regions: Annotated[list[Region], Field(max_length=MAX_SITES, fail_fast=True)]
    sites: Annotated[list[Site], Field(max_length=MAX_SITES, fail_fast=True)]
    gaps: Annotated[list[Gap], _TABLE]
    executions: Annotated[list[Execution], Field(max_length=MAX_EXECUTIONS, fail_fast=True)]
    launches: Annotated[list[Launch], Field(max_length=MAX_EXECUTIONS, fail_fast=True)] = []
    # Other inputs would take paths that these did not, so sync that looks needless may not be.
    partial: bool = False
    notes: Annotated[
        list[Annotated[str, Field(max_length=1000)]], Field(max_length=100, fail_fast=True)
    ]


class Stream(NamedTuple):
    """An execution's instructions in program order, and the address of each of their operands."""

    execution: Execution
    sites: Sites
    ids: Ids
    addresses: Longs


@dataclass(frozen=True)
class Trace:
    manifest: Manifest
    # For each instruction, one execution after another.
    sites: Sites
    ids: Ids
    addresses: Longs

    def operand_counts(self) -> NDArray[np.int8]:
        return np.array([len(site.operands) for site in self.manifest.sites], np.int8)

    def streams(self) -> Iterator[Stream]:
        counts = self.operand_counts()
        row = operand = 0
        for execution in self.manifest.executions:
            rows = slice(row, row + execution.instructions)
            sites, ids = self.sites[rows], self.ids[rows]
            operands = int(counts[sites].sum())
            yield Stream(execution, sites, ids, self.addresses[operand : operand + operands])
            row += execution.instructions
            operand += operands

    def write(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        np.stack([self.sites, self.ids], axis=1, dtype="<i4").tofile(folder / INSTRUCTIONS)
        self.addresses.astype("<i8", copy=False).tofile(folder / ADDRESSES)
        explicit = self.manifest.model_dump_json(exclude_defaults=True, exclude={"schema_version"})
        version = f'{{"schema_version":{self.manifest.schema_version},'
        # Written last, so that a trace with a manifest is complete.
        (folder / MANIFEST).write_text(version + explicit[1:] + "\n", encoding="utf-8")

    @classmethod
    def read(cls, folder: Path, memory: MemoryBudget) -> "Trace":
        """Read and validate an untrusted trace."""
        try:
            manifest = _manifest(folder / MANIFEST, memory)
            sites, ids = _instructions(folder / INSTRUCTIONS, manifest, memory)
            memory.keep(size := _size(folder / ADDRESSES, 8 * MAX_OPERANDS))
            trace = cls(manifest, sites, ids, np.fromfile(folder / ADDRESSES, "<i8", size // 8))
        except OSError as error:
            name = Path(error.filename or folder).name
            raise InputError(f"the PTO trace lacks {name}: {error.strerror}") from error
        if size != 8 * int(trace.operand_counts()[sites].sum()):
            raise DamagedError(f"{ADDRESSES} is damaged: its size does not match {INSTRUCTIONS}")
        if not _within(trace.addresses, -MAX_ADDRESS, MAX_ADDRESS):
            raise DamagedError(f"{ADDRESSES} is damaged: an address is out of range")
        return trace


def _manifest(path: Path, memory: MemoryBudget) -> Manifest:
    _size(path, _MAX_MANIFEST_BYTES)
    text = path.read_bytes()
    # The allocator keeps the memory that parsing used, so it is never freed from the budget.
    memory.keep(_parsing_bytes(text))
    try:
        manifest = _validated(from_json(text, cache_strings="keys"))
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        field = ".".join(str(part)[:MAX_TEXT] for part in first["loc"])
        raise DamagedError(f"{MANIFEST} is damaged: {field or 'JSON'}: {first['msg']}") from None
    except ValueError as error:
        raise DamagedError(f"{MANIFEST} is damaged: {error}") from None
    if problem := next(_table_problems(manifest), None):
        raise DamagedError(f"{MANIFEST} is damaged: {problem}")
    return manifest


def _validated(data: object) -> Manifest:
    """Validate parsed JSON. `Manifest.decode` would copy each bad value into its errors."""
    fields = data if isinstance(data, dict) else {}
    version = fields.get("schema_version")
    if isinstance(version, int) and version > Manifest.NEWEST:
        raise NewerFormatError(MANIFEST, version, Manifest.NEWEST)
    for name in Manifest.model_fields:
        if isinstance(rows := fields.get(name), list) and any(map(_too_wide, rows)):
            raise ValueError(f"a row of {name} has more than {_MAX_ROW} values in one place")
    return Manifest.model_validate(data)


def _too_wide(value: object) -> bool:
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return len(parts) > _MAX_ROW or any(map(_too_wide, parts))


def _parsing_bytes(text: bytes) -> int:
    # One character beyond Latin-1 widens its whole string.
    strings = len(text) * (2 if text.isascii() and b"\\u" not in text else 6)
    return strings + 700 * text.count(b"{") + 110 * sum(map(text.count, b",[:"))


def _instructions(path: Path, manifest: Manifest, memory: MemoryBudget) -> tuple[Sites, Ids]:
    count = sum(execution.instructions for execution in manifest.executions)
    if _size(path, 8 * MAX_INSTRUCTIONS) != 8 * count:
        raise DamagedError(f"{INSTRUCTIONS} is damaged: its size does not match {MANIFEST}")
    memory.keep(6 * count)
    sites, ids = np.empty(count, np.uint16), np.empty(count, np.int32)
    for start in range(0, count, _ROWS_AT_ONCE):
        rows = np.fromfile(path, "<i4", 2 * _ROWS_AT_ONCE, offset=8 * start).reshape(-1, 2)
        if not _within(rows[:, 0], 0, len(manifest.sites)):
            raise DamagedError(f"{INSTRUCTIONS} is damaged: it names a site that does not exist")
        sites[start : start + len(rows)], ids[start : start + len(rows)] = rows.T
    if not _within(ids, -128, 128):
        return sites, ids
    memory.free(3 * count)
    return sites, ids.astype(np.int8)


def _within(values: Ints | Longs, low: int, high: int) -> bool:
    return not len(values) or (low <= int(values.min()) and int(values.max()) < high)


def _size(path: Path, limit: int) -> int:
    status = path.lstat()
    if not stat.S_ISREG(status.st_mode):
        raise InputError(f"{path.name} is not a regular file")
    if status.st_size > limit:
        raise InputError(f"{path.name} is larger than the limit of {limit:,} bytes")
    return status.st_size


def _table_problems(manifest: Manifest) -> Iterator[str]:
    if not manifest.executions:
        yield "it has no execution"
    if any(max(place) >= len(manifest.lines) for place in manifest.places):
        yield "a place names a line that does not exist"
    if any(region.extent > MAX_ADDRESS for region in manifest.regions):
        yield "a region is larger than any memory"
    if any(gap.place >= len(manifest.places) for gap in manifest.gaps):
        yield "a gap names a place that does not exist"
    if any((region.assigned or 0) >= max(1, len(manifest.places)) for region in manifest.regions):
        yield "a region names a place that does not exist"
    for launch in manifest.launches:
        if any(member.execution >= len(manifest.executions) for member in launch.members):
            yield "a launch names an execution that does not exist"
        if len({member[1:] for member in launch.members}) < len(launch.members):
            yield "a launch names a core twice"
    for number, site in enumerate(manifest.sites):
        if (site.kind in ("signal", "await")) != bool(site.channel):
            yield f"site {number} and its channel do not match"
        if site.place >= len(manifest.places):
            yield f"site {number} names a place that does not exist"
        if any(region >= len(manifest.regions) for region, _ in site.operands):
            yield f"site {number} names a region that does not exist"
        if site.operands and site.kind != "op":
            yield f"site {number} has operands and is not an op"
        if (not site.pipe and site.kind != "barrier") or (
            not site.peer and site.kind in ("set", "wait")
        ):
            yield f"site {number} lacks a pipe"
