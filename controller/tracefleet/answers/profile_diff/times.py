"""Each function's own time in each run of two sides."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tracefleet.answers.compare.intervals import Array
from tracefleet.answers.profile_diff import names
from tracefleet_shared.evidence.profile import UNKNOWN, Function, Profile

# A function must be missing from this share of a side's runs for lack of symbols to be the cause.
_MISSING_SHARE = 0.25
# Fewer samples than this share, pooled for lack of symbols, are not worth a warning.
_NOTABLE = 0.01


@dataclass(frozen=True)
class SelfTimes:
    """What a comparison needs of a run's profile."""

    event: str
    unit: str
    whole_run: bool
    # Samples and weight of the functions that were sampled themselves.
    own: Mapping[Function, tuple[int, int]]
    # With those that were only seen as callers.
    functions: Sequence[Function]

    @classmethod
    def of(cls, profile: Profile) -> "SelfTimes":
        samples, weights = [0] * len(profile.functions), [0] * len(profile.functions)
        for frames, count, weight in profile.stacks:
            samples[frames[-1]] += count
            weights[frames[-1]] += weight
        own = {
            function: (count, weight)
            for function, count, weight in zip(profile.functions, samples, weights, strict=True)
            if count > 0 and weight > 0
        }
        return cls(profile.event, profile.unit, profile.whole_run, own, profile.functions)


def _samples(side: Sequence[SelfTimes]) -> Counter[Function]:
    samples = Counter(dict.fromkeys((f for run in side for f in run.functions), 0))
    for run in side:
        for function, (count, _) in run.own.items():
            samples[function] += count
    return samples


class Times:
    """A column of weights for each function, with the baseline's runs first."""

    def __init__(self, before: Sequence[SelfTimes], after: Sequence[SelfTimes]) -> None:
        self._first, self._runs = len(before), len(before) + len(after)
        # The name under which each of the profiles' functions is compared.
        self.names, self.renamed = names.matched(_samples(before), _samples(after))
        self.samples: dict[Function, int] = defaultdict(int)
        # Sparse, since most functions of a large program are in few runs.
        self._weights: dict[Function, dict[int, float]] = defaultdict(lambda: defaultdict(float))
        self.totals = np.zeros(self._runs)
        for row, run in enumerate((*before, *after)):
            self.totals[row] = sum(weight for _, weight in run.own.values())
            for function, (count, weight) in run.own.items():
                name = self.names[function]
                self.samples[name] += count
                self._weights[name][row] += weight
        # The modules in which names were given up because some runs lack them.
        self.unnamed: list[str] = []
        self._pool_unnamed()

    def column(self, function: Function) -> Array:
        weights, column = self._weights[function], np.zeros(self._runs)
        column[list(weights)] = list(weights.values())
        return column

    def heaviest(self) -> list[Function]:
        return sorted(self.samples, key=lambda f: (-sum(self._weights[f].values()), f))

    def _pool_unnamed(self) -> None:
        """Count a function as unknown in all runs if some runs could not name it."""
        modules = defaultdict(list)
        for function in self.samples:
            modules[function.module].append(function)
        everything, pooled = sum(self.samples.values()), dict[Function, Function]()
        for module, functions in sorted(modules.items()):
            if (pool := Function(UNKNOWN, module)) not in self.samples:
                continue
            unknown, whole = self.column(pool), sum(map(self.column, functions), np.zeros(1))
            hidden = [
                f for f in functions if f != pool and self._hidden(self.column(f), unknown, whole)
            ]
            if sum(self.samples[f] for f in hidden) >= _NOTABLE * everything:
                self.unnamed.append(module)
            for function in hidden:
                pooled[function] = pool
                self.samples[pool] += self.samples.pop(function)
                for row, weight in self._weights.pop(function).items():
                    self._weights[pool][row] += weight
        self.names = {function: pooled.get(name, name) for function, name in self.names.items()}

    def _hidden(self, own: Array, unknown: Array, module: Array) -> bool:
        """Whether the runs that lack a function have enough more unknown time to hold it."""
        has = own > 0
        lacks = ~has & (module > 0)
        if max(lacks[: self._first].mean(), lacks[self._first :].mean()) <= _MISSING_SHARE:
            return False
        excess = unknown[lacks].sum() / module[lacks].sum() - unknown[has].sum() / module[has].sum()
        return bool(
            unknown[lacks].mean() > 2 * unknown[has].mean()
            and excess >= own.sum() / module[has].sum() / 2
        )
