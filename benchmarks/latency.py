"""How quickly things happen: a workload after submit, a cancel, a clean-up, the next perf stage."""

import json
import time
from itertools import pairwise
from statistics import median

from benchmarks.rig import lab, scratch, show
from tests.harness.killing import Sweep
from tests.harness.machine import wait_for


def submit_to_start(fleet):
    stamp = fleet.folder / "stamp"
    stamp.unlink(missing_ok=True)
    file = fleet.batch(["sh", "-c", 'date +%s.%N > "$0"', stamp])
    time.sleep(0.3)
    began = time.time()
    fleet.verdicts(fleet.api.submit(file).batch)
    return (float(stamp.read_text()) - began) * 1000


def cancel_to_seal(fleet):
    batch = fleet.submit(["sh", "-c", "trap '' TERM; sleep 600"])
    wait_for(lambda: fleet.api.hosts()[0].lease)
    time.sleep(0.2)
    began = time.perf_counter()
    fleet.api.cancel(batch)
    wait_for(lambda: not fleet.api.status(batch).counts["running"])
    return time.perf_counter() - began


def stage_gaps(fleet):
    host = fleet.host_file("desk")
    options = ("--host-config", host, "--set", "array_size=2000000")
    verdict = fleet.json("experiment", "run", "stream-copy-trace", *options, status=None)
    stages = json.loads((fleet.folder / verdict["path"] / "run.json").read_text())["stages"]
    gaps = [(b["started_ns"] - a["ended_ns"]) / 1e6 for a, b in pairwise(stages)]
    return gaps, stages[0]["source"]


if __name__ == "__main__":
    with lab() as fleet:
        fleet.host(), fleet.parser(), fleet.controller()
        fleet.ready()
        first, *later = (submit_to_start(fleet) for _ in range(21))
        figures = f"median {median(later):.1f} ms, worst {max(later):.1f} ms of 20"
        show("submit to workload start", figures, "50 ms", median(later) < 50)
        show("the first submit of a process, which imports Celery", f"{first:.0f} ms")
        worst = max(cancel_to_seal(fleet) for _ in range(3))
        show("cancel to sealed, SIGTERM ignored", f"{worst:.2f} s", "3 s", worst < 3)
        runs = [stage_gaps(fleet) for _ in range(3)]
        worst = max(gap for gaps, _ in runs for gap in gaps)
        show(f"gap between {runs[0][1]} stages", f"worst {worst:.1f} ms", "20 ms", worst < 20)
    with scratch() as folder, Sweep(folder) as sweep, sweep.serving():
        steps = sweep.run_until("engine", 10**9)["steps"]
        times = [
            sweep.kill_at(v, s)
            for v in ("engine", "guardian")
            for s in range(1, steps, steps // 120)
        ]
        times = list(filter(None, times))
        figures = f"worst {max(times):.2f} s of {len(times)} points"
        show("kill -9 to restored, sealed and released", figures, "2 s", max(times) < 2)
