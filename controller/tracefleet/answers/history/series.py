"""From the nights of one name to each metric's series and its changes."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise, takewhile
from statistics import median

import numpy as np

from tracefleet.answers.history import hosts
from tracefleet.answers.history.marks import marks_of
from tracefleet.answers.history.model import Change, History, LeftOut, Mark, Outcome, Point, Series
from tracefleet.answers.history.night import Night, Reading
from tracefleet.answers.history.steps import SHORTEST, noise_of
from tracefleet.answers.summary import Kind, chosen_metrics, in_order, number_text
from tracefleet_shared.spec.syntax.fields import Scalar

# In deviations: a newest batch this far from its level is worth a warning.
_FAR = 6

# A metric, its unit, and the parameters that identify a case.
Key = tuple[str, str, tuple[tuple[str, Scalar], ...]]
Row = tuple[Night, Reading]
# Batches, by the reason why they or a part of them do not count.
Omissions = defaultdict[str, dict[str, None]]


def _counted(nights: Sequence[Night], omissions: Omissions) -> tuple[list[Night], bool]:
    """The nights with only the cases that count, and whether those are simulated."""
    kinds = {case.simulated for night in nights if night.finished for case in night.cases}
    simulated, counted = kinds == {True}, []
    for night in nights:
        cases = [case for case in night.cases if case.simulated == simulated]
        if not night.finished:
            omissions["not finished"][night.batch] = None
            continue
        if not night.cases:
            omissions["no usable run"][night.batch] = None
        elif len(cases) < len(night.cases):
            omissions["simulated runs, among real ones"][night.batch] = None
        if cases:
            counted.append(night._replace(cases=cases))
    return counted, simulated


def _parameters(nights: Sequence[Night]) -> tuple[list[str], set[str]]:
    """The parameters that tell cases apart, and those that move on, as a commit does."""
    values = defaultdict(list)
    for night in nights:
        for name, value in night.cases[0].params.items():
            if name not in night.varying:
                values[name].append(value)
    # Batches that take turns with a few values are as many cases, and must not be mixed.
    recurring = [
        name
        for name, seen in values.items()
        if sum(a != b for a, b in pairwise(seen)) >= 2 * len(set(seen))
    ]
    moving = {
        name
        for name, seen in values.items()
        if 2 * len(seen) > len(nights) and len(set(seen)) > max(2, len(seen) / 4)
    }
    varied = [name for night in nights for name in night.varying if name not in moving]
    return [*dict.fromkeys([*varied, *recurring])], moving


def _chosen(nights: Sequence[Night], asked: Collection[str]) -> list[str]:
    """Unless asked for, automatic metrics are left out, but for wall time where it is all."""
    kinds = {r.metric: r.kind for night in nights for case in night.cases for r in case.readings}
    if asked:
        return chosen_metrics(kinds, asked)
    own = sorted((n for n in kinds if not kinds[n].automatic), key=lambda n: not kinds[n].better)
    if any(kinds[name].better for name in own):
        return own
    return [name for name, kind in kinds.items() if kind.automatic and kind.better] + own


def _rows(
    nights: Sequence[Night], metrics: Collection[str], names: Sequence[str], omissions: Omissions
) -> dict[Key, list[Row]]:
    rows = defaultdict(list)
    for night in nights:
        found: dict[Key, list[Reading]] = defaultdict(list)
        for case in night.cases:
            setting = tuple((name, case.params[name]) for name in names if name in case.params)
            for reading in case.readings:
                if reading.metric in metrics:
                    found[reading.metric, reading.kind.unit, setting].append(reading)
        for key, readings in found.items():
            if len(readings) == 1:
                rows[key].append((night, readings[0]))
            else:
                omissions["several cases, where other batches have one"][night.batch] = None
    return rows


def _outcome(step: hosts.Step, better: str | None) -> Outcome:
    direction: Outcome = "higher" if step.after > step.before else "lower"
    if better is None:
        return direction
    return "better" if direction == better else "worse"


def _series(key: Key, rows: Sequence[Row], marks: Sequence[tuple[Night, Mark]]) -> Series:
    kind: Kind = rows[-1][1].kind
    better = kind.better or ("lower" if kind.automatic else None)
    values = [reading.hosts for _, reading in rows]
    # Hosts and noise scale a rate or a time, so ratios are what stays put.
    if logged := all(value > 0 for night in values for value in night.values()):
        values = [{host: math.log(value) for host, value in night.items()} for night in values]
    found = hosts.find(values)

    def unscaled(value: float) -> float:
        # Twelve digits hide what the way through logarithms has left behind.
        return float(f"{math.exp(value) if logged else value:.12g}")

    def change(step: hosts.Step, outcome: Outcome) -> Change:
        earlier, night = rows[step.night - 1][0], rows[step.night][0]
        before, after = unscaled(step.before), unscaled(step.after)
        relative = before > 0 and after > 0
        return Change(
            batch=night.batch,
            baseline=earlier.batch,
            submitted=night.submitted,
            labels=night.labels,
            before=before,
            after=after,
            relative=relative,
            change=(after - before) / (before if relative else 1),
            outcome=outcome,
            marks=[mark for n, mark in marks if earlier.submitted < n.submitted <= night.submitted],
        )

    adjusted = [None if value is None else unscaled(value) for value in found.adjusted]
    return Series(
        metric=key[0],
        unit=key[1],
        better=better,
        params=dict(key[2]),
        points=[
            Point(n.batch, n.submitted, n.labels, r.value, value, r.runs, list(r.hosts))
            for (n, r), value in zip(rows, adjusted, strict=True)
        ],
        changes=[change(step, _outcome(step, better)) for step in found.steps],
        undecided=[change(step, "hosts replaced") for step in found.confounded],
        searched=len(adjusted) - adjusted.count(None) >= 2 * SHORTEST,
    )


def _far_off(series: Series) -> str | None:
    """A warning if the newest batch may be the first of a change that cannot show yet."""
    values = [point.adjusted for point in series.points if point.adjusted is not None]
    if not series.searched or (newest := series.points[-1].adjusted) is None:
        return None
    starts = {step.batch for step in series.steps}
    later = [*takewhile(lambda point: point.batch not in starts, reversed(series.points))]
    usual = values[-1 - max(len(later), SHORTEST - 1) :]
    level = median(usual)
    if abs(newest - level) <= _FAR * max(noise_of(np.array(side)) for side in (values, usual)):
        return None
    return (
        f"{series.title}: the newest batch gave {number_text(newest)}, against a level of "
        f"{number_text(level)}; it counts as a change only if it lasts"
    )


def _warnings(series: Sequence[Series], newest: str | None) -> list[str]:
    far = [_far_off(one) for one in series if one.points[-1].batch == newest]
    units = Counter(metric for metric, _ in dict.fromkeys((s.metric, s.unit) for s in series))
    return [*filter(None, far)] + [
        f"the unit of {metric} changed; each unit is a series, and no change shows between them"
        for metric, count in units.items()
        if count > 1
    ]


def history_of(
    name: str, nights: Sequence[Night], metrics: Collection[str], unreadable: Mapping[str, str]
) -> History:
    """`nights` are in order of time. `unreadable` gives the problem of each other batch."""
    omissions: Omissions = defaultdict(dict)
    for batch, problem in unreadable.items():
        omissions[problem][batch] = None
    counted, simulated = _counted(nights, omissions)
    varied, moving = _parameters(counted)
    chosen = {metric: at for at, metric in enumerate(_chosen(counted, metrics))}
    rows = _rows(counted, chosen, varied, omissions)
    marks, by_batch = marks_of(counted, {*moving, *varied}), {n.batch: n for n in counted}
    dated = [(by_batch[mark.batch], mark) for mark in marks]
    keys = sorted(rows, key=lambda k: (chosen[k[0]], [(n, in_order(v)) for n, v in k[2]]))
    series = [_series(key, rows[key], dated) for key in keys]
    return History(
        name=name,
        batches=len(nights) + len(unreadable),
        simulated=simulated,
        series=series,
        marks=marks,
        left_out=[LeftOut(reason, list(batches)) for reason, batches in omissions.items()],
        warnings=_warnings(series, counted[-1].batch if counted else None),
    )
