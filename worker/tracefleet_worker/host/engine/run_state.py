"""A run in progress: its folders, its record and its journal."""

import sys
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from tracefleet_shared.evidence.record import OUTPUT, RunRecord
from tracefleet_shared.spec.plan import Plan
from tracefleet_shared.spec.syntax.placeholders import WORKLOAD_ADDRESS
from tracefleet_worker.host.engine.host import Host
from tracefleet_worker.host.engine.preflight import Cleared
from tracefleet_worker.host.engine.process import tree
from tracefleet_worker.host.engine.process.containment import Containment
from tracefleet_worker.host.engine.recovery.journal import Entry, Journal
from tracefleet_worker.host.engine.request import Request
from tracefleet_worker.host.engine.sealing import sealer
from tracefleet_worker.host.engine.sealing.removal import is_folder
from tracefleet_worker.host.engine.secrets.masking import Mask
from tracefleet_worker.host.engine.system import procfs
from tracefleet_worker.host.engine.system.disk import Room
from tracefleet_worker.host.symbols.request import Before

# From SIGTERM to SIGKILL, for what is still alive when a run is over.
_GRACE = 0.5


@dataclass
class Run:
    host: Host
    request: Request
    cleared: Cleared
    path: Path
    work: Path
    record: RunRecord
    journal: Journal
    # What was free at the start, for the run's folder and for its work folder.
    rooms: tuple[Room, Room]
    # None where no cgroup was delegated.
    containment: Containment | None
    # The disk that was full when the run ended, and "space" or "inodes".
    used_up: tuple[Room, str] | None = None
    # The run held little of that disk then, so it is not to blame even if the room comes back.
    held_little: bool = False
    # Logs that the job removed or replaced while they were being written.
    lost_logs: list[str] = field(default_factory=list)
    # Closed once the process tree is dead, and before the seal.
    resources: ExitStack = field(default_factory=ExitStack)
    # Whatever could not be restored; any entry quarantines the host.
    unrestored: list[str] = field(default_factory=list)
    survivors: list[int] = field(default_factory=list)
    # Noted only for a run that will need symbols.
    before: Before | None = None
    # The digest of SHA256SUMS, once there is one.
    seal: str = ""

    @property
    def plan(self) -> Plan:
        return self.request.plan

    @property
    def values(self) -> dict[str, str]:
        output, work = str(self.path / OUTPUT), str(self.work)
        values = {"run.python": sys.executable, "run.output": output, "run.workdir": work}
        partner, own = self.request.partner, self.host.config.reached_at or "127.0.0.1"
        return values | {WORKLOAD_ADDRESS: (partner.address or "") if partner else own}

    @property
    def controls(self) -> dict[str, str]:
        """The plan's controls that this host sets."""
        return {} if self.request.is_load else self.plan.controls

    @cached_property
    def mask(self) -> Mask:
        return Mask(self.cleared.secrets.values())

    def log(self, event: str, **details: object) -> None:
        # A full disk shows in the workload's log; here it must not cut a clean-up short.
        with suppress(OSError):
            if is_folder(self.path):
                sealer.log_event(self.path, event, **details)

    def note_process(self, pid: int) -> None:
        if start := procfs.start_time(pid):
            self.journal.add(Entry(started={pid: start}))

    def end_tree(self) -> None:
        # Look at the disks first: killing a process frees the deleted files that it holds open.
        for room in self.rooms:
            if not self.used_up and (kind := room.used_up()):
                self.used_up = room, kind
                self.held_little = room.is_barely_used_by([self.path, self.work], tree.processes())
        if not self.survivors:
            cgroup = self.containment.cgroup if self.containment else None
            self.survivors = tree.end_tree(self.host.loop, _GRACE, cgroup)
