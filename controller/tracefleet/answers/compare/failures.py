"""How often each side's runs fail, and why a side has too few that are usable. Pure."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from tracefleet.answers.compare import proportions
from tracefleet.answers.compare.comparison import FailureRate, Outcome, Tally
from tracefleet.answers.compare.proportions import Count
from tracefleet.answers.compare.sides import Contrast, Sides
from tracefleet.answers.summary import Summary, setting_text, shortened
from tracefleet_shared.text import counted

# The gates that fail on what the workload gave. The others judge how the lab measured it.
_SUBJECTS_GATES = {"workload_validation", "metrics_found", "subject_judged"}


def _failed(job: Summary) -> bool:
    """Whether the job's subject failed, as against the lab."""
    if job.usable:
        return not job.good
    if job.integrity != "valid":
        return False
    if job.capture == "succeeded":
        return not _SUBJECTS_GATES.isdisjoint(job.failed_gates)
    return job.capture == "failed"


def _first_results(jobs: Iterable[Summary], simulated: bool) -> set[str]:
    """Of each job and its retries, the first that passed or failed, so no retry hides a crash."""
    origins: dict[str, str] = {}
    firsts: dict[str, str] = {}
    for job in jobs:
        origin = origins[job.job] = origins.get(job.retry_of or "", job.job)
        if job.simulated == simulated and (job.good or _failed(job)):
            firsts.setdefault(origin, job.job)
    return set(firsts.values())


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
    """The rates where runs failed. `alpha` is the chance that any is called worse by mistake."""
    results = _first_results(sides.jobs, simulated)
    failed = {job.job for job in sides.jobs if job.job in results and not job.good}

    def count(jobs: Sequence[Summary]) -> Count:
        return Count(sum(j.job in failed for j in jobs), sum(j.job in results for j in jobs))

    contrasts = list(_with_totals(sides.contrasts, failed))
    pairs = [(count(contrast.before), count(contrast.after)) for contrast in contrasts]
    rose = proportions.rises(pairs, alpha)
    fell = proportions.rises([(after, before) for before, after in pairs], alpha)
    return [
        FailureRate(
            c.setting,
            Tally(c.baseline, before.runs, before.failed),
            Tally(c.candidate, after.runs, after.failed),
            _outcome(before, after, more, fewer),
            _commonest(job for job in (c.after if after.failed else c.before) if job.job in failed),
        )
        for c, (before, after), more, fewer in zip(contrasts, pairs, rose, fell, strict=True)
    ]


def _outcome(before: Count, after: Count, rose: bool, fell: bool) -> Outcome:
    if not (before.runs and after.runs):
        return "too few runs"
    # To fail always against never is a regression however few the runs.
    if rose or (after.failed == after.runs and not before.failed):
        return "worse"
    return "better" if fell else "no clear difference"


def shortages(contrasts: Iterable[Contrast], simulated: bool) -> list[str]:
    """Names each side that has no usable run, or only one run that the lab completed, and why."""
    found: dict[str, None] = {}
    for contrast in contrasts:
        both = (contrast.baseline, contrast.before), (contrast.candidate, contrast.after)
        for label, jobs in both:
            lost = [job for job in jobs if not job.usable or job.simulated != simulated]
            usable = len(jobs) - len(lost)
            if not usable or (usable == 1 and not any(map(_failed, lost))):
                side = f"{label} {setting_text(contrast.setting)}".strip()
                found[f"{side} has {'only one' if usable else 'no'} usable run{_why(lost)}"] = None
    return list(found)


def _why(lost: Sequence[Summary]) -> str:
    if not lost:
        return ""
    faults = Counter("simulated" if job.usable else job.fault for job in lost)
    counts = ", ".join(f"{counted(n, 'job')} {fault}" for fault, n in faults.most_common())
    reason = _commonest(lost)
    return f": {counts} ({reason})" if reason else f": {counts}"
