"""From two sides' runs to the change in each metric. Pure."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import median
from typing import Literal

from tracefleet.answers.compare.comparison import (
    ENOUGH,
    MANY,
    Change,
    Comparison,
    LeftOut,
    Outcome,
    Side,
    clearest_first,
)
from tracefleet.answers.compare.failures import failure_rates, shortages
from tracefleet.answers.compare.matching import Matched, Point, match
from tracefleet.answers.compare.sides import Contrast, Sides
from tracefleet.answers.summary import Kind, Summary, chosen_metrics, kinds_of
from tracefleet_shared import ids
from tracefleet_shared.errors import InputError
from tracefleet_shared.text import shortened

# Keeps exp() and sums of squares finite.
_LARGEST_LOG, _LARGEST = 700.0, 1e150
# The metrics' share of the gate's chance of error. When runs failed, were lost or are very few, the
# rest goes to the rules for those; otherwise it is a margin.
_WHOLE_SHARE, _SPLIT_SHARE = 0.9, 0.45
_CONFOUNDED = (
    "no host ran both sides of some comparisons, so a difference may be the hosts'; "
    "`paired = true` in the batch file prevents that"
)


# A template's metrics, and automatic ones that were named, are `asked`. Wall time is the `fallback`
# where none of them has a direction. The other automatic ones stand `aside`.
Role = Literal["asked", "fallback", "aside"]


class _Omissions:
    def __init__(self) -> None:
        self._jobs: dict[tuple[str, str | None], dict[str, None]] = defaultdict(dict)

    def add(self, reason: str, jobs: Iterable[str], metric: str | None = None) -> None:
        for job in jobs:
            self._jobs[reason, metric][job] = None

    def listed(self) -> list[LeftOut]:
        """Metrics that lose the same jobs for the same reason share an entry."""
        merged: dict[tuple[str, tuple[str, ...]], list[str]] = defaultdict(list)
        for (reason, metric), jobs in self._jobs.items():
            merged[reason, tuple(jobs)] += [metric] if metric else []
        return [
            LeftOut(reason, names, sorted(jobs, key=ids.job_of))
            for (reason, jobs), names in merged.items()
        ]


@dataclass(frozen=True)
class _Case:
    """One metric of one contrast. Its interval's width depends on how many cases there are."""

    contrast: Contrast
    metric: str
    kind: Kind
    relative: bool
    matched: Matched
    role: Role


def compare(
    batch: str, sides: Sides, metrics: Collection[str] = (), confidence: float = 0.95
) -> Comparison:
    if not 0.5 <= confidence < 1:
        raise InputError(f"the confidence must be from 50% to below 100%, not {confidence:.6g}")
    known = kinds_of(sides.jobs)
    chosen = set(chosen_metrics(known, metrics) or known)
    omissions, lost = _Omissions(), dict[str, None]()
    contrasts, simulated = _counted(sides, omissions)
    roles = {name: _role(name, known, metrics) for name in known if known[name].automatic}
    cases = [
        case
        for name, kind in known.items()
        if name in chosen
        for contrast in contrasts
        if (case := _case(contrast, name, kind, roles.get(name), sides.of_hosts, omissions, lost))
    ]
    # Bonferroni: within a role, the chances that each interval misses add up to the one allowed.
    sizes = Counter(case.role for case in cases if case.matched.size >= 2)
    alpha = (1 - confidence) / sides.looks
    rates = failure_rates(sides, simulated, alpha / 2)
    judged = [case.matched.size for case in cases if case.kind.better and case.matched.size]
    share = _SPLIT_SHARE if rates or min(judged, default=0) < ENOUGH else _WHOLE_SHARE
    gate_alpha = alpha * share / max(len(judged), 1)
    changes = [_change(c, alpha / (sizes[c.role] or 1), gate_alpha) for c in cases]
    if len(chosen) > MANY:
        changes = clearest_first(changes)
    warnings = [*sides.warnings, *_unlike(contrasts, sides.of_programs), *_set_aside(changes)]
    if any(_confounded(case.matched) for case in cases):
        warnings.append(_CONFOUNDED)
    too_few, unfinished = shortages(sides, simulated)
    growing = [f"the batch {name} is still growing" for name in sides.growing]
    return Comparison(
        batch=batch,
        by=sides.by,
        baseline=sides.baseline,
        confidence=confidence,
        simulated=simulated,
        changes=changes,
        left_out=omissions.listed(),
        warnings=warnings + growing,
        lost_metrics=list(lost),
        failure_rates=rates,
        shortages=too_few,
        unfinished=unfinished + growing,
        looks=sides.looks,
        within=sides.within,
        labels=sides.labels,
        baseline_labels=sides.baseline_labels,
    )


