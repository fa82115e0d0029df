"""How often `compare` and its gate raise a false alarm, and find a loss of 5 %.

python -m benchmarks.compare_calibration [--trials N] [--seed N] [--only PATTERN]
"""

import argparse
import math
import re

from tests.results.simulation import SCENARIOS, calibrate


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--only", default="", help="a pattern for the names of the rows")
    options = parser.parse_args()
    # A method that is exactly right exceeds 5 % in half of all simulations, so allow for chance.
    limit = 0.05 + 3 * math.sqrt(0.05 * 0.95 / options.trials)
    print("| batch | false alarms | covered | found ", end="")
    print("| gate: false failures | at 2% | gate: caught | at 2% |\n|---|" + "--:|" * 7)
    worst = 0.0
    for scenario in (s for s in SCENARIOS if re.search(options.only, s.name)):
        rates = calibrate(scenario, options.trials, seed=options.seed)
        figures = [f"{rates.false_alarms:.1%}", f"{rates.covered:.1%}", f"{rates.found:.0%}"]
        figures += [f"{rate:.1%}" for rate in rates.false_failures]
        figures += [f"{rate:.0%}" for rate in rates.caught]
        print(f"| {scenario.name} | {' | '.join(figures)} |", flush=True)
        worst = max(worst, rates.false_alarms, 1 - rates.covered, *rates.false_failures)
    return int(worst > limit)


if __name__ == "__main__":
    raise SystemExit(main())
