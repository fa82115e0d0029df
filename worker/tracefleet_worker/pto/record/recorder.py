"""Builds a trace from the instructions that either kind of kernel executes."""

from array import array
from collections.abc import Sequence
from hashlib import blake2b
from typing import NamedTuple

import numpy as np

from tracefleet_shared.errors import InputError
from tracefleet_worker.pto import trace
from tracefleet_worker.pto.machine import Arch, Core, Pipe
from tracefleet_worker.pto.record.plans import Plan, Planner
from tracefleet_worker.pto.record.tables import Tables, clip
from tracefleet_worker.pto.request import LimitError
from tracefleet_worker.pto.trace import Execution, Kind, Launch, Site


class Recorded(NamedTuple):
    """A finished execution."""

    number: int
    instructions: int
    # The distinct sites that ran.
    sites: list[Site]
    unsure: bool


class _Stored(NamedTuple):
    execution: Execution
    words: slice
    addresses: slice


class Recorder:
    def __init__(self, kernel: str, arch: Arch) -> None:
        self.kernel, self.arch = kernel, arch
        self.tables = Tables()
        self.plan = Planner(self.tables, arch)
        self.notes: dict[str, None] = {}
        # See Manifest.partial.
        self.partial = False
        # The current execution may sync with other cores in a way that the trace does not show.
        self.unsure = False
        self._stored: list[_Stored] = []
        self._numbers: dict[bytes, int] = {}
        self._launches: dict[object, Launch] = {}
        self._words = array("i")
        self._addresses = array("q")
        self._start = (0, 0)

    def note(self, text: str) -> None:
        self.notes[text] = None

    def sync_site(
        self,
        kind: Kind,
        place: int,
        pipe: Pipe | None,
        peer: Pipe | None = None,
        wrapped: bool = False,
    ) -> int:
        name = {"set": "set_flag", "wait": "wait_flag"}.get(kind, kind)
        site = Site(kind=kind, name=name, place=place, pipe=pipe, peer=peer, wrapped=wrapped)
        return self.tables.sites.add(site)

    def sync(self, site: int, ident: int = 0) -> None:
        if not -(1 << 31) <= ident < 1 << 31:
            ident = (1 << 31) - 1 if ident > 0 else -(1 << 31)
        self._words.extend((site, ident))

    def op(self, plan: Plan, addresses: Sequence[int] = (), indices: Sequence[int] = ()) -> None:
        words, operands, window, unsure = plan
        self.unsure |= unsure
        if window and len(indices) >= 2:
            addresses = list(addresses)
            addresses[window[0]] += window[1].offset(indices[-2], indices[-1])
        self._words.extend(words)
        for number, shift, mask in operands:
            address = (addresses[number] + shift) & mask
            if not -trace.MAX_ADDRESS <= address < trace.MAX_ADDRESS:
                raise InputError(f"address {address:#x} lies outside any memory")
            self._addresses.append(address)

    def check_limits(self, more: int = 0) -> None:
        if len(self._words) // 2 + more > trace.MAX_INSTRUCTIONS:
            raise LimitError.of(trace.MAX_INSTRUCTIONS, "operations (tile ops and sync)")
        if len(self._addresses) > trace.MAX_OPERANDS:
            raise LimitError.of(trace.MAX_OPERANDS, "operands")

    def abandon(self) -> None:
        """Discard the current execution."""
        del self._words[self._start[0] :]
        del self._addresses[self._start[1] :]
        self.unsure = False

    def finish(self, entry: str, core: Core, inputs: dict[str, str]) -> Recorded:
        """End the current execution. One that repeats an earlier one is stored once."""
        self.check_limits()
        words = slice(self._start[0], len(self._words))
        addresses = slice(self._start[1], len(self._addresses))
        digest = blake2b(core.encode())
        digest.update(memoryview(self._words)[words])
        digest.update(memoryview(self._addresses)[addresses])
        number = self._numbers.setdefault(digest.digest(), len(self._stored))
        used = np.flatnonzero(np.bincount(np.frombuffer(self._words, np.int32)[words][::2]))
        sites = [self.tables.sites.rows[site] for site in used.tolist()]
        recorded = Recorded(number, (words.stop - words.start) // 2, sites, self.unsure)
        if number == len(self._stored):
            execution = Execution(
                entry=clip(entry),
                core=core,
                inputs=clipped(inputs),
                instructions=recorded.instructions,
            )
            self._stored.append(_Stored(execution, words, addresses))
            self._start = words.stop, addresses.stop
        self.abandon()
        return recorded

    def add_launch(self, launch: Launch) -> None:
        key = launch.kind, tuple(launch.members), launch.unsure
        if self._launches.setdefault(key, launch) and len(self._launches) > trace.MAX_EXECUTIONS:
            raise LimitError.of(trace.MAX_EXECUTIONS, "distinct launches")

    def trace(self) -> trace.Trace:
        """The launches, and those executions that are part of one."""
        tables, launches = self.tables, list(self._launches.values())
        if any(not region.placed for region in tables.regions.rows):
            self.note("Tiles with no address got storage of their own: reuse was not checked.")
        used = sorted({member.execution for launch in launches for member in launch.members})
        if len(used) > trace.MAX_EXECUTIONS:
            raise LimitError.of(trace.MAX_EXECUTIONS, "distinct executions")
        numbers, stored = (
            {old: new for new, old in enumerate(used)},
            [self._stored[n] for n in used],
        )
        for launch in launches:
            launch.members = [m._replace(execution=numbers[m.execution]) for m in launch.members]
        manifest = trace.Manifest(
            schema_version=2 if any(site.channel for site in tables.sites.rows) else 1,
            revision=trace.REVISION,
            kernel=clip(self.kernel),
            arch=self.arch,
            lines=tables.lines.rows,
            places=tables.places.rows,
            regions=tables.regions.rows,
            sites=tables.sites.rows,
            gaps=tables.gaps.rows,
            executions=[each.execution for each in stored],
            launches=launches,
            partial=self.partial,
            notes=[note[:1000] for note in self.notes][:100],
        )
        words = np.frombuffer(self._words, np.int32)
        addresses = np.frombuffer(self._addresses, np.int64)
        if len(stored) < len(self._stored):
            words = np.concatenate([words[each.words] for each in stored])
            addresses = np.concatenate([addresses[each.addresses] for each in stored])
        sites, ids = words.reshape(-1, 2).T
        return trace.Trace(manifest, sites.astype(np.uint16), ids, addresses)


def clipped(inputs: dict[str, str]) -> dict[str, str]:
    return {clip(name): clip(value) for name, value in list(inputs.items())[:250]}
