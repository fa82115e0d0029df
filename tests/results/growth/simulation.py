"""Seeded batches that repeat until they are clear, put through the lab's own stopping rule."""

import math
import random
from dataclasses import dataclass, replace
from statistics import fmean

from tracefleet.answers.compare import measure, sides
from tracefleet.answers.compare.stopping import look_at
from tracefleet.answers.snapshot import Snapshot
from tracefleet.answers.summary import Kind, Summary
from tracefleet_shared.evidence.verdict import Verdict
from tracefleet_shared.spec.batch import Repeats
from tracefleet_shared.spec.manifest import Manifest

_GOOD = Summary.of(Verdict(capture="succeeded", integrity="valid", analysis="usable"))
_KINDS = {"rate": Kind("MB/s", "higher", True)}
LARGE = 0.10


@dataclass(frozen=True)
class Scenario:
    """Paired on four hosts. A batch draws its noise, the deviation of a run's logarithm."""

    name: str
    noises: tuple[float, ...] = (0.02,)
    # The loss that is worth finding, and the batch's `within`.
    small: float = 0.02
    most: int = 60
    outliers: float = 0.0
    candidates: int = 1


SCENARIOS = [
    Scenario("noise 1, 2 or 4 %", noises=(0.01, 0.02, 0.04), most=240),
    Scenario("noise 1 %", noises=(0.01,)),
    Scenario("noise 2 %"),
    Scenario("noise 4 %", noises=(0.04,), most=240),
    Scenario("noise 2 %, outliers", outliers=0.05),
    Scenario("noise 2 %, three candidates", candidates=3),
    # No interval gets this narrow, so every look is a chance of a false alarm.
    Scenario("noise 2 %, within 0.5 %", small=0.005),
]


def run(scenario, losses, chance, fixed=None):
    """The comparison of a batch that grew, or had `fixed` repeats, and how many runs it took."""
    rule = Repeats(max=scenario.most, within=f"{100 * scenario.small}%").until()
    manifest = Manifest.model_construct(
        batch="0" * 12, until=None if fixed else rule, baseline={"side": 0}
    )
    hosts, noise = [chance.gauss(0, 0.1) for _ in range(4)], chance.choice(scenario.noises)
    levels = [math.log1p(-loss) for loss in (0, *losses)]
    runs, going, repeats = [], range(len(levels)), range(1, (fixed or rule.looks[0]) + 1)
    while going:
        for repeat in repeats:
            host = chance.randrange(len(hosts))
            for side in going:
                value = 100 * math.exp(chance.gauss(hosts[host] + levels[side], noise))
                value *= chance.uniform(0.6, 0.9) if chance.random() < scenario.outliers else 1
                own = {"job": f"{manifest.batch}.{len(runs) + 1}", "params": {"side": side}}
                own |= {"host": f"h{host}", "repeat": repeat, "metrics": {"rate": value}}
                runs.append(replace(_GOOD, kinds=_KINDS, **own))
        batch = Snapshot(manifest, [], [*runs])
        if fixed:
            break
        look = look_at(batch)
        going, repeats = {run.params["side"] for run in runs if run.job in look.jobs}, look.repeats
    return measure.compare(manifest.batch, sides.by_parameter(batch, None)), len(runs)


@dataclass(frozen=True)
class Rates:
    false_alarms: float
    covered: float
    # Of the small losses.
    found: float
    # The mean of a batch.
    runs: float


def calibrate(scenario, trials, seed=1):
    """`trials` batches with no effect, and three times as many that mix none, small and large."""
    chance, mix = random.Random(seed), [0, scenario.small, LARGE]
    same = [run(scenario, [0] * scenario.candidates, chance)[0] for _ in range(trials)]
    covered, found, runs = [], [], []
    for trial in range(3 * trials):
        losses = [mix[(trial + n) % 3] for n in range(scenario.candidates)]
        comparison, count = run(scenario, losses, chance)
        both = [*zip(comparison.changes, losses, strict=True)]
        covered.append(all(change.low <= -loss <= change.high for change, loss in both))
        found += [change.outcome == "worse" for change, loss in both if loss == scenario.small]
        runs.append(count)
    alarms = fmean(any(change.clear for change in one.changes) for one in same)
    return Rates(alarms, fmean(covered), fmean(found), fmean(runs))


def fixed_power(scenario, repeats, trials, seed=1):
    """The share of small losses that a batch of so many repeats finds."""
    chance, losses = random.Random(seed), [scenario.small, LARGE, 0][: scenario.candidates]
    return fmean(
        run(scenario, losses, chance, repeats)[0].changes[0].outcome == "worse"
        for _ in range(trials)
    )
