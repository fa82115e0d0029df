"""Cuts each memory into cells, so that two operands overlap exactly when they share a cell.

Memory is folded at its most used stride into rows, which turns a block of a matrix from many runs
into one rectangle. The work then grows with the number of operands and not with their rows.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tracefleet_worker.pto.check.tables import READ, Accesses, Budget, Tables, Work
from tracefleet_worker.pto.trace import MAX_ADDRESS, Ints, Longs, Region

_MAX_PIECES = 2_000_000
# Fixed work for each shape of operand and for each memory, in the units of the budget.
_REGION_WORK = 200
_MEMORY_WORK = 1_000
_RECTANGLE_BYTES = 100
# Rows per batch, which bounds the size of temporary arrays.
BATCH = 1 << 16
# A key is a region and an address in one number.
_SPAN = 2 * MAX_ADDRESS
_NO_KEY = -1
# Up to this many runs, folding saves nothing.
FEW_RUNS = 50_000
_UNFOLDED = 8 * MAX_ADDRESS


class Cells(NamedTuple):
    """Access number n covers cells[starts[footprint[n]] : starts[footprint[n] + 1]]."""

    footprint: Ints
    starts: Ints
    cells: Ints
    # For each memory that is written, the number of its cells. Accesses to others cover none.
    totals: dict[int, int]

    def sizes(self, accesses: Longs) -> Ints:
        footprint = self.footprint[accesses]
        return self.starts[footprint + 1] - self.starts[footprint]

    def of(self, accesses: Longs) -> tuple[Longs, Ints]:
        """For each cell that each access covers: its position in `accesses`, and the cell."""
        footprint = self.footprint[accesses]
        owner, at = spread(self.starts[footprint], self.starts[footprint + 1])
        return owner, self.cells[at]

    @property
    def nbytes(self) -> int:
        return self.footprint.nbytes + self.starts.nbytes + self.cells.nbytes


def batches(length: int) -> Iterator[slice]:
    return (slice(start, start + BATCH) for start in range(0, length, BATCH))


def sorted_set(values: Longs) -> Longs:
    """As np.unique, whose hashing takes several times the time and memory on many values."""
    ordered = np.sort(values, axis=None)
    first = np.ones(len(ordered), np.bool_)
    first[1:] = ordered[1:] != ordered[:-1]
    return ordered[first]


def spread(low: Ints | Longs, high: Ints | Longs) -> tuple[Longs, Longs]:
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


def cover(tables: Tables, accesses: Accesses, work: Work) -> Cells:
    """The cells of an execution's accesses. The caller frees their size from `work.memory`."""
    present = np.zeros(len(tables.operand_site), np.bool_)
    present[accesses.operand] = True
    written = np.unique(tables.operand_memory[present & (tables.operand_mode != READ)])
    # Regions in the order of their memories, so that each memory's keys lie together.
    regions = np.argsort(tables.region_memory, kind="stable")
    bases = np.argsort(regions)[tables.operand_region] * _SPAN + MAX_ADDRESS
    matters = np.isin(tables.operand_memory, written)

    def keys(part: slice) -> Longs:
        operand = accesses.operand[part]
        return np.where(matters[operand], bases[operand] + accesses.address[part], _NO_KEY)

    parts = list(batches(len(accesses.operand)))
    found = [np.array([_NO_KEY], np.int64)]
    for part in parts:
        found.append(sorted_set(keys(part)))
        work.memory.borrow(34 * sum(map(len, found)))
    distinct = sorted_set(np.concatenate(found))
    del found
    sizes, cells, totals = [np.zeros(2, np.int32)], [np.zeros(0, np.int32)], {}
    with work.memory.holding(distinct.nbytes):
        for memory in written.tolist():
            first, last = np.searchsorted(tables.region_memory[regions], (memory, memory + 1))
            ends = np.searchsorted(distinct, np.arange(first, last + 1) * _SPAN).tolist()
            groups = [
                (tables.manifest.regions[region], distinct[start:end] % _SPAN)
                for region, (start, end) in zip(regions[first:last], pairwise(ends), strict=True)
                if start < end
            ]
            work.spend(_MEMORY_WORK + len(regions) // 64)
            size, own, totals[memory] = cut(groups, work)
            work.memory.keep(size.nbytes + own.nbytes)
            sizes.append(size)
            cells.append(own)
        work.memory.keep(4 * len(accesses.operand))
        footprint = np.empty(len(accesses.operand), np.int32)
        for part in parts:
            footprint[part] = np.searchsorted(distinct, keys(part))
    work.memory.borrow(2 * sum(each.nbytes for each in (*sizes, *cells)))
    starts = np.cumsum(np.concatenate(sizes), dtype=np.int32)
    return Cells(footprint, starts, np.concatenate(cells), totals)


# A region and the distinct addresses at which it is used; each of them is a footprint.
_Group = tuple[Region, Longs]


def cut(groups: Sequence[_Group], work: Work) -> tuple[Ints, Ints, int]:
    """For one memory: how many cells each footprint has, those cells, and how many there are."""
    footprints = sum(len(addresses) for _, addresses in groups)
    owner, low, high = _ranges(groups, work)
    _afford(int((high - low).sum()), len(owner), work)
    piece, cell = spread(low, high)
    owner = owner[piece]
    del piece, low, high
    merged, total = _merge_twins(owner, cell, footprints)
    del cell
    pairs = sorted_set(owner.astype(np.int64) * total + merged)
    sizes = np.bincount(pairs // total, minlength=footprints)
    return sizes.astype(np.int32), (pairs % total).astype(np.int32), total


def _piece_limit() -> Budget:
    return Budget(_MAX_PIECES, "separate byte ranges in one memory")


def _afford(pieces: int, made_from: int, work: Work) -> None:
    _piece_limit().spend(pieces)
    work.spend(pieces)
    work.memory.borrow(60 * pieces + 40 * made_from)


def _pitch(groups: Sequence[_Group]) -> int:
    if sum(region.runs * len(addresses) for region, addresses in groups) <= FEW_RUNS:
        return _UNFOLDED
    saved: Counter[int] = Counter()
    for region, addresses in groups:
        for count, stride in region.repeats:
            if stride >= region.length:
                saved[stride] += (region.runs - region.runs // count) * len(addresses)
    return saved.most_common(1)[0][0] if saved else _UNFOLDED


def _rectangles(groups: Sequence[_Group], pitch: int, work: Work) -> Iterator[Longs]:
    """Rows of (footprint, top, bottom, left, right), the ends exclusive."""
    limit, first, made = _piece_limit(), 0, 0
    for region, addresses in groups:
        levels = list(region.repeats)
        rows = next((level for level in levels if level[1] == pitch >= region.length), None)
        height = levels.pop(levels.index(rows))[0] if rows else 1
        runs = region.runs // height * len(addresses)
        limit.spend(runs)
        work.spend(runs + _REGION_WORK)
        work.memory.borrow(_RECTANGLE_BYTES * (made := made + runs))
        starts = np.add.outer(addresses, offsets(levels)).ravel()
        for part in batches(runs):
            top, left = np.divmod(starts[part], pitch)
            owner = first + (part.start + np.arange(len(top))) // (runs // len(addresses))
            right = left + region.length
            yield np.stack([owner, top, top + height, left, np.minimum(right, pitch)])
            # A run that passes the end of its row goes on in whole rows, then in part of one.
            over = right > pitch
            owner, top = owner[over], top[over] + 1
            whole, rest = np.divmod(right[over] - pitch, pitch)
            made += int(np.count_nonzero(whole) + np.count_nonzero(rest))
            work.memory.borrow(_RECTANGLE_BYTES * made)
            zero = np.zeros_like(top)
            yield np.stack([owner, top, top + whole, zero, zero + pitch])[:, whole > 0]
            yield np.stack([owner, top + whole, top + whole + height, zero, rest])[:, rest > 0]
        first += len(addresses)


def _ranges(groups: Sequence[_Group], work: Work) -> tuple[Ints, Ints, Ints]:
    """Each footprint as ranges of numbered cells: bands of columns, cut into rows."""
    rectangles = np.concatenate(list(_rectangles(groups, _pitch(groups), work)), axis=1)
    rows, columns = _ranks(rectangles[1:3]), _ranks(rectangles[3:])
    owner = rectangles[0].astype(np.int32)
    del rectangles
    if rows.max() == 1:
        return owner, columns[0], columns[1]
    _afford(int((columns[1] - columns[0]).sum()), len(owner), work)
    piece, band = spread(columns[0], columns[1])
    owner, ends = owner[piece], rows[:, piece] + band * (int(rows.max()) + 1)
    del piece, band, rows, columns
    low, high = _ranks(ends)
    return owner, low, high


def _ranks(values: Longs) -> Ints:
    distinct, ranks = sorted_set(values), np.empty(values.shape, np.int32)
    for part in batches(values.shape[-1]):
        ranks[..., part] = np.searchsorted(distinct, values[..., part])
    return ranks


def _merge_twins(owner: Ints, cell: Longs, footprints: int) -> tuple[Ints, int]:
    """Merge cells that the same footprints cover, found by equal sums of random words."""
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
