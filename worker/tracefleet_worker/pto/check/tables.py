"""A manifest's tables as arrays, and the limits on the checker's work."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from tracefleet_shared.errors import InputError
from tracefleet_worker.pto.machine import PIPES, Space
from tracefleet_worker.pto.memory_budget import MemoryBudget
from tracefleet_worker.pto.trace import Ints, Longs, Manifest, Mode, Stream

MAX_OVERLAPS = 100_000_000

SCALAR = PIPES.index("S")
READ, WRITE, ADD = MODES = range(3)
_MODE: dict[Mode, int] = {"read": READ, "write": WRITE, "scratch": WRITE, "add": ADD}


class Action(IntEnum):
    OP = 0
    SIGNAL = 1
    AWAIT = 2
    BARRIER = 3
    BARRIER_ALL = 4
    # Only in trials: an instruction taken out, and a set followed at once by its wait.
    SKIP = 5
    EVENT = 6


class Step(NamedTuple):
    """What a site does, on which pipe's queue, and the other pipe that it concerns."""

    action: Action
    pipe: int = SCALAR
    other: int = SCALAR


class Memory(NamedTuple):
    space: Space
    buffer: str
    placed: bool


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


class Tables:
    def __init__(self, manifest: Manifest) -> None:
        self.manifest = manifest
        self.steps = []
        for site in manifest.sites:
            pipe, peer = (PIPES.index(name or "S") for name in (site.pipe, site.peer))
            self.steps.append(
                {
                    "op": Step(Action.OP, pipe),
                    "set": Step(Action.SIGNAL, pipe, peer),
                    "wait": Step(Action.AWAIT, peer, pipe),
                    "rls_buf": Step(Action.SIGNAL, pipe, pipe),
                    "get_buf": Step(Action.AWAIT, pipe, pipe),
                    "barrier": Step(Action.BARRIER if site.pipe else Action.BARRIER_ALL, pipe),
                }[site.kind]
            )
        self.action = np.array([step.action for step in self.steps], np.int8)
        self.pipe = np.array([step.pipe for step in self.steps], np.int8)
        self.counts = np.array([len(site.operands) for site in manifest.sites], np.int8)
        self.first_operand = (np.cumsum(self.counts) - self.counts).astype(np.int32)

        operands = [operand for site in manifest.sites for operand in site.operands]
        self.operand_site = np.repeat(np.arange(len(self.counts), dtype=np.int32), self.counts)
        self.operand_region = np.array([region for region, _ in operands], np.int32)
        self.operand_mode = np.array([_MODE[mode] for _, mode in operands], np.int8)
        self.operand_is_scratch = [mode == "scratch" for _, mode in operands]
        self.operand_pipe = self.pipe[self.operand_site]

        numbers: dict[Memory, int] = {}
        memories = [Memory(r.space, r.buffer, r.placed) for r in manifest.regions]
        of_region = [numbers.setdefault(memory, len(numbers)) for memory in memories]
        self.memories = list(numbers)
        self.region_memory = np.array(of_region, np.int32)
        self.operand_memory = self.region_memory[self.operand_region]
        self.region_extent = np.array([region.extent for region in manifest.regions], np.int64)

    def accesses(self, stream: Stream) -> Accesses:
        counts = self.counts[stream.sites]
        having = np.flatnonzero(counts).astype(np.int32)
        counts = counts[having]
        starts = np.cumsum(counts, dtype=np.int32) - counts
        operand = np.repeat(self.first_operand[stream.sites[having]] - starts, counts)
        operand += np.arange(len(operand), dtype=np.int32)
        return Accesses(np.repeat(having, counts), operand, stream.addresses)
