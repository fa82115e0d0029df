"""Turns a trace's call chains into stacks of places in modules."""

from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

import numpy as np

from tracefleet_worker.perf_file.chains import EVENT_SHIFT, STATE_SHIFT, ChainCounter, Chains
from tracefleet_worker.perf_file.data import read_data
from tracefleet_worker.perf_file.header import Event, read_header
from tracefleet_worker.perf_file.mappings import KERNEL, UNMAPPED, AddressSpaces, Module
from tracefleet_worker.perf_file.records import Numbers
from tracefleet_worker.perf_file.timeline import (
    KERNEL_MODE,
    MODE,
    USER_MODE,
    Timeline,
    read_timeline,
)

# Gives a number to an offset in a module.
Identify = Callable[[Module, int], int]
# Takes an event, a stack of those numbers from the root down, its samples and its weight.
Receive = Callable[[Event, tuple[int, ...], int, int], None]

# Words from here up are no addresses: they tell whose frames follow.
_MARKERS = (1 << 64) - 4095
_IN_KERNEL, _IN_USER = (1 << 64) - 128, (1 << 64) - 512
# How many words of chains are looked up together.
_STEP = 1 << 18


def hits(path: Path) -> dict[Module, set[int]]:
    """The offsets that need a name, in every module that any frame lies in.

    They are file offsets for "file" and "vdso", and addresses for "kernel" and "jit". Return
    addresses are lowered by one, into their call. A DamagedError says why the trace cannot be read.
    """
    found: dict[Module, set[int]] = {}

    def note(module: Module, offset: int) -> int:
        if module.kind != "other":
            found.setdefault(module, set()).add(offset)
        return 0

    read_stacks(path, note, lambda *_: None)
    return found


def read_stacks(
    path: Path, identify: Identify, receive: Receive, *, launcher: int | None = None
) -> None:
    """Hand every sample to `receive`, most of the equal ones together.

    The samples that the process `launcher` has before its first exec are left out.
    """
    timeline = read_timeline(path)
    with path.open("rb") as file:
        header = read_header(file)
        resolver = _Resolver(header.events, timeline, identify, receive)
        counter = ChainCounter(header, timeline, resolver.resolve, launcher)
        read_data(file, header, counter.add)
    counter.flush()


class _Resolver:
    def __init__(
        self, events: list[Event], timeline: Timeline, identify: Identify, receive: Receive
    ) -> None:
        self._changes, self._identify, self._receive = timeline.changes, identify, receive
        self._events = events
        self._spaces, self._applied = AddressSpaces(), 0

    def resolve(self, chains: Chains) -> None:
        # Mappings are replayed forwards, so chains are taken in the order of their states.
        self._spaces, self._applied = AddressSpaces(), 0
        packed = list(chains)
        heads = np.frombuffer(b"".join([chain[:8] for chain in packed]), np.uint64)
        order = np.argsort(heads >> STATE_SHIFT, kind="stable")
        sizes = np.fromiter(map(len, packed), np.int64)[order] // 8
        for step in np.split(order, np.flatnonzero(np.diff(np.cumsum(sizes) // _STEP)) + 1):
            some = [packed[place] for place in step.tolist()]
            events = (heads[step] % (1 << STATE_SHIFT) >> EVENT_SHIFT).tolist()
            for chain, event, frames in zip(some, events, self._stacks(some), strict=True):
                self._receive(self._events[event], frames, *chains[chain])

    def _stacks(self, chains: list[bytes]) -> list[tuple[int, ...]]:
        if not chains:
            return []
        addresses, modes, states, depths = _frames(chains)
        distinct, which = _numbered(addresses)
        # Only in user space does an address depend on the process and the moment.
        states[modes != USER_MODE] = 0
        keys, which = _numbered(states << 35 | modes << 32 | which.view("u8"))
        columns = keys >> 35, keys >> 32 & MODE, distinct[keys & 0xFFFF_FFFF]
        places = map(self._locate, *(column.tolist() for column in columns))
        # As objects, equal numbers share their memory.
        numbers = np.array([self._identify(*place) for place in places], object)
        frames = tuple(numbers[which[::-1]].tolist())
        ends = (len(frames) - np.cumsum(depths)).tolist()
        return [frames[start:end] for end, start in pairwise([len(frames), *ends])]

    def _locate(self, state: int, mode: int, address: int) -> tuple[Module, int]:
        if mode == KERNEL_MODE:
            return KERNEL, address
        if not state:
            return UNMAPPED, 0
        while self._applied < state:
            self._spaces.apply(self._changes[self._applied])
            self._applied += 1
        return self._spaces.locate(self._changes[state - 1].pid, address)


def _numbered(values: Numbers) -> tuple[Numbers, Numbers]:
    """The distinct values, and each value's place among them. With few, a search beats a sort."""
    distinct = np.unique(values)
    return distinct, distinct.searchsorted(values)


def _frames(chains: list[bytes]) -> tuple[Numbers, Numbers, Numbers, Numbers]:
    """The address, mode and state of every frame, leaves first, and the depth of each chain."""
    words = np.frombuffer(b"".join(chains), np.uint64)
    sizes = np.fromiter(map(len, chains), np.int64) // 8
    heads = np.cumsum(sizes) - sizes
    # A head serves as the marker of the sampled address.
    is_marker = words >= _MARKERS
    is_marker[heads], is_marker[heads + 1] = True, False
    markers, places = np.flatnonzero(is_marker), np.flatnonzero(~is_marker)
    modes = (words[markers] == _IN_KERNEL) * KERNEL_MODE + (words[markers] == _IN_USER) * USER_MODE
    modes[markers.searchsorted(heads)] = words[heads] & MODE
    modes = modes.astype(np.uint64).repeat(np.diff(markers, append=len(words)) - 1)
    addresses, leaves = words[places], places.searchsorted(heads)
    depths = np.diff(leaves, append=len(places))
    firsts = leaves[depths > 1] + 1
    # The chain repeats the sampled address, or under precise sampling one just after it.
    repeats = (modes[firsts] == modes[firsts - 1]) | (addresses[firsts] == addresses[firsts - 1])
    depths[depths > 1] -= repeats
    # A call can be the last instruction of its function, so a return address is lowered into it.
    returns = ~is_marker[places - 1]
    returns[firsts] = False
    addresses, modes = (np.delete(c, firsts[repeats]) for c in (addresses - returns, modes))
    return addresses, modes, (words[heads] >> STATE_SHIFT).repeat(depths), depths
