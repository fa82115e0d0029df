"""Finds tiles that are read after another tile has overwritten their bytes, in any order of pipes.

Kernels also alias tiles on purpose, to view one as another type or to update a part of it. So an
overwrite counts only if no such reading fits: see `_harm`.
"""

from collections.abc import Iterator
from enum import IntEnum
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np

from tracefleet_worker.pto.check.cells import Cells, batches
from tracefleet_worker.pto.check.findings import (
    Bytes,
    Findings,
    SyncFinding,
    locate_instruction,
    setting_of,
    tile_span,
)
from tracefleet_worker.pto.check.launches import Run
from tracefleet_worker.pto.check.tables import LANES, READ, SCALAR, Access, Accesses, Tables, Work
from tracefleet_worker.pto.trace import MAX_ADDRESS, Longs

# They clear or patch bytes, which kernels do through another tile on purpose.
_FILLS = ("texpands", "tfillpad", "tinsert", "ttri")


class _Touch(NamedTuple):
    """An operand of the source at an address."""

    tile: int
    start: int
    end: int
    place: int
    writes: bool
    fills: bool
    scratch: bool
    cells: list[tuple[int, int]]

    def is_same_tile(self, other: "_Touch") -> bool:
        """Two slots of one tile have the same size and start apart."""
        slots = self.start != other.start and self.end - self.start == other.end - other.start
        return self.tile == other.tile and (self.fills or other.fills or not slots)


class _Harm(IntEnum):
    NONE = 0
    # Only if one op reads both tiles, since the one may be a view of the other.
    IF_BOTH_ARE_READ = 1
    # Only if the new tile is read anywhere, since it may be a view that fills the old one.
    IF_IT_IS_READ = 2
    CERTAIN = 3


class _Cell(NamedTuple):
    writer: _Touch
    access: int
    # The earlier write of another tile that this one destroyed.
    victim: tuple[_Touch, int, _Harm] | None


def _harm(old: _Touch, new: _Touch, read_at: int | None) -> _Harm:
    """`read_at` is the place that last read the old value."""
    if old.scratch:
        return _Harm.NONE
    askew = (old.start - new.start) * (old.end - new.end) > 0
    in_place = read_at == new.place
    if askew or (new.scratch and not in_place):
        return _Harm.CERTAIN
    if in_place or old.fills or new.fills:
        return _Harm.IF_BOTH_ARE_READ
    return _Harm.IF_IT_IS_READ if read_at is None else _Harm.IF_BOTH_ARE_READ


