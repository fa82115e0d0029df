import numpy as np
import pytest

from tests.results.history.simulation import NOISES, detect, series


@pytest.fixture
def chance():
    return np.random.default_rng(5)


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize("nights", [8, 30, 200])
def test_false_alarms_are_rare(chance, noise, nights):
    assert sum(bool(detect(series(chance, noise, nights))) for _ in range(200)) <= 3


@pytest.mark.parametrize(
    ("noise", "step", "at", "least"),
    [("plain", 0.02, 100, 95), ("outliers", 0.02, 100, 92), ("plain", -0.05, 195, 97)],
)
def test_steps_are_found(chance, noise, step, at, least):
    found = [detect(series(chance, noise, 200, step, at)) for _ in range(100)]
    assert sum(len(steps) == 1 and abs(steps[0] - at) <= 5 for steps in found) >= least


@pytest.mark.parametrize("odd", [[0], [15], [29], [14, 15], [28, 29]])
def test_a_night_or_two_are_no_change(chance, odd):
    for values in series(chance, "plain", 30), np.full(30, 7.0):
        values[odd] *= 3
        assert detect(values) == []


@pytest.mark.parametrize(
    ("values", "steps"),
    [
        ([], []),
        ([1], []),
        ([1, 1, 9, 9, 9], []),
        ([0] * 20, []),
        ([1, 1, 1, 9, 9, 9], [3]),
        ([0] * 10 + [3] * 10, [10]),
        ([-5] * 10 + [5] * 4 + [-5] * 10, [10, 14]),
        ([1] * 6 + [2] * 6 + [3] * 6 + [4] * 6, [6, 12, 18]),
        ([0.3] * 10 + [0.1 + 0.2] * 10, []),
        ([0] * 10 + [1e40] * 10, [10]),
    ],
)
def test_exact_values(values, steps):
    assert detect(values) == steps


@pytest.mark.parametrize("share", [0.05, 0.2, 0.5])
def test_a_coarse_clock_that_flickers(chance, share):
    made = [10.0 + (chance.random(100) < share) for _ in range(100)]
    assert sum(bool(detect(values)) for values in made) <= 2
    assert sum(detect(values + 5 * (np.arange(100) >= 60)) == [60] for values in made) >= 85
