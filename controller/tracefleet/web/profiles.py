"""Merged profiles and their drawings, each behind its cache.

Zooming and searching are done here and named in the address. So they outlast a live update, work
with no script, and see the frames that a page is too small to hold.
"""

import time
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from tracefleet.answers.snapshot import Snapshot
from tracefleet.answers.summary import in_order, spelled
from tracefleet.report.functions import Functions, functions_of
from tracefleet.results.profiles import MergedProfile, merged
from tracefleet.web.cache import Kept, Shelf
from tracefleet_shared.evidence.verdict import Verdict
from tracefleet_shared.profiles.view import View, view_of
from tracefleet_shared.render.flame import Flame
from tracefleet_shared.store import Store

# A profile can come back under an unchanged verdict, so none is trusted for longer.
_SECONDS_KEPT = 60
_MOST_CHOICES = 200


@dataclass(frozen=True)
class Runs:
    """Which runs to merge."""

    # What the caches know them by, and what the profile's title calls them.
    key: str
    name: str
    # Gives the store, what changes whenever their verdicts do, and the verdicts, read on demand.
    read: Callable[[], tuple[Store, object, Callable[[], Iterable[Verdict]]]]


@dataclass(frozen=True)
class Summed:
    merged: MergedProfile
    version: object
    until: float


@dataclass(frozen=True)
class Shown:
    view: View | None
    notes: list[str]
    runs: int
    # Weak, so that a drawing does not keep a large profile in memory.
    of: "weakref.ref[MergedProfile]"


@dataclass(frozen=True)
class Versus:
    """Which sides' functions to rank."""

    # Tells the runs apart.
    key: str
    by: str | None
    # The title of the candidate and setting to draw.
    case: str
    # Gives the store, the batch and the baseline batch.
    read: Callable[[], tuple[Store, Snapshot, Snapshot | None]] = field(compare=False)


@dataclass(frozen=True, eq=False)
class _Ranked:
    functions: Functions | None
    of: list["weakref.ref[Snapshot]"]
    until: float


@dataclass(frozen=True)
class Blamed:
    # None for a batch that traces nothing.
    functions: Functions | None
    flame: Flame | None


class Profiles:
    def __init__(self, source: str) -> None:
        self._sums = Shelf[Summed](source, 6, 1)
        self._drawings = Shelf[Shown](source, 32, 1)
        self._rankings = Shelf[_Ranked](source, 6, 1)
        self._differences = Shelf[Blamed](source, 12, 1)

    def summed(self, runs: Runs) -> Kept[Summed]:
        def read(earlier: Summed | None) -> Summed:
            store, version, verdicts = runs.read()
            if earlier and earlier.version == version and time.monotonic() < earlier.until:
                return earlier
            found = merged(store, runs.name, verdicts())
            return Summed(found, version, time.monotonic() + _SECONDS_KEPT)

        return self._sums.at(runs.key, read)

    def shown(self, runs: Runs, zoom: str, search: str) -> Kept[Shown]:
        def read(earlier: Shown | None) -> Shown:
            found = self.summed(runs).wait().merged
            if earlier and earlier.of() is found:
                return earlier
            view = view_of(found.profile, zoom=zoom, search=search) if found.profile else None
            return Shown(view, found.notes, len(found.runs), weakref.ref(found))

        return self._drawings.at((runs.key, zoom, search), read)

    def blamed(self, versus: Versus, zoom: str, search: str) -> Kept[Blamed]:
        def rank(earlier: _Ranked | None) -> _Ranked:
            store, ours, theirs = versus.read()
            of = [weakref.ref(one) for one in (ours, theirs) if one]
            if earlier and earlier.of == of and time.monotonic() < earlier.until:
                return earlier
            found = functions_of(store, ours, versus.by, theirs, case=versus.case)
            return _Ranked(found, of, time.monotonic() + _SECONDS_KEPT)

        def draw(earlier: Blamed | None) -> Blamed:
            found = self._rankings.at(versus, rank).wait().functions
            if earlier and earlier.functions is found:
                return earlier
            panels = found.panels if found else []
            return Blamed(found, panels[0].difference.flame(zoom, search) if panels else None)

        return self._differences.at((versus, zoom, search), draw)


def cases(batch: Snapshot, asked: Iterable[str]) -> dict[str, list[str]]:
    """For each parameter that varies or is filtered by, its filters to choose from."""
    choices = {}
    for name in batch.varying:
        values = sorted({summary.params.get(name) for summary in batch.summaries}, key=in_order)
        choices[name] = [f"{name}={spelled(value)}" for value in values[:_MOST_CHOICES]]
    for assignment in filter(None, asked):
        choices.setdefault(assignment.partition("=")[0], []).append(assignment)
    return choices
