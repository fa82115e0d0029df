"""Replays the pipes' queues with vector clocks, which stand for every order the sync allows.

A clock has one entry for each lane of each core: the number of the last instruction on that lane
that is known to have finished. Clocks are shared freely, and therefore never changed in place.
"""

from array import array
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tracefleet_shared.errors import InputError
from tracefleet_worker.pto.check.launches import Run
from tracefleet_worker.pto.check.pairing import FREE, NOBODY, Pairing
from tracefleet_worker.pto.check.tables import LANES, SCALAR_WRITES, Action, Step
from tracefleet_worker.pto.trace import Ints

Clock = list[int]

MAX_IN_FLIGHT = 40_000
# The instructions that one core issues before the next has its turn.
_TURN = 1_000
_OP, _SIGNAL, _AWAIT, _SEND, _RECEIVE, _BARRIER, _BARRIER_ALL, _SKIP, _EVENT = Action


@dataclass
class Replayed:
    # The ops that can run, in an order in which they can, and the clock at which each starts.
    order: Ints
    clocks: Ints
    # The waits at the heads of queues that will never move.
    stuck: list[int]
    # Sets that may fire before the flag's last set was consumed. For each site: the wait that
    # consumes it, and the first such set.
    early_sets: dict[int, tuple[int, int]]
    # The clock that each signal between cores carries, and that each wait had before it passed.
    crossings: dict[int, Clock]
    # For each core, the first instruction that it did not issue.
    halts: list[int]


def _merged(a: Clock, b: Clock) -> Clock:
    return [x if x > y else y for x, y in zip(a, b, strict=False)]


