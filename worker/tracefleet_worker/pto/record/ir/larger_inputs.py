"""Looks for arguments that make loops repeat where small ones do not, as in `n / 128` trips."""

from collections.abc import Callable, Sequence

Inputs = dict[str, int]

_SIZES = [1 << power for power in range(3, 18)]
_MAX_ALONE = 8


def larger_inputs(
    names: Sequence[str], score: Callable[[Inputs], int | None], least: int, most: int
) -> list[Inputs]:
    """Three sizes around the smallest that scores best, if that is more than `least`.

    The arguments grow together, then one at a time. A score of None means that a run was too long.
    """
    best: list[Inputs] = []
    alone = [[name] for name in names[:_MAX_ALONE]] if len(names) > 1 else []
    for growing in (names, *alone):
        for size in _SIZES:
            # Where `size` makes two trips, these make one, two and three.
            rows = [
                {name: size * halves // 2 if name in growing else 1 for name in names}
                for halves in (1, 2, 3)
            ]
            if least == most or (scored := score(rows[1])) is None:
                break
            if scored > least:
                best, least = rows, scored
    return best
