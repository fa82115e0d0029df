"""Replays the pipes' queues with vector clocks, which stand for every order the sync allows.

A clock has one entry for each pipe: the number of the last instruction on that pipe that is known
to have finished. Clocks are shared freely, and therefore never changed in place.
"""

from array import array
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tracefleet_shared.errors import InputError
from tracefleet_worker.pto.check.pairing import FREE, NOBODY, Pairing
from tracefleet_worker.pto.check.tables import SCALAR, Action, Step
from tracefleet_worker.pto.machine import PIPES
from tracefleet_worker.pto.trace import Ints, Sites

Clock = list[int]

MAX_IN_FLIGHT = 40_000
_OP, _SIGNAL, _AWAIT, _BARRIER, _BARRIER_ALL, _SKIP, _EVENT = Action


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


def _merged(a: Clock, b: Clock) -> Clock:
    return [x if x > y else y for x, y in zip(a, b, strict=False)]


class _Replay:
    def __init__(self, steps: Sequence[Step], sites: Sites, pairing: Pairing) -> None:
        self.steps, self.sites = steps, sites
        self.partner, self.lowered_by = pairing.partner, pairing.lowered_by
        start = [NOBODY] * len(PIPES)
        self.done = [start] * len(PIPES)
        # The scalar unit's clock as last merged into each pipe's.
        self.seen = [start] * len(PIPES)
        # For each pipe: instructions that were issued and cannot start, with the clock at issue.
        self.queues: list[deque[tuple[int, Step, Clock]]] = [deque() for _ in PIPES]
        self.waiting = 0
        self.fired: dict[int, Clock] = {}
        self.order, self.clocks = array("i"), array("i")
        self.early_sets: dict[int, tuple[int, int]] = {}

    def run(self) -> int:
        """Issue instructions until the scalar unit stalls; return how many were issued."""
        steps, queues, done, execute = self.steps, self.queues, self.done, self.execute
        for index, site in enumerate(self.sites.data):
            step = steps[site]
            action, pipe, _ = step
            if action >= _BARRIER_ALL:
                if action is not _SKIP and not self.order_pipes(index, step):
                    return index
            elif queues[pipe] or not execute(index, step, done[SCALAR]):
                queues[pipe].append((index, step, done[SCALAR]))
                self.waiting += 1
                if pipe == SCALAR or self.waiting > MAX_IN_FLIGHT:
                    return index + 1
            elif action is _SIGNAL:
                if self.waiting:
                    self.advance()
                if len(self.fired) > MAX_IN_FLIGHT:
                    return index + 1
        return len(self.sites)

    def execute(self, index: int, step: Step, issued: Clock) -> bool:
        action, pipe, other = step
        clock = self.done[pipe]
        if issued is not self.seen[pipe] and pipe != SCALAR:
            self.seen[pipe] = issued
            clock = self.done[pipe] = _merged(clock, issued)
        if action is _OP:
            self.order.append(index)
            self.clocks.fromlist(clock)
        elif action is _SIGNAL:
            if self.lowered_by[index] > clock[other] and other != pipe:
                self.early_sets.setdefault(int(self.sites[index]), (self.lowered_by[index], index))
            if self.partner[index] != NOBODY:
                self.fired[index] = published = clock.copy()
                published[pipe] = index
            return True
        elif action is _AWAIT and (partner := self.partner[index]) != FREE:
            if partner not in self.fired:
                return False
            clock = self.done[pipe] = _merged(clock, self.fired.pop(partner))
        if action is _BARRIER or pipe == SCALAR:
            self.done[pipe] = clock = clock.copy()
            clock[pipe] = index
        return True

    def order_pipes(self, index: int, step: Step) -> bool:
        if self.waiting:
            return False
        if step.action is _BARRIER_ALL:
            self.done[:] = self.seen[:] = [[index] * len(PIPES)] * len(PIPES)
        else:
            published = _merged(self.done[step.pipe], self.done[SCALAR])
            published[step.pipe] = index
            self.done[step.other] = _merged(self.done[step.other], published)
        return True

    def advance(self) -> None:
        before = None
        while before != self.waiting:
            before = self.waiting
            for queue in self.queues:
                while queue and self.execute(*queue[0]):
                    queue.popleft()
                    self.waiting -= 1

    def stuck(self, issued: int) -> list[int]:
        """The waits at the heads of queues that can never pass, after `issued` instructions."""
        heads = {pipe: queue[0][0] for pipe, queue in enumerate(self.queues) if queue}
        if max(self.waiting, len(self.fired)) <= MAX_IN_FLIGHT:
            return sorted(heads.values())
        for _ in PIPES:
            heads = {
                pipe: index
                for pipe, index in heads.items()
                if (partner := self.partner[index]) == NOBODY
                or (partner < issued and self.steps[self.sites[partner]].pipe in heads)
            }
        # With few instructions waiting, so many fired sets are double sets, and found as such.
        if not heads and self.waiting > MAX_IN_FLIGHT // 2:
            raise InputError(f"more than {MAX_IN_FLIGHT // 2:,} operations wait for a later set")
        return sorted(heads.values())


def replay(steps: Sequence[Step], sites: Sites, pairing: Pairing) -> Replayed:
    """Replay `sites`, which is an execution or the start of one."""
    state = _Replay(steps, sites, pairing)
    stuck = state.stuck(state.run())
    clocks = np.frombuffer(state.clocks, np.int32).reshape(-1, len(PIPES))
    return Replayed(np.frombuffer(state.order, np.int32), clocks, stuck, state.early_sets)
