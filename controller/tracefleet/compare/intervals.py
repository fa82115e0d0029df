"""Confidence intervals. Pure: numbers in, numbers out. `alpha` is the chance of missing."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

# The quantiles behind scipy.stats, which itself takes a second to load.
from scipy.special import ndtri, stdtrit

# Past this many pairs the signed-rank statistic is as good as normal.
_EXACT = 200
# Past this many, the pairwise sums are searched instead of listed.
_LISTED = 300

Array = NDArray[np.float64]


class Interval(NamedTuple):
    estimate: float
    low: float
    high: float


@lru_cache(maxsize=1024)
def _t_quantile(alpha: float, freedom: int) -> float:
    return -float(stdtrit(freedom, alpha / 2))


def student(differences: Sequence[float], alpha: float) -> Interval:
    """For the mean of two or more differences."""
    count, mean = len(differences), float(np.mean(differences))
    half = _t_quantile(alpha, count - 1) * float(np.std(differences, ddof=1)) / math.sqrt(count)
    return Interval(mean, mean - half, mean + half)


def two_samples(before: Sequence[float], after: Sequence[float], alpha: float) -> Interval:
    """Welch's interval with the smaller sample's degrees of freedom, safe at any variances."""
    change = float(np.mean(after) - np.mean(before))
    variance = sum(float(np.var(side, ddof=1)) / len(side) for side in (before, after))
    half = _t_quantile(alpha, min(len(before), len(after)) - 1) * math.sqrt(variance)
    return Interval(change, change - half, change + half)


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
