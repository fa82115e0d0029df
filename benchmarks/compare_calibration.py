"""How often `compare` raises a false alarm, covers the truth, and finds a loss of 5 %.

python -m benchmarks.compare_calibration [--trials N] [--seed N]
"""

import argparse
import math

from tests.results.simulation import SCENARIOS, calibrate


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=4000)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    # A method that is exactly right exceeds 5 % in half of all simulations, so allow for chance.
    limit = 0.05 + 3 * math.sqrt(0.05 * 0.95 / options.trials)
    print("| batch | false alarms | covered | found |\n|---|--:|--:|--:|")
    worst = 0.0
    for scenario in SCENARIOS:
        rates = calibrate(scenario, options.trials, seed=options.seed)
        figures = f"{rates.false_alarms:.1%} | {rates.covered:.1%} | {rates.found:.0%}"
        print(f"| {scenario.name} | {figures} |", flush=True)
        worst = max(worst, rates.false_alarms, 1 - rates.covered)
    return int(worst > limit)


if __name__ == "__main__":
    raise SystemExit(main())