def _shared(tables: Tables, accesses: Accesses, cells: Cells, work: Work) -> Iterator[Longs]:
    """In batches, the accesses to local bytes that more than one tile of one core uses."""
    regions = tables.manifest.regions
    tile = np.array([r.tile * r.placed for r in regions], np.int64)[tables.operand_region]
    owner = np.array([memory.core for memory in tables.memories], np.int64)[tables.operand_memory]
    remote = ~tables.operand_in_gm & (owner != tables.operand_lane // LANES)
    counted = ((tile > 0) & (tables.operand_pipe != SCALAR)) | remote
    work.memory.borrow(30 * len(cells.starts))
    example = np.full(len(cells.starts), -1, np.int64)
    for chosen, part in product((counted, remote), batches(len(accesses.operand))):
        own = part.start + np.flatnonzero(chosen[accesses.operand[part]])
        example[cells.footprint[own]] = own
    example = example[example >= 0]
    wanted = np.zeros(len(cells.starts), np.bool_)
    memories = tables.operand_memory[accesses.operand[example]]
    for memory in sorted(cells.totals.keys() & set(np.unique(memories).tolist())):
        own = example[memories == memory]
        work.memory.borrow(50 * int(cells.sizes(own).sum()) + 17 * cells.totals[memory])
        at, cell = cells.of(own)
        operand = accesses.operand[own][at]
        key = tile[operand] % (1 << 20) * 2 * MAX_ADDRESS + accesses.address[own][at]
        low, high = (np.full(cells.totals[memory], sign << 62) for sign in (1, -1))
        np.minimum.at(low, cell, key)
        np.maximum.at(high, cell, key)
        wanted[cells.footprint[own[at[(low != high)[cell]]]]] = True
        # What another core writes comes in no program order with this core's ops.
        foreign = np.zeros(cells.totals[memory], np.bool_)
        foreign[cell[remote[operand]]] = True
        wanted[cells.footprint[own[at[foreign[cell]]]]] = False
    bounds = np.searchsorted(accesses.instruction, accesses.instruction[:: 1 << 14]).tolist()
    for start, end in zip(bounds, [*bounds[1:], len(accesses.operand)], strict=False):
        own = start + np.flatnonzero(
            wanted[cells.footprint[start:end]] & counted[accesses.operand[start:end]]
        )
        work.spend(4 * int(cells.sizes(own).sum()))
        # An op reads before it writes.
        yield own[
            np.lexsort(
                (tables.operand_mode[accesses.operand[own]] != READ, accesses.instruction[own])
            )
        ]


class Overwrites:
    def __init__(self, tables: Tables, findings: Findings) -> None:
        self.tables, self.findings = tables, findings
        # The identities of each two tiles of which one destroys the other.
        self.pairs: set[frozenset[int]] = set()
        # The memory and identity of each tile that the current run reads.
        self._read: set[tuple[int, int]] = set()

    def report(self, run: Run, accesses: Accesses, cells: Cells, work: Work) -> None:
        tables, manifest = self.tables, self.tables.manifest
        state: dict[tuple[int, int], _Cell] = {}
        read_at: dict[tuple[int, int], int] = {}
        seen: set[tuple[int, int]] = set()
        kept, used = 0, np.zeros(len(tables.operand_site), np.bool_)
        used[accesses.operand] = True
        reads = np.unique(tables.operand_region[used & (tables.operand_mode == READ)]).tolist()
        self._read = {(int(tables.region_memory[n]), manifest.regions[n].tile) for n in reads}

        @cache
        def touch_of(operand: int, address: int, footprint: int) -> _Touch:
            nonlocal kept
            site, memory = (
                manifest.sites[tables.operand_site[operand]],
                int(tables.operand_memory[operand]),
            )
            region = manifest.regions[tables.operand_region[operand]]
            own = cells.cells[cells.starts[footprint] : cells.starts[footprint + 1]].tolist()
            work.memory.borrow(kept := kept + 600 + 400 * len(own))
            writes, fills = (
                bool(tables.operand_mode[operand] != READ),
                site.name.lower().startswith(_FILLS),
            )
            scratch, span = tables.operand_is_scratch[operand], (address, address + region.extent)
            return _Touch(
                region.tile, *span, site.place, writes, fills, scratch, [(memory, n) for n in own]
            )

        for own in _shared(tables, accesses, cells, work):
            columns = (
                each[own].tolist() for each in (accesses.operand, accesses.address, cells.footprint)
            )
            for access, touch in zip(own.tolist(), map(touch_of, *columns), strict=True):
                for cell in touch.cells:
                    old = state.get(cell)
                    if touch.writes:
                        state[cell] = _Cell(
                            touch, access, _victim(old, touch, read_at.pop(cell, None))
                        )
                        continue
                    read_at[cell] = touch.place
                    if not old or not old.victim or (touch.place, old.writer.place) in seen:
                        continue
                    if self._reads_victim(old, touch, accesses, access):
                        seen.add((touch.place, old.writer.place))
                        self._add(run, old, *map(accesses.at, (old.victim[1], old.access, access)))

    def _reads_victim(self, cell: _Cell, touch: _Touch, accesses: Accesses, access: int) -> bool:
        assert cell.victim
        victim, _, harm = cell.victim
        if touch.tile != victim.tile or (
            victim.tile == cell.writer.tile and touch[1:3] != victim[1:3]
        ):
            return False
        sites, regions = self.tables.manifest.sites, self.tables.manifest.regions
        site = sites[self.tables.operand_site[accesses.operand[access]]]
        read = {regions[region].tile for region, mode in site.operands if mode == "read"}
        if harm == _Harm.IF_IT_IS_READ:
            return (touch.cells[0][0], cell.writer.tile) in self._read
        return harm == _Harm.CERTAIN or cell.writer.tile in read

    def _add(self, run: Run, cell: _Cell, lost: Access, writer: Access, reader: Access) -> None:
        manifest, both = self.tables.manifest, (lost, writer)
        regions = [manifest.regions[self.tables.operand_region[each.operand]] for each in both]
        old, new = (
            tile_span(manifest, r, each.address) for r, each in zip(regions, both, strict=True)
        )
        self.pairs.add(frozenset(region.tile for region in regions))
        locations = [
            locate_instruction(manifest, run, each.instruction) for each in (*both, reader)
        ]
        if not self.findings.wants("overwrite", key := (str(locations[1]), old.name, new.name)):
            return
        span = Bytes(
            space=regions[0].space, start=max(old.start, new.start), end=min(old.end, new.end)
        )
        # The library uses a scratch tile from its start, and how far is not known.
        unsure = cell.writer.scratch and new.start < old.start
        finding = SyncFinding(
            kind="overwrite",
            severity="incomplete" if unsure else "fault",
            message=f"{locations[2].op} ({locations[2]}) reads {old} after {locations[1].op} "
            f"({locations[1]}) {'may have overwritten' if unsure else 'has overwritten'} "
            f"{span} through {new}",
            fix="give each tile its own bytes; no sync can help while both are in use",
            cause="aliased_buffers",
            locations=locations,
            pipes=[location.pipe for location in locations[1:] if location.pipe],
            bytes=span,
            tiles=[old, new],
            **setting_of(run, reader.instruction),
        )
        self.findings.add(key, finding)


def _victim(
    old: _Cell | None, new: _Touch, read_at: int | None
) -> tuple[_Touch, int, _Harm] | None:
    if old is None or old.writer.is_same_tile(new):
        return old.victim if old else None
    harm = _harm(old.writer, new, read_at)
    return (old.writer, old.access, harm) if harm else None
