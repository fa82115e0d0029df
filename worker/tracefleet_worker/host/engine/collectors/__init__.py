"""What records a stage: perf, procfs, or a tool named in the host's file."""

from tracefleet_shared.spec.plan import Stage
from tracefleet_worker.host.engine.collectors.collector import Collector
from tracefleet_worker.host.engine.collectors.perf import PerfRecord, PerfStat
from tracefleet_worker.host.engine.collectors.sampler import ProcfsCounters, ProcfsTrace
from tracefleet_worker.host.engine.collectors.tool import ToolCollector
from tracefleet_worker.host.engine.run_state import Run

_KINDS: dict[tuple[str, str], type[Collector]] = {
    ("pmu", "perf"): PerfStat,
    ("pmu", "procfs"): ProcfsCounters,
    ("trace", "perf"): PerfRecord,
    ("trace", "procfs"): ProcfsTrace,
}


def kind_of(run: Run, stage: Stage) -> type[Collector]:
    source = run.cleared.sources[stage.name].name
    return ToolCollector if stage.tool else _KINDS[stage.collector, source]