def _role(name: str, known: Mapping[str, Kind], asked: Collection[str]) -> Role:
    """What an automatic metric is to a comparison."""
    if name in asked:
        return "asked"
    directed = any(kind.better for kind in known.values() if not kind.automatic)
    return "fallback" if known[name].better and not directed else "aside"


def _set_aside(changes: Iterable[Change]) -> list[str]:
    found = "; ".join(
        f"{c.title} ({c.outliers_text})" for c in changes if c.outliers and not c.aside
    )
    return [f"pairs far from the rest are set aside: {shortened(found, 300)}"] if found else []


def _confounded(matched: Matched) -> bool:
    ours, theirs = ({point.host for point in side} for side in (matched.before, matched.after))
    return bool(ours and theirs) and ours.isdisjoint(theirs)


def counted_contrasts(sides: Sides) -> list[Contrast]:
    """The contrasts with only the runs that `compare` counts."""
    return _counted(sides, _Omissions())[0]


def _counted(sides: Sides, omissions: _Omissions) -> tuple[list[Contrast], bool]:
    """The contrasts with only the runs that count, and whether those are simulated."""
    placed = {job.job for c in sides.contrasts for job in (*c.before, *c.after)}
    usable = [job for job in sides.jobs if job.usable and job.job in placed]
    ran = usable or [job for job in sides.jobs if job.capture]
    simulated = bool(ran) and all(job.simulated for job in ran)
    for job in sides.jobs:
        if not job.usable:
            omissions.add(job.fault, [job.job])
        elif job.job not in placed:
            omissions.add("the other side has no such setting", [job.job])
        elif job.simulated != simulated:
            omissions.add("simulated, among real runs", [job.job])

    def kept(side: Sequence[Summary]) -> list[Summary]:
        return [job for job in side if job.usable and job.simulated == simulated]

    counted = [replace(c, before=kept(c.before), after=kept(c.after)) for c in sides.contrasts]
    return counted, simulated


def _measured(jobs: Sequence[Summary], name: str, omissions: _Omissions) -> Iterator[Summary]:
    for job in jobs:
        if name not in job.metrics:
            omissions.add("no value", [job.job], name)
        elif not job.kinds[name].controlled:
            omissions.add("measured outside its controls", [job.job], name)
        elif abs(job.metrics[name]) > _LARGEST:
            omissions.add("too large to compute with", [job.job], name)
        else:
            yield job


