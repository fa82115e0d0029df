"""Confidence intervals. Pure: numbers in, numbers out. `alpha` is the chance of missing."""

import math
from collections.abc import Sequence
from functools import lru_cache
from statistics import fmean, median
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

# The quantiles behind scipy.stats, which itself takes a second to load.
from scipy.special import bdtr, chdtri, ndtri, stdtrit

# Past this many pairs the signed-rank statistic is as good as normal.
_EXACT = 200
# Past this many, the pairwise sums are searched instead of listed.
_LISTED = 300
# Setting outliers aside makes t miss up to 1.75 times as often under normal noise (simulated, 4 to
# 30 values), so it works at this share of the level.
_SCREENED_SHARE = 0.55
# Ranks are used once this many wild values on one side leave their interval in place.
_WITHSTOOD = 3

Array = NDArray[np.float64]


class Interval(NamedTuple):
    estimate: float
    low: float
    high: float


@lru_cache(maxsize=1024)
def _t_quantile(alpha: float, freedom: int) -> float:
    return -float(stdtrit(freedom, alpha / 2))


def student(differences: Sequence[float], alpha: float, least_spread: float = 0.0) -> Interval:
    """For the mean of two or more differences, whose deviation is `least_spread` or more."""
    count, mean = len(differences), float(np.mean(differences))
    spread = max(float(np.std(differences, ddof=1)), least_spread)
    half = _t_quantile(alpha, count - 1) * spread / math.sqrt(count)
    return Interval(mean, mean - half, mean + half)


def _outliers(
    differences: Sequence[float], alpha: float, near: float
) -> tuple[list[float], list[float]]:
    """The values to keep and those to set aside, at most a third, by Rosner's test."""
    rest, most, removed, wild = sorted(differences), len(differences) // 3, list[float](), 0
    while len(removed) < most and len(rest) > 3:
        middle = fmean(rest)
        removed.append(value := rest.pop(0 if middle - rest[0] > rest[-1] - middle else -1))
        count, mean = len(rest), fmean(rest)
        spread = math.dist(rest, [mean] * count) * math.sqrt((1 + 1 / count) / (count - 1))
        limit = spread * _t_quantile(alpha / most / (count + 1), count - 1)
        if abs(value - mean) > max(limit, near):
            wild = len(removed)
    return rest + removed[wild:], removed[:wild]


def screened(
    differences: Sequence[float], alpha: float, near: float = 0.0, least_spread: float = 0.0
) -> tuple[Interval, list[float]]:
    """Student's interval without the outliers, and those.

    There are none under four values, and none within `near` of the others' mean.
    """
    if len(differences) < 4:
        return student(differences, alpha, least_spread), []
    kept, outliers = _outliers(differences, alpha * _SCREENED_SHARE, near)
    return student(kept, alpha * _SCREENED_SHARE, least_spread), outliers


def two_samples(before: Sequence[float], after: Sequence[float], alpha: float) -> Interval:
    """Welch's interval with the smaller sample's degrees of freedom, safe at any variances."""
    change = float(np.mean(after) - np.mean(before))
    variance = sum(float(np.var(side, ddof=1)) / len(side) for side in (before, after))
    half = _t_quantile(alpha, min(len(before), len(after)) - 1) * math.sqrt(variance)
    return Interval(change, change - half, change + half)


def largest_spread(groups: Sequence[Sequence[float]], alpha: float) -> float:
    """An upper limit for the deviation within groups; infinite if none has two values."""
    if not (freedom := sum(len(group) - 1 for group in groups)):
        return math.inf
    distance = math.hypot(*(math.dist(group, [fmean(group)] * len(group)) for group in groups))
    return distance / math.sqrt(chdtri(freedom, 1 - alpha))


@lru_cache(maxsize=1024)
def _sign_depth(count: int, alpha: float) -> int:
    """How many counts of one sign each tail rejects; 0 if there are too few values."""
    return int(np.searchsorted(bdtr(np.arange(count), count, 0.5), alpha / 2, side="right"))


def sign(
    differences: Sequence[float], alpha: float, noise: float, least_margin: float = 0.0
) -> Interval:
    """The sign test's interval for the median. No value, however far out, moves its other end.

    Where too few values reach the level, it is their range with a margin, which holds for normal
    noise with a deviation of up to `noise`.
    """
    values, margin = sorted(differences), least_margin
    if not (depth := _sign_depth(len(values), alpha)):
        depth, margin = 1, max(margin, -noise * float(ndtri((alpha / 2) ** (1 / len(values)))))
    return Interval(median(values), values[depth - 1] - margin, values[-depth] + margin)


@lru_cache(maxsize=1024)
def _depth(count: int, alpha: float) -> int:
    """How many values of the signed-rank statistic each tail rejects; 0 if there are too few."""
    total = count * (count + 1) // 2
    if count > _EXACT:
        spread = math.sqrt(total * (2 * count + 1) / 12)
        return max(math.floor(total / 2 + float(ndtri(alpha / 2)) * spread + 0.5), 0)
    # SciPy has this distribution's test, but neither its quantiles nor its interval.
    chances = np.zeros(total + 1)
    chances[0] = 1
    for rank in range(1, count + 1):
        chances[rank:] = chances[rank:] + chances[:-rank]
        chances /= 2
    return int(np.searchsorted(np.cumsum(chances), alpha / 2, side="right"))


def ranks_are_robust(count: int, alpha: float) -> bool:
    """Whether a few outliers among so many values cannot stretch the signed-rank interval."""
    return _depth(count, alpha) > _WITHSTOOD * count


def signed_rank(differences: Sequence[float], alpha: float) -> Interval | None:
    """Hodges and Lehmann's estimate with Wilcoxon's interval; None if too few can give one."""
    count = len(differences)
    if not (depth := _depth(count, alpha)):
        return None
    values, total = np.sort(differences), count * (count + 1) // 2
    ranks = [depth - 1, (total - 1) // 2, total // 2, total - depth]
    if count <= _LISTED:
        sums = np.sort(np.add.outer(values, values)[np.triu_indices(count)])[ranks].tolist()
    else:
        sums = [_ranked_sum(values, rank) for rank in ranks]
    return Interval((sums[1] + sums[2]) / 4, sums[0] / 2, sums[3] / 2)


def _ranked_sum(values: Array, rank: int) -> float:
    """Of all `values[i] + values[j]` with i <= j, the one at `rank`; in linear memory."""
    firsts = np.arange(len(values))

    def partners(limit: float) -> NDArray[np.intp]:
        ends: NDArray[np.intp] = np.searchsorted(values, limit - values, side="right")
        return (ends - firsts).clip(0)

    margin = max(abs(values[0]), abs(values[-1]))
    low, high = 2 * values[0] - margin, 2 * values[-1] + margin
    for _ in range(44):
        middle = (low + high) / 2
        low, high = (low, middle) if partners(middle).sum() > rank else (middle, high)
    # An actual sum, so that a tie at zero is exactly zero.
    counts = partners(high)
    return float((values + values[firsts + counts - 1])[counts > 0].max())
