"""A run's cgroup, with one inside it for each of the job's programs."""

from tracefleet_shared.evidence.record import Cause, Usage
from tracefleet_shared.spec.syntax.units import show_size
from tracefleet_worker.host.engine.failure import RunEnded
from tracefleet_worker.host.engine.process.cgroups import Cgroup


class Account:
    """What one program uses, together with all that it starts, daemons included."""

    def __init__(self, cgroup: Cgroup, role: str, memory: int | None) -> None:
        self._cgroup, self._role, self._memory = cgroup, role, memory
        self._before = self._after = (0.0, 0.0)
        self._peak: int | None = None

    def open(self) -> None:
        """Call just before exec."""
        self._before = self._cgroup.cpu_times()

    def close(self) -> None:
        """Call at the program's exit: what its daemons do later is not its work."""
        self._after, self._peak = self._cgroup.cpu_times(), self._cgroup.peak_memory()

    def added_to(self, usage: Usage) -> Usage:
        user, system = (round(b - a, 6) for a, b in zip(self._before, self._after, strict=True))
        whole = {"user_time": user, "system_time": system, "peak_memory": self._peak}
        return usage.model_copy(update=whole)

    def out_of_memory(self) -> RunEnded | None:
        if not self._cgroup.oom_killed():
            return None
        if self._memory and self._cgroup.met_its_limit():
            why = f"it needed more than its limit of {show_size(self._memory)}; raise `memory`"
        else:
            why = "the host, or the worker's unit, had none left"
        return RunEnded(Cause.OUT_OF_MEMORY, f"the {self._role} ran out of memory: {why}")


class Containment:
    def __init__(self, cgroup: Cgroup) -> None:
        self.cgroup = cgroup
        self._accounts: list[Account] = []

    def create(self) -> None:
        self.cgroup.path.mkdir()
        self.cgroup.pass_memory_on()

    def admit(self, pid: int, role: str, memory: int | None) -> Account:
        """Put a program's process, which is held before exec, into a cgroup of its own."""
        cgroup = self.cgroup.child(role.replace(" ", "-"))
        cgroup.contain(pid, memory)
        self._accounts.append(account := Account(cgroup, role, memory))
        return account

    def out_of_memory(self) -> RunEnded | None:
        """The failure, if the kernel has killed any of the run's processes for lack of memory."""
        return next(filter(None, (account.out_of_memory() for account in self._accounts)), None)
