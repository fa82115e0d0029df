"""A manifest's tables as arrays, and the limits on the checker's work."""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from tracefleet_shared.errors import InputError
from tracefleet_worker.pto.machine import PIPES, Space
from tracefleet_worker.pto.memory_budget import MemoryBudget
from tracefleet_worker.pto.trace import Ints, Longs, Manifest, Mode, Sites

MAX_OVERLAPS = 100_000_000

SCALAR = PIPES.index("S")
# Each core has a lane for each pipe, and one more for what its scalar unit has made visible.
SCALAR_WRITES = len(PIPES)
LANES = len(PIPES) + 1
READ, WRITE, ADD = MODES = range(3)
_MODE: dict[Mode, int] = {"read": READ, "write": WRITE, "scratch": WRITE, "add": ADD}


class Action(IntEnum):
    OP = 0
    SIGNAL = 1
    AWAIT = 2
    # A signal to other cores, and a wait for one.
    SEND = 3
    RECEIVE = 4
    BARRIER = 5
    BARRIER_ALL = 6
    SKIP = 7
    # Only in trials: a set followed at once by its wait.
    EVENT = 8


class Step(NamedTuple):
    """What a site does, on which lane's queue, and the other lane that it concerns."""

    action: Action
    pipe: int = SCALAR
    other: int = SCALAR


class Memory(NamedTuple):
    space: Space
    buffer: str
    placed: bool
    core: int


class Budget:
    """Bounds the work that a trace can cause, the same on every machine."""

    def __init__(self, units: int, what: str) -> None:
        self.left, self._units, self._what = units, units, what

    def affords(self, units: int) -> bool:
        if units > self.left:
            return False
        self.left -= units
        return True

    def spend(self, units: int) -> None:
        if not self.affords(units):
            raise InputError(
                f"the trace passes the limit of {self._units:,} {self._what}; "
                "check the kernel with a smaller size"
            )


class Work(Budget):
    """The limits for checking one trace: time, counted in overlaps, and memory."""

    def __init__(self, memory: MemoryBudget | None = None) -> None:
        super().__init__(MAX_OVERLAPS, "overlaps between operands")
        self.memory = memory or MemoryBudget()


class Accesses(NamedTuple):
    """An execution's operands, in program order."""

    instruction: Ints
    # A row of the tables' operand_* arrays.
    operand: Ints
    address: Longs

    def at(self, number: int) -> "Access":
        return Access(*(int(column[number]) for column in self))


class Access(NamedTuple):
    instruction: int
    operand: int
    address: int


class Tables:
    def __init__(
        self, manifest: Manifest, site_core: Sequence[int] = (), region_core: Sequence[int] = ()
    ) -> None:
        """The cores are numbers within a launch; by default all is on the first."""
        self.manifest = manifest
        self.steps = []
        for site, core in zip(manifest.sites, site_core or [0] * len(manifest.sites), strict=True):
            pipe, peer = (LANES * core + PIPES.index(n or "S") for n in (site.pipe, site.peer))
            self.steps.append(
                Step(Action.SKIP, pipe)
                if site.sometimes
                else {
                    "signal": Step(Action.SEND, pipe),
                    "await": Step(Action.RECEIVE, pipe),
                    "op": Step(Action.OP, pipe),
                    "set": Step(Action.SIGNAL, pipe, peer),
                    "wait": Step(Action.AWAIT, peer, pipe),
                    "rls_buf": Step(Action.SIGNAL, pipe, pipe),
                    "get_buf": Step(Action.AWAIT, pipe, pipe),
                    "barrier": Step(Action.BARRIER if site.pipe else Action.BARRIER_ALL, pipe),
                }[site.kind]
            )
        self.action = np.array([step.action for step in self.steps], np.int8)
        self.lane = np.array([step.pipe for step in self.steps], np.int16)
        self.pipe = (self.lane % LANES).astype(np.int8)
        self.cached = np.array([site.cached for site in manifest.sites], np.bool_)
        self.counts = np.array([len(site.operands) for site in manifest.sites], np.int8)
        self.first_operand = (np.cumsum(self.counts) - self.counts).astype(np.int32)

        operands = [operand for site in manifest.sites for operand in site.operands]
        self.operand_site = np.repeat(np.arange(len(self.counts), dtype=np.int32), self.counts)
        self.operand_region = np.array([region for region, _ in operands], np.int32)
        self.operand_mode = np.array([_MODE[mode] for _, mode in operands], np.int8)
        self.operand_is_scratch = [mode == "scratch" for _, mode in operands]
        self.operand_pipe = self.pipe[self.operand_site]
        self.operand_lane = self.lane[self.operand_site]
        lines = np.array([region.line for region in manifest.regions], np.bool_)
        self.operand_is_line = lines[self.operand_region]
        written = (self.operand_mode != READ) | self.operand_is_line
        # The entry of a clock that tells whether the access is over.
        self.operand_entry = self.operand_lane + SCALAR_WRITES * (
            written & (self.operand_pipe == SCALAR)
        )

        numbers: dict[Memory, int] = {}
        owners = zip(manifest.regions, region_core or [0] * len(manifest.regions), strict=True)
        memories = [Memory(r.space, r.buffer, r.placed, core) for r, core in owners]
        of_region = [numbers.setdefault(memory, len(numbers)) for memory in memories]
        self.memories = list(numbers)
        self.region_memory = np.array(of_region, np.int32)
        self.operand_memory = self.region_memory[self.operand_region]
        self.operand_in_gm = np.array([m.space == "gm" for m in memories], np.bool_)[
            self.operand_region
        ]
        self.region_extent = np.array([region.extent for region in manifest.regions], np.int64)

    def accesses(self, sites: Sites, addresses: Longs) -> Accesses:
        counts = self.counts[sites]
        having = np.flatnonzero(counts).astype(np.int32)
        counts = counts[having]
        starts = np.cumsum(counts, dtype=np.int32) - counts
        operand = np.repeat(self.first_operand[sites[having]] - starts, counts)
        operand += np.arange(len(operand), dtype=np.int32)
        return Accesses(np.repeat(having, counts), operand, addresses)
