"""The stopping rule keeps its promises. `benchmarks/growth_calibration.py` has the full table."""

import random

from tests.results.growth.simulation import LARGE, Scenario, calibrate, run


def test_false_alarms_stay_rare_over_all_the_looks():
    chance, scenario = random.Random(1), Scenario("never narrow", small=0.005, most=27)
    alarms = sum(run(scenario, [0], chance)[0].changes[0].clear for _ in range(200))
    # With no allowance for the looks, about 30 are expected.
    assert alarms <= 15


def test_small_losses_are_found_and_intervals_hold():
    rates = calibrate(Scenario("quiet", noises=(0.01,)), 40)
    assert rates.found >= 0.95
    assert rates.covered >= 0.95


def test_a_large_loss_stops_at_the_first_look():
    comparison, runs = run(Scenario("quiet", noises=(0.005,)), [LARGE], random.Random(1))
    assert (comparison.changes[0].outcome, runs) == ("worse", 10)
