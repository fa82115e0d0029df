"""Which accesses must wait for which.

Order on a pipe is cumulative: when its last read (or write) of a byte has finished, so have its
earlier ones. So an access depends on at most one earlier access per cell, pipe and mode.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from tracefleet_worker.pto.check.cells import Cells, cut
from tracefleet_worker.pto.check.tables import MODES, READ, WRITE, Accesses, Budget, Tables
from tracefleet_worker.pto.machine import PIPES
from tracefleet_worker.pto.trace import Ints, Longs, Site

CHUNK = 1 << 17
# Fixed work for each memory of each execution, in the budget's units.
_SETUP = 2_000


def by_memory(
    tables: Tables, accesses: Accesses, chosen: Ints, work: Budget
) -> Iterator[tuple[Ints, Cells]]:
    """The chosen accesses to each memory that is written, in the same order, and their cells."""
    operand = accesses.operand[chosen]
    memory = tables.operand_memory[operand]
    for number in np.unique(memory[tables.operand_mode[operand] != READ]):
        work.spend(_SETUP + len(memory) // 64)
        own = chosen[memory == number]
        region = tables.operand_region[accesses.operand[own]]
        yield own, cut(tables.manifest.regions, region, accesses.address[own], work)


def dependences(
    tables: Tables, accesses: Accesses, chosen: Ints, work: Budget
) -> Iterator[tuple[Ints, Ints]]:
    """Batches of (earlier access, later access); `chosen` lists the accesses as they can run."""
    for own, cells in by_memory(tables, accesses, chosen, work):
        operand = accesses.operand[own]
        mode, instruction = tables.operand_mode[operand], accesses.instruction[own]
        kind = tables.operand_pipe[operand] * len(MODES) + mode
        del operand
        # For each pipe and mode, the last access to each cell in the chunks so far.
        last = {int(each): np.full(cells.total, -1, np.int32) for each in np.unique(kind)}
        for chunk in _chunks(cells, instruction, work):
            access, cell = cells.of(chunk)
            order = np.argsort(cell, kind="stable")
            access, cell = access[order], cell[order]
            position = np.arange(len(cell))
            new_cell = np.diff(cell, prepend=-1) != 0
            cell_start = np.maximum.accumulate(position * new_cell)
            # An op does not depend on itself, so look back from its first access to the cell.
            new_op = new_cell | (np.diff(instruction[access], prepend=-1) != 0)
            op_start = np.maximum.accumulate(position * new_op)
            kinds, modes = kind[access], mode[access]
            for each, carried in last.items():
                mine = kinds == each
                latest = np.maximum.accumulate(np.where(mine, position, -1))
                before = np.concatenate(([-1], latest))[op_start]
                earlier = np.where(before >= cell_start, access[before], carried[cell])
                np.maximum.at(carried, cell[mine], access[mine].astype(np.int32))
                its_mode = each % len(MODES)
                clash = (earlier >= 0) & ((modes != its_mode) | (its_mode == WRITE))
                yield own[earlier[clash]], own[access[clash]]


def _chunks(cells: Cells, instruction: Ints, work: Budget) -> Iterator[slice]:
    """Slices of about CHUNK cells that split no op."""
    covered = cells.sizes()
    np.cumsum(covered, out=covered)
    work.spend(int(covered[-1]))
    cuts: list[int] = []
    for cut_at in np.searchsorted(covered, np.arange(0, covered[-1], CHUNK), side="right").tolist():
        start = cut_at
        while start and instruction[start - 1] == instruction[cut_at]:
            start -= 1
        cuts += [start] if cuts[-1:] != [start] else []
    return (slice(start, stop) for start, stop in pairwise([*cuts, len(instruction)]))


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
        pipe = self._tables.operand_pipe
        needed: NDArray[np.bool_] = pipe[earlier] != pipe[later]
        needed |= self._always[later] | (self._moves[earlier] & self._moves[later])
        return needed


def _short_accumulation(site: Site) -> bool:
    if site.pipe != "M" or site.accumulates is None:
        return False
    m, n = site.accumulates
    return (m // 16) * (n // 16) < 10
