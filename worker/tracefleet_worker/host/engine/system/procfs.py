"""Reads /proc."""

import os
import re
import time
from dataclasses import dataclass
from functools import cache
from pathlib import Path

TICK = 1 / os.sysconf("SC_CLK_TCK")


def now_ns() -> int:
    """The clock of the run record and of perf."""
    return time.clock_gettime_ns(time.CLOCK_MONOTONIC_RAW)


def read(path: str) -> str | None:
    """A kernel file's text, or None if it is missing or cannot be read."""
    try:
        return Path(path).read_bytes().decode(errors="replace").strip()
    except OSError:
        return None


@cache
def boot_id() -> str:
    return read("/proc/sys/kernel/random/boot_id") or ""


@dataclass(frozen=True)
class Stat:
    state: str
    parent: int
    # These two count the children that it has waited for as well.
    faults: int
    cpu_ticks: int
    children_ticks: int
    threads: int
    start_time: int

    @property
    def dead(self) -> bool:
        # A leader that left by pthread_exit shows as a zombie while its other threads run.
        return self.state in "ZX" and self.threads <= 1


def stat(pid: int) -> Stat | None:
    if not (text := read(f"/proc/{pid}/stat")):
        return None
    # The name comes first, and may hold brackets and newlines.
    state, *rest = text.rpartition(")")[2].split()
    fields = [0, *map(int, rest[:19])]
    return Stat(
        state=state,
        parent=fields[1],
        faults=sum(fields[7:11]),
        cpu_ticks=sum(fields[11:15]),
        children_ticks=sum(fields[13:15]),
        threads=fields[17],
        start_time=fields[19],
    )


def start_time(pid: int) -> int | None:
    """With the boot id, this tells a process from a later one with its pid. None once it died."""
    found = stat(pid)
    return None if found is None or found.dead else found.start_time


def cpu_ns(pid: int, found: Stat) -> int:
    """The CPU time of a process, and of the children that it has waited for."""
    try:
        # The clock that clock_getcpuclockid(3) gives; /proc has whole ticks only.
        own = time.clock_gettime_ns((~pid << 3) | 2)
    except OSError:
        return round(found.cpu_ticks * TICK * 1e9)
    return own + round(found.children_ticks * TICK * 1e9)


def switches(pid: int) -> int:
    texts = (read(f"/proc/{pid}/task/{tid}/status") or "" for tid in threads(pid))
    return sum(int(n) for text in texts for n in re.findall(r"ctxt_switches:\s+(\d+)", text))


def has_memory(pid: int) -> bool:
    """False once a process has begun to exit, which can take seconds if it is large."""
    return not (read(f"/proc/{pid}/statm") or "0 ").startswith("0 ")


def changed_rights(pid: int, uid: int) -> bool:
    """Whether a process that began as `uid` has changed its user or gained other rights."""
    try:
        # The folder belongs to its user, and the files to root after any change of rights.
        return any(Path(f"/proc/{pid}", name).stat().st_uid != uid for name in ("", "stat"))
    except OSError:
        return False


def pids() -> list[int]:
    return [int(entry.name) for entry in Path("/proc").iterdir() if entry.name.isdigit()]


def threads(pid: int) -> list[int]:
    try:
        return [int(entry.name) for entry in Path(f"/proc/{pid}/task").iterdir()]
    except OSError:
        return []


def lineage() -> list[int]:
    """This process and its ancestors."""
    line = [os.getpid()]
    while (found := stat(line[-1])) and found.parent:
        line.append(found.parent)
    return line
