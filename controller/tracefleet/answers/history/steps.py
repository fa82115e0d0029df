"""Finds lasting steps in a noisy series.

A fit that outliers cannot pull proposes too many steps. The weakest is then removed, again and
again, until each that is left beats the explanation that the noise is correlated.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

Values = NDArray[np.float64]
Places = NDArray[np.intp]

# A level must hold for this many points.
SHORTEST = 3
# The nominal chance of a false step in a series, shared among all places where one could be.
_ALPHA = 0.002
# In variances: the most that one point costs the proposing fit, and what a step costs it.
_POINT_COST, _STEP_COST = 12.0, 14.0
# In deviations: a point this far from its level is odd.
_ODD = 4.5
# The chance allowed for odd points to line up and pass for a level.
_ODD_RUN = 0.005
# Noise that is more persistent than this is drift, which counts as change.
_MOST_CORRELATION = 0.8
_MOST_LEVELS = 512
# The root mean square of the smallest three quarters of normal differences, in deviations.
_TRIMMED = 0.859


class Fit(NamedTuple):
    # The first point of each new level.
    steps: list[int]
    # For each point, its level.
    levels: Values


def noise_of(values: Values) -> float:
    """A deviation from the differences between neighbours, which steps and outliers spare."""
    gaps = np.sort(np.abs(np.diff(values)))
    noise = math.sqrt(np.mean(gaps[: max(3 * len(gaps) // 4, 1)] ** 2)) / _TRIMMED
    moved = gaps[gaps > 0]
    # A coarse clock ties most values, and its flicker between two ticks is noise.
    if len(gaps) > len(moved) >= max(3, len(gaps) / 10):
        noise = max(noise, moved[0] / 2)
    return max(noise, 1e-7 * float(np.median(np.abs(values))), 1e-9 * gaps[-1], 1e-100)


def _proposed(values: Values) -> list[int]:
    """The edges of the cheapest stepwise fit on a grid of levels. `values` are in deviations."""
    grid = np.unique(np.round(2 * values)) / 2
    if len(grid) > _MOST_LEVELS:
        grid = np.quantile(values, np.linspace(0, 1, _MOST_LEVELS), method="nearest")
    costs = np.minimum((values[:, None] - grid) ** 2, _POINT_COST)
    switch = np.empty(len(values))
    for at in range(1, len(values)):
        switch[at] = costs[at - 1].min() + _STEP_COST
        costs[at] += np.minimum(costs[at - 1], switch[at])
    edges, level = [len(values)], costs[-1].argmin()
    for at in range(len(values) - 1, 0, -1):
        if costs[at - 1, level] > switch[at]:
            edges.append(at)
            level = costs[at - 1].argmin()
    return [0, *reversed(edges)]


def _levels(values: Values, edges: list[int]) -> Values:
    return np.repeat([np.median(values[a:b]) for a, b in pairwise(edges)], np.diff(edges))


def _usual(values: Values, edges: list[int]) -> Places:
    """The points that are near their level, where that level lasts."""
    count, off = len(values), np.abs(values - _levels(values, edges))
    # Few points tell the noise only roughly.
    near = off <= _ODD * (1 + 10 / count) * max(1, 1.48 * float(np.median(off)))
    sizes = np.add.reduceat(near.astype(int), edges[:-1])
    odd = 1 - sizes[sizes >= SHORTEST].sum() / count
    shortest = SHORTEST
    # One or two odd points say little about how often they come.
    if 2.5 / count < odd < 1:
        shortest = max(shortest, math.ceil(math.log(_ODD_RUN / count) / math.log(min(odd, 0.3))))
    return np.flatnonzero(near & np.repeat(sizes >= shortest, np.diff(edges)))


def _unexplained(residuals: Values) -> float:
    """The sum of squares that is left once each residual has predicted the next."""
    total, lagged = float(residuals @ residuals), float(residuals[1:] @ residuals[:-1])
    if not total:
        return 0.0
    rho = min(max(lagged / total, 0), _MOST_CORRELATION)
    return total - 2 * rho * lagged + rho**2 * float(residuals[1:-1] @ residuals[1:-1])


class _Split(NamedTuple):
    # What the step explains, and the variance that is left on its two sides.
    gain: float
    variance: float


def _split(values: Values, start: int, step: int, end: int) -> _Split:
    both, before, after = values[start:end], values[start:step], values[step:end]
    left = _unexplained(np.concatenate([before - before.mean(), after - after.mean()]))
    return _Split(_unexplained(both - both.mean()) - left, left / max(len(both) - 3, 1))


def _best_place(values: Values, start: int, end: int) -> int:
    both = values[start:end]
    sizes = np.arange(SHORTEST, len(both) - SHORTEST + 1)
    sums = np.cumsum(both - both.mean())[sizes - 1]
    return start + int(sizes[np.argmax(sums**2 / (sizes * (len(both) - sizes)))])


def _pruned(values: Values, edges: list[int]) -> list[int]:
    count = len(values)
    splits: dict[tuple[int, ...], _Split] = {}
    while len(edges) > 2:
        sizes = np.diff(edges)
        means = np.repeat(np.add.reduceat(values, edges[:-1]) / sizes, sizes)
        freedom = max(count - len(edges), 1)
        pooled = max(_unexplained(values - means) / freedom, 1e-6)
        strengths = []
        for around in zip(edges, edges[1:], edges[2:], strict=False):
            split = splits[around] = splits.get(around) or _split(values, *around)
            strengths.append(split.gain / max(split.variance, pooled))
        places = count - 2 * SHORTEST + 1
        if min(strengths) > stdtrit(freedom, _ALPHA / places / 2) ** 2:
            break
        weakest = 1 + int(np.argmin(strengths))
        del edges[weakest]
        for at in (weakest - 1, weakest):
            if 0 < at < len(edges) - 1:
                edges[at] = _best_place(values, edges[at - 1], edges[at + 1])
    return edges


def fit(values: Values) -> Fit:
    """The steps in finite values, which are in order of time."""
    count, steps = len(values), list[int]()
    if count >= 2 * SHORTEST:
        scaled = (values - np.median(values)) / noise_of(values)
        edges = _proposed(scaled)
        kept = _usual(scaled, edges)
        edges = _pruned(scaled[kept], np.unique(np.searchsorted(kept, edges)).tolist())
        steps = kept[edges[1:-1]].tolist()
    return Fit(steps, _levels(values, [0, *steps, count]) if count else values)
