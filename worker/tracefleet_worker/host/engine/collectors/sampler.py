"""The fallback for hosts with no perf: the workload's CPU time and faults, from procfs."""

from collections import Counter

from tracefleet_shared.deadline import Deadline
from tracefleet_shared.evidence.packets import SUFFIX, Channel, PacketWriter
from tracefleet_worker.host.engine.collectors.collector import Collector
from tracefleet_worker.host.engine.system import procfs

_DEFAULT_FREQUENCY = 100
_HIGHEST_FREQUENCY = 1000
# Finding the tree means reading every process, so it is not done for each sample.
_RESCAN_SECONDS = 0.5
# A program starts most of its children soon after exec.
_FIRST_RESCAN_SECONDS = 0.02


def _totals(pids: list[int], *, switches: bool = False) -> Counter[str]:
    totals = Counter[str]()
    for pid in pids:
        if stat := procfs.stat(pid):
            totals["task-clock"] += procfs.cpu_ns(pid, stat)
            totals["page-faults"] += stat.faults
            totals["context-switches"] += procfs.switches(pid) if switches else 0
    return totals


class _Procfs(Collector):
    _before: Counter[str]

    def since_start(self, pids: list[int], *, switches: bool = False) -> Counter[str]:
        """What `pids` have used in the stage. A whole-run stage adds the processes that ended."""
        totals = _totals(pids, switches=switches)
        if not self.stage.is_whole_run:
            return totals - self._before
        used = self.program.usage()
        totals["task-clock"] += round((used.user_time + used.system_time) * 1e9)
        totals["page-faults"] += used.page_faults
        totals["context-switches"] += used.context_switches
        # The kernel's account of an ended workload already starts at its exec.
        return totals if self.program.ended() else totals - self._before


class ProcfsCounters(_Procfs):
    """Writes what `perf stat -x';'` would, with every other event as not supported."""

    decoder = "perf-stat"

    def begin(self) -> None:
        self._before = _totals(self.workload_tree(), switches=True)

    def end(self) -> None:
        self._counts = self.since_start(self.workload_tree(), switches=True)

    def finish(self) -> None:
        names = dict.fromkeys(name for event in self.source.events for name in event.perf)
        (self.folder / "counters.csv").write_text("".join(map(self._line, names)))
        super().finish()

    def _line(self, event: str) -> str:
        running = self._counts["task-clock"]
        if event == "task-clock":
            return f"{running / 1e6:.2f};msec;{event};{running};100.00;;\n"
        if event in ("page-faults", "context-switches"):
            return f"{self._counts[event]};;{event};{running};100.00;;\n"
        return f"<not supported>;;{event};0;100.00;;\n"


class ProcfsTrace(_Procfs):
    decoder = "packets"

    def arm(self) -> None:
        file = self.resources.enter_context((self.folder / f"samples{SUFFIX}").open("xb"))
        self._writer = PacketWriter(file, [Channel("PROC", "cpu_time", "ns")])

    def begin(self) -> None:
        self._scan_after = _FIRST_RESCAN_SECONDS if self.stage.is_whole_run else _RESCAN_SECONDS
        self._scan()
        self._before = _totals(self._pids)
        self._total = 0 if self.stage.is_whole_run else self._before["task-clock"]

    def _scan(self) -> None:
        self._pids, self._rescan = self.workload_tree(), Deadline(self._scan_after)
        self._scan_after = min(2 * self._scan_after, _RESCAN_SECONDS)

    def start(self) -> None:
        super().start()
        self._writer.write(0, procfs.now_ns(), 0)
        period = 1 / min(self.stage.frequency or _DEFAULT_FREQUENCY, _HIGHEST_FREQUENCY)
        self.resources.enter_context(self.run.host.loop.timer(period, self._sample, repeat=True))

    def _sample(self) -> None:
        if self._rescan.passed():
            self._scan()
        before = self._total
        if self.stage.is_whole_run:
            # A child's time is out of sight from its exit until its parent's account has it.
            self._total = max(before, self.since_start(self._pids)["task-clock"])
        else:
            self._total = _totals(self._pids)["task-clock"]
        self._writer.write(0, procfs.now_ns(), max(self._total - before, 0))

    def end(self) -> None:
        if self.stage.is_whole_run:
            self._sample()
        self._writer.finish()
        self.close()
