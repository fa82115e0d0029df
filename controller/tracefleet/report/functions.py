"""The functions that changed, for the page of a batch."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from tracefleet.answers.profile_diff.changes import FunctionChange, tables
from tracefleet.answers.profile_diff.difference import Difference
from tracefleet.answers.snapshot import Snapshot
from tracefleet.report.study import chosen_sides
from tracefleet.results import records
from tracefleet.results.profiles import is_traced
from tracefleet_shared.errors import InputError
from tracefleet_shared.store import Store

if TYPE_CHECKING:
    from tracefleet.answers.profile_diff.ranking import Ranking


class Row(NamedTuple):
    function: FunctionChange
    # The change and its interval, in percent of the width. No change is at 50.
    x: float
    low: float | None
    high: float | None


class Panel(NamedTuple):
    """One candidate at one setting."""

    title: str
    rows: list[Row]
    # The functions that have no row, in a line.
    rest: str | None
    difference: Difference


@dataclass(frozen=True)
class Functions:
    # None if the batch has no two sides.
    ranking: "Ranking | None"
    panels: list[Panel]
    # Of all that could have a panel, the one with the clearest change first.
    titles: list[str]


def functions_of(
    store: Store,
    batch: Snapshot,
    by: str | None,
    baseline: Snapshot | None,
    *,
    case: str = "",
    panels: int = 1,
) -> Functions | None:
    """The panel whose title is `case` comes first. None for a batch that traces nothing."""
    first = next((summary for summary in batch.summaries if summary.usable), None)
    if not (first and is_traced(records.read_verdict(store, batch.manifest.batch, first.number))):
        return None
    # A controller with no visitor need not load SciPy.
    from tracefleet.results import blame

    try:
        sides = chosen_sides(batch, by, baseline)
    except InputError:
        return Functions(None, [], [])
    ranking = blame.ranking(store, sides)
    found = {shown[0].title: (shown, rest) for shown, rest in tables(ranking.functions)}
    made = [
        Panel(title, _rows(shown), rest, blame.difference(store, ranking, title))
        for title, (shown, rest) in sorted(found.items(), key=lambda item: item[0] != case)[:panels]
    ]
    return Functions(ranking, made, list(found))


def _rows(functions: list[FunctionChange]) -> list[Row]:
    reach = max(abs(end or 0) for f in functions for end in (f.change, f.low, f.high)) or 1

    def place(value: float) -> float:
        return round(50 + 46 * value / reach, 2)

    return [
        Row(f, place(f.change), *(None if end is None else place(end) for end in (f.low, f.high)))
        for f in functions
    ]
