"""The gates. Each is a pure function of the evidence; the verdict uses the function's name."""

from collections.abc import Callable

from tracefleet_shared.evidence.verdict import Gate
from tracefleet_shared.text import one_line
from tracefleet_worker.parser.evidence import Evidence
from tracefleet_worker.parser.gates import conduct, load_host, results, traces
from tracefleet_worker.parser.gates.check import Check

GATES: tuple[Callable[[Evidence], Check], ...] = (
    conduct.stages_completed,
    traces.packet_format,
    traces.timestamps_monotonic,
    traces.stream_continuity,
    traces.clock_base,
    traces.channel_alignment,
    traces.enough_samples,
    results.counters_counted,
    conduct.stage_order,
    conduct.workload_identity,
    conduct.controls_read_back,
    conduct.controls_unchanged,
    conduct.controls_restored,
    conduct.lease_held,
    load_host.load_in_step,
    results.workload_validation,
    results.metrics_found,
    results.subject_judged,
)


def apply_gates(evidence: Evidence) -> list[Gate]:
    checks = {gate.__name__: gate(evidence) for gate in GATES}
    return [
        Gate(name=name, status=check.status, detail=one_line(check.detail))
        for name, check in checks.items()
    ]
