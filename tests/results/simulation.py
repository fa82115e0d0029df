"""Seeded batches with a known truth, put through the same code as `tracefleet compare`."""

import math
import random
from dataclasses import dataclass, replace
from statistics import fmean

from tracefleet.answers.compare import measure, sides
from tracefleet.answers.snapshot import Snapshot
from tracefleet.answers.summary import Kind, Summary
from tracefleet_shared.evidence.verdict import Verdict
from tracefleet_shared.spec.manifest import Manifest

_GOOD = Summary.of(Verdict(capture="succeeded", integrity="valid", analysis="usable"))
_CRASHED = Summary.of(Verdict(capture="failed", integrity="valid", analysis="unusable"))
_ABANDONED = Summary.of(Verdict(state="abandoned"))
TOLERANCES = (0, 0.02)
_MANIFEST = Manifest.model_construct(batch="0" * 12)


@dataclass(frozen=True)
class Scenario:
    """Spreads are standard deviations of a metric's logarithm."""

    name: str
    repeats: int = 10
    paired: bool = True
    hosts: int = 4
    settings: int = 2
    metrics: int = 2
    noise: float = 0.01
    offsets: float = 0.10
    # From the first job to the last, with a sign and a size of its own on each host.
    drift: float = 0.05
    # The share of runs that a disturbance slows by 10 to 40 %.
    outliers: float = 0.0
    # The share of the runs that the lab loses, on both sides alike.
    lost: float = 0.0
    # The share of the candidate's jobs that the batch does not have.
    absent: float = 0.0
    # How many times as noisy the candidate is.
    unequal: float = 1.0
    # The share of the runs that crash, on both sides alike.
    crashes: float = 0.0
    # Values, which are near 100, are rounded to this step.
    tick: float = 0.0
    # The tests run it too.
    quick: bool = False


SCENARIOS = [
    Scenario("paired, 3 repeats, one interval", repeats=3, settings=1, metrics=1, drift=0),
    Scenario("paired, 5 repeats", repeats=5, quick=True),
    Scenario("paired, 5 repeats, outliers", repeats=5, outliers=0.05, quick=True),
    Scenario("paired, 10 repeats"),
    Scenario("paired, 10 repeats, outliers, 10 % lost", outliers=0.05, lost=0.1, quick=True),
    Scenario("paired, 30 repeats, outliers", repeats=30, outliers=0.05),
    Scenario("paired, 10 repeats, 24 intervals", settings=4, metrics=6),
    Scenario("paired, 6 repeats, 10 % noise", repeats=6, noise=0.1),
    Scenario("paired, 3 repeats, 10 % noise", repeats=3, noise=0.1),
    Scenario("paired, 3 repeats, 50 % noise", repeats=3, noise=0.5, quick=True),
    Scenario("paired, 5 repeats, one host, 2 % ticks", repeats=5, hosts=1, drift=0, tick=2),
    Scenario("paired, 5 repeats, 20 % crash", repeats=5, crashes=0.2, quick=True),
    Scenario("paired, 12 repeats, 30 % crash", repeats=12, crashes=0.3, quick=True),
    Scenario("paired, 12 repeats, 30 % lost", repeats=12, lost=0.3),
    Scenario("unpaired, 2 repeats, 2 hosts", repeats=2, paired=False, hosts=2, quick=True),
    Scenario("unpaired, 3 repeats", repeats=3, paired=False, quick=True),
    Scenario("unpaired, 3 repeats, outliers", repeats=3, paired=False, outliers=0.05),
    Scenario(
        "unpaired, 4 repeats, 3 hosts, 5 % noise", repeats=4, paired=False, hosts=3, noise=0.05
    ),
    Scenario("unpaired, 5 repeats, 10 % crash", repeats=5, paired=False, crashes=0.1),
    Scenario("unpaired, 10 repeats", paired=False),
    Scenario("unpaired, 30 repeats, outliers", repeats=30, paired=False, outliers=0.05),
    Scenario("unpaired, 6 repeats, 30 hosts", repeats=6, paired=False, hosts=30),
    Scenario("30 against about 8, three times as noisy", repeats=30, absent=0.75, unequal=3),
    Scenario("30 against about 8, outliers", repeats=30, absent=0.75, outliers=0.05),
]


@dataclass(frozen=True)
class Rates:
    """Shares of batches, but for `found`, which is a share of changes."""

    false_alarms: float
    covered: float
    found: float
    # Of the gate, at each of TOLERANCES: with no effect, and with one.
    false_failures: list[float]
    caught: list[float]


def _batch(s, effect, chance):
    names = [f"m{index}" for index in range(s.metrics)]
    kinds = dict.fromkeys(names, Kind("MB/s", "higher", True))
    hosts = [
        (f"h{n}", chance.gauss(0, s.offsets), chance.gauss(0, s.drift)) for n in range(s.hosts)
    ]
    cases, runs = [(side, size) for side in (0, 1) for size in range(s.settings)], []
    for repeat in range(s.repeats):
        chance.shuffle(cases)
        group = chance.choice(hosts)
        for side, size in cases:
            if side and s.absent and chance.random() < s.absent:
                continue
            host, offset, drift = group if s.paired else chance.choice(hosts)
            level = offset + drift * len(runs) / (s.repeats * len(cases)) + size
            level += math.log1p(effect) * side
            if chance.random() < s.outliers:
                level += math.log(chance.uniform(0.6, 0.9))
            noise = s.noise * (s.unequal if side else 1)
            values = {name: 100 * math.exp(chance.gauss(level, noise)) for name in names}
            if s.tick:
                values = {name: s.tick * round(value / s.tick) for name, value in values.items()}
            ending = _CRASHED if chance.random() < s.crashes else _GOOD
            runs.append(
                replace(
                    _ABANDONED if chance.random() < s.lost else ending,
                    job=f"{_MANIFEST.batch}.{len(runs) + 1}",
                    host=host,
                    repeat=repeat,
                    params={"side": side, "size": size},
                    metrics=values,
                    kinds=kinds,
                )
            )
    return Snapshot(_MANIFEST, [], runs)


def _comparison(scenario, effect, chance):
    found = sides.by_parameter(_batch(scenario, effect, chance), "side")
    return measure.compare(_MANIFEST.batch, found)


def _failed(comparisons):
    return [fmean(not c.gate(tolerance).passed for c in comparisons) for tolerance in TOLERANCES]


def calibrate(scenario, trials, effect=-0.05, seed=1):
    """`trials` batches with no effect, and as many with `effect`."""
    chance = random.Random(seed)
    same, changed = ([_comparison(scenario, e, chance) for _ in range(trials)] for e in (0, effect))
    return Rates(
        fmean(any(c.outcome in ("better", "worse") for c in one.changes) for one in same),
        fmean(
            all(c.low <= effect <= c.high for c in one.changes if c.low is not None)
            for one in changed
        ),
        fmean(c.outcome == "worse" for one in changed for c in one.changes),
        _failed(same),
        _failed(changed),
    )
