"""From two sides' profiles to a ranking of the functions that changed."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tracefleet.answers.compare.comparison import Outcome
from tracefleet.answers.compare.matching import Point
from tracefleet.answers.compare.measure import counted_contrasts
from tracefleet.answers.compare.sides import Contrast, Sides
from tracefleet.answers.profile_diff.changes import SECONDS, SHARE, FunctionChange
from tracefleet.answers.profile_diff.estimates import Column, Estimate, Runs, estimates
from tracefleet.answers.profile_diff.times import SelfTimes, Times
from tracefleet.answers.summary import Summary, setting_text
from tracefleet_shared.evidence.profile import UNKNOWN, Function
from tracefleet_shared.text import counted, shortened

_SHARES = (
    "These are shares of the samples, not times, since the trace did not cover the whole workload "
    '(duration = "workload" does). When one function\'s share rises, all others fall.'
)
_ADJUSTED = (
    "Functions that kept their proportions tell each run's speed, which is taken out; "
    "a small change that all of them share does not show."
)
# Every function that is compared widens the others' intervals. The choice is blind to sides.
_MOST_FUNCTIONS, _LEAST_SAMPLES = 200, 10


class Compared(NamedTuple):
    # The ids of each side's runs that counted.
    before: list[str]
    after: list[str]
    # The name under which each of their functions was compared.
    names: Mapping[Function, Function]


@dataclass(frozen=True)
class Ranking:
    functions: list[FunctionChange]
    notes: list[str]
    # By the changes' title.
    compared: Mapping[str, Compared]


@dataclass(frozen=True)
class _Case:
    contrast: Contrast
    runs: Runs
    unit: str
    times: Times
    functions: list[Function]


def rank(sides: Sides, profiles: Mapping[str, SelfTimes], confidence: float = 0.95) -> Ranking:
    """`profiles` are by run. All the functions' intervals hold at once with `confidence`."""
    notes: list[str] = []
    cases = [
        case
        for contrast in counted_contrasts(sides)
        if (case := _case(contrast, profiles, sides.of_hosts, notes))
    ]
    # Bonferroni, over the functions and over the looks at which the batch could have stopped.
    alpha = (1 - confidence) / sides.looks / max(sum(len(case.functions) for case in cases), 1)
    found, compared = list[tuple[FunctionChange, float]](), {}
    for case in cases:
        found += _changes(case, alpha, sides.of_hosts)
        runs = {job.job: job.run or "" for job in (*case.contrast.before, *case.contrast.after)}
        before, after = (
            [runs[p.job] for p in side] for side in (case.runs.before, case.runs.after)
        )
        compared[found[-1][0].title] = Compared(before, after, case.times.names)
    found.sort(key=lambda pair: (not pair[0].clear, -round(pair[1], 9), -pair[0].change))
    functions = [change for change, _ in found]
    if count := sum(change.low is not None for change in functions):
        over = counted(count, "interval") + f" and {sides.looks} looks" * (sides.looks > 1)
        level = f"{100 * confidence:g}% confidence over {over}"
        notes.insert(0, f"Each function without its callees, medians by side; {level}.")
    notes += [_SHARES] * any(change.unit == SHARE for change in functions)
    notes += [_ADJUSTED] * any(change.adjusted for change in functions)
    return Ranking(functions, [*dict.fromkeys(notes)], compared)


