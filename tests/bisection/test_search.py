"""The search, on measurements whose truth is known."""

import random

import pytest

from tests.bisection.simulation import SCENARIOS, calibrate, search


def times(levels, noise=0.002):
    """Each value takes its level; one whose level is None does not build."""
    chance = random.Random(1)
    return lambda value, _: levels[value] and levels[value] * chance.gauss(1, noise)


def found_in(levels, **how):
    return search(len(levels), times(levels, **how))


@pytest.mark.parametrize("after", [1.2, 0.5, 0, -3])
@pytest.mark.parametrize("count", [2, 3, 9])
def test_the_culprit_is_found_at_every_place(count, after):
    for place in range(1, count):
        found = found_in([1] * place + [after] * (count - place))
        assert (found.last_unchanged, found.first_changed) == (place - 1, place)
        assert found.change == pytest.approx(after - 1, abs=0.02)
        assert (found.outcome, found.reason) == ("worse" if after > 1 else "better", None)
        assert found.steps[-1].purpose == "confirm"


def test_a_thousand_values_take_twelve_steps():
    found = found_in([1] * 700 + [1.1] * 300)
    assert (found.first_changed, len(found.steps)) == (700, 12)


def test_a_metric_with_no_noise_shows_the_least_change():
    assert found_in([1000] * 5 + [1001] * 3, noise=0).first_changed == 5


@pytest.mark.parametrize(
    ("levels", "noise", "reason"),
    [
        ([1, 2, 1], 0.002, "the ends do not differ: "),
        ([1, 1, 1], 0.2, "the ends do not differ clearly in 40 repeats"),
        ([None, 1, 2], 0.002, "n=0 gave no took: it does not build"),
        ([1, 2, None], 0.002, "n=2 gave no took: it does not build"),
        ([1.02**n for n in range(20)], 0.002, "spread over several values"),
    ],
)
def test_it_says_why_it_names_none(levels, noise, reason):
    found = found_in(levels, noise=noise)
    assert (found.first_changed, found.last_unchanged, found.change) == (None, None, None)
    assert reason in found.reason


def test_values_that_do_not_build_are_skipped_but_never_cleared():
    assert found_in([1, None, None, None, None, 1, 2, None, 2]).first_changed == 6
    found = found_in([1, 1, None, None, 2, 2])
    assert (found.first_changed, found.suspects) == (None, [2, 3, 4])
    assert "which of 3 values" in found.reason


def test_a_step_that_misleads_is_caught_by_the_fresh_runs():
    honest, seen = times([1] * 7 + [2] * 2), set()

    def measure(value, repeat):
        first = (value, repeat) not in seen
        seen.add((value, repeat))
        return honest(value, repeat) * (2 if value == 4 and first else 1)

    found = search(9, measure)
    assert found.first_changed is None
    assert "from 3 to 4, where fresh runs show" in found.reason


def test_of_two_equal_changes_one_is_named_and_the_other_is_told_of():
    for place in range(1, 16):
        found = found_in([1] * place + [1.1] * 16 + [1.21] * (16 - place), noise=0.005)
        assert found.first_changed in (place, place + 16)
        assert any("other values changed it too" in note for note in found.notes)


@pytest.mark.parametrize("scenario", [s for s in SCENARIOS if s.quick], ids=lambda s: s.name)
def test_calibration(scenario):
    rates = calibrate(scenario, 40)
    assert rates.wrong <= 0.05
    assert rates.named + rates.narrowed >= (0.85 if scenario.changes else 0)