class _Replay:
    def __init__(self, steps: Sequence[Step], run: Run, pairing: Pairing, length: int) -> None:
        self.steps, self.sites = steps, run.sites
        self.partner, self.lowered_by = pairing.partner, pairing.lowered_by
        self.sources = pairing.counters.sources
        # For each core: the next instruction to issue, and the end of its instructions.
        self.next = [core.start for core in run.cores]
        self.ends = [min(core.end, core.start + length) for core in run.cores]
        lanes = LANES * len(run.cores)
        start = [NOBODY] * lanes
        self.done = [start] * lanes
        # The scalar unit's clock as last merged into each pipe's.
        self.seen = [start] * lanes
        # For each pipe: instructions that were issued and cannot start, with the clock at issue.
        self.queues: list[deque[tuple[int, Step, Clock]]] = [deque() for _ in range(lanes)]
        self.waiting = [0] * len(run.cores)
        self.fired: dict[int, Clock] = {}
        self.crossings: dict[int, Clock] = {}
        self.order, self.clocks = array("i"), array("i")
        self.early_sets: dict[int, tuple[int, int]] = {}
        self.last_events: dict[int, int] = {}
        # Each queued instruction may hold a clock, so fewer of them fit with more cores.
        self.limit = MAX_IN_FLIGHT // max(1, len(run.cores) // 3)

    def run(self) -> None:
        before = None
        while before != (before := (sum(self.next), sum(self.waiting))):
            for core in range(len(self.next)):
                if self.waiting[core]:
                    self.advance(core)
                if not self.queues[LANES * core] and not self.is_full():
                    self.next[core] = self.issue(core)

    def is_full(self) -> bool:
        return max(sum(self.waiting), len(self.fired)) > self.limit

    def issue(self, core: int) -> int:
        """Issue one turn of a core's instructions, or until it stalls; return where it stopped."""
        steps, queues, done, execute = self.steps, self.queues, self.done, self.execute
        scalar, start, waiting = LANES * core, self.next[core], self.waiting
        # A core that is held up by another lets that one catch up first.
        if waiting[core] > _TURN and any(
            held == 0 and at < end
            for held, at, end in zip(waiting, self.next, self.ends, strict=True)
        ):
            return start
        end = min(start + _TURN, self.ends[core])
        for index, site in enumerate(self.sites.data[start:end], start):
            step = steps[site]
            action, pipe, _ = step
            if action >= _BARRIER_ALL:
                if action is not _SKIP and not self.order_pipes(core, index, step):
                    return index
            elif queues[pipe] or not execute(index, step, done[scalar]):
                queues[pipe].append((index, step, done[scalar]))
                waiting[core] += 1
                if pipe == scalar:
                    return index + 1
            elif action is _SIGNAL and waiting[core]:
                self.advance(core)
        return end

    def execute(self, index: int, step: Step, issued: Clock) -> bool:
        action, pipe, other = step
        clock, on_scalar = self.done[pipe], not pipe % LANES
        if issued is not self.seen[pipe] and not on_scalar:
            self.seen[pipe] = issued
            clock = self.done[pipe] = _merged(clock, issued)
        if action is _OP:
            self.order.append(index)
            self.clocks.fromlist(clock)
        elif action is _SIGNAL:
            if (
                index < len(self.lowered_by)
                and self.lowered_by[index] > clock[other]
                and other != pipe
            ):
                self.early_sets.setdefault(int(self.sites[index]), (self.lowered_by[index], index))
            if self.partner[index] != NOBODY:
                self.fired[index] = _published(clock, pipe, index)
            return True
        elif action is _AWAIT and (partner := self.partner[index]) != FREE:
            if partner not in self.fired:
                return False
            clock = self.done[pipe] = _merged(clock, self.fired.pop(partner))
        elif action is _SEND:
            self.crossings[index] = _published(clock, pipe, index)
            return True
        elif action is _RECEIVE:
            sources = self.sources.get(index)
            if not sources or not all(source in self.crossings for source in sources):
                return False
            self.crossings[index] = clock
            for source in sources:
                clock = self.done[pipe] = _merged(clock, self.crossings[source])
        if action is _BARRIER or on_scalar:
            self.done[pipe] = clock = clock.copy()
            clock[pipe] = index
        return True

    def order_pipes(self, core: int, index: int, step: Step) -> bool:
        scalar = LANES * core
        own = slice(scalar, scalar + LANES)
        if self.waiting[core]:
            return False
        if step.action is _BARRIER_ALL:
            clock = list(map(max, *self.done[own])) if len(self.next) > 1 else [index] * LANES
            clock[own] = [index] * LANES
            self.done[own] = self.seen[own] = [clock] * LANES
            return True
        clock, site = _merged(self.done[step.pipe], self.done[scalar]), int(self.sites[index])
        if (last := self.last_events.get(site, NOBODY)) > clock[step.other]:
            self.early_sets.setdefault(site, (last, index))
        self.last_events[site] = index
        self.done[step.other] = _merged(self.done[step.other], _published(clock, step.pipe, index))
        if step.other == scalar:
            self.done[scalar][scalar] = index
        return True

    def advance(self, core: int) -> None:
        before = None
        while before != (before := self.waiting[core]):
            for queue in self.queues[LANES * core : LANES * (core + 1)]:
                while queue and self.execute(*queue[0]):
                    queue.popleft()
                    self.waiting[core] -= 1

    def stuck(self) -> list[int]:
        """The waits at the heads of queues that can never pass."""
        heads = {lane: queue[0][0] for lane, queue in enumerate(self.queues) if queue}
        if not self.is_full():
            return sorted(heads.values())
        # The replay was cut short, so a head counts only if no later instruction could free it.
        for _ in self.queues:
            heads = {lane: index for lane, index in heads.items() if self.is_hopeless(index, heads)}
        # With few instructions waiting, so many fired sets are double sets, and found as such.
        if not heads and sum(self.waiting) > self.limit // 2:
            raise InputError(f"more than {self.limit // 2:,} operations wait for a later set")
        return sorted(heads.values())

    def is_hopeless(self, wait: int, heads: dict[int, int]) -> bool:
        needed = self.sources.get(wait) or (self.partner[wait],)
        lanes = {each: self.steps[self.sites[each]].pipe for each in needed if each != NOBODY}
        return not lanes or any(heads.get(lane, each) < each for each, lane in lanes.items())


def _published(clock: Clock, lane: int, index: int) -> Clock:
    """What a signal from a lane tells: that all earlier work on the lane is over."""
    clock = clock.copy()
    clock[lane] = index
    if not lane % LANES:
        clock[lane + SCALAR_WRITES] = index
    return clock


def replay(
    steps: Sequence[Step], run: Run, pairing: Pairing, length: int | None = None
) -> Replayed:
    """Replay a run, or the first `length` instructions of each of its cores."""
    if pairing.counters.unsure:
        opaque = {_SEND: _SKIP, _RECEIVE: _BARRIER_ALL}
        steps = [s._replace(action=opaque[s.action]) if s.action in opaque else s for s in steps]
    state = _Replay(steps, run, pairing, len(run.sites) if length is None else length)
    state.run()
    clocks = np.frombuffer(state.clocks, np.int32).reshape(-1, len(state.done))
    order = np.frombuffer(state.order, np.int32)
    return Replayed(order, clocks, state.stuck(), state.early_sets, state.crossings, state.next)
