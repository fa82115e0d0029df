"""How often each side's jobs fail or are lost, and why a side has too few that are usable. Pure."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

from tracefleet.answers.compare import proportions
from tracefleet.answers.compare.comparison import FailureRate, Outcome, Tally
from tracefleet.answers.compare.proportions import Count
from tracefleet.answers.compare.sides import Contrast, Sides
from tracefleet.answers.summary import Summary, setting_text
from tracefleet_shared.text import counted, shortened

# The gates that fail on what the workload gave. The others judge how the lab measured it.
_SUBJECTS_GATES = {"workload_validation", "metrics_found", "subject_judged"}

Ending = Literal["passed", "failed", "lost", "unfinished"]
# For each kind of rate, the jobs that it is a share of.
_AMONG: dict[Literal["failed", "lost"], set[Ending]] = {
    "failed": {"passed", "failed"},
    "lost": {"passed", "failed", "lost"},
}


def _failed(job: Summary) -> bool:
    """Whether the job's subject failed, as against the lab."""
    if job.usable:
        return not job.good
    if job.integrity != "valid":
        return False
    if job.capture == "succeeded":
        return not _SUBJECTS_GATES.isdisjoint(job.failed_gates)
    return job.capture == "failed"


def _ending(job: Summary) -> Ending:
    if job.good:
        return "passed"
    if _failed(job):
        return "failed"
    stopped = job.state in ("pending", "cancelled") or job.capture == "cancelled"
    return "unfinished" if stopped else "lost"


def _endings(jobs: Iterable[Summary], simulated: bool) -> dict[str, Ending]:
    """How each job ended. With its retries it counts once, under the one that tells most.

    That is the first to pass or fail, so no retry hides a crash, or else the first that was lost.
    """
    origins: dict[str, str] = {}
    tries = defaultdict(list)
    for job in jobs:
        origin = origins[job.job] = origins.get(job.retry_of or "", job.job)
        if job.simulated == simulated or not job.capture:
            tries[origin].append((job.job, _ending(job)))
    return dict(
        min(own, key=lambda one: (one[1] == "unfinished", one[1] == "lost"))
        for own in tries.values()
    )


def _commonest(jobs: Iterable[Summary]) -> str | None:
    reasons = Counter(job.reason for job in jobs if job.reason)
    return shortened(reasons.most_common(1)[0][0], 200) if reasons else None


def _with_totals(contrasts: Sequence[Contrast], failed: set[str]) -> Iterator[Contrast]:
    """The contrasts that have failures, and a candidate's total if several of them do."""
    by_candidate = defaultdict(list)
    for contrast in contrasts:
        by_candidate[contrast.candidate].append(contrast)
    for candidate, own in by_candidate.items():
        hit = [c for c in own if any(job.job in failed for job in (*c.before, *c.after))]
        yield from hit
        if len(hit) > 1:
            before = {job.job: job for contrast in own for job in contrast.before}
            after = {job.job: job for contrast in own for job in contrast.after}
            yield Contrast({}, own[0].baseline, candidate, [*before.values()], [*after.values()])


def failure_rates(sides: Sides, simulated: bool, alpha: float) -> list[FailureRate]:
    """The rates where jobs failed or were lost. `alpha` is the chance that any is wrongly worse."""
    endings = _endings(sides.jobs, simulated)

    def count(jobs: Sequence[Summary], kind: Literal["failed", "lost"]) -> Count:
        ended = [endings.get(job.job) for job in jobs]
        return Count(ended.count(kind), sum(map(ended.count, _AMONG[kind])))

    def reason(contrast: Contrast, kind: Ending) -> str | None:
        before, after = (
            [job for job in side if endings.get(job.job) == kind]
            for side in (contrast.before, contrast.after)
        )
        jobs = after or before
        if kind == "failed":
            return _commonest(jobs)
        fault = Counter(job.fault for job in jobs).most_common(1)[0][0]
        return ": ".join(filter(None, (fault, _commonest(j for j in jobs if j.fault == fault))))

    tested = [
        (contrast, kind)
        for kind in _AMONG
        for contrast in _with_totals(sides.contrasts, {j for j in endings if endings[j] == kind})
    ]
    pairs = [(count(c.before, kind), count(c.after, kind)) for c, kind in tested]
    rose = proportions.rises(pairs, alpha)
    fell = proportions.rises([(after, before) for before, after in pairs], alpha)
    return [
        FailureRate(
            c.setting,
            Tally(c.baseline, before.runs, before.failed),
            Tally(c.candidate, after.runs, after.failed),
            _outcome(before, after, more, fewer),
            reason(c, kind),
            kind,
        )
        for (c, kind), (before, after), more, fewer in zip(tested, pairs, rose, fell, strict=True)
    ]


def _outcome(before: Count, after: Count, rose: bool, fell: bool) -> Outcome:
    if not (before.runs and after.runs):
        return "too few runs"
    # To fail always against never is a regression however few the runs.
    if rose or (after.failed == after.runs and not before.failed):
        return "worse"
    return "better" if fell else "no clear difference"


def shortages(sides: Sides, simulated: bool) -> tuple[list[str], list[str]]:
    """Names the sides with too few runs for an answer, and then the other unfinished ones.

    Too few is no usable run, only one that the lab completed, or under half of the jobs finished.
    """
    endings, too_few = _endings(sides.jobs, simulated), dict[str, bool]()
    for contrast in sides.contrasts:
        both = (contrast.baseline, contrast.before), (contrast.candidate, contrast.after)
        for label, jobs in both:
            side = f"{label} {setting_text(contrast.setting)}".strip()
            lost = [job for job in jobs if not job.usable or job.simulated != simulated]
            usable = len(jobs) - len(lost)
            if not usable or (usable == 1 and not any(map(_failed, lost))):
                too_few[f"{side} has {'only one' if usable else 'no'} usable run{_why(lost)}"] = (
                    True
                )
            elif left := [job for job in jobs if endings.get(job.job) == "unfinished"]:
                total = sum(job.job in endings for job in jobs)
                text = f"{side} finished only {total - len(left):,} of {total:,} jobs{_why(left)}"
                too_few[text] = 2 * len(left) > total
    return [t for t in too_few if too_few[t]], [t for t in too_few if not too_few[t]]


def _why(lost: Sequence[Summary]) -> str:
    if not lost:
        return ""
    faults = Counter("simulated" if job.usable else job.fault for job in lost)
    counts = ", ".join(f"{counted(n, 'job')} {fault}" for fault, n in faults.most_common())
    reason = _commonest(lost)
    return f": {counts} ({reason})" if reason else f": {counts}"
