"""Turns a race into a finding: its kind, its bytes, its likely cause and the fix."""

from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

import numpy as np

from tracefleet_worker.pto.check.analysis import Analysis, Lack, Race
from tracefleet_worker.pto.check.cells import shared_bytes
from tracefleet_worker.pto.check.findings import (
    Bytes,
    Findings,
    Location,
    SyncFinding,
    flag_name,
    locate_instruction,
    locate_site,
    setting_of,
    tile_span,
)
from tracefleet_worker.pto.check.tables import LANES, READ, Access, Action
from tracefleet_worker.pto.check.trials import Trials, without
from tracefleet_worker.pto.machine import CACHE_LINE
from tracefleet_worker.pto.trace import Region, Site

# How many instructions back from a race a cause is looked for.
_NEAR = 2_000


class _Side(NamedTuple):
    site: Site
    region: Region
    address: int
    writes: bool
    core: int


def kind_of(first_writes: bool, second_writes: bool) -> str:
    return "war" if not first_writes else "waw" if second_writes else "raw"


# The kinds that are no certain fault, with the reason.
_DOUBTS = {
    "data_branch": ", if the indices in tile data pick those bytes",
    "scalar_cache": "; whether dcci with no dsb is enough is not documented",
}
_FLUSH = "dcci on its line, then dsb(DSB_DDR)"
_CACHE_CAUSES = {
    Lack.FLUSH: ("missing_dcci", "after the store at {a}, add " + _FLUSH),
    Lack.DSB: ("missing_dsb", "add dsb(DSB_DDR) after the dcci that follows {a}"),
    Lack.INVALIDATE: (
        "stale_cache",
        "add dcci on the line just before {b}, after any wait for {a}",
    ),
}


