"""Which of a history's changes have not been told yet."""

from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

from tracefleet.answers.history.model import Change, History, Series

# As batches are added, the estimate of where a step lies can move by this many.
_DRIFT = 10


class Told(NamedTuple):
    series: str
    rose: bool
    since: datetime

    @classmethod
    def of(cls, series: Series, change: Change) -> "Told":
        return cls(series.title, change.change > 0, change.submitted)


def _distance(series: Series, one: datetime, other: datetime) -> int:
    first, last = sorted((one, other))
    return sum(first < point.submitted <= last for point in series.points)


def untold(history: History, told: Iterable[Told]) -> list[tuple[Series, Change]]:
    """Each entry of `told` accounts for one change: the nearest in its direction."""
    told, found = list(told), []
    for series in history.series:
        title, changes = series.title, dict(enumerate(series.changes))
        entries = {entry for entry in told if entry.series == title}
        pairs = sorted(
            (_distance(series, entry.since, change.submitted), at, entry)
            for entry in entries
            for at, change in changes.items()
            if entry.rose == (change.change > 0)
        )
        for distance, at, entry in pairs:
            if distance <= _DRIFT and at in changes and entry in entries:
                del changes[at]
                entries.remove(entry)
        found += [(series, change) for change in changes.values()]
    return found
