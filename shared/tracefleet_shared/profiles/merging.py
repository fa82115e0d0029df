"""Adds profiles up. Functions are the same when their name and module are."""

from collections import defaultdict
from collections.abc import Iterable

from tracefleet_shared.errors import InputError
from tracefleet_shared.evidence.profile import CutCaller, Function, Profile, Stack


class Merger:
    """A running sum of profiles of one event, so that only one of them need be in memory."""

    def __init__(self, first: Profile) -> None:
        self._event, self._unit = first.event, first.unit
        self._whole_run, self._call_graph = True, False
        self._functions: dict[Function, int] = {}
        # Each value is [samples, weight].
        self._stacks = defaultdict[tuple[int, ...], list[int]](lambda: [0, 0])
        self._cut = defaultdict[int, list[int]](lambda: [0, 0])
        self.add(first)

    def add(self, profile: Profile) -> None:
        if (profile.event, profile.unit) != (self._event, self._unit):
            raise InputError(f"profiles of {self._event} and of {profile.event} cannot be added")
        self._whole_run &= profile.whole_run
        self._call_graph |= profile.call_graph
        known = self._functions
        index = [known.setdefault(function, len(known)) for function in profile.functions]
        for frames, samples, weight in profile.stacks:
            sums = self._stacks[tuple([index[frame] for frame in frames])]
            sums[0] += samples
            sums[1] += weight
        for function, samples, weight in profile.cut_callers:
            sums = self._cut[index[function]]
            sums[0] += samples
            sums[1] += weight

    def profile(self) -> Profile:
        # Its parts were validated when they were read.
        return Profile.model_construct(
            event=self._event,
            unit=self._unit,
            whole_run=self._whole_run,
            call_graph=self._call_graph,
            functions=list(self._functions),
            stacks=[Stack(frames, *sums) for frames, sums in self._stacks.items()],
            cut_callers=[CutCaller(function, *sums) for function, sums in self._cut.items()],
        )


def merge(profiles: Iterable[Profile]) -> Profile:
    """The sum of one or more profiles. Raises InputError if their events differ."""
    rest = iter(profiles)
    if (first := next(rest, None)) is None:
        raise InputError("there is no profile to merge")
    merger = Merger(first)
    for profile in rest:
        merger.add(profile)
    return merger.profile()
