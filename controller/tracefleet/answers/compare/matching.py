"""Turns two sides' measurements into differences from which hosts' offsets have cancelled."""

import math
import random
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean
from typing import Literal, NamedTuple

from tracefleet.answers.compare import intervals
from tracefleet.answers.compare.comparison import ENOUGH
from tracefleet.answers.compare.intervals import Interval

Design = Literal["paired", "within hosts", "across hosts"]

# Pairing by repeat must find a partner for this share of the runs.
_PAIRED_SHARE = 0.75
# What hosts or a disturbance may add to an estimate, and noise to both of two pairs.
_ALLOWANCE, _PAIRS_ALLOWANCE = 0.25, 0.1
# The sign interval's share of the level.
_SIGN_SHARE = 0.15
# With few pairs it takes a run's noise to be this, or what the baseline's spread allows.
_LEAST_NOISE, _SPREAD_ALPHA = 0.1, 0.025
# A larger gap between values is not taken for rounding.
_LARGEST_TICK = 0.05


class Point(NamedTuple):
    job: str
    host: str
    repeat: int
    value: float


class Found(NamedTuple):
    interval: Interval
    method: str
    # The differences that were set aside.
    outliers: list[float]


@dataclass(frozen=True)
class Matched:
    design: Design
    # The runs that count, and the jobs of those that found no partner.
    before: Sequence[Point]
    after: Sequence[Point]
    unmatched: Sequence[str]
    # Run against run, or a run against the mean of several; across hosts there are none.
    differences: Sequence[float] = ()
    # A difference of this size counts as 100 %; for logarithms it is 1.
    scale: float = 1.0

    @property
    def size(self) -> int:
        """How many independent observations of the change there are."""
        if self.design == "across hosts":
            return min(len({p.host for p in side}) for side in (self.before, self.after))
        return len(self.differences)

    def estimate(self) -> float | None:
        """For when there is no interval."""
        if self.differences:
            return fmean(self.differences)
        return _mean(self.after) - _mean(self.before) if self.size else None

    def _coarseness(self) -> tuple[float, float]:
        """How far an outlier must lie from the rest, and the spread that rounding alone gives.

        A coarse clock makes pairs tie by chance; they then look exact, and a tick looks far.
        """
        values = sorted({point.value for point in (*self.before, *self.after)})
        tick = min((higher - lower for lower, higher in pairwise(values)), default=0)
        # Ticks are uneven in logarithms, and a large gap may be the change itself.
        near = max(1.3 * tick, min(2.5 * tick, 2 * _LARGEST_TICK * self.scale))
        tied = 2 < len(values) < len(self.before) + len(self.after)
        return near, tick / math.sqrt(6) if tied and tick <= _LARGEST_TICK * self.scale else 0

    def _noise(self) -> float:
        """A generous deviation for a difference, which the candidate's values cannot raise."""
        hosts = [[p.value for p in points] for points in _grouped(self.before, _host).values()]
        spread = intervals.largest_spread([[p.value for p in self.before]], _SPREAD_ALPHA)
        if self.design != "across hosts":
            spread = min(spread, intervals.largest_spread(hosts, _SPREAD_ALPHA))
        return math.sqrt(2) * max(_LEAST_NOISE * self.scale, spread)

    def _intervals(self, alpha: float) -> list[Found]:
        """Intervals that share `alpha`, so that all hold at once."""
        differences, rounding, most = self.differences, 0.0, alpha * (1 - _SIGN_SHARE)
        if self.design == "across hosts":
            before, after = (
                [_mean(points) for points in _grouped(side, _host).values()]
                for side in (self.before, self.after)
            )
            usual = Found(intervals.two_samples(before, after, most), "Welch", [])
            differences = [second - first for first, second in zip(before, after, strict=False)]
        elif not intervals.ranks_are_robust(self.size, alpha):
            near, rounding = self._coarseness()
            interval, outliers = intervals.screened(differences, most, near, rounding)
            usual = Found(interval, "t", outliers)
        else:
            # Ranks need symmetry, which a mean of several runs against a single one lacks.
            even = abs(len(self.before) - len(self.after)) <= math.sqrt(self.size)
            if even and (ranked := intervals.signed_rank(differences, alpha)):
                return [Found(ranked, "signed rank", [])]
            usual = Found(intervals.student(differences, most), "t", [])
        # Runs that are far slower than the rest widen t until it hides even the mildest loss.
        signs = intervals.sign(differences, alpha * _SIGN_SHARE, self._noise(), rounding)
        return [usual, Found(signs, "sign", [])]

    def interval(self, alpha: float) -> Found:
        """The interval that lies farthest from zero, or else the usual one. Needs a size of two."""
        return max(self._intervals(alpha), key=lambda f: max(f.interval.low, -f.interval.high, 0))

    def bound(self, alpha: float, sign: int) -> float | None:
        """The least that the change goes in the direction of `sign`; wrong with chance `alpha`.

        With too few observations to measure the noise, it allows a fixed amount for it.
        """
        if (estimate := self.estimate()) is None:
            return None
        least = []
        if self.size >= 2:
            for (_, low, high), _, _ in self._intervals(min(2 * alpha, 0.5)):
                least.append(min(sign * low, sign * high))
        if self.size < ENOUGH:
            least.append(sign * estimate - _ALLOWANCE * self.scale)
        if len(self.differences) == len(self.before) == len(self.after) == 2 and not self.unmatched:
            least.append(min(sign * d for d in self.differences) - _PAIRS_ALLOWANCE * self.scale)
        return sign * max(least)


def _host(point: Point) -> str:
    return point.host


def _mean(points: Sequence[Point]) -> float:
    return math.fsum(point.value for point in points) / len(points)


def _grouped(
    points: Iterable[Point], key: Callable[[Point], Hashable]
) -> dict[Hashable, list[Point]]:
    groups = defaultdict(list)
    for point in points:
        groups[key(point)].append(point)
    return groups


def _dealt(points: list[Point], count: int, dealer: random.Random) -> list[float]:
    """The means of `count` hands of nearly one size.

    Taken in running order, neighbouring pairs would share their gap in time, so drift would
    make them agree and the interval too narrow.
    """
    if len(points) == 1:
        return [points[0].value]
    deck = dealer.sample(points, len(points))
    return [_mean(deck[hand::count]) for hand in range(count)]


def _within(
    design: Design,
    before: Sequence[Point],
    after: Sequence[Point],
    key: Callable[[Point], Hashable],
) -> Matched:
    ours, theirs = _grouped(before, key), _grouped(after, key)
    dealer = random.Random(0)
    shared, differences = [group for group in ours if group in theirs], []
    for group in shared:
        count = min(len(ours[group]), len(theirs[group]))
        pairs = zip(*(_dealt(side[group], count, dealer) for side in (ours, theirs)), strict=True)
        differences += [second - first for first, second in pairs]
    used = [[point for group in shared for point in side.pop(group)] for side in (ours, theirs)]
    rest = [point.job for side in (ours, theirs) for points in side.values() for point in points]
    return Matched(design, used[0], used[1], rest, differences)


def match(before: Sequence[Point], after: Sequence[Point]) -> Matched:
    """The design depends on where and when runs took place, never on what they measured."""
    paired = _within("paired", before, after, lambda point: (point.host, point.repeat))
    if len(paired.unmatched) <= (1 - _PAIRED_SHARE) * (len(before) + len(after)):
        return paired
    within = _within("within hosts", before, after, _host)
    across = Matched("across hosts", before, after, ())
    return within if within.size >= max(min(across.size, 2), across.size / 2, 1) else across
