"""Seeded searches with a known culprit, put through the same code as `tracefleet bisect`."""

import math
import random
from dataclasses import dataclass, replace
from itertools import accumulate
from statistics import fmean

from tracefleet.answers.bisect.bisection import USUAL_REPEATS, Question
from tracefleet.answers.bisect.search import advance
from tracefleet.answers.bisect.steps import judge, repeats_to_add
from tracefleet.answers.snapshot import Snapshot
from tracefleet.answers.summary import Kind, Summary
from tracefleet_shared.evidence.verdict import Verdict
from tracefleet_shared.spec.manifest import Manifest

_GOOD = Summary.of(Verdict(capture="succeeded", integrity="valid", analysis="usable"))
_BROKEN = Summary.of(Verdict(capture="failed", integrity="valid", reason="it does not build"))
_KINDS = {"took": Kind("s", "lower", True)}
RULE = USUAL_REPEATS.until()


def search(count, measure):
    """Search `range(count)`. `measure(value, repeat)` gives a run's time, or None if it fails."""
    steps = []
    while isinstance(asked := advance(range(count), steps), Question):
        manifest = Manifest.model_construct(batch="0" * 12, baseline={"n": asked.before})
        runs, more = [], RULE.looks[0]
        while more:
            for repeat in range(len(runs) // 2 + 1, len(runs) // 2 + more + 1):
                for value in (asked.before, asked.after):
                    own = {"job": f"{manifest.batch}.{len(runs) + 1}", "params": {"n": value}}
                    own |= {"host": f"h{repeat % 4}", "repeat": repeat}
                    if (took := measure(value, repeat)) is None:
                        runs.append(replace(_BROKEN, **own))
                    else:
                        runs.append(replace(_GOOD, metrics={"took": took}, kinds=_KINDS, **own))
            step = judge(asked, Snapshot(manifest, [], [*runs]), "took", RULE)
            more = repeats_to_add(step, RULE)
        steps.append(step)
    return asked


@dataclass(frozen=True)
class Scenario:
    """Spreads are standard deviations of the logarithm. Four hosts differ by 10 %."""

    name: str
    # Each is brought by a value of its own.
    changes: tuple[float, ...] = (0.05,)
    values: int = 64
    noise: float = 0.02
    # The share of runs that a disturbance slows by 10 to 40 %.
    outliers: float = 0.0
    # The share of the values between the ends that do not build.
    broken: float = 0.0
    # Each value's own offset, as from the layout of its code.
    layout: float = 0.0
    # The tests run it too.
    quick: bool = False


SCENARIOS = [
    Scenario("5 % change"),
    Scenario("5 % change, outliers", outliers=0.05),
    Scenario("5 % change, 20 % do not build", broken=0.2),
    Scenario("5 % change, outliers, 20 % do not build", outliers=0.05, broken=0.2, quick=True),
    Scenario("5 % change, every build off by 0.5 %", layout=0.005),
    Scenario("2 % change", changes=(0.02,)),
    Scenario("5 % change, 10 % noise", noise=0.1),
    Scenario("30 % gain, 10 % noise, 1,000 values", changes=(-0.3,), noise=0.1, values=1000),
    Scenario("two changes of 5 %", changes=(0.05, 0.05)),
    Scenario("no change", changes=()),
    Scenario("no change, outliers, 20 % do not build", (), outliers=0.05, broken=0.2, quick=True),
]


@dataclass(frozen=True)
class Rates:
    """Shares of searches. One that gives suspects is right if the culprit is among them."""

    wrong: float
    named: float
    narrowed: float
    runs: float


def _trial(s, chance):
    culprits = dict(zip(chance.sample(range(1, s.values), len(s.changes)), s.changes, strict=True))
    levels = accumulate(math.log1p(culprits.get(value, 0)) for value in range(s.values))
    levels = [chance.gauss(level, s.layout) for level in levels]
    broken = {value for value in range(1, s.values - 1) if chance.random() < s.broken}
    hosts = [chance.gauss(0, 0.1) for _ in range(4)]

    def measure(value, repeat):
        took = math.exp(chance.gauss(levels[value] + hosts[repeat % 4], s.noise))
        took *= chance.uniform(1.1, 1.4) if chance.random() < s.outliers else 1
        return None if value in broken else took

    found = search(s.values, measure)
    blamed = {found.first_changed, *found.suspects} - {None}
    right = bool(blamed & culprits.keys())
    runs = 2 * sum(step.repeats for step in found.steps)
    return blamed and not right, right and not found.suspects, right and found.suspects, runs


def calibrate(scenario, trials, seed=1):
    chance = random.Random(seed)
    *shares, runs = zip(*(_trial(scenario, chance) for _ in range(trials)), strict=True)
    return Rates(*(fmean(map(bool, share)) for share in shares), fmean(runs))
