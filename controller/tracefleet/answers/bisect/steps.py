"""Judges the batch of one step of a search. Pure."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from tracefleet.answers.bisect.bisection import Question, Step, StepOutcome
from tracefleet.answers.compare import measure
from tracefleet.answers.compare.comparison import Change
from tracefleet.answers.compare.sides import by_parameter
from tracefleet.answers.snapshot import Snapshot
from tracefleet.answers.summary import Summary, chosen_metrics
from tracefleet_shared.errors import InputError
from tracefleet_shared.spec.manifest import Until
from tracefleet_shared.text import shortened

# A value is named only for this share of the whole change or more. Nearly any two builds differ
# a little, so a clear difference alone would bear out a wrong turn.
_LEAST_SHARE = 0.25


def judge(question: Question, batch: Snapshot, metric: str, rule: Until) -> Step:
    """Call it only when every job has ended. The batch's baseline is the earlier value."""
    done = max(job.repeat or 0 for job in batch.summaries)
    step = partial(
        Step, question.purpose, question.before, question.after, batch.manifest.batch, done
    )
    retried = {job.retry_of for job in batch.summaries}
    for job in batch.summaries:
        if "cancelled" in (job.state, job.capture) and job.job not in retried:
            return step("stopped", problem=f"{job.job} was stopped: {job.reason}")
    # The search extends the batch at the rule's looks, so it gets a growing batch's intervals.
    manifest = batch.manifest.model_copy(update={"until": rule})
    sides = by_parameter(Snapshot(manifest, [], batch.summaries), None)
    [pair] = sides.contrasts
    if all(any(job.usable for job in side) for side in (pair.before, pair.after)):
        _check_name(metric, batch)
    if problem := _unmeasured(pair.baseline, pair.before, metric):
        return step("stopped", problem=problem)
    no_value: StepOutcome = "skipped" if question.purpose == "middle" else "stopped"
    if problem := _unmeasured(pair.candidate, pair.after, metric):
        return step(no_value, problem=problem)
    found = measure.compare(manifest.batch, replace(sides, of_programs=True), [metric])
    if not found.measured:
        why = "; ".join(dict.fromkeys(entry.reason for entry in found.left_out))
        return step(no_value, problem=f"{pair.candidate} cannot be compared: {why}")
    [change] = found.changes
    warnings = found.warnings + [f"failures: {rate.text}" for rate in found.failure_rates]
    outcome = _outcome(question, change, rule.within)
    return step(outcome, change, simulated=found.simulated, warnings=warnings)


def repeats_to_add(step: Step, rule: Until) -> int:
    """0 once the step is clear, or has all that the rule allows."""
    later = [look for look in rule.looks if look > step.repeats]
    return later[0] - step.repeats if later and step.outcome == "unclear" else 0


def _check_name(metric: str, batch: Snapshot) -> None:
    if (named := chosen_metrics(batch.kinds, [metric])) != [metric]:
        raise InputError(f"name one metric in full, such as {named[0]!r}, and no pattern")


def _unmeasured(label: str, jobs: Sequence[Summary], metric: str) -> str | None:
    if any(job.usable and metric in job.metrics for job in jobs):
        return None
    [(reason, _)] = Counter(job.reason or "its runs lack it" for job in jobs).most_common(1)
    return f"{label} gave no {metric}: {shortened(reason, 200)}"


def _outcome(question: Question, change: Change, within: float) -> StepOutcome:
    if change.low is None or change.high is None:
        return "unclear"
    if not (whole := question.whole):
        limit = within * (1 if change.relative else abs(change.baseline.median or 0))
        small = max(-change.low, change.high) <= limit
        return "changed" if change.clear else "unchanged" if small else "unclear"
    least, share, most = shares(change, whole)
    if question.purpose == "confirm":
        changed, unchanged = share >= _LEAST_SHARE and least > 0, most < _LEAST_SHARE
    else:
        # The value belongs to the nearer level, once it is clearly off the other.
        lower, upper = question.levels
        halfway = (lower + upper) / 2
        # The ends may have stopped on a lucky result, which overstates their change.
        upper = min(upper, max(shares(whole, whole)[0], halfway))
        changed, unchanged = share >= halfway and least > lower, share < halfway and most < upper
    return "changed" if changed else "unchanged" if unchanged else "unclear"


def shares(part: Change, whole: Change) -> tuple[float, float, float]:
    """The least, the likeliest and the most that `part` is of `whole`, which is clear."""

    def scaled(change: Change, value: float) -> float:
        if part.relative and whole.relative:
            # Successive changes add up in logarithms.
            return math.log1p(max(value, -1 + 1e-12))
        return value * (change.baseline.median or 0) if change.relative else value

    size = scaled(whole, whole.change or 0)
    middle = scaled(part, part.change or 0) / size
    if part.low is None or part.high is None:
        return -math.inf, middle, math.inf
    least, most = sorted(scaled(part, end) / size for end in (part.low, part.high))
    return least, middle, most
