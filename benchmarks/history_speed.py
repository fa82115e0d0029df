"""Times `tracefleet history` on many nights in a local S3 server, with its cache and without.

    python -m benchmarks.history_speed [--nights N] [--repeats N] [--rounds N]

Needs SeaweedFS's `weed` on PATH. A night has two cases with four metrics each, on three hosts.
"""

import argparse
import os
import random
import resource
import shutil
import statistics
from contextlib import closing

from benchmarks.rig import scratch, show, timed
from tests.harness.servers import S3Server
from tests.harness.shell import Shell
from tests.results.stores import put, rate, run
from tracefleet.results import history
from tracefleet_shared.store import open_store


def night(number, options):
    chance, level = random.Random(number), 100 if 2 * number < options.nights else 95
    rows = []
    for repeat in range(1, options.repeats + 1):
        for size in 1, 2:
            host = chance.randrange(3)
            values = {n: rate(level * 1.1**host * chance.gauss(1, 0.01)) for n in "abcd"}
            rows.append(run(0, f"h{host}", repeat, {"size": size}, metrics=values))
    return rows


def measure(shell, what, rounds, nights):
    def once():
        every = shell.json("tracefleet", "history", "nightly")["series"]
        if len(every) != 8 or not all(s["changes"] and len(s["points"]) == nights for s in every):
            raise SystemExit("history lost a night or missed a step")

    def cpu():
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before = cpu()
    seconds = statistics.median(timed(once) for _ in range(rounds))
    text = f"{seconds:.2f} s, {(cpu() - before) / rounds:.2f} s of it on a CPU"
    show(what, text, "3 s", seconds < 3)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nights", type=int, default=1000)
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if not shutil.which("weed"):
        raise SystemExit("needs SeaweedFS's `weed` on PATH")
    with scratch() as folder, Shell(folder) as shell, S3Server() as s3:
        shell.env |= s3.env | {"TRACEFLEET_STORE_URL": (url := s3.new_url())}
        os.environ.clear()
        os.environ.update(shell.env)
        with closing(open_store(url)) as store:
            for number in range(options.nights):
                put(store, night(number, options), name="nightly", labels={"commit": f"{number}"})
            took = timed(lambda: history.refresh(store, "nightly"))
            show(f"reading {options.nights:,} nights with no cache, to write it", f"{took:.1f} s")
            measure(shell, "the whole command", options.rounds, options.nights)
            put(store, night(options.nights, options), name="nightly")
            measure(shell, "with a night that the cache lacks", options.rounds, options.nights + 1)
        show("load average", f"{os.getloadavg()[0]:.1f} on {os.cpu_count()} CPUs")


if __name__ == "__main__":
    main()
