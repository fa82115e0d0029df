"""How often `compare --profile` blames a function wrongly, and finds one that got 30 % slower.

python -m benchmarks.blame_calibration [--trials N] [--seed N] [--only PATTERN]
"""

import argparse
import math
import re

from tests.results.profiles.simulation import SCENARIOS, calibrate


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--only", default="", help="a pattern for the names of the rows")
    options = parser.parse_args()
    # A method that is exactly right exceeds 5 % in half of all simulations, so allow for chance.
    limit = 0.05 + 3 * math.sqrt(0.05 * 0.95 / options.trials)
    print("| batch | A/A blames any | ranked first | and clear | all intervals hold |")
    print("|---|" + "--:|" * 4)
    worst = 0.0
    for scenario in (s for s in SCENARIOS if re.search(options.only, s.name)):
        rates = calibrate(scenario, options.trials, options.seed)
        figures = ("-" if rate is None else f"{rate:.1%}" for rate in vars(rates).values())
        print(f"| {scenario.name} | {' | '.join(figures)} |", flush=True)
        worst = max(worst, rates.false_blame, 0 if rates.covered is None else 1 - rates.covered)
    return int(worst > limit)


if __name__ == "__main__":
    raise SystemExit(main())
