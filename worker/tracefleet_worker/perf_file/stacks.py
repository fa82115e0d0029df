"""Turns a trace's call chains into stacks of places in modules."""

from collections.abc import Callable
from pathlib import Path

from tracefleet_worker.perf_file.chains import EVENT_SHIFT, STATE_SHIFT, ChainCounter, Chains
from tracefleet_worker.perf_file.data import read_data
from tracefleet_worker.perf_file.header import Event, read_header
from tracefleet_worker.perf_file.mappings import KERNEL, UNMAPPED, AddressSpaces, Module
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
_MODES = {(1 << 64) - 128: KERNEL_MODE, (1 << 64) - 512: USER_MODE}
_CACHE_LIMIT = 1 << 18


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
        self._events, self._spaces, self._pid = events, AddressSpaces(), -1
        # The frames of the addresses that were seen, by mode.
        self._known: list[dict[int, int]] = [{} for _ in range(MODE + 1)]

    def resolve(self, chains: Chains) -> None:
        by_state: dict[int, list[bytes]] = {}
        for chain in chains:
            by_state.setdefault(memoryview(chain).cast("Q")[0] >> STATE_SHIFT, []).append(chain)
        self._spaces, applied = AddressSpaces(), 0
        for state in sorted(by_state):
            for change in self._changes[applied:state]:
                self._spaces.apply(change)
            applied, self._pid = state, self._changes[state - 1].pid if state else -1
            self._known[USER_MODE].clear()
            for chain in by_state[state]:
                head, address, *callers = memoryview(chain).cast("Q").tolist()
                frames = self._frames(head & MODE, address, callers)
                event = self._events[head % (1 << STATE_SHIFT) >> EVENT_SHIFT]
                self._receive(event, frames, *chains[chain])

    def _frames(self, mode: int, sampled: int, chain: list[int]) -> tuple[int, ...]:
        frames, sampled_mode = [self._frame(mode, sampled)], mode
        known, returns, is_first = self._known[mode], False, True
        for word in chain:
            if word >= _MARKERS:
                mode = _MODES.get(word, 0)
                known, returns = self._known[mode], False
                continue
            # The chain repeats the sampled address, or under precise sampling one just after it.
            if not (is_first and (mode == sampled_mode or word == sampled)):
                # A call can be the last instruction of its function.
                address = word - returns
                frames.append(known[address] if address in known else self._frame(mode, address))
            returns, is_first = True, False
        return tuple(reversed(frames))

    def _frame(self, mode: int, address: int) -> int:
        known = self._known[mode]
        if address not in known:
            if len(known) == _CACHE_LIMIT:
                known.clear()
            if mode == USER_MODE:
                place = self._spaces.locate(self._pid, address)
            else:
                place = (KERNEL, address) if mode == KERNEL_MODE and address > 0 else (UNMAPPED, 0)
            known[address] = self._identify(*place)
        return known[address]
