"""Reads runs' stored profiles, and merges those that may be added up. No bundle is opened."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

from tracefleet.answers.summary import Summary, varying
from tracefleet.results import records
from tracefleet_shared import ids, profiles
from tracefleet_shared.errors import InputError
from tracefleet_shared.evidence.profile import LIMITING, NO_PROFILE, PROFILE_FAILED, Profile
from tracefleet_shared.evidence.verdict import Verdict
from tracefleet_shared.store import Store
from tracefleet_shared.store.profiles import read_profile
from tracefleet_shared.text import counted, one_line

# How many profiles are in memory at a time, and how many reasons are spelled out.
_STEP, _MOST_REASONS = 32, 8
_UNTRACED = (
    'there is no profile, because nothing was traced; add a stage with collector = "trace", '
    'duration = "workload" and call_graph = true'
)


@dataclass(frozen=True, eq=False)
class MergedProfile:
    """The sum of some runs' profiles, and what was left out of it."""

    title: str
    # None if no run has one.
    profile: Profile | None
    runs: list[str] = field(default_factory=list)
    simulated: bool = False
    # The jobs that were left out, by the reason.
    left_out: dict[str, list[str]] = field(default_factory=dict)
    # The parameters in which the merged runs differ.
    varying: list[str] = field(default_factory=list)
    # What the merged runs' verdicts say against their profiles.
    warnings: list[str] = field(default_factory=list)

    @property
    def samples(self) -> int:
        return sum(stack.samples for stack in self.profile.stacks) if self.profile else 0

    @cached_property
    def functions(self) -> list[profiles.FunctionCount]:
        """Heaviest first, each with `name`, `module`, and `self` and `total` samples."""
        return profiles.function_counts(self.profile) if self.profile else []

    @property
    def notes(self) -> list[str]:
        """What a reader must know of the sum, or why there is none."""
        reasons = sorted(self.left_out.items(), key=lambda item: -len(item[1]))
        notes = ["These runs are simulated."] if self.simulated else []
        if self.varying:
            names = ", ".join(self.varying)
            notes.append(f"The runs differ in {names}; filter by parameter to see one case.")
        notes += self.warnings
        for reason, jobs in reasons[:_MOST_REASONS]:
            which = f"job {jobs[0]}" if len(jobs) == 1 else counted(len(jobs), "job")
            notes.append(f"{'Left out' if self.profile else 'For'} {which}: {reason}.")
        if rest := sum(len(jobs) for _, jobs in reasons[_MOST_REASONS:]):
            notes.append(f"Left out {counted(rest, 'more job')}; the JSON has every reason.")
        return [*map(one_line, notes if self.runs or reasons else ["No job passes these filters."])]

    def as_data(self) -> dict[str, Any]:
        counts = profiles.as_data(self.profile) if self.profile else {"samples": 0, "functions": []}
        left_out = [{"reason": reason, "jobs": jobs} for reason, jobs in self.left_out.items()]
        about = {"runs": self.runs, "simulated": self.simulated, "varying": self.varying}
        return about | {"warnings": self.warnings, "left_out": left_out} | counts

    def export(self, format: str) -> bytes:
        """The content of a `json`, `folded`, `pprof`, `speedscope` or `html` file."""
        if format == "json":
            return profiles.as_json(self.as_data())
        if not self.profile:
            raise InputError(" ".join(self.notes))
        return profiles.export(self.profile, format, self.title, self.notes)


class _Kind(NamedTuple):
    """Only runs that agree in all of these are added up."""

    simulated: bool
    event: str
    unit: str
    call_graph: bool

    def unlike(self, chosen: "_Kind") -> str:
        if self.simulated != chosen.simulated:
            return "simulated runs are never added to real ones"
        if (self.event, self.unit) != (chosen.event, chosen.unit):
            cause = f"samples of {self.event} cannot be added to those of {chosen.event}"
        else:
            cause = "runs with and without call graphs would give wrong totals together"
        return f"{cause}; filter by parameter or host to see them"


def each_profile(store: Store, runs: Iterable[str]) -> Iterator[Profile | InputError | None]:
    """For each run in order: its profile, why that cannot be read, or None if it has none."""

    def read(run: str) -> Profile | InputError | None:
        try:
            return read_profile(store, run)
        except InputError as error:
            return error

    rest = iter(runs)
    while some := [*islice(rest, _STEP)]:
        yield from store.each(read, some)


def why_not_stored(verdict: Verdict) -> str:
    """Why the store has no profile of a usable run, and how to get one."""
    if failures := [w.message for w in verdict.warnings if w.code == PROFILE_FAILED]:
        return failures[0]
    if not is_traced(verdict):
        return _UNTRACED
    sources = set(verdict.sources.values())
    if "procfs" in sources and "perf" not in sources:
        return NO_PROFILE
    return (
        "the store has no profile; for a trace by perf whose verdict was made before profiles "
        f"existed, `tracefleet reparse {verdict.batch}` makes one"
    )


def limits(store: Store, jobs: Sequence[Summary]) -> list[str]:
    """A line for each kind of warning that limits the jobs' profiles, in the first job's words."""
    lines = []
    for code in LIMITING:
        if warned := [job for job in jobs if code in job.warnings]:
            first = warned[0]
            which = f"{len(warned)} runs, such as job" if warned[1:] else "job"
            verdict = records.read_verdict(store, *ids.job_of(first.run or ""))
            messages = (w.message.rstrip(".") for w in verdict.warnings if w.code == code)
            lines.append(one_line(f"In {which} {first.job}: {next(messages, code)}."))
    return lines


def is_traced(verdict: Verdict) -> bool:
    return ("enough_samples", "not_applicable") not in {(g.name, g.status) for g in verdict.gates}


def merged(store: Store, what: str, verdicts: Iterable[Verdict]) -> MergedProfile:
    """Merge the usable runs. Of unlike kinds, real runs win, and then the kind with most runs."""
    left_out, usable = defaultdict[str, list[str]](list), list[tuple[Summary, str]]()
    for verdict in verdicts:
        summary = Summary.of(verdict)
        if verdict.usable and verdict.run:
            usable.append((summary, why_not_stored(verdict)))
        else:
            left_out[f"no usable run ({summary.fault})"].append(summary.job)
    sums, members = dict[_Kind, profiles.Merger](), defaultdict[_Kind, list[Summary]](list)
    found = each_profile(store, (summary.run or "" for summary, _ in usable))
    for (summary, if_missing), profile in zip(usable, found, strict=True):
        if not isinstance(profile, Profile):
            left_out[str(profile) if profile else if_missing].append(summary.job)
            continue
        kind = _Kind(summary.simulated, profile.event, profile.unit, profile.call_graph)
        members[kind].append(summary)
        if kind in sums:
            sums[kind].add(profile)
        else:
            sums[kind] = profiles.Merger(profile)
    if not sums:
        return MergedProfile(f"Profile of {what}", None, left_out=dict(left_out))
    chosen = max(members, key=lambda kind: (not kind.simulated, len(members[kind])))
    runs = members.pop(chosen)
    for kind, others in members.items():
        left_out[kind.unlike(chosen)] += [summary.job for summary in others]
    simulated = " (simulated)" if chosen.simulated else ""
    return MergedProfile(
        title=f"Profile of {what}, {counted(len(runs), 'run')}{simulated}",
        profile=sums[chosen].profile(),
        runs=[summary.run or "" for summary in runs],
        simulated=chosen.simulated,
        left_out=dict(left_out),
        varying=varying(runs),
        warnings=limits(store, runs),
    )
