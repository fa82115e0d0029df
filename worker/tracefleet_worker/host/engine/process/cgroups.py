"""Gives each run a cgroup, where systemd has delegated part of cgroup v2 to this process.

    the unit's cgroup
        worker/      the guardian, the engine and the collectors
        run-ID/
            prepare-step-1/  workload/  load/

A cgroup that passes a controller on may hold no process itself, hence `worker`.
"""

import os
import re
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tracefleet_shared.deadline import Deadline
from tracefleet_shared.spec.plan import CGROUP, CGROUP_MEMORY
from tracefleet_worker.host.engine.system import procfs

MOUNT = Path("/sys/fs/cgroup")
# systemd sets these on the cgroup of a unit with Delegate=. Only root can read the second.
_MARKS = ("user.delegate", "trusted.delegate")
_PATIENCE = 10.0


class Cgroup:
    def __init__(self, path: Path) -> None:
        self.path = path

    def _read(self, name: str) -> str:
        return procfs.read(str(self.path / name)) or ""

    def _write(self, name: str, value: object) -> None:
        with os.fdopen(os.open(self.path / name, os.O_WRONLY | os.O_TRUNC), "w") as file:
            file.write(str(value))

    def _counts(self, name: str) -> dict[str, int]:
        return {key: int(value) for key, value in map(str.split, self._read(name).splitlines())}

    def has(self, name: str) -> bool:
        return (self.path / name).exists()

    def child(self, name: str) -> "Cgroup":
        (self.path / name).mkdir()
        return Cgroup(self.path / name)

    def pids(self) -> list[int]:
        return [int(pid) for pid in self._read("cgroup.procs").split()]

    def admit(self, pid: int) -> None:
        """Move a process in. Children that it already has stay where they are."""
        self._write("cgroup.procs", pid)

    def pass_memory_on(self) -> None:
        """Give its children the memory controller, if it has that. CPU time needs none."""
        if "memory" in self._read("cgroup.controllers").split():
            self._write("cgroup.subtree_control", "+memory")

    def contain(self, pid: int, memory: int | None) -> None:
        """Move a process in, and keep it and all that it starts within `memory` bytes."""
        if self.has("memory.oom.group"):
            # Or else the rest would run on without the process that the kernel chose.
            self._write("memory.oom.group", 1)
        if memory:
            self._write("memory.max", memory)
            if self.has("memory.swap.max"):
                self._write("memory.swap.max", 0)
        self.admit(pid)

    def cpu_times(self) -> tuple[float, float]:
        """User and system time in seconds, of all that has ever run in it."""
        counts = self._counts("cpu.stat")
        return counts["user_usec"] / 1e6, counts["system_usec"] / 1e6

    def throttled(self) -> float | None:
        """The seconds for which its CPU limit has held it back; None if it can have no limit."""
        held_back = self._counts("cpu.stat").get("throttled_usec")
        return None if held_back is None else held_back / 1e6

    def peak_memory(self) -> int | None:
        """In bytes. None before Linux 5.19, or without the memory controller."""
        return int(peak) if (peak := self._read("memory.peak")) else None

    def oom_killed(self) -> bool:
        return bool(self._counts("memory.events").get("oom_kill"))

    def met_its_limit(self) -> bool:
        """Whether it ran out of memory by its own limit, and not by the host's or the unit's."""
        return bool(self._counts("memory.events").get("oom"))

    def kill(self) -> None:
        """SIGKILL all that is in and below it. No fork outruns this, and no user is spared."""
        with suppress(FileNotFoundError):
            self._write("cgroup.kill", 1)

    def remove(self) -> bool:
        """Kill and remove it, if it exists. False if a process would not die."""
        self.kill()
        deadline = Deadline(_PATIENCE)
        while self._counts("cgroup.events").get("populated"):
            if deadline.passed():
                return False
            time.sleep(0.005)
        for folder, _, _ in os.walk(self.path, topdown=False):
            # systemd removes them too, once the whole unit is empty.
            with suppress(FileNotFoundError):
                Path(folder).rmdir()
        return True


@dataclass(frozen=True)
class Delegation:
    """What this process may do with cgroups."""

    # The cgroup that it was started in, whose limits apply to its runs.
    home: Cgroup
    # Why runs get no cgroup, and why `memory` cannot be enforced; None where they do and it can.
    problem: str | None
    memory_problem: str | None

    @property
    def offers(self) -> set[str]:
        problems = {CGROUP: self.problem, CGROUP_MEMORY: self.memory_problem}
        return {offer for offer, problem in problems.items() if not problem}

    def for_run(self, run: str) -> Cgroup | None:
        """The cgroup that a run will have. It is not made yet."""
        return None if self.problem else Cgroup(self.home.path / f"run-{run}")

    def kill_runs(self) -> None:
        for path in () if self.problem else self.home.path.glob("run-*"):
            Cgroup(path).kill()


def take_over() -> Delegation:
    """Make room for runs in this process's cgroup. Unless that is its own, nothing is written."""
    line = re.search(r"^0::/(.*)", procfs.read("/proc/self/cgroup") or "", re.MULTILINE)
    home = Cgroup(MOUNT / (line[1] if line else ""))
    if problem := _not_ours(home):
        return Delegation(home, problem, problem)
    try:
        worker = home.child("worker")
        worker.admit(os.getpid())
        home.pass_memory_on()
    except OSError as error:
        problem = f"the cgroup {home.path} cannot be changed: {error.strerror}"
        return Delegation(home, problem, problem)
    return Delegation(home, None, _memory_problem(worker))


def _not_ours(home: Cgroup) -> str | None:
    if not Cgroup(MOUNT).has("cgroup.controllers"):
        return f"{MOUNT} is not cgroup v2"
    # The top of a container bears the mark too, but it was delegated to the container's engine.
    if home.path == MOUNT or not any(_is_marked(home.path, mark) for mark in _MARKS):
        return "tracefleet was not started by a systemd unit with Delegate=memory"
    # As under a CI runner or a terminal that has a delegated unit.
    if home.pids() != [os.getpid()]:
        return "tracefleet shares its cgroup with other processes"
    if not home.has("cgroup.kill"):
        return "Linux is older than 5.14"
    return None


def _is_marked(path: Path, mark: str) -> bool:
    try:
        return os.getxattr(path, mark) == b"1"
    except OSError:
        return False


def _memory_problem(sample: Cgroup) -> str | None:
    if not sample.has("memory.max"):
        return "the unit's cgroup lacks the memory controller"
    # The first line is a heading.
    if not sample.has("memory.swap.max") and "\n" in (procfs.read("/proc/swaps") or ""):
        return "swap is on, and the kernel does not account for it"
    return None
