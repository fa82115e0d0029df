"""Times `tracefleet verdicts` on a batch in a local S3 server, with its index and without.

    python -m benchmarks.pull_verdicts [--jobs N] [--rounds N]

Needs SeaweedFS's `weed` on PATH. The records are copies of a real STREAM run's verdict.
"""

import argparse
import os
import random
import shutil
import statistics
import tempfile
import time
from contextlib import closing
from pathlib import Path
from typing import Any

from tests.harness.servers import S3Server
from tests.harness.shell import Shell
from tests.results import stores
from tracefleet.results.records import refresh_index
from tracefleet_shared.store import open_store


def real_rows(shell: Shell, jobs: int) -> list[dict[str, Any]]:
    host = ("--host-config", shell.host_file("h1"))
    real = shell.json("experiment", "run", "stream-copy-trace", *host)
    chance = random.Random(1)
    return [
        real
        | {
            "repeat": repeat,
            "seal": f"sha256:{chance.getrandbits(256):064x}",
            "metrics": {
                name: metric | {"value": metric["value"] * chance.uniform(0.9, 1.1)}
                for name, metric in real["metrics"].items()
            },
        }
        for repeat in range(1, jobs + 1)
    ]


def pull(shell: Shell, batch: str, form: str, jobs: int, rounds: int) -> str:
    seconds = []
    for _ in range(rounds):
        start = time.perf_counter()
        done = shell.run("tracefleet", "verdicts", batch, "--format", form)
        seconds.append(time.perf_counter() - start)
        if done.stdout.count("succeeded") < jobs:
            raise SystemExit(f"--format {form} lost verdicts")
    return f"{statistics.median(seconds):.2f} s ({min(seconds):.2f} to {max(seconds):.2f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if not shutil.which("weed"):
        raise SystemExit("needs SeaweedFS's `weed` on PATH")
    with tempfile.TemporaryDirectory() as folder, Shell(Path(folder)) as shell, S3Server() as s3:
        rows, url = real_rows(shell, options.jobs), s3.new_url()
        shell.env |= s3.env | {"TRACEFLEET_STORE_URL": url}
        os.environ.clear()
        os.environ.update(shell.env)
        with closing(open_store(url)) as store:
            batch = stores.put(store, rows)
            print(f"{options.jobs:,} verdicts; the whole command, median of {options.rounds}")
            timed = pull(shell, batch, "json", options.jobs, options.rounds)
            print(f"no index, json: {timed}", flush=True)
            refresh_index(store, batch)
        for form in ("json", "jsonl", "csv", "junit", "table"):
            timed = pull(shell, batch, form, options.jobs, options.rounds)
            print(f"index, {form}: {timed}", flush=True)
        print(f"load average: {os.getloadavg()[0]:.1f} on {os.cpu_count()} CPUs")


if __name__ == "__main__":
    main()
