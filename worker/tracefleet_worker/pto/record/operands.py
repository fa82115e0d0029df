"""Tiles and tensors as both kinds of kernel describe them, and the bytes that they cover."""

from collections.abc import Iterable, Sequence
from math import prod
from typing import Literal, NamedTuple

from tracefleet_shared.errors import InputError
from tracefleet_worker.pto.machine import Space
from tracefleet_worker.pto.trace import MAX_ADDRESS, Region


class Tile(NamedTuple):
    """A tile without its address."""

    space: Space
    bits: int
    rows: int
    cols: int
    valid_rows: int
    valid_cols: int
    row_major: bool = True
    # The rows and columns of one fractal box; (1, 1) for an unboxed tile.
    box: tuple[int, int] = (1, 1)
    placed: bool = True
    identity: int = 0
    # For a part of a larger tile: that tile's rows and columns.
    parent: tuple[int, int] | None = None
    # What the library picks its path by.
    integer: bool = False
    dynamic: bool = False
    conv: bool = False
    pad: int = 0
    # Its name in the source, and the place where it got its address.
    name: str = ""
    assigned: int | None = None
    # Which vector core holds it, when a cube core writes it.
    subblock: Literal[0, 1] = 0

    @property
    def boxed(self) -> bool:
        return self.box != (1, 1)

    def strides(self) -> tuple[int, int]:
        """Bits from one row of boxes to the next, and from one column of boxes to the next."""
        rows, cols = self.parent or (self.rows, self.cols)
        box = self.box[0] * self.box[1] * self.bits
        if self.row_major:
            return -(-cols // self.box[1]) * box, box
        return box, -(-rows // self.box[0]) * box

    def offset(self, row: int, col: int) -> int:
        """Bytes from the tile's address to the box that holds an element."""
        down, across = self.strides()
        return (row // self.box[0] * down + col // self.box[1] * across) // 8

    def part(self, rows: int, cols: int) -> "Tile":
        rows, cols = min(rows, self.rows), min(cols, self.cols)
        parent = self.parent or (self.rows, self.cols)
        return self._replace(rows=rows, cols=cols, valid_rows=rows, valid_cols=cols, parent=parent)

    def compact(self) -> "Tile":
        """The tile with only its valid boxes, packed together."""
        rows = min(self.rows, -(-self.valid_rows // self.box[0]) * self.box[0])
        cols = min(self.cols, -(-self.valid_cols // self.box[1]) * self.box[1])
        return self._replace(rows=rows, cols=cols)

    def by_rows(self) -> "Tile":
        """The same bytes in boxes one row high, if the layout is NZ."""
        if self.row_major or self.box[0] != 16:
            return self
        rows, cols = self.parent or (self.rows, self.cols)
        return self._replace(box=(1, self.box[1]), parent=(-(-rows // 16) * 16, cols))

    def whole(self) -> "Tile":
        return self._replace(valid_rows=self.rows, valid_cols=self.cols)


class Tensor(NamedTuple):
    """A view of global memory without its address. Strides count elements."""

    buffer: str
    bits: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @property
    def space(self) -> Space:
        return "gm"


Operand = Tile | Tensor


def box_of(inner_row_major: bool, fractal: int, bits: int) -> tuple[int, int]:
    if fractal == 1024:
        return 16, 16
    short = 2 if fractal == 32 else 256 // bits
    return (16, short) if inner_row_major else (short, 16)


def footprint(operand: Operand) -> tuple[Region, int] | None:
    """An operand's bytes and their distance from its address, or None if it has none."""
    if isinstance(operand, Tensor):
        strides = (stride * operand.bits for stride in operand.strides)
        runs = _runs(operand.bits, zip(operand.shape, strides, strict=True))
        named = Region(space="gm", buffer=operand.buffer, length=1)
    else:
        runs = _tile_runs(operand)
        named = Region(
            space=operand.space,
            placed=operand.placed,
            tile=operand.identity,
            name=operand.name[:100],
            assigned=operand.assigned,
            subblock=operand.subblock,
            length=1,
        )
    if runs is None:
        return None
    shift, length, repeats = runs
    region = named.model_copy(update={"length": length, "repeats": repeats})
    if region.extent > MAX_ADDRESS or len(repeats) > 8:
        raise InputError(f"an operand spans {region.extent:,} bytes; is a size or stride wrong?")
    return region, shift


_Runs = tuple[int, int, tuple[tuple[int, int], ...]]


def _tile_runs(tile: Tile) -> _Runs | None:
    rows, cols = min(tile.valid_rows, tile.rows), min(tile.valid_cols, tile.cols)
    if rows <= 0 or cols <= 0:
        return None
    if tile.boxed and tile.parent is None:
        return _runs(tile.bits, [(tile.rows * tile.cols, tile.bits)])
    high, wide = tile.box
    counts = -(-rows // high), -(-cols // wide)
    return _runs(high * wide * tile.bits, zip(counts, tile.strides(), strict=True))


def _runs(length: int, levels: Iterable[tuple[int, int]]) -> _Runs | None:
    """Fold levels of (count, stride in bits) into as few and as long runs as they make."""
    shift = 0
    repeats: list[tuple[int, int]] = []
    for count, signed in sorted(levels, key=lambda level: abs(level[1])):
        if count <= 0:
            return None
        stride = abs(signed)
        shift += min(0, signed) * (count - 1)
        if count == 1 or stride == 0:
            continue
        if not repeats and stride <= length:
            length += (count - 1) * stride
        elif repeats and stride == repeats[-1][0] * repeats[-1][1]:
            repeats[-1] = (repeats[-1][0] * count, repeats[-1][1])
        else:
            repeats.append((count, stride))
    return shift // 8, -(-length // 8), tuple((n, max(1, stride // 8)) for n, stride in repeats)


def touched(
    key: str, operands: Sequence[Operand], roles: str
) -> tuple[list[Operand], tuple[int, Tile] | None]:
    """The part of each operand that an op touches, and the one that its indices point into."""
    shapes = list(operands)
    if key in ("tload", "tstore") and len(shapes) >= 2:
        view, tile = (1, 0) if key == "tload" else (0, 1)
        shapes[view] = _moved(shapes[view], shapes[tile])
    if len(shapes) < 2 or not isinstance(shapes[0], Tile) or not isinstance(shapes[1], Tile):
        return shapes, None
    to, source = shapes[0], shapes[1]
    if key.startswith("tfillpad"):
        shapes[0] = to.whole()
    elif key == "timg2col":
        shapes[0] = to.compact()
    elif key.startswith(("tmatmul", "tgemv")):
        # The cube reads m x k and k x n elements packed together, whatever size was declared.
        packed = ("left", "right")
        shapes = [s.compact() if isinstance(s, Tile) and s.space in packed else s for s in shapes]
    elif key.startswith("tinsert"):
        shapes[0] = to.by_rows().part(source.valid_rows, source.valid_cols)
        return shapes, (0, to.by_rows())
    elif key.startswith("textract") and roles[1] == "r" and not source.boxed:
        shapes[1] = source.part(to.valid_rows, to.valid_cols)
        return shapes, (1, source)
    return shapes, None


def _moved(view: Operand, tile: Operand) -> Operand:
    """Narrow a view to what a load or store moves: each row ends with the tile's valid part."""
    if isinstance(view, Tensor) and isinstance(tile, Tile) and tile.row_major and not tile.boxed:
        *rows, cols = view.shape or (0,)
        if view.strides[-1:] == (1,) and (prod(rows), view.bits) == (tile.valid_rows, tile.bits):
            return view._replace(shape=(*rows, min(cols, tile.valid_cols)))
    return view
