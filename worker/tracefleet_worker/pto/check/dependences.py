"""Which accesses must wait for which.

Order on a pipe is cumulative: when its last read (or write) of a byte has finished, so have its
earlier ones. So an access depends on at most one earlier access per cell, pipe and mode.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from tracefleet_worker.pto.check.cells import Cells, spread
from tracefleet_worker.pto.check.tables import MODES, READ, WRITE, Accesses, Tables, Work
from tracefleet_worker.pto.machine import PIPES
from tracefleet_worker.pto.trace import Ints, Longs, Site

CHUNK = 1 << 16
_OPS_AT_ONCE = 1 << 13
# Fixed work for each chunk, in the budget's units.
_SETUP = 1_000
_OVERLAP_BYTES = 120


class Dependences:
    """Follows the ops of one execution in an order in which they can run."""

    def __init__(self, tables: Tables, accesses: Accesses, cells: Cells, work: Work) -> None:
        self.tables, self.accesses, self.cells, self.work = tables, accesses, cells, work
        # By memory, then by pipe and mode: the last access to each cell in the chunks so far.
        self._last: dict[int, dict[int, Ints]] = {memory: {} for memory in cells.totals}
        self._kept = 0

    def of(self, order: Ints) -> Iterator[tuple[Longs, Longs, Longs]]:
        """Batches of the earlier access, the later access, and the later op's place in `order`."""
        instruction = self.accesses.instruction
        for start in range(0, len(order), _OPS_AT_ONCE):
            ops = order[start : start + _OPS_AT_ONCE]
            row, own = spread(
                np.searchsorted(instruction, ops), np.searchsorted(instruction, ops + 1)
            )
            row += start
            memory = self.tables.operand_memory[self.accesses.operand[own]]
            for number in sorted(self._last.keys() & set(np.unique(memory).tolist())):
                accesses, rows = own[memory == number], row[memory == number]
                for chunk in self._chunks(accesses, rows):
                    yield from self._clashes(number, accesses[chunk], rows[chunk])
        self._last.clear()
        self.work.memory.free(self._kept)

    def _chunks(self, own: Longs, row: Longs) -> Iterator[slice]:
        """Slices of about CHUNK cells that split no op."""
        covered = np.concatenate(([0], np.cumsum(self.cells.sizes(own))))
        self.work.spend(int(covered[-1]))
        middles = np.searchsorted(covered, np.arange(0, covered[-1], CHUNK), side="right") - 1
        cuts = np.unique(np.searchsorted(row, row[middles])).tolist()
        for start, stop in pairwise([*cuts, len(own)]):
            self.work.spend(_SETUP)
            self.work.memory.borrow(_OVERLAP_BYTES * int(covered[stop] - covered[start] - CHUNK))
            yield slice(start, stop)

    def _clashes(self, memory: int, own: Longs, row: Longs) -> Iterator[tuple[Longs, Longs, Longs]]:
        operand, last = self.accesses.operand[own], self._last[memory]
        mode = self.tables.operand_mode[operand]
        kind = self.tables.operand_entry[operand].astype(np.int16) * len(MODES) + mode
        for each in sorted(set(np.unique(kind).tolist()) - last.keys()):
            self._kept += (size := 4 * self.cells.totals[memory] + 200)
            self.work.memory.keep(size)
            last[each] = np.full(self.cells.totals[memory], -1, np.int32)
        at, cell = self.cells.of(own)
        order = np.argsort(cell, kind="stable")
        at, cell = at[order], cell[order]
        access, row, kind, mode = own[at], row[at], kind[at], mode[at]
        position = np.arange(len(cell))
        new_cell = np.diff(cell, prepend=-1) != 0
        cell_start = np.maximum.accumulate(position * new_cell)
        # An op does not depend on itself, so look back from its first access to the cell.
        op_start = np.maximum.accumulate(position * (new_cell | (np.diff(row, prepend=-1) != 0)))
        for each, carried in last.items():
            mine = kind == each
            latest = np.maximum.accumulate(np.where(mine, position, -1))
            before = np.concatenate(([-1], latest))[op_start]
            earlier = np.where(before >= cell_start, access[before], carried[cell])
            np.maximum.at(carried, cell[mine], access[mine].astype(np.int32))
            its_mode = each % len(MODES)
            clash = (earlier >= 0) & ((mode != its_mode) | (its_mode == WRITE))
            yield earlier[clash], access[clash], row[clash]


class Rules:
    """Which overlapping accesses on one pipe the hardware keeps in order by itself."""

    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        manifest = tables.manifest
        pipe = np.array(PIPES)[tables.operand_pipe]
        short = np.array([_short_accumulation(site) for site in manifest.sites], np.bool_)
        self._always = short[tables.operand_site] | ((pipe == "V") & (manifest.arch == "a2a3"))
        self._moves = np.isin(pipe, ("MTE1", "MTE2", "MTE3", "FIX")) & (tables.operand_mode != READ)
        self._moves &= ~np.array([s.pads for s in manifest.sites], np.bool_)[tables.operand_site]

    def need_sync(self, earlier: Ints | Longs, later: Ints | Longs) -> NDArray[np.bool_]:
        """For pairs of operands that overlap, one of them written."""
        lane = self._tables.operand_lane
        needed: NDArray[np.bool_] = lane[earlier] != lane[later]
        needed |= self._always[later] | (self._moves[earlier] & self._moves[later])
        return needed


def _short_accumulation(site: Site) -> bool:
    if site.pipe != "M" or site.accumulates is None:
        return False
    m, n = site.accumulates
    return (m // 16) * (n // 16) < 10
