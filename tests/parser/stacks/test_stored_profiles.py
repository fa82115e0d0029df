"""A profile's size is bounded, in memory and in the store, and its counts stay exact."""

import random

import pytest
import zstandard

from tests.parser.stacks.recordings import self_and_total
from tracefleet_shared.evidence.profile import CUT, Function, Profile
from tracefleet_shared.store import layout, profiles
from tracefleet_shared.store.file import FileStore
from tracefleet_shared.stored import DamagedError
from tracefleet_worker.parser.profile import cutting

RUN = "0123456789ab.7.01234567"
BLANK = Profile(event="e", unit="ns", whole_run=True, call_graph=True, functions=[], stacks=[])
FUNCTIONS = [Function(f"f{number}", "m") for number in range(300)]
HOT = (0, 1, *range(200, 260))


def varied(stacks=6000):
    chance, tally = random.Random(3), cutting.StackTally()
    tally.add(HOT, 5000, 5_000_000)
    for _ in range(stacks):
        frames = (0, chance.randrange(3), *chance.choices(range(300), k=chance.randrange(30)))
        tally.add(frames[: chance.choice([1, 99, 99, 99])], chance.randint(1, 3), 1000)
    return tally.profile(BLANK, FUNCTIONS)


def assert_same_counts(cut, whole):
    for column in (1, 2):
        own, total = self_and_total(cut, column)
        assert total.pop(CUT)
        assert (own, total) == self_and_total(whole, column)


def named(profile):
    return {tuple(profile.functions[frame] for frame in stack.frames) for stack in profile.stacks}


def test_cutting_keeps_counts_hot_stacks_and_true_callers():
    whole = varied()
    cut = Profile.decode(cutting.for_storing(whole).encode(), "it")
    assert_same_counts(cut, whole)
    assert len(cut.stacks) < len(FUNCTIONS) + cutting.STORED_SIZE / 25 < len(whole.stacks)
    assert tuple(FUNCTIONS[frame] for frame in HOT) in named(cut)
    true = named(whole)
    ends = {(stack[:depth], stack[-1]) for stack in true for depth in range(len(stack) - 1)}
    assert all(s in true or (s[-2] == CUT and (s[:-2], s[-1]) in ends) for s in named(cut))


def test_counts_stay_exact_when_cut_again_and_again(monkeypatch):
    whole = varied()
    monkeypatch.setattr(cutting, "WORKING_SIZE", 40_000)
    monkeypatch.setattr(cutting, "STORED_SIZE", 2_000)
    assert_same_counts(working := varied(), whole)
    assert_same_counts(cutting.for_storing(working), whole)


def test_a_small_profile_is_stored_whole(tmp_path):
    store, profile = FileStore(tmp_path), varied(100)
    assert profiles.read_profile(store, RUN) is None
    profiles.write_profile(store, RUN, cutting.for_storing(profile))
    assert profiles.read_profile(store, RUN) == profile


@pytest.mark.parametrize(
    "packed",
    [
        b"plain",
        zstandard.compress(b"{}"),
        zstandard.compress(BLANK.encode())[:-3],
        zstandard.compress(BLANK.encode() + b" " * 5000),
        zstandard.ZstdCompressor(write_content_size=False).compress(BLANK.encode() + b" " * 5000),
    ],
    ids=["no zstd", "no profile", "cut", "too large", "too large, unannounced"],
)
def test_a_damaged_or_oversized_profile_is_refused(tmp_path, monkeypatch, packed):
    monkeypatch.setattr(profiles, "SIZE_LIMIT", 1000)
    (store := FileStore(tmp_path)).replace(layout.profile(RUN), packed)
    with pytest.raises(DamagedError, match=RUN):
        profiles.read_profile(store, RUN)
