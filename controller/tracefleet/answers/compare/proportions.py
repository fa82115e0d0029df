"""Tests of whether one side fails more often than another. Pure: counts in, answers out."""

from bisect import bisect_right
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln, softmax


class Count(NamedTuple):
    failed: int
    runs: int


def mid_p(before: Count, after: Count) -> float:
    """The chance of so many failures in `after` if both sides fail alike.

    It is Fisher's one-sided test with the observed count at half its weight, without which a
    dozen runs a side would use a fraction of the level.
    """
    total = before.failed + after.failed
    counts = np.arange(max(total - before.runs, 0), min(total, after.runs) + 1)
    cells = (counts, after.runs - counts, total - counts, before.runs - total + counts)
    chances = softmax(-np.sum(gammaln(np.array(cells) + 1.0), axis=0))
    tail = chances[counts > after.failed].sum() + chances[counts == after.failed].sum() / 2
    return round(float(tail), 12)


def _least_p(before: Count, after: Count) -> float:
    total = before.failed + after.failed
    most = min(total, after.runs)
    return mid_p(Count(total - most, before.runs), Count(most, after.runs))


def rises(pairs: Sequence[tuple[Count, Count]], alpha: float) -> list[bool]:
    """For each pair, whether its second side fails more often; `alpha` is for all together.

    Pairs with too few failures ever to reach the level take no share of it (Tarone).
    """
    least, shares = sorted(_least_p(*pair) for pair in pairs), 1
    while bisect_right(least, alpha / shares) > shares:
        shares += 1
    return [mid_p(*pair) <= alpha / shares for pair in pairs]
