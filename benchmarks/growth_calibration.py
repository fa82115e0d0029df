"""False alarms of batches that repeat until they are clear, and their cost against fixed ones.

python -m benchmarks.growth_calibration [--trials N] [--seed N] [--only PATTERN]
"""

import argparse
import math
import re
from bisect import bisect_left

from tests.results.growth.simulation import SCENARIOS, calibrate, fixed_power


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--only", default="", help="a pattern for the names of the rows")
    options = parser.parse_args()
    print("| batch | false alarms | covered | found | runs | fixed runs | share |")
    print("|---|" + "--:|" * 6)
    worst = 0.0
    for s in (s for s in SCENARIOS if re.search(options.only, s.name)):
        rates = calibrate(s, options.trials, seed=options.seed)
        choices = range(2, 2 * s.most)
        needed = bisect_left(
            choices, rates.found, key=lambda n, s=s: fixed_power(s, n, options.trials, options.seed)
        )
        fixed = (choices.start + needed) * (1 + s.candidates)
        figures = [f"{rate:.1%}" for rate in (rates.false_alarms, rates.covered, rates.found)]
        figures += [f"{rates.runs:.0f}", str(fixed), f"{rates.runs / fixed:.2f}"]
        print(f"| {s.name} | {' | '.join(figures)} |", flush=True)
        worst = max(worst, rates.false_alarms, 1 - rates.covered)
    return int(worst > 0.05 + 3 * math.sqrt(0.05 * 0.95 / options.trials))


if __name__ == "__main__":
    raise SystemExit(main())
