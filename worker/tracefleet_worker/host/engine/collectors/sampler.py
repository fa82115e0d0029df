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


def _totals(pids: list[int], *, switches: bool = False) -> Counter[str]:
    totals = Counter[str]()
    for pid in pids:
        if stat := procfs.stat(pid):
            totals["task-clock"] += procfs.cpu_ns(pid, stat)
            totals["page-faults"] += stat.faults
            totals["context-switches"] += procfs.switches(pid) if switches else 0
    return totals


class ProcfsCounters(Collector):
    """Writes what `perf stat -x';'` would, with every other event as not supported."""

    decoder = "perf-stat"

    def begin(self) -> None:
        self._before = _totals(self.workload_tree(), switches=True)

    def end(self) -> None:
        self._counts = _totals(self.workload_tree(), switches=True) - self._before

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


class ProcfsTrace(Collector):
    decoder = "packets"

    def arm(self) -> None:
        file = self.resources.enter_context((self.folder / f"samples{SUFFIX}").open("xb"))
        self._writer = PacketWriter(file, [Channel("PROC", "cpu_time", "ns")])

    def begin(self) -> None:
        self._pids, self._rescan = self.workload_tree(), Deadline(_RESCAN_SECONDS)
        self._total = _totals(self._pids)["task-clock"]

    def start(self) -> None:
        super().start()
        self._writer.write(0, procfs.now_ns(), 0)
        period = 1 / min(self.stage.frequency or _DEFAULT_FREQUENCY, _HIGHEST_FREQUENCY)
        self.resources.enter_context(self.run.host.loop.timer(period, self._sample, repeat=True))

    def _sample(self) -> None:
        if self._rescan.passed():
            self._pids, self._rescan = self.workload_tree(), Deadline(_RESCAN_SECONDS)
        before, self._total = self._total, _totals(self._pids)["task-clock"]
        self._writer.write(0, procfs.now_ns(), max(self._total - before, 0))

    def end(self) -> None:
        self._writer.finish()
        self.close()
