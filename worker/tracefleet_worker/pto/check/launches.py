"""Joins the executions of each launch into one stream, in which every core has its own sites."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tracefleet_worker.pto.check.tables import Tables, Work
from tracefleet_worker.pto.machine import Core, Space
from tracefleet_worker.pto.trace import (
    Execution,
    Ids,
    Launch,
    Longs,
    Member,
    Region,
    Sites,
    Stream,
    Trace,
)

_COPY_BYTES = 2_000


class CoreRun(NamedTuple):
    """One core's part of a run."""

    kind: Core
    block: int
    subblock: int
    start: int
    end: int
    execution: Execution


class Run(NamedTuple):
    """The instructions of a launch: those of each core in program order, one core after another."""

    launch: Launch
    cores: list[CoreRun]
    sites: Sites
    ids: Ids
    addresses: Longs

    def core_at(self, index: int) -> int:
        return next(number for number, core in enumerate(self.cores) if index < core.end)

    def label(self, number: int) -> str:
        """The name of a core, such as `block 0 vector 1`; empty if the run has no other."""
        kind, block, subblock = self.cores[number][:3]
        words = [f"block {block}"] if self.launch.blocks > 1 else []
        words += [kind] if kind != "any" else ["core"] * (not words)
        words += [str(subblock)] if self.launch.kind == "mixed" and kind != "cube" else []
        return " ".join(words) if len(self.cores) > 1 else ""


class _Seat(NamedTuple):
    """A core's number in its launch, and the numbers of the cores whose memory it can write."""

    core: int
    cube: int | None = None
    vectors: tuple[int | None, int | None] = (None, None)

    def owner(self, region: Region, spaces: set[Space]) -> int:
        """Only a move between a cube core's and a vector core's spaces reaches another core."""
        if region.space == "gm":
            return 0
        other = {"mat": self.cube, "vec": self.vectors[region.subblock]}.get(region.space)
        crosses = "vec" in spaces and not spaces.isdisjoint(("mat", "acc"))
        return other if crosses and other is not None else self.core


class Runs:
    """The runs of a trace, and the tables that they share."""

    def __init__(self, trace: Trace, work: Work) -> None:
        manifest, self._work = trace.manifest, work
        self._streams = list(trace.streams())
        listed = {member.execution for launch in manifest.launches for member in launch.members}
        self._launches = manifest.launches + [
            _alone(number, stream)
            for number, stream in enumerate(self._streams)
            if number not in listed
        ]
        self._on_a5 = manifest.arch == "a5"
        self._sites, self._regions = list(manifest.sites), list(manifest.regions)
        self._site_core, self._region_core = [0] * len(self._sites), [0] * len(self._regions)
        self._site_copies: dict[tuple[int, int, tuple[int, ...]], int] = {}
        self._region_copies: dict[tuple[int, int], int] = {}
        # For an execution in a seat: the sites that it uses, and the copy of each.
        self._copies: dict[tuple[int, _Seat], tuple[Longs, Longs]] = {}
        for launch in self._launches:
            for member, seat in zip(launch.members, self._seats(launch), strict=True):
                if seat != _Seat(0) and (member.execution, seat) not in self._copies:
                    self._copy(member.execution, seat)
        joined = manifest.model_copy(update={"sites": self._sites, "regions": self._regions})
        self.tables = Tables(joined, self._site_core, self._region_core)

    def _seats(self, launch: Launch) -> Iterator[_Seat]:
        numbers = {member[1:]: number for number, member in enumerate(launch.members)}
        for number, (_, kind, block, _) in enumerate(launch.members):
            if self._on_a5 and kind == "cube":
                first, second = (numbers.get(("vector", block, each)) for each in (0, 1))
                yield _Seat(number, vectors=(first, second))
            else:
                cube = numbers.get(("cube", block, 0)) if self._on_a5 and kind == "vector" else None
                yield _Seat(number, cube)

    def _copy(self, execution: int, seat: _Seat) -> None:
        sites = self._streams[execution].sites
        self._work.spend(len(sites) + len(self._sites))
        seen = np.zeros(len(self._sites), np.bool_)
        seen[sites] = True
        used = np.flatnonzero(seen)
        self._work.spend(10 * len(used))
        self._work.memory.keep(16 * len(used) + 500)
        copies = np.array([self._site(number, seat) for number in used.tolist()], np.int64)
        self._copies[execution, seat] = used, copies

    def _site(self, number: int, seat: _Seat) -> int:
        site = self._sites[number]
        regions = [self._regions[region] for region, _ in site.operands]
        owners = tuple(seat.owner(region, {each.space for each in regions}) for region in regions)
        if not seat.core and not any(owners):
            return number
        if (key := (number, seat.core, owners)) not in self._site_copies:
            self._work.memory.keep(_COPY_BYTES + 200 * len(owners))
            self._work.spend(200)
            operands = tuple(
                (self._region(region, owner), mode)
                for (region, mode), owner in zip(site.operands, owners, strict=True)
            )
            self._site_copies[key] = len(self._sites)
            self._sites.append(
                site.model_copy(update={"operands": operands}) if any(owners) else site
            )
            self._site_core.append(seat.core)
        return self._site_copies[key]

    def _region(self, number: int, owner: int) -> int:
        if owner and (number, owner) not in self._region_copies:
            self._region_copies[number, owner] = len(self._regions)
            self._regions.append(self._regions[number])
            self._region_core.append(owner)
        return self._region_copies.get((number, owner), number)

    def __iter__(self) -> Iterator[Run]:
        """A run's addresses count in the memory budget until the next run is asked for."""
        for launch in self._launches:
            streams = [self._streams[member.execution] for member in launch.members]
            cores, start = [], 0
            for (_, kind, block, subblock), stream in zip(launch.members, streams, strict=True):
                end = start + len(stream.sites)
                cores.append(CoreRun(kind, block, subblock, start, end, stream.execution))
                start = end
            self._work.spend(start)
            if len(streams) == 1:
                yield Run(launch, cores, *streams[0][1:])
                continue
            narrow = len(self._sites) <= np.iinfo(np.uint16).max
            self._work.memory.keep((2 + 2 * (not narrow) + streams[0].ids.itemsize) * start)
            with self._work.memory.holding(sum(stream.addresses.nbytes for stream in streams)):
                sites: Sites = np.empty(start, np.uint16 if narrow else np.int32)
                for member, seat, core in zip(
                    launch.members, self._seats(launch), cores, strict=True
                ):
                    renumbered = np.arange(len(self._sites), dtype=sites.dtype)
                    if copied := self._copies.get((member.execution, seat)):
                        renumbered[copied[0]] = copied[1]
                    sites[core.start : core.end] = renumbered[self._streams[member.execution].sites]
                ids = np.concatenate([stream.ids for stream in streams])
                yield Run(launch, cores, sites, ids, np.concatenate([s.addresses for s in streams]))


def _alone(number: int, stream: Stream) -> Launch:
    """The launch of an execution that the trace lists in none, as traces of revision 1 do."""
    execution = stream.execution
    return Launch(
        entry=execution.entry,
        inputs=execution.inputs,
        kind="cube" if execution.core == "cube" else "vector",
        members=[Member(number, execution.core, 0, 0)],
    )
