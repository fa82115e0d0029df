"""CPU time and wake-ups of all the worker's processes and threads in 10 s of a measured window."""

import re
import time
from itertools import pairwise
from pathlib import Path

from benchmarks.rig import lab, show
from tests.harness.machine import wait_for
from tests.harness.shell import engine_of


def use(pids):
    tasks = [task for pid in pids for task in Path(f"/proc/{pid}/task").iterdir()]
    status = "".join((task / "status").read_text() for task in tasks)
    switches = sum(map(int, re.findall(r"ctxt_switches:\s+(\d+)", status)))
    return sum(time.clock_gettime((~pid << 3) | 2) for pid in pids) * 1000, switches


if __name__ == "__main__":
    with lab() as fleet:
        worker = fleet.host()
        fleet.parser(), fleet.controller()
        fleet.ready().submit(["sleep", "45"])
        pids = [worker.pid, engine_of(worker).pid]
        wait_for(lambda: fleet.api.hosts()[0].lease)
        time.sleep(1)
        # Four spans, since the lease is renewed only in every other one.
        readings = [use(pids), *(time.sleep(10) or use(pids) for _ in range(4))]
    cpu, wakeups = (max(b[i] - a[i] for a, b in pairwise(readings)) for i in (0, 1))
    figures = f"{cpu:.2f} ms of CPU, {wakeups} wake-ups"
    show("worst of four 10 s spans", figures, "3 ms and 10", cpu <= 3 and wakeups <= 10)
