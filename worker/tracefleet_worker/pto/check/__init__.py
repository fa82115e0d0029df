"""Judges a trace. Nothing here runs anything from a trace, or imports the code that records one."""

from pathlib import Path

from tracefleet_shared.evidence.verdict import Finding, Judgement
from tracefleet_worker.pto.check.outcome import check
from tracefleet_worker.pto.check.report import render
from tracefleet_worker.pto.check.report.timeline import BYTES_PER_OP
from tracefleet_worker.pto.memory_budget import PARSER_BYTES, MemoryBudget
from tracefleet_worker.pto.trace import Trace

__all__ = ["check", "judge"]


def judge(folder: Path) -> Judgement:
    """Judge the trace in a run's output folder. One that cannot be trusted raises InputError."""
    memory = MemoryBudget(PARSER_BYTES)
    outcome = check(Trace.read(folder, memory), memory)
    memory.borrow(BYTES_PER_OP * len(outcome.shown.replayed.order))
    report = render(outcome)
    # A verdict serialises only the declared fields of a subclass, so make them extra fields.
    findings = [Finding(**finding.model_dump(mode="json")) for finding in outcome.findings]
    return Judgement(outcome.result, findings, report.markdown, report.html)
