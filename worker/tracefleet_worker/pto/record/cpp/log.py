"""Runs a built kernel once and reads what runtime.cpp logged."""

from array import array
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from tracefleet_shared.errors import InputError
from tracefleet_worker.pto.machine import SPACES
from tracefleet_worker.pto.record.cpp.build import run_tool
from tracefleet_worker.pto.record.launches import Seat
from tracefleet_worker.pto.record.operands import Operand, Tensor, Tile, box_of

# One for each bit of a call's flags.
OPTIONS = (
    *("atomic", "unit_flag", "wrapped", "elements", "zero", "simt", "exhausted", "column"),
    *("P1111", "second_vector", "split_rows", "split_cols"),
)
_OPERAND_WORDS = 14
_GRACE_SECONDS = 10

Stack = tuple[int, ...]


class Setting(NamedTuple):
    """The arguments of one run of a built kernel."""

    entry: int
    seat: Seat
    # Which stand-in for tile data it reads.
    variant: int = 0


class Shape(NamedTuple):
    """A distinct call. `rest` describes its operands, or for sync its two pipes."""

    name: str
    stack: Stack
    flags: int
    integers: int
    rest: tuple[int, ...]

    @property
    def options(self) -> frozenset[str]:
        return frozenset(name for bit, name in enumerate(OPTIONS) if self.flags >> bit & 1)

    @property
    def words(self) -> int:
        return len(self.rest) // _OPERAND_WORDS + self.integers


@dataclass
class Log:
    shapes: list[Shape]
    calls: "array[int]"
    buffers: dict[int, str]
    # Why the run ended, and where.
    ending: tuple[str, Stack]
    # Where tile data was first read, and a digest of the operands of each comparison since.
    data: Stack | None
    comparisons: list[tuple[str, Stack]]
    asked: set[str]
    # The number of blocks in each launch.
    launches: list[int]
    # By identity: a tile's name, and where it got its address.
    tiles: dict[int, tuple[str, Stack]]
    # With other tile data, the run went another way.
    diverges: bool = False

    def walk(self) -> Iterator[tuple[int, "array[int]"]]:
        """Each call's shape and words; the shape is -1 at the end of a launch."""
        calls, sizes, at = self.calls, [*(shape.words + 1 for shape in self.shapes), 1], 0
        while at < len(calls):
            number = calls[at]
            end = at + sizes[number]
            yield number, calls[at + 1 : end]
            at = end

    def operands_of(self, shape: Shape) -> tuple[Operand, ...]:
        found: list[Operand] = []
        for at in range(0, len(shape.rest), _OPERAND_WORDS):
            tensor, slot, placed, bits, *fields = shape.rest[at : at + _OPERAND_WORDS]
            if tensor:
                name = self.buffers.get(slot, "another pointer")
                found.append(Tensor(name, bits, tuple(fields[:5]), tuple(fields[5:])))
                continue
            if not 0 < slot < len(SPACES):
                raise InputError(f"a tile of {shape.name} points outside the local memories")
            rows, cols, valid_rows, valid_cols, row_major, inner, fractal, identity = fields[:8]
            box = box_of(inner == 1, fractal, min(bits, 256)) if inner else (1, 1)
            sizes = rows, cols, valid_rows, valid_cols
            tile = Tile(SPACES[slot], bits, *sizes, bool(row_major), box, bool(placed), identity)
            pad, traits = divmod(fields[9], 8)
            integer, dynamic, conv = (bool(traits & bit) for bit in (1, 2, 4))
            tile = tile._replace(integer=integer, dynamic=dynamic, conv=conv, pad=pad)
            found.append(tile.compact() if inner and fields[8] else tile)
        return tuple(found)


def run(program: Path, setting: Setting, limit: int, seconds: float) -> Log:
    folder = program.parent
    numbers = (limit, max(1, int(seconds * 1000)), setting.variant, *setting.seat[1:])
    argv = [
        str(program),
        str(setting.entry),
        *map(str, numbers),
        str(int(setting.seat.core == "cube")),
    ]
    status, _, errors = run_tool(argv, folder, seconds + _GRACE_SECONDS)
    records: defaultdict[str, list[tuple[str, Stack]]] = defaultdict(list)
    if not status:
        for line in (folder / "shapes").read_text(encoding="utf-8").splitlines():
            tag, name, *words = line.split()
            records[tag].append((name, tuple(map(int, words))))
    if not records["ended"]:
        raise InputError(f"the kernel ended its process with status {status}. {errors[-500:]}")
    why, stack = records["ended"][0]
    return Log(
        shapes=[_shape(name, words) for name, words in records["shape"]],
        calls=array("q", (folder / "calls").read_bytes() if why == "returned" else b""),
        buffers={words[0]: name for name, words in records["buffer"]},
        ending=(why, stack[1:]),
        data=next((words[1:] for _, words in records["data"]), None),
        comparisons=[(digest, words[1:]) for digest, words in records["compared"]],
        asked={name for name, _ in records["asked"]},
        launches=[words[0] for _, words in records["launched"]],
        tiles={words[0]: (name.strip("-"), words[2:]) for name, words in records["tile"]},
    )


def _shape(name: str, words: Stack) -> Shape:
    end = 1 + words[0]
    return Shape(name, words[1:end], words[end], words[end + 1], words[end + 2 :])