def _case(
    contrast: Contrast,
    name: str,
    kind: Kind,
    automatic: Role | None,
    of_hosts: bool,
    omissions: _Omissions,
    lost: dict[str, None],
) -> _Case | None:
    both = contrast.before, contrast.after
    having = [[job for job in side if name in job.kinds] for side in both]
    if all(both) and not all(having):
        if automatic == "aside":
            return None
        omissions.add("only one side has the metric", (j.job for s in having for j in s), name)
        if having[0] and (kind.better or automatic):
            lost[name] = None
        return None
    if any(both) and not any(having):
        return None
    runs = [list(_measured(side, name, omissions)) for side in both]
    if len({job.kinds[name].unit for side in runs for job in side}) > 1:
        omissions.add("the units differ", (job.job for side in runs for job in side), name)
        runs = [[], []]
    kind = next((job.kinds[name] for side in reversed(runs) for job in side), kind)
    if automatic:
        kind = kind._replace(better=None if automatic == "aside" else "lower")
    # Hosts and noise scale a rate or a time, so ratios are what stays put.
    relative = all(job.metrics[name] > 0 for side in runs for job in side)
    scale = math.log if relative else float
    before, after = (
        [
            Point(j.job, j.place(of_hosts=of_hosts), j.repeat or 0, scale(j.metrics[name]))
            for j in side
        ]
        for side in runs
    )
    matched = match(before, after)
    if not relative:
        matched = replace(matched, scale=max(abs(point.value) for point in (*before, *after)))
    omissions.add("no run of the other side to set against it", matched.unmatched, name)
    return _Case(contrast, name, kind, relative, matched, automatic or "asked")


def _change(case: _Case, alpha: float, gate_alpha: float) -> Change:
    matched, relative = case.matched, case.relative

    def unscaled(value: float | None) -> float | None:
        if value is None or not relative:
            return value
        # Rounding errors can all lean one way, and are no change.
        return round(math.expm1(min(value, _LARGEST_LOG)), 12) + 0.0

    def side(label: str, points: Sequence[Point]) -> Side:
        # Twelve digits hide what the way through logarithms has left behind.
        values = [math.exp(point.value) if relative else point.value for point in points]
        return Side(label, len(points), float(f"{median(values):.12g}") if values else None)

    estimate, low, high, method = matched.estimate(), None, None, None
    bound, outliers = None, list[float]()
    if matched.size >= 2:
        (estimate, low, high), method, outliers = matched.interval(alpha)
    if case.kind.better:
        bound = matched.bound(gate_alpha, 1 if case.kind.better == "lower" else -1)
    return Change(
        metric=case.metric,
        unit=case.kind.unit,
        better=case.kind.better,
        setting=case.contrast.setting,
        baseline=side(case.contrast.baseline, matched.before),
        candidate=side(case.contrast.candidate, matched.after),
        relative=relative,
        change=unscaled(estimate),
        low=unscaled(low),
        high=unscaled(high),
        outcome=_outcome(unscaled(low), unscaled(high), case.kind),
        design=matched.design,
        observations=matched.size,
        method=method,
        bound=unscaled(bound),
        outliers=[unscaled(value) or 0.0 for value in outliers],
        aside=case.role == "aside",
    )


def _outcome(low: float | None, high: float | None, kind: Kind) -> Outcome:
    if low is None or high is None:
        return "too few runs"
    if low <= 0 <= high:
        return "no clear difference"
    direction: Outcome = "higher" if low > 0 else "lower"
    if kind.better is None:
        return direction
    return "better" if direction == kind.better else "worse"


def _unlike(contrasts: Iterable[Contrast], of_programs: bool) -> list[str]:
    """A warning for each part of the environment in which two sides differ."""

    def environments(jobs: Iterable[Summary]) -> dict[str, set[str]]:
        found = defaultdict(set)
        for job in jobs:
            for key, value in job.environment.items():
                found[key].add(value)
        return found

    def text(values: set[str]) -> str:
        return shortened(", ".join(shortened(v, 48) for v in sorted(values)), 150) or "unknown"

    warnings: dict[str, str] = {}
    for contrast in contrasts:
        if contrast.before and contrast.after:
            ours, theirs = environments(contrast.before), environments(contrast.after)
            for key in sorted(ours.keys() | theirs.keys()):
                if ours[key] != theirs[key] and not (of_programs and key == "binary"):
                    name = "OS kernel" if key == "kernel" else key
                    both = f"{text(ours[key])} against {text(theirs[key])}"
                    warnings.setdefault(key, f"the sides differ in {name}: {both}")
    return list(warnings.values())
