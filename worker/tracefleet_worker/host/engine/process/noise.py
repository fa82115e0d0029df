"""Measures other activity on the host, from readings at the window's start and end."""

import os
import re
import resource
from dataclasses import dataclass

from tracefleet_shared.evidence.record import Noise
from tracefleet_worker.host.engine.process import tree
from tracefleet_worker.host.engine.process.cgroups import Cgroup
from tracefleet_worker.host.engine.process.loop import Loop
from tracefleet_worker.host.engine.system import procfs
from tracefleet_worker.host.engine.system.facts import sysfs_files


@dataclass(frozen=True)
class Reading:
    at_ns: int
    busy: float
    steal: float
    tree: float
    swapped: int
    thermal: int | None
    cgroup: float | None
    harness: float
    wakeups: int

    @classmethod
    def take(cls, loop: Loop, cgroup: Cgroup) -> "Reading":
        below = tree.processes() if loop.reap() else []
        living = sum(found.cpu_ticks for pid in below if (found := procfs.stat(pid)))
        reaped = resource.getrusage(resource.RUSAGE_CHILDREN)
        own = resource.getrusage(resource.RUSAGE_SELF)
        ticks = [*map(int, (procfs.read("/proc/stat") or "").partition("\n")[0].split()[1:9])]
        user, nice, system, _, _, irq, softirq, steal = (ticks + [0] * 8)[:8]
        swaps = re.findall(r"\npswp(?:in|out) (\d+)", procfs.read("/proc/vmstat") or "")
        throttles = sysfs_files("cpu/cpu[0-9]*/thermal_throttle/core_throttle_count")
        return cls(
            at_ns=procfs.now_ns(),
            busy=(user + nice + system + irq + softirq) * procfs.TICK,
            steal=steal * procfs.TICK,
            tree=living * procfs.TICK + reaped.ru_utime + reaped.ru_stime,
            swapped=sum(map(int, swaps)),
            thermal=sum(int(procfs.read(path) or 0) for path in throttles) if throttles else None,
            cgroup=cgroup.throttled(),
            harness=own.ru_utime + own.ru_stime,
            wakeups=own.ru_nvcsw,
        )

    def since(self, start: "Reading") -> Noise:
        harness = self.harness - start.harness
        other = (self.busy - start.busy) - (self.tree - start.tree) - harness
        return Noise(
            seconds=(self.at_ns - start.at_ns) / 1e9,
            cpus=os.cpu_count() or 1,
            other_cpu=round(max(other, 0), 3),
            steal=round(self.steal - start.steal, 3),
            swapped_pages=self.swapped - start.swapped,
            thermal_throttles=None if self.thermal is None else self.thermal - (start.thermal or 0),
            cgroup_throttled=None if self.cgroup is None else self.cgroup - (start.cgroup or 0),
            harness_cpu=round(harness, 6),
            harness_wakeups=self.wakeups - start.wakeups,
        )
