"""Bounds a profile's size by cutting callers out of its rarest stacks.

A cut stack keeps its outermost callers and its sampled function, with a marker between them. What
the cut takes from each function's total is noted, so self and total counts stay exact.
"""

import heapq
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

from tracefleet_shared.evidence.profile import CUT, CutCaller, Function, Profile, Stack

Frames = tuple[int, ...]
# The number of the function CUT in a tally.
MARKER = -1
# A stack costs as much to keep and to read as this many frames.
_STACK_COST = 25
# Sizes in frames, beyond the one short stack that each sampled function needs.
WORKING_SIZE, STORED_SIZE = 7_000_000, 40_000


@dataclass
class StackTally:
    """[samples, weight] by stack, and by function those that were cut out of its total."""

    stacks: dict[Frames, list[int]] = field(default_factory=dict)
    cut_callers: dict[int, list[int]] = field(default_factory=dict)
    _room: int = field(default_factory=lambda: WORKING_SIZE)

    def add(self, frames: Frames, samples: int, weight: int) -> None:
        if counts := self.stacks.get(frames):
            counts[0] += samples
            counts[1] += weight
            return
        self.stacks[frames] = [samples, weight]
        self._room -= _STACK_COST + len(frames)
        if self._room < 0:
            self.cut_to(WORKING_SIZE // 10)

    def add_cut(self, function: int, samples: int, weight: int) -> None:
        counts = self.cut_callers.setdefault(function, [0, 0])
        counts[0] += samples
        counts[1] += weight

    def merge(self, other: "StackTally") -> None:
        for frames, counts in other.stacks.items():
            self.add(frames, *counts)
        for function, counts in other.cut_callers.items():
            self.add_cut(function, *counts)

    def cut_to(self, size: int) -> None:
        whole, self.stacks, self._room = self.stacks, {}, 1 << 62
        for branch in _branches(whole, size):
            for frames in branch.stacks:
                counts, kept = whole[frames], frames
                if len(frames) > branch.depth + 1:
                    kept = (*frames[: branch.depth], MARKER, frames[-1])
                    for function in set(frames).difference(kept):
                        self.add_cut(function, *counts)
                self.add(kept, *counts)
        self._room = WORKING_SIZE - size

    def profile(self, blank: Profile, functions: list[Function]) -> Profile:
        """`blank` with these stacks, and with those of `functions` that they use."""
        used = sorted(set(self.cut_callers).union(*self.stacks))
        renumber = {old: new for new, old in enumerate(used)}.__getitem__
        filled = {
            "functions": [CUT if old == MARKER else functions[old] for old in used],
            "stacks": [
                Stack(tuple(map(renumber, frames)), *counts)
                for frames, counts in self.stacks.items()
            ],
            "cut_callers": [
                CutCaller(renumber(function), *counts)
                for function, counts in sorted(self.cut_callers.items())
            ],
        }
        return blank.model_copy(update=filled)


def for_storing(profile: Profile) -> Profile:
    """The profile, cut so that hundreds like it are read in a moment."""
    if _size([stack.frames for stack in profile.stacks]) <= STORED_SIZE:
        return profile
    numbers = [MARKER if function == CUT else n for n, function in enumerate(profile.functions)]
    tally = StackTally(
        {tuple(numbers[n] for n in s.frames): [s.samples, s.weight] for s in profile.stacks},
        {cut.function: [cut.samples, cut.weight] for cut in profile.cut_callers},
    )
    tally.cut_to(STORED_SIZE)
    return tally.profile(profile, profile.functions)


class _Branch(NamedTuple):
    """Stacks that share their first `depth` frames, and keep only those of their callers."""

    depth: int
    stacks: list[Frames]
    # Once it is cut.
    size: int


def _size(stacks: list[Frames]) -> int:
    return _STACK_COST * len(stacks) + sum(map(len, stacks))


def _branch(depth: int, stacks: list[Frames]) -> _Branch:
    sampled = {(frames[-1], len(frames) > depth + 1) for frames in stacks}
    return _Branch(depth, stacks, len(sampled) * (_STACK_COST + depth + 2))


def _branches(counts: dict[Frames, list[int]], room: int) -> list[_Branch]:
    """Open the call tree from its root, the heaviest branch first, for as long as there is room."""
    done, waiting, turns = [], [(0, 0, _branch(0, list(counts)))], count(1)
    while waiting:
        depth, stacks, size = branch = heapq.heappop(waiting)[2]
        if len(stacks) == 1 and (extra := len(stacks[0]) - depth - 1) <= room:
            room -= max(extra, 0)
            done.append(branch._replace(depth=len(stacks[0])))
            continue
        parts = _opened(branch, counts)
        if (extra := sum(part.size for _, part in parts) - size) > room:
            done.append(branch)
            continue
        room -= extra
        for weight, part in parts:
            heapq.heappush(waiting, (-weight, next(turns), part))
    return done


def _opened(branch: _Branch, counts: dict[Frames, list[int]]) -> list[tuple[int, _Branch]]:
    """A branch for each of its heavier callees and one for the rest, each with its priority."""
    depth = branch.depth
    by_callee = defaultdict[Frames, list[Frames]](list)
    for frames in branch.stacks:
        by_callee[frames[depth : depth + 1]].append(frames)
    callees = [(sum([counts[frames][1] for frames in part]), part) for part in by_callee.values()]
    heavy = max(weight for weight, _ in callees) // 2
    parts = [(weight, _branch(depth + 1, part)) for weight, part in callees if weight >= heavy]
    if rest := [frames for weight, part in callees if weight < heavy for frames in part]:
        parts.append((heavy, _branch(depth, rest)))
    return parts
