"""Intervals for the change in functions' times, with each run's own speed taken out.

A busy machine slows all functions of a run alike, by more than most changes. The functions that
keep their proportions tell how fast each run was, and the others are measured against them.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from tracefleet.answers.compare.intervals import Array, Interval
from tracefleet.answers.compare.matching import Matched, Point, match

# Speed is read from the heaviest functions that have this many samples in a mean run.
_VOTERS, _VOTER_SAMPLES = 16, 10
# The levels at which one of them has left the others, and at which all have changed together.
_LEFT_ALPHA, _TOGETHER_ALPHA = 0.05, 0.02
# Runs of a steady loop varied by 0.6 to 1.1 times what counting samples would give.
_LEAST_SPREAD = 0.6


class Column(NamedTuple):
    # One for each run, the baseline's first.
    values: Array
    samples: int


class Estimate(NamedTuple):
    baseline: float
    candidate: float
    change: float
    # None with under two observations.
    interval: Interval | None
    # The change's size, shrunk where the interval is wide beside it.
    weight: float
    # Whether the runs' speeds were taken out.
    adjusted: bool = False


@dataclass(frozen=True)
class Runs:
    """Where and when each side's runs took place. The points' values are not used."""

    before: Sequence[Point]
    after: Sequence[Point]

    def matched(self, values: Array, scale: float = 1.0) -> Matched:
        points = [
            Point(p.job, p.host, p.repeat, value)
            for p, value in zip((*self.before, *self.after), values.tolist(), strict=True)
        ]
        return replace(match(points[: len(self.before)], points[len(self.before) :]), scale=scale)

    def interval(self, column: Column, alpha: float) -> Interval:
        """As for a metric, but never narrower than the number of samples allows."""
        values = column.values
        change, low, high = self.matched(values, float(values.max())).interval(alpha).interval
        a_sample = float(values.sum()) / column.samples
        sides = np.split(values, [len(self.before)])
        variance = a_sample * sum(float(side.mean()) / len(side) for side in sides)
        least = -float(ndtri(alpha / 2)) * _LEAST_SPREAD * math.sqrt(variance)
        return Interval(change, min(low, change - least), max(high, change + least))


def _strength(interval: Interval) -> float:
    """The estimate over its distance to the end that faces zero; above 1, the change is clear."""
    change, low, high = interval
    reach = change - low if change > 0 else high - change
    return abs(change) / reach if reach else math.inf if change else 0


def _steady(runs: Runs, columns: Sequence[Column]) -> list[int]:
    """The functions that tell each run's speed: a majority that shows no change. Else none."""
    voters = [
        index
        for index, (values, samples) in enumerate(columns)
        if samples >= _VOTER_SAMPLES * len(values) and values.all()
    ][:_VOTERS]
    kept = list(voters)
    while len(kept) > max(len(voters) / 2, 1):
        total = np.sum([columns[index].values for index in kept], axis=0)
        apart = {}
        for index in kept:
            ratios = np.log(columns[index].values / (total - columns[index].values))
            apart[index] = _strength(runs.matched(ratios).interval(_LEFT_ALPHA).interval)
        if apart[farthest := max(kept, key=apart.__getitem__)] <= 1:
            together = runs.matched(np.log(total)).interval(_TOGETHER_ALPHA).interval
            return kept if _strength(together) <= 1 else []
        kept.remove(farthest)
    return []


def _estimate(runs: Runs, values: Array, interval: Interval | None) -> Estimate:
    before, after = (float(np.median(side)) for side in np.split(values, [len(runs.before)]))
    if interval is None:
        change = runs.matched(values).estimate() or 0.0
        return Estimate(before, after, change, None, abs(change))
    weight = abs(interval.estimate) * min(_strength(interval), 1) ** 2
    return Estimate(before, after, interval.estimate, interval, weight)


def _against(runs: Runs, column: Column, speed: Array, alpha: float) -> Estimate:
    """The narrower of the intervals with and without the runs' speeds. They share `alpha`."""
    levelled = Column(column.values / speed, column.samples)
    raw, adjusted = runs.interval(column, alpha / 2), runs.interval(levelled, alpha / 2)
    if raw.high - raw.low <= adjusted.high - adjusted.low:
        return _estimate(runs, column.values, raw)
    found = _estimate(runs, levelled.values, adjusted)._replace(adjusted=True)
    if abs(raw.estimate) < abs(raw.estimate - adjusted.estimate):
        # By the clock the others moved more than this one, so the change may be theirs.
        low, high = min(raw.low, adjusted.low), max(raw.high, adjusted.high)
        return found._replace(interval=Interval(adjusted.estimate, low, high))
    return found


def estimates(runs: Runs, columns: Sequence[Column], alpha: float, adjust: bool) -> list[Estimate]:
    """One for each column, given heaviest first. Each interval misses with chance `alpha`."""
    if not columns or runs.matched(columns[0].values).size < 2:
        return [_estimate(runs, column.values, None) for column in columns]
    if not (steady := _steady(runs, columns) if adjust else []):
        return [_estimate(runs, c.values, runs.interval(c, alpha)) for c in columns]
    found = []
    for index, column in enumerate(columns):
        others = np.sum([columns[other].values for other in steady if other != index], axis=0)
        found.append(_against(runs, column, others / np.median(others), alpha))
    return found
