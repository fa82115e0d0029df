"""What a page shows of a profile: a caption, a flame graph and the top functions."""

from collections.abc import Sequence
from typing import NamedTuple

from tracefleet_shared.evidence.profile import Profile
from tracefleet_shared.profiles.counts import caption, function_counts, table_head, table_rows
from tracefleet_shared.render.flame import Flame, flame, is_match, share
from tracefleet_shared.text import counted


class View(NamedTuple):
    caption: str
    flame: Flame
    head: Sequence[str]
    rows: Sequence[Sequence[str]]
    # How many functions the table leaves out.
    more: int
    # What the search found; empty with no search.
    found: str


def view_of(profile: Profile, rows: int = 30, zoom: str = "", search: str = "") -> View:
    """`zoom` is a frame's key. A search narrows the table, and covers the whole profile."""
    counts, found = function_counts(profile), ""
    if search:
        counts = [count for count in counts if is_match((count.name, count.module), search)]
        found = f"{counted(len(counts), 'function')} found, in {_share_under(profile, search)}"
    return View(
        caption(profile),
        flame(profile, zoom=zoom, search=search),
        table_head(profile),
        table_rows(profile, counts[:rows]),
        max(len(counts) - rows, 0),
        found if counts or not search else "No function or module has that in its name",
    )


def _share_under(profile: Profile, search: str) -> str:
    matches = {n for n, function in enumerate(profile.functions) if is_match(function, search)}
    weight = sum(stack.weight for stack in profile.stacks if not matches.isdisjoint(stack.frames))
    bound = "at least " * any(caller.function in matches for caller in profile.cut_callers)
    return f"{bound}{share(weight, sum(stack.weight for stack in profile.stacks))} of the profile"
