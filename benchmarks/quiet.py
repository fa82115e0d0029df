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


def measure(names, most, *job):
    """Run one job, and show the worst span of each host."""
    with lab() as fleet:
        workers = [fleet.host(f"h{n}", tags=[f"tag{n}"]) for n in range(len(names))]
        fleet.parser(), fleet.controller()
        fleet.ready().submit(*job, hosts={"tags": ["tag0"]})
        hosts = [[worker.pid, engine_of(worker).pid] for worker in workers]
        wait_for(lambda: all(host.lease for host in fleet.api.hosts()))
        time.sleep(1)
        # Four spans, since the lease is renewed only in every other one.
        readings = [time.sleep(pause) or [*map(use, hosts)] for pause in (0, 10, 10, 10, 10)]
    for name, own in zip(names, zip(*readings, strict=True), strict=True):
        cpu, wakeups = (max(b[i] - a[i] for a, b in pairwise(own)) for i in (0, 1))
        figures = f"{cpu:.2f} ms of CPU, {wakeups} wake-ups"
        met = cpu <= most[0] and wakeups <= most[1]
        show(f"{name}, worst of four 10 s spans", figures, f"{most[0]} ms and {most[1]}", met)


if __name__ == "__main__":
    measure(["a job on one host"], (3, 10), ["sleep", "45"])
    server = {"argv": ["sh", "-c", "echo ready; sleep 60"], "ready": {"marker": "ready"}}
    load = {"argv": ["sleep", "45"], "hosts": {"tags": ["tag1"]}}
    tables = {"workload": server | {"until": "load"}, "load": load}
    measure(["the workload's host of two", "the load's host"], (1.4, 3), [], tables)
