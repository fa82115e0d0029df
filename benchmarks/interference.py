"""STREAM Triad under tracefleet, with an upload backlog waiting, against the same program bare.

The backlog is real: each measured job follows one that leaves 512 MiB to ship. The parser shares
this machine, and so its measured window.
"""

import re
import sys
from statistics import mean

from scipy import stats

from benchmarks.rig import lab, show

PAIRS = 12
STREAM = [sys.executable, "-m", "tracefleet_worker.programs.stream", "--kernel=triad"]
STREAM += ["--threads=2", "--array-size=30000000", "--seconds=2"]
RATE = r"Bandwidth: ([\d.]+)"
FILL = 'head -c 16M /dev/urandom > seed; for n in $(seq 32); do cat seed; done > "$0/trace.raw"'


def bare(fleet):
    return float(re.search(RATE, fleet.run(*STREAM).stdout)[1]), None


def harnessed(fleet):
    """The rate, and whether the backlog was still waiting when its window had opened."""
    backlog = fleet.submit(["sh", "-c", FILL, "{{ run.output }}"], name="backlog")
    batch = fleet.submit(STREAM, {"metrics": {"rate": {"pattern": RATE}}})
    [measured], [filled] = fleet.verdicts(batch), fleet.verdicts(backlog)
    shipped = (fleet.folder / "store" / filled.bundle).stat().st_mtime
    (fleet.folder / "store" / filled.bundle).unlink()
    return measured.metrics["rate"].value, shipped > measured.started.timestamp() + 2


if __name__ == "__main__":
    with lab() as fleet:
        fleet.host(), fleet.controller()
        fleet.ready().parser("--lease-lock", fleet.folder / "state-h1/lease.lock")
        fleet.ready()
        changes, waited = [], 0
        for pair in range(PAIRS):
            rates = {way: way(fleet) for way in (bare, harnessed)[:: 1 if pair % 2 else -1]}
            changes.append((rates[harnessed][0] / rates[bare][0] - 1) * 100)
            waited += rates[harnessed][1]
    low, high = stats.ttest_1samp(changes, 0).confidence_interval()
    show("change against bare", f"{mean(changes):+.1f} % (95 % interval {low:+.1f} to {high:+.1f})")
    show("pairs in which the backlog waited through the window", f"{waited} of {PAIRS}")
