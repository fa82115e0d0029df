"""Reads the stored profiles of a comparison's runs, to rank the functions that changed."""

from collections.abc import Iterator

from tracefleet.answers.compare.comparison import Comparison
from tracefleet.answers.compare.measure import counted_contrasts
from tracefleet.answers.compare.sides import Sides
from tracefleet.answers.profile_diff.changes import ProfiledComparison
from tracefleet.answers.profile_diff.difference import Difference
from tracefleet.answers.profile_diff.ranking import Ranking, rank
from tracefleet.answers.profile_diff.times import SelfTimes
from tracefleet.results import records
from tracefleet.results.profiles import each_profile, limits, why_not_stored
from tracefleet_shared import ids
from tracefleet_shared.evidence.profile import Profile
from tracefleet_shared.store import Store, layout

# For how many runs with no profile the reason is looked up.
_EXPLAINED = 4


def ranking(store: Store, sides: Sides, confidence: float = 0.95) -> Ranking:
    """With no profile at all, it has no functions and its notes say why."""
    groups = [side for c in counted_contrasts(sides) for side in (c.before, c.after)]
    runs = {job.run: job for side in groups for job in side if job.run}
    # A listing spares a request for each run of a batch that has no profiles.
    folders = {layout.profile(run).rpartition("/")[0] + "/" for run in runs}
    keys = {key for folder in folders for key in store.list(folder)}
    stored = [run for run in runs if layout.profile(run) in keys]
    times, damaged = dict[str, SelfTimes](), dict[str, str]()
    for run, profile in zip(stored, each_profile(store, stored), strict=True):
        if isinstance(profile, Profile):
            times[run] = SelfTimes.of(profile)
        elif profile:
            damaged[run] = str(profile)

    def why(run: str) -> str:
        reason = damaged.get(run) or why_not_stored(records.read_verdict(store, *ids.job_of(run)))
        return f"{reason[0].upper()}{reason[1:]}." if run not in damaged else f"{reason}."

    lacking = ([j.run for j in side if j.run and j.run not in times] for side in groups)
    examples = [*dict.fromkeys(side[0] for side in lacking if side)][:_EXPLAINED]
    reasons = [*dict.fromkeys(map(why, examples))]
    if not times:
        return Ranking([], reasons or ["No usable run has a profile to compare."], {})
    found = rank(sides, times, confidence)
    warnings = limits(store, [runs[run] for run in times])
    return Ranking(found.functions, found.notes + warnings + reasons, found.compared)


def difference(store: Store, found: Ranking, title: str) -> Difference:
    """Reads one contrast's profiles again, since all their stacks might not fit in memory."""
    before, after, names = found.compared[title]

    def profiles(runs: list[str]) -> Iterator[Profile]:
        return (profile for profile in each_profile(store, runs) if isinstance(profile, Profile))

    changes = (function for function in found.functions if function.title == title)
    return Difference(profiles(before), profiles(after), names, changes)


def with_functions(comparison: Comparison, found: Ranking) -> ProfiledComparison:
    return ProfiledComparison(
        **vars(comparison), functions=found.functions, profile_notes=found.notes
    )