class RaceReporter:
    def __init__(self, trials: Trials, findings: Findings, destroyed: set[frozenset[int]]) -> None:
        """`destroyed` holds the pairs of tiles of which one overwrites the other's live data."""
        self.trials, self.tables, self.findings = trials, trials.tables, findings
        self.manifest, self.destroyed = trials.tables.manifest, destroyed
        self._losses = cache(lambda group: trials.losses(without(group), {}, roughly=True))
        self._one_address: set[Region] = set()

    def report(self, races: Iterable[tuple[Analysis, Race]]) -> None:
        sided = [
            (a, race, self._side(a, race.first), self._side(a, race.second)) for a, race in races
        ]
        # A shared cache line is news only where the two ops share no bytes.
        direct = {
            frozenset((a.site.place, b.site.place))
            for _, _, a, b in sided
            if not (a.region.line or b.region.line)
        }
        for analysis, race, first, second in sided:
            key: object = first.site.place, second.site.place
            by_line, apart = first.region.line or second.region.line, first.core != second.core
            both = frozenset((first.site.place, second.site.place))
            if by_line and both in direct:
                continue
            kind = kind_of(first.writes, second.writes)
            indexed = (first.site.indexed or second.site.indexed) and first.region.space == "gm"
            # With stand-ins for tile data, one store may seem to hit the same bytes on each trip.
            guessed = analysis.run.launch.unsure and first.site == second.site
            guessed &= first.region.space == "gm" and first.writes and second.writes
            if guessed or (indexed and (apart or race.lack != Lack.ORDER)):
                kind = "data_branch"
            elif race.lack == Lack.DSB:
                kind = "scalar_cache"
            if self.findings.wants(kind, key := both if apart else key, race.count):
                self.findings.add(key, self._finding(kind, analysis, race, first, second))

    def _side(self, analysis: Analysis, access: Access) -> _Side:
        tables, region = (
            self.tables,
            self.manifest.regions[self.tables.operand_region[access.operand]],
        )
        writes = bool(tables.operand_mode[access.operand] != READ) or region.line
        site = self.manifest.sites[tables.operand_site[access.operand]]
        return _Side(site, region, access.address, writes, analysis.run.core_at(access.instruction))

    def _finding(
        self, kind: str, analysis: Analysis, race: Race, first: _Side, second: _Side
    ) -> SyncFinding:
        run, apart = analysis.run, first.core != second.core
        start, end = shared_bytes(first.region, first.address, second.region, second.address)
        origin = 0 if first.region.placed else min(first.address, second.address)
        span = Bytes(
            space=first.region.space,
            buffer=first.region.buffer or None,
            start=start - origin,
            end=end - origin,
        )
        a, b = (
            locate_instruction(self.manifest, run, n.instruction) for n in (race.first, race.second)
        )
        cause, fix = self._cause(analysis, race, first, second, a, b)
        verb = "overwrite" if second.writes else "read"
        where = span if first.region.placed else f"bytes {span.start} to {span.end} of its tile"
        one, other = (f"{n.op} on {n.pipe}{f' of {n.core}' * apart} ({n})" for n in (a, b))
        message = (
            f"{other} may {verb} {where} before {one} has {'written' if first.writes else 'read'} "
            "it"
        )
        if cause == "shared_cache_line":
            message = (
                f"{one} and {other} store into one cache line, at {where}; a line is written back "
                "whole"
            )
        elif race.lack in (Lack.FLUSH, Lack.DSB):
            message = (
                f"{other} may {verb} {where} while the store by {one} is still in the data cache"
            )
        elif race.lack == Lack.INVALIDATE:
            message = f"{other} may use a cached copy of {where} from before {one} wrote it"
        message += _DOUBTS.get(kind, "")
        tiles = [tile_span(self.manifest, side.region, side.address) for side in (first, second)]
        return SyncFinding(
            kind=kind,
            severity="incomplete" if kind in _DOUBTS else "fault",
            message=message,
            fix=fix,
            cause=cause,
            locations=[a, b],
            pipes=[pipe for pipe in (a.pipe, b.pipe) if pipe],
            same_pipe=a.pipe == b.pipe and not apart,
            bytes=span,
            tiles=tiles if cause == "aliased_buffers" else [],
            cores=[a.core or "", b.core or ""] if apart else [],
            count=race.count,
            **setting_of(run, race.second.instruction),
        )

    def _cause(
        self, analysis: Analysis, race: Race, first: _Side, second: _Side, a: Location, b: Location
    ) -> tuple[str, str]:
        if first.region.line or second.region.line:
            return "shared_cache_line", (
                f"give each its own line of {CACHE_LINE} bytes, or order them with {_FLUSH} "
                "in between"
            )
        if race.lack != Lack.ORDER:
            cause, fix = _CACHE_CAUSES[race.lack]
            return cause, fix.format(a=a, b=b)
        flush = f"; before that, add {_FLUSH}" if race.unflushed else ""
        if first.core == second.core:
            cause, fix = self._local_cause(analysis, race, first, second, a, b)
            return cause, fix + flush
        if first.writes and second.writes and first.site.place == second.site.place:
            return (
                "same_bytes",
                "give each core its own bytes, by its block index and its subblock id",
            )
        pipe = "MTE3" if a.pipe == "S" else a.pipe
        return (
            "missing_signal",
            f"signal from {pipe} on {a.core} after {a}, and wait on {b.core} before {b}{flush}",
        )

    def _local_cause(
        self, analysis: Analysis, race: Race, first: _Side, second: _Side, a: Location, b: Location
    ) -> tuple[str, str]:
        source, to = first.site.pipe, second.site.pipe
        order = (
            f"add set_flag(PIPE_{source}, PIPE_{to}, id) after {a} and its wait_flag before {b}"
            if source != to
            else f"add pipe_barrier(PIPE_{to}) before {b}"
        )
        local = first.region.space != "gm" and first.region.placed
        one, other = (
            tile_span(self.manifest, side.region, side.address) for side in (first, second)
        )
        overlap = f"{one} and {other} overlap; give each its own bytes"
        if local and frozenset((first.region.tile, second.region.tile)) in self.destroyed:
            return "aliased_buffers", overlap
        if source != to and (wrong := self._wrong_flag(analysis, race, first.site, second.site)):
            return "wrong_pair", (
                f"the flag at {locate_site(self.manifest, wrong)} names {flag_name(wrong)}, "
                f"pipes that need no order there; make it {source}→{to}"
            )
        if local:
            known = first.region.tile and second.region.tile
            if (known and first.region.tile != second.region.tile) or self._overlap_askew(
                first, second
            ):
                return "aliased_buffers", f"{overlap}, or {order}"
            if self._guarded_as_two_slots(analysis, race, second.site):
                self._one_address.add(first.region)
            if first.region in self._one_address:
                return "aliased_buffers", (
                    f"two slots of {one} have their own event ids and the same address; "
                    "give each its own bytes"
                )
        if source == to:
            return "missing_barrier", order
        if a.file == b.file and not a.callers and not b.callers and b.line < a.line:
            order += "; prime the flag before the loop and drain it after"
        return "missing_sync", order

    @staticmethod
    def _overlap_askew(first: _Side, second: _Side) -> bool:
        """Two slots of one size that start apart; a part of a tile is not a second slot."""
        return first.address != second.address and first.region == second.region

    def _sets_between(self, analysis: Analysis, race: Race) -> list[tuple[int, Site]]:
        end = race.second.instruction
        start = max(race.first.instruction, end - _NEAR)
        sites = analysis.run.sites[start:end]
        at = np.flatnonzero(self.tables.action[sites] == Action.SIGNAL)
        found = ((start + int(n), self.manifest.sites[sites[n]]) for n in at)
        return [(index, site) for index, site in found if site.kind == "set" and not site.implicit]

    def _wrong_flag(self, analysis: Analysis, race: Race, first: Site, second: Site) -> Site | None:
        """A flag between the two that shares a pipe with them and whose own pair needs none."""
        pipes, sets = {first.pipe, second.pipe}, self._sets_between(analysis, race)
        if any((site.pipe, site.peer) == (first.pipe, second.pipe) for _, site in sets):
            return None
        suspects = [
            (len(pipes & {site.pipe, site.peer}), index, site)
            for index, site in sets
            if index < analysis.pairing.partner[index] < race.second.instruction
        ]
        for shared, index, site in sorted(suspects, key=lambda s: s[:2], reverse=True)[:8]:
            group = self.trials.group_of[int(analysis.run.sites[index])]
            _, source, to = self.tables.steps[analysis.run.sites[index]]
            lost = self._losses(group) if shared else None
            if lost is not None and (source % LANES, to % LANES) not in lost:
                return site
        return None

    def _guarded_as_two_slots(self, analysis: Analysis, race: Race, b: Site) -> bool:
        """Whether the later op's own guard is the right flag with the other slot's id."""
        sites, ids, end = analysis.run.sites, analysis.run.ids, race.second.instruction
        for index in range(end - 1, max(race.first.instruction, end - _NEAR), -1):
            wait = self.manifest.sites[sites[index]]
            if wait.kind == "wait" and wait.peer == b.pipe:
                near = slice(max(0, index - _NEAR), index + _NEAR)
                others = (sites[near] == sites[index]) & (ids[near] != ids[index])
                stale = analysis.pairing.partner[index] < race.first.instruction
                return stale and bool(others.any())
        return False
