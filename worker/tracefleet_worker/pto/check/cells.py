"""Cuts one memory into cells, so that two operands overlap exactly when they share a cell.

Memory is folded at its most used stride into rows, which turns a block of a matrix from many runs
into one rectangle. The work then grows with the number of operands and not with their rows.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tracefleet_worker.pto.check.tables import Budget
from tracefleet_worker.pto.trace import MAX_ADDRESS, Ints, Longs, Region

_MAX_PIECES = 2_000_000
# Fixed work for each shape of operand, in the units of the budget.
_REGION_WORK = 200
# Up to this many runs, folding saves nothing.
FEW_RUNS = 50_000
_UNFOLDED = 8 * MAX_ADDRESS


class Cells(NamedTuple):
    """Access number n covers cells[starts[footprint[n]] : starts[footprint[n] + 1]]."""

    footprint: Ints
    starts: Longs
    cells: Ints
    total: int

    def sizes(self) -> Longs:
        return np.diff(self.starts)[self.footprint]

    def of(self, accesses: slice) -> tuple[Longs, Ints]:
        """A pair of access and cell for each cell that some of the accesses cover."""
        footprint = self.footprint[accesses]
        owner, at = spread(self.starts[footprint], self.starts[footprint + 1])
        return owner + accesses.start, self.cells[at]


def sorted_set(values: Longs) -> Longs:
    """As np.unique, whose hashing takes several times the time and memory on many values."""
    ordered = np.sort(values, axis=None)
    first = np.ones(len(ordered), np.bool_)
    first[1:] = ordered[1:] != ordered[:-1]
    return ordered[first]


def spread(low: Longs, high: Longs) -> tuple[Longs, Longs]:
    """Every number in each of the ranges, with the range that it came from."""
    sizes = high - low
    owner = np.repeat(np.arange(len(sizes)), sizes)
    return owner, np.arange(len(owner)) + (low - (np.cumsum(sizes) - sizes))[owner]


def offsets(levels: Sequence[tuple[int, int]]) -> Longs:
    """Where the runs of (count, stride) levels start."""
    found = np.zeros(1, np.int64)
    for count, stride in levels:
        found = np.add.outer(np.arange(count) * stride, found).ravel()
    return found


def cut(regions: Sequence[Region], region: Ints, address: Longs, work: Budget) -> Cells:
    keys = region.astype(np.int64) * (2 * MAX_ADDRESS)
    keys += address
    keys += MAX_ADDRESS
    distinct = sorted_set(keys)
    _afford(len(distinct), work)
    footprint = np.searchsorted(distinct, keys).astype(np.int32)
    del keys
    numbers, firsts = np.unique(distinct // (2 * MAX_ADDRESS), return_index=True)
    spans = np.split(distinct % (2 * MAX_ADDRESS), firsts[1:])
    groups = [
        (regions[n], int(at), span) for n, at, span in zip(numbers, firsts, spans, strict=True)
    ]
    owner, low, high = _ranges(groups, work)
    _afford(int((high - low).sum()), work)
    piece, cell = spread(low, high)
    owner = owner[piece]
    del piece, low, high
    cell, total = _merge_twins(owner, cell, len(distinct))
    pairs = sorted_set(owner * total + cell)
    starts = np.searchsorted(pairs, np.arange(len(distinct) + 1) * total)
    return Cells(footprint, starts, (pairs % total).astype(np.int32), total)


_Group = tuple[Region, int, Longs]


def _piece_limit() -> Budget:
    return Budget(_MAX_PIECES, "separate byte ranges in one memory")


def _afford(pieces: int, work: Budget) -> None:
    _piece_limit().spend(pieces)
    work.spend(pieces)


def _pitch(groups: Sequence[_Group]) -> int:
    if sum(region.runs * len(addresses) for region, _, addresses in groups) <= FEW_RUNS:
        return _UNFOLDED
    saved: Counter[int] = Counter()
    for region, _, addresses in groups:
        for count, stride in region.repeats:
            if stride >= region.length:
                saved[stride] += (region.runs - region.runs // count) * len(addresses)
    return saved.most_common(1)[0][0] if saved else _UNFOLDED


def _rectangles(groups: Sequence[_Group], pitch: int, work: Budget) -> Iterator[Longs]:
    """Rows of (footprint, top, bottom, left, right), the ends exclusive."""
    limit = _piece_limit()
    for region, first, addresses in groups:
        levels = list(region.repeats)
        rows = next((level for level in levels if level[1] == pitch >= region.length), None)
        height = levels.pop(levels.index(rows))[0] if rows else 1
        limit.spend(region.runs // height * len(addresses))
        work.spend(region.runs // height * len(addresses) + _REGION_WORK)
        starts = np.add.outer(addresses, offsets(levels))
        owner = np.repeat(first + np.arange(len(addresses)), starts.shape[1])
        top, left = np.divmod(starts.ravel(), pitch)
        yield np.stack([owner, top, top + height, left, np.minimum(left + region.length, pitch)])
        # A run that passes the end of its row goes on in whole rows, then in part of one.
        over = left + region.length > pitch
        owner, top = owner[over], top[over] + 1
        whole, rest = np.divmod(left[over] + region.length - pitch, pitch)
        zero = np.zeros_like(top)
        yield np.stack([owner, top, top + whole, zero, zero + pitch])[:, whole > 0]
        yield np.stack([owner, top + whole, top + whole + height, zero, rest])[:, rest > 0]


def _ranges(groups: Sequence[_Group], work: Budget) -> tuple[Longs, Longs, Longs]:
    """Each footprint as ranges of numbered cells: bands of columns, cut into rows."""
    rectangles = np.concatenate(list(_rectangles(groups, _pitch(groups), work)), axis=1)
    owner, rows, columns = rectangles[0].copy(), _ranks(rectangles[1:3]), _ranks(rectangles[3:])
    del rectangles
    if rows.max() == 1:
        return owner, columns[0], columns[1]
    _afford(int((columns[1] - columns[0]).sum()), work)
    piece, band = spread(columns[0], columns[1])
    low, high = _ranks(rows[:, piece] + band * (rows.max() + 1))
    return owner[piece], low, high


def _ranks(values: Longs) -> Longs:
    return np.searchsorted(sorted_set(values), values)


def _merge_twins(owner: Longs, cell: Longs, footprints: int) -> tuple[Longs, int]:
    """Cells that the same footprints cover become one; a sum of random words tells which."""
    words = np.random.default_rng(0).integers(1 << 62, size=footprints)
    signature = np.zeros(int(cell.max()) + 1, np.int64)
    np.add.at(signature, cell, words[owner])
    merged = _ranks(signature)
    return merged[cell], int(merged.max()) + 1


def shared_bytes(a: Region, at_a: int, b: Region, at_b: int) -> tuple[int, int]:
    """The first byte that two overlapping operands share, and the byte after the last."""
    if a.runs + b.runs <= FEW_RUNS:
        ours, theirs = at_a + offsets(a.repeats), np.sort(at_b + offsets(b.repeats))
        first = np.searchsorted(theirs + b.length, ours, side="right")
        last = np.searchsorted(theirs, ours + a.length) - 1
        if (hit := first <= last).any():
            start = np.maximum(ours[hit], theirs[first[hit]])
            end = np.minimum(ours[hit] + a.length, theirs[last[hit]] + b.length)
            return int(start.min()), int(end.max())
    return max(at_a, at_b), min(at_a + a.extent, at_b + b.extent)
