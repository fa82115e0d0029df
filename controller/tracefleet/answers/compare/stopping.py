"""Which cases of a growing batch need more repeats, and why. Pure."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Literal, NamedTuple

from tracefleet.answers.compare import intervals, measure
from tracefleet.answers.compare.comparison import Change
from tracefleet.answers.compare.sides import Contrast, Sides, by_parameter, by_setting
from tracefleet.answers.snapshot import Snapshot
from tracefleet.answers.summary import Summary, kinds_of, setting_text
from tracefleet_shared.text import counted, shortened

Standing = Literal["clear", "within", "unmeasured", "open"]

_ALPHA = 0.05


class _Question(NamedTuple):
    """One metric, of a comparison or of a case that stands alone."""

    standing: Standing
    text: str
    jobs: Sequence[Summary]


@dataclass(frozen=True)
class Look:
    # The jobs of the cases that go on. With none, the batch is complete.
    jobs: frozenset[str]
    # The numbers of the repeats to add to them.
    repeats: range
    reason: str


def look_at(batch: Snapshot) -> Look:
    """Call it only when every job has ended: quick runs end first, and are no fair sample."""
    until = batch.manifest.until
    assert until
    questions = [*_questions(batch, until.within)]
    done = max(job.repeat or 0 for job in batch.summaries)
    unsettled = [question for question in questions if question.standing == "open"]
    margin = f"{100 * until.within:g}%"
    if not unsettled:
        words = {"clear": "clear", "within": f"within {margin}", "unmeasured": "with no value"}
        counts = Counter[str](question.standing for question in questions)
        told = ", ".join(f"{counts[kind]:,} {word}" for kind, word in words.items() if counts[kind])
        reason = f"stopped at {counted(done, 'repeat')}: {told or 'no run gave a metric'}"
        return Look(frozenset(), range(0), reason)
    first = shortened(unsettled[0].text, 200)
    why = f"{len(unsettled):,} of {len(questions):,} not settled to {margin} ({first})"
    if done >= until.looks[-1]:
        return Look(frozenset(), range(0), f"stopped at the limit of {done} repeats: {why}")
    goal = next(repeats for repeats in until.looks if repeats > done)
    return Look(
        frozenset(job.job for question in unsettled for job in question.jobs),
        range(done + 1, goal + 1),
        f"growing to {goal} repeats: {why}",
    )


def _questions(batch: Snapshot, within: float) -> Iterator[_Question]:
    compared: set[str] = set()
    if batch.manifest.baseline.keys() & batch.varying or len(batch.varying) == 1:
        sides = by_parameter(batch, None)
        compared = {job.job for c in sides.contrasts for job in (*c.before, *c.after)}
        yield from _of_comparisons(batch.manifest.batch, sides, within)
    cases = by_setting(batch.summaries, batch.varying).values()
    alone = [jobs for jobs in cases if compared.isdisjoint(job.job for job in jobs)]
    yield from _of_cases(alone, batch, within)


def _of_comparisons(batch: str, sides: Sides, within: float) -> Iterator[_Question]:
    changes = [change for change in measure.compare(batch, sides).changes if not change.aside]
    found = defaultdict(list)
    for change in [c for c in changes if c.better] or changes:
        found[change.candidate.label, *change.setting.values()].append(change)

    def questions(contrast: Contrast) -> Iterator[_Question]:
        jobs = [*contrast.before, *contrast.after]
        for change in found[contrast.candidate, *contrast.setting.values()]:
            interval = "no interval" if change.low is None else change.interval_text
            yield _Question(_standing(change, within), f"{change.title}: {interval}", jobs)

    for contrast in sides.contrasts:
        yield from [*questions(contrast)] or [_Question("unmeasured", "", ())]


def _standing(change: Change, within: float) -> Standing:
    if change.change is None:
        return "unmeasured"
    if change.clear:
        return "clear"
    if change.low is None or change.high is None:
        return "open"
    limit = within * (1 if change.relative else abs(change.baseline.median or 0))
    return "within" if max(-change.low, change.high) <= limit else "open"


def _judged(jobs: Iterable[Summary]) -> list[str]:
    """The metrics that `compare` would judge."""
    kinds = kinds_of(jobs)
    own = [name for name, kind in kinds.items() if kind.better and not kind.automatic]
    return own or [name for name, kind in kinds.items() if kind.better] or [*kinds]


def _of_cases(
    cases: Sequence[Sequence[Summary]], batch: Snapshot, within: float
) -> Iterator[_Question]:
    for jobs in cases:
        usable = [job for job in jobs if job.usable]
        names = _judged(usable)
        setting = setting_text({name: jobs[0].params.get(name) for name in batch.varying})
        unmeasured = _Question("unmeasured", "", jobs)
        if not names:
            yield unmeasured
        for name in names:
            values = [
                job.metrics[name]
                for job in usable
                if name in job.metrics and job.kinds[name].controlled
            ]
            width = precision(values, _ALPHA / batch.looks / len(names))
            shown = "no interval" if width == math.inf else f"±{width:.1%}"
            text = f"{name} {setting}".strip() + f": {shown}"
            question = _Question("within" if width <= within else "open", text, jobs)
            yield question if values else unmeasured


def precision(values: Sequence[float], alpha: float) -> float:
    """How far the true value may lie from these values' own, as a fraction of it."""
    if len(values) < 2:
        return math.inf
    if min(values) > 0:
        (middle, _, high), _ = intervals.screened([*map(math.log, values)], alpha)
        return math.expm1(min(high - middle, 100))
    largest = max(map(abs, values))
    if not largest:
        return 0.0
    scaled = [value / largest for value in values]
    (middle, _, high), _ = intervals.screened(scaled, alpha)
    return (high - middle) / size if (size := abs(median(scaled))) else math.inf
