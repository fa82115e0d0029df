"""Turns a race into a finding: its kind, its bytes, its likely cause and the fix."""

from functools import cache
from typing import NamedTuple

import numpy as np

from tracefleet_worker.pto.check.analysis import Analysis, Race
from tracefleet_worker.pto.check.cells import shared_bytes
from tracefleet_worker.pto.check.findings import (
    Bytes,
    Findings,
    SyncFinding,
    flag_name,
    locate_site,
    setting_of,
)
from tracefleet_worker.pto.check.tables import READ, Action
from tracefleet_worker.pto.check.trials import Trials, without
from tracefleet_worker.pto.trace import Region, Site

# How many instructions back from a race a cause is looked for.
_NEAR = 2_000


class _Side(NamedTuple):
    site: Site
    region: Region
    address: int
    writes: bool


def kind_of(first_writes: bool, second_writes: bool) -> str:
    return "war" if not first_writes else "waw" if second_writes else "raw"


class RaceReporter:
    def __init__(self, trials: Trials, findings: Findings) -> None:
        self.trials, self.tables, self.findings = trials, trials.tables, findings
        self.manifest = trials.tables.manifest
        self._losses = cache(lambda group: trials.losses(without(group), {}, roughly=True))
        self._one_address: set[Region] = set()

    def report(self, analysis: Analysis, race: Race) -> None:
        tables, manifest = self.tables, self.manifest
        first, second = (
            _Side(
                manifest.sites[tables.operand_site[access.operand]],
                manifest.regions[tables.operand_region[access.operand]],
                access.address,
                tables.operand_mode[access.operand] != READ,
            )
            for access in (race.first, race.second)
        )
        kind = kind_of(first.writes, second.writes)
        key = first.site.place, second.site.place
        if self.findings.wants(kind, key, race.count):
            self.findings.add(key, self._finding(kind, analysis, race, first, second))

    def _finding(
        self, kind: str, analysis: Analysis, race: Race, first: _Side, second: _Side
    ) -> SyncFinding:
        start, end = shared_bytes(first.region, first.address, second.region, second.address)
        origin = 0 if first.region.placed else min(first.address, second.address)
        span = Bytes(
            space=first.region.space,
            buffer=first.region.buffer or None,
            start=start - origin,
            end=end - origin,
        )
        a, b = (locate_site(self.manifest, side.site) for side in (first, second))
        cause, fix = self._cause(analysis, race, first, second)
        verb = "overwrite" if second.writes else "read"
        where = span if first.region.placed else f"bytes {span.start} to {span.end} of its tile"
        return SyncFinding(
            kind=kind,
            severity="fault",
            message=f"{b.op} on {b.pipe} ({b}) may {verb} {where} before {a.op} on {a.pipe} "
            f"({a}) has {'written' if first.writes else 'read'} it",
            fix=fix,
            cause=cause,
            locations=[a, b],
            pipes=[pipe for pipe in (a.pipe, b.pipe) if pipe],
            same_pipe=a.pipe == b.pipe,
            bytes=span,
            count=race.count,
            **setting_of(analysis.stream.execution),
        )

    def _cause(
        self, analysis: Analysis, race: Race, first: _Side, second: _Side
    ) -> tuple[str, str]:
        source, to = first.site.pipe, second.site.pipe
        a, b = (locate_site(self.manifest, side.site) for side in (first, second))
        order = (
            f"add set_flag(PIPE_{source}, PIPE_{to}, id) after {a} and its wait_flag before {b}"
            if source != to
            else f"add pipe_barrier(PIPE_{to}) before {b}"
        )
        if source != to and (wrong := self._wrong_flag(analysis, race, first.site, second.site)):
            return "wrong_pair", (
                f"the flag at {locate_site(self.manifest, wrong)} names {flag_name(wrong)}, "
                f"pipes that need no order there; make it {source}→{to}"
            )
        if first.region.space != "gm" and first.region.placed:
            if first.region.tile != second.region.tile or self._overlap_askew(first, second):
                return "aliased_buffers", (
                    f"two tiles or buffer slots overlap, at {first.address:#x} and "
                    f"{second.address:#x}; give each its own bytes, or {order}"
                )
            if self._guarded_as_two_slots(analysis, race, second.site):
                self._one_address.add(first.region)
            if first.region in self._one_address:
                return "aliased_buffers", (
                    f"two buffer slots have their own event ids and the same address, "
                    f"{first.address:#x}; give each its own bytes"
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
        sites = analysis.stream.sites[start:end]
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
            group = self.trials.group_of[int(analysis.stream.sites[index])]
            _, source, to = self.tables.steps[analysis.stream.sites[index]]
            lost = self._losses(group) if shared else None
            if lost is not None and (source, to) not in lost:
                return site
        return None

    def _guarded_as_two_slots(self, analysis: Analysis, race: Race, b: Site) -> bool:
        """Whether the later op's own guard is the right flag with the other slot's id."""
        sites, ids, end = analysis.stream.sites, analysis.stream.ids, race.second.instruction
        for index in range(end - 1, max(race.first.instruction, end - _NEAR), -1):
            wait = self.manifest.sites[sites[index]]
            if wait.kind == "wait" and wait.peer == b.pipe:
                near = slice(max(0, index - _NEAR), index + _NEAR)
                others = (sites[near] == sites[index]) & (ids[near] != ids[index])
                stale = analysis.pairing.partner[index] < race.first.instruction
                return stale and bool(others.any())
        return False
