"""Seeded profiles with a known truth, put through the same code as `compare --profile`."""

from dataclasses import dataclass, replace

import numpy as np

from tracefleet.answers.compare.sides import Contrast, Sides
from tracefleet.answers.profile_diff.ranking import rank
from tracefleet.answers.profile_diff.times import SelfTimes
from tracefleet.answers.summary import Summary
from tracefleet_shared.evidence.profile import Function
from tracefleet_shared.evidence.verdict import Verdict

_GOOD = Summary.of(Verdict(capture="succeeded", integrity="valid", analysis="usable"))
PERIOD, SHARE, SLOWER = 500_000, 0.1, 0.3


@dataclass(frozen=True)
class Scenario:
    """Spreads are standard deviations of a time's logarithm. Samples are Poisson."""

    name: str
    # The repeats at which the batch may stop. It stops as soon as any function is blamed.
    looks: tuple[int, ...] = (10,)
    # In a run. One function has a tenth of them, and the others follow Zipf's law.
    samples: int = 2000
    functions: int = 30
    # Of a whole run, and of each function within it.
    speed: float = 0.05
    noise: float = 0.02
    hosts: int = 2
    paired: bool = True
    # The share of runs in which a disturbance makes one heavy function 1.5 to 3 times slower.
    outliers: float = 0.0
    whole_run: bool = True


SCENARIOS = [
    Scenario("10 pairs, 2,000 samples a run"),
    Scenario("500 samples a run", samples=500),
    Scenario("20,000 samples, 300 functions", samples=20_000, functions=300),
    Scenario("2 functions", functions=2),
    Scenario("runs vary by 25 %", speed=0.25),
    Scenario("each function varies by 10 %", noise=0.1),
    Scenario("a tenth of the runs disturbed", outliers=0.1),
    Scenario("shares", whole_run=False),
    Scenario("unpaired, 4 hosts", paired=False, hosts=4),
    Scenario("3 pairs", looks=(3,)),
    Scenario("30 pairs", looks=(30,)),
    Scenario("growing from 5 to 40 pairs", looks=(5, 10, 20, 40)),
]


@dataclass(frozen=True)
class Rates:
    """Shares of batches. All but the first are with the one function slower."""

    false_blame: float
    first: float
    first_and_clear: float
    # Every function's interval holds its true change; None for shares.
    covered: float | None


def _ranked(s, slower, chance):
    rest = 1 / np.arange(1, s.functions)
    usual = s.samples * np.array([SHARE, *(1 - SHARE) * rest / rest.sum()])
    functions = [Function(f"f{number}", "app") for number in range(s.functions)]
    offsets = np.exp(chance.normal(0, 0.1, s.hosts))
    runs, profiles, speeds = ([], []), {}, []
    for repeat in range(1, s.looks[-1] + 1):
        host = chance.integers(s.hosts)
        for side, jobs in enumerate(runs):
            host = host if s.paired else chance.integers(s.hosts)
            speeds.append(offsets[host] * np.exp(chance.normal(0, s.speed)))
            means = usual * speeds[-1] * np.exp(chance.normal(0, s.noise, s.functions))
            means[0] *= 1 + slower * side
            if chance.random() < s.outliers:
                means[chance.integers(min(s.functions, 6))] *= chance.uniform(1.5, 3)
            counts = zip(functions, chance.poisson(means).tolist(), strict=True)
            own = {function: (count, count * PERIOD) for function, count in counts if count}
            job = f"{'0' * 12}.{len(profiles) + 1}"
            jobs.append(replace(_GOOD, job=job, run=job, host=f"h{host}", repeat=repeat))
            profiles[job] = SelfTimes("cpu-clock", "ns", s.whole_run, own, [*own])
        if repeat in s.looks:
            contrast = Contrast({}, "a", "b", *runs)
            sides = Sides([contrast], [*runs[0], *runs[1]], looks=len(s.looks))
            found = rank(sides, profiles).functions
            if any(function.clear for function in found):
                break
    return found, slower * usual[0] * np.mean(speeds) * PERIOD / 1e9


def calibrate(scenario, trials, seed=1):
    chance, counts = np.random.default_rng(seed), np.zeros(4)
    for _ in range(trials):
        same, _ = _ranked(scenario, 0, chance)
        found, truth = _ranked(scenario, SLOWER, chance)
        first = found[0].name == "f0"
        covered = all(f.low <= truth * (f.name == "f0") <= f.high for f in found)
        counts += [any(f.clear for f in same), first, first and found[0].clear, covered]
    *rates, covered = (counts / trials).tolist()
    return Rates(*rates, covered if scenario.whole_run else None)
