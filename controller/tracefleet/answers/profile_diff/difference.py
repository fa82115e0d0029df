"""Two sides' stacks as one flame graph, coloured by the functions that clearly changed."""

from bisect import bisect_left
from collections.abc import Iterable, Mapping
from itertools import accumulate

from tracefleet.answers.profile_diff.changes import SECONDS, SHARE, FunctionChange
from tracefleet_shared.evidence.profile import Function, Profile
from tracefleet_shared.profiles import merge
from tracefleet_shared.render.flame import Flame, Path, flame
from tracefleet_shared.render.pages import tone

# A frame is drawn strongly if it holds this much of its function's change.
_MUCH = 0.25


class _Side:
    """A side's weight under any call path, in the unit of the changes."""

    def __init__(self, profile: Profile, runs: int, unit: str) -> None:
        self._numbers = {function: number for number, function in enumerate(profile.functions)}
        stacks = sorted(profile.stacks)
        self._paths = [stack.frames for stack in stacks]
        self._sums = [0, *accumulate(stack.weight for stack in stacks)]
        per_run = runs * (1e9 if unit == SECONDS else 1)
        self._divisor = (self._sums[-1] or 1) if unit == SHARE else per_run

    def at(self, functions: Iterable[Function]) -> tuple[float, float]:
        """The path's weight with its callees, and without."""
        path: Path = tuple(self._numbers.get(function, -1) for function in functions)
        limits = path, (*path, -1), (*path, len(self._numbers))
        start, own, end = (self._sums[bisect_left(self._paths, limit)] for limit in limits)
        return (end - start) / self._divisor, (own - start) / self._divisor


class Difference:
    """Widths are both sides' together, so a function that is new or gone has a frame too."""

    def __init__(
        self,
        before: Iterable[Profile],
        after: Iterable[Profile],
        names: Mapping[Function, Function],
        changes: Iterable[FunctionChange],
    ) -> None:
        self._changes = {Function(change.name, change.module): change for change in changes}
        self._any = next(iter(self._changes.values()))
        sums = [_sum(side, names) for side in (before, after)]
        self._profile = merge(profile for profile, _ in sums)
        self._sides = [_Side(profile, runs, self._any.unit) for profile, runs in sums]

    def flame(self, zoom: str = "", search: str = "") -> Flame:
        return flame(self._profile, self._tone, zoom=zoom, search=search)

    def _tone(self, path: tuple[Function, ...]) -> tuple[str, str]:
        (before, own_before), (after, own_after) = (side.at(path) for side in self._sides)
        text = self._any.text
        remark = f"from {text(before)} to {text(after)} {self._any.measure}"
        change = self._changes.get(path[-1])
        if not (change and change.clear and (own_before or own_after)):
            return "quiet faint", remark
        much = (own_after - own_before) / change.change >= _MUCH if change.change else False
        # The theme has one colour for both directions of a share.
        colour = {"higher": "c1", "lower": "c0"}.get(change.outcome) or tone(change.outcome)
        return colour + " strong" * much, f"{remark}; the function itself is {change.outcome}"


def _sum(profiles: Iterable[Profile], names: Mapping[Function, Function]) -> tuple[Profile, int]:
    runs = 0

    def renamed(profile: Profile) -> Profile:
        nonlocal runs
        runs += 1
        functions = [names.get(function, function) for function in profile.functions]
        return profile.model_copy(update={"functions": functions})

    return merge(map(renamed, profiles)), runs