def _case(
    contrast: Contrast, profiles: Mapping[str, SelfTimes], of_hosts: bool, notes: list[str]
) -> _Case | None:
    title = shortened(f"{contrast.candidate} {setting_text(contrast.setting)}".strip(), 100)
    both = contrast.before, contrast.after
    having = [{j.job: p for j in side if (p := profiles.get(j.run or ""))} for side in both]
    if not all(having):
        lacking = "the baseline" if having[1] else "the candidate" if having[0] else "either side"
        notes.append(f"{title}: there is no profile of {lacking}.")
        return None
    if missing := sum(map(len, both)) - sum(map(len, having)):
        notes.append(f"{title}: left out {counted(missing, 'run')} with no profile.")
    own = having[0] | having[1]
    if len(events := {(profile.event, profile.unit) for profile in own.values()}) > 1:
        listed = " and ".join(sorted(event for event, _ in events))
        notes.append(f"{title}: the profiles cannot be compared, as they sample {listed}.")
        return None
    whole = all(profile.whole_run for profile in own.values())

    def points(side: Sequence[Summary]) -> list[Point]:
        # A run with no sample took no time, but it has no shares.
        kept = (j for j in side if j.job in own and (whole or own[j.job].own))
        return [Point(j.job, j.place(of_hosts=of_hosts), j.repeat or 0, 0) for j in kept]

    runs = Runs(*map(points, both))
    unmatched = set(runs.matched(np.zeros(len(runs.before) + len(runs.after))).unmatched)
    runs = Runs(*([p for p in s if p.job not in unmatched] for s in (runs.before, runs.after)))
    too_few = f"{title}: the profiles have too few samples; run longer, or raise `frequency`."
    if not (runs.before and runs.after):
        notes.append(too_few)
        return None
    times = Times(*([own[point.job] for point in side] for side in (runs.before, runs.after)))
    functions = [f for f in times.heaviest() if times.samples[f] >= _LEAST_SAMPLES]
    if not (functions := functions[:_MOST_FUNCTIONS]):
        notes.append(too_few)
        return None
    if rest := len(times.samples) - len(functions):
        share = 1 - sum(times.samples[f] for f in functions) / sum(times.samples.values())
        small = counted(rest, "small function")
        notes.append(f"{title}: left out {small}, with {share:.1%} of the samples.")
    notes += [
        f"The functions of {old} are compared with those of {new}."
        for old, new in times.renamed.items()
    ]
    notes += [
        f"Some runs lack symbols for {module}, so the functions that they cannot name count as "
        f"{UNKNOWN} on both sides."
        for module in times.unnamed
    ]
    [(event, unit)] = events
    unit = SHARE if not whole else SECONDS if unit == "ns" else event
    return _Case(contrast, runs, unit, times, functions)


def _changes(case: _Case, alpha: float, of_hosts: bool) -> Iterator[tuple[FunctionChange, float]]:
    times, shares = case.times, case.unit == SHARE
    divisor = times.totals if shares else 1e9 if case.unit == SECONDS else 1
    columns = [Column(times.column(f) / divisor, times.samples[f]) for f in case.functions]
    matched = case.runs.matched(times.totals)
    # Shares hold no speed, and between hosts the speed is the question.
    found = estimates(case.runs, columns, alpha, adjust=not (shares or of_hosts))
    for function, estimate in zip(case.functions, found, strict=True):
        change = FunctionChange(
            name=function.name,
            module=function.module,
            candidate=case.contrast.candidate,
            setting=case.contrast.setting,
            unit=case.unit,
            before=estimate.baseline,
            after=estimate.candidate,
            change=estimate.change,
            low=estimate.interval.low if estimate.interval else None,
            high=estimate.interval.high if estimate.interval else None,
            outcome=_outcome(estimate, shares),
            design=matched.design,
            observations=matched.size,
            adjusted=estimate.adjusted,
        )
        yield change, estimate.weight / (_leverage(estimate) if shares else 1)


def _leverage(estimate: Estimate) -> float:
    """Divided by this, the share of a function that changed moves more than any other's.

    Otherwise a heavy function that only makes room for a light one could outrank it.
    """
    share = min(max((estimate.baseline + estimate.candidate) / 2, 0.01), 0.99)
    return math.sqrt(share * (1 - share))


def _outcome(estimate: Estimate, shares: bool) -> Outcome:
    if estimate.interval is None:
        return "too few runs"
    if estimate.interval.low > 0:
        return "higher" if shares else "worse"
    if estimate.interval.high < 0:
        return "lower" if shares else "better"
    return "no clear difference"
