"""A verdict as a terminal shows it."""

from collections.abc import Iterator

from tracefleet_shared.console import say
from tracefleet_shared.evidence.verdict import Verdict
from tracefleet_shared.text import one_line
from tracefleet_worker.parser import wording
from tracefleet_worker.parser.metrics.benchmarks.readers import BENCHMARK_ERROR
from tracefleet_worker.parser.report.selection import foremost

_INDENT = " " * 11
_METRIC_LIMIT, _ERROR_LIMIT = 60, 10


def print_verdict(verdict: Verdict) -> None:
    say("\n".join(map(one_line, _lines(verdict))))


def _lines(verdict: Verdict) -> Iterator[str]:
    if verdict.run:
        yield f"Run:       {verdict.run} ({verdict.template} on {verdict.host})"
    if verdict.load_host:
        yield f"Load:      {verdict.load_run or 'no sealed run'} (on {verdict.load_host})"
    if verdict.simulated:
        yield wording.SIMULATED
    yield f"Capture:   {verdict.capture or 'unknown'}"
    yield f"Integrity: {wording.integrity_text(verdict)}"
    yield from (_INDENT + fault for fault in wording.file_faults(verdict.files))
    yield f"Analysis:  {wording.analysis_text(verdict)}"
    failed = [f"{gate.name}: {gate.detail}" for gate in verdict.gates if gate.status == "fail"]
    shown_anyway = (*failed, *wording.file_faults(verdict.files))
    if verdict.reason and not verdict.reason.startswith(shown_anyway):
        yield f"Reason:    {verdict.reason}"
    yield from _section("Failed gates", failed)
    if verdict.result:
        yield f"Result:    {verdict.result}"
    yield from _section("Findings", list(_findings(verdict)))
    yield from _section("Warnings", [f"{w.code}: {w.message}" for w in verdict.warnings])
    metrics = foremost(verdict.metrics, _METRIC_LIMIT).items()
    yield from _section("Metrics", [f"{name}: {wording.metric_text(m)}" for name, m in metrics])
    if rest := len(verdict.metrics) - len(metrics):
        yield f"  and {rest:,} more; --json gives them all"
    if verdict.sources:
        sources = (f"{stage} from {source}" for stage, source in verdict.sources.items())
        yield f"Sources:   {', '.join(sources)}"


def _findings(verdict: Verdict) -> Iterator[str]:
    errors = [finding for finding in verdict.findings if finding.kind == BENCHMARK_ERROR]
    others = [finding for finding in verdict.findings if finding.kind != BENCHMARK_ERROR]
    for finding in (*others, *errors[:_ERROR_LIMIT]):
        yield f"{finding.severity} {finding.kind}: {finding.message}"
        if finding.fix:
            yield f"  fix: {finding.fix}"
    if len(errors) > _ERROR_LIMIT:
        yield "and more of the benchmark's errors; --json gives them"


def _section(title: str, lines: list[str]) -> Iterator[str]:
    if lines:
        yield f"{title}:"
        yield from (f"  {line}" for line in lines)
