"""How often `bisect` names the right value and a wrong one, and how many runs that takes.

python -m benchmarks.bisect_calibration [--trials N] [--seed N] [--only PATTERN]
"""

import argparse
import re

from tests.bisection.simulation import SCENARIOS, calibrate


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--only", default="", help="a pattern for the names of the rows")
    options = parser.parse_args()
    print("| search | wrong | named | among suspects | runs |\n|---|" + "--:|" * 4)
    worst = 0.0
    for scenario in (s for s in SCENARIOS if re.search(options.only, s.name)):
        rates = calibrate(scenario, options.trials, options.seed)
        figures = f"{rates.wrong:.1%} | {rates.named:.0%} | {rates.narrowed:.0%} | {rates.runs:.0f}"
        print(f"| {scenario.name} | {figures} |", flush=True)
        worst = max(worst, rates.wrong)
    return int(worst > 0.05)


if __name__ == "__main__":
    raise SystemExit(main())
