"""Builds the report's blocks from a verdict and its evidence."""

import shlex
from collections.abc import Iterator

from tracefleet_shared.evidence.record import RunRecord
from tracefleet_shared.evidence.verdict import Verdict
from tracefleet_shared.render.pages import tone
from tracefleet_shared.spec.syntax.fields import as_text
from tracefleet_worker.parser import wording
from tracefleet_worker.parser.evidence import Evidence
from tracefleet_worker.parser.metrics import CCM, UMC
from tracefleet_worker.parser.report.blocks import Block, Cell, Facts, Heading, Note, Table, Toned
from tracefleet_worker.parser.report.functions import profile
from tracefleet_worker.parser.report.measurements import counter_table, rate_charts, timeline
from tracefleet_worker.parser.report.selection import foremost

_GATE_ORDER = ("fail", "pass", "not_applicable")
_METRIC_LIMIT = 200


def title_of(verdict: Verdict) -> str:
    title = f"{verdict.template} on {verdict.host}" if verdict.template else "Unreadable run"
    return f"{title} (simulated)" if verdict.simulated else title


def content(verdict: Verdict, evidence: Evidence | None) -> Iterator[Block]:
    """The report's blocks. `evidence` is None for a run that was not analysed."""
    yield from _summary(verdict)
    if evidence and evidence.judgement:
        yield evidence.judgement
    if evidence:
        yield from _findings(evidence)
    yield from _metrics(verdict)
    if evidence:
        yield from profile(evidence)
        yield from timeline(evidence)
        yield from rate_charts(evidence)
        yield from counter_table(evidence)
    if verdict.gates:
        gates = sorted(verdict.gates, key=lambda gate: _GATE_ORDER.index(gate.status))
        yield Heading("Gates")
        rows = [(gate.name, Toned(gate.status, tone(gate.status)), gate.detail) for gate in gates]
        yield Table(("Gate", "Status", "Evidence"), rows)
    if evidence:
        yield Heading("Limits of the measurement")
        yield from _limits(verdict, evidence)
    yield Heading("Provenance")
    yield Table(("Item", "Value"), _provenance(verdict, evidence.record if evidence else None))


def _summary(verdict: Verdict) -> Iterator[Block]:
    if verdict.simulated:
        label, _, text = wording.SIMULATED.partition(": ")
        yield Note(label, text, "warn")
    facts = [
        ("Capture", verdict.capture or "unknown", tone(verdict.capture)),
        ("Integrity", wording.integrity_text(verdict), tone(verdict.integrity)),
        ("Analysis", wording.analysis_text(verdict), tone(verdict.analysis)),
    ]
    result = [("Result", verdict.result, tone(verdict.result))] if verdict.result else []
    yield Facts(facts + result)
    if defined := verdict.definitions:
        yield Note(
            "Definitions",
            f"read with the outputs, metrics and expectations of {defined.file}, in place of those "
            "that the run was planned with",
        )
    if verdict.reason:
        yield Note("Reason", verdict.reason, "bad")
    if faults := wording.file_faults(verdict.files):
        yield Table(("Against the seal",), [(fault,) for fault in faults])
    if verdict.warnings:
        yield Heading("Warnings")
        yield from (Note(warning.code, warning.message, "warn") for warning in verdict.warnings)


def _findings(evidence: Evidence) -> Iterator[Block]:
    """The findings of expectations and benchmarks. A judged subject has a section of its own."""
    if evidence.findings:
        yield Heading("Findings")
    for finding in sorted(evidence.findings, key=lambda finding: finding.severity != "fault"):
        text = f"{finding.message}; {finding.fix}" if finding.fix else finding.message
        yield Note(finding.kind, text, "bad" if finding.severity == "fault" else "warn")


def _metrics(verdict: Verdict) -> Iterator[Block]:
    if not verdict.metrics:
        return
    yield Heading("Metrics")
    if not verdict.usable:
        yield Note("Not to be relied on", "the evidence of this run does not hold", "bad")
    rows: list[tuple[Cell, ...]] = []
    for name, metric in foremost(verdict.metrics, _METRIC_LIMIT).items():
        better = f"{metric.better} is better" if metric.better else ""
        remark = (
            Toned(better, "quiet") if metric.controlled else Toned(wording.UNCONTROLLED, "warn")
        )
        rows.append((name, wording.number(metric.value), metric.unit, remark))
    yield Table(("Metric", "Value", "Unit", "Remark"), rows, numeric=(1,))
    if rest := len(verdict.metrics) - len(rows):
        yield Note("Not shown", f"{rest:,} more metrics; the verdict has them all")


def _limits(verdict: Verdict, evidence: Evidence) -> Iterator[Block]:
    kinds = {channel.kind for _, _, trace in evidence.traces for channel in trace.channels}
    if verdict.warnings:
        yield Note("Warnings", "Each warning above says what it limits.")
    if kinds & {CCM, UMC}:
        yield Note(
            "Requests are not transfers",
            "CCM counts requests, and is shown as request behaviour only. "
            "Physical bandwidth comes from PMU and UMC counts.",
        )
    if sampled := [name for name, source in verdict.sources.items() if source == "procfs"]:
        yield Note(
            "Read from procfs",
            f"{', '.join(sampled)} used no hardware counter, and the kernel may account CPU time "
            "in ticks of 10 ms.",
        )
    if any(trace.format == "perf-data" for _, _, trace in evidence.traces):
        yield Note("Sampled", "perf takes samples, and does not always know when it loses some.")
    if evidence.counts and evidence.traces:
        yield Note(
            "Counted by stage",
            "Counters cover their own stages, and describe a trace only if the workload is steady.",
        )
    if noise := evidence.record.noise:
        yield Note(
            "Background",
            f"In the window of {noise.seconds:.3f} s, other processes used {noise.other_cpu:.2f} s "
            f"of CPU, steal was {noise.steal:.2f} s, and tracefleet itself used "
            f"{noise.harness_cpu * 1e3:.1f} ms in {noise.harness_wakeups:,} wake-ups.",
        )
    yield Note("One run", "It has no error bar. Repeat it in a batch before comparing.")


def _provenance(verdict: Verdict, record: RunRecord | None) -> list[tuple[str, str]]:
    items = {
        "run": verdict.run,
        "job": verdict.job and f"{verdict.job}, repeat {verdict.repeat}, attempt {verdict.attempt}",
        "operator": verdict.operator,
        "started": verdict.started and verdict.started.isoformat(" ", "seconds"),
        **{f"parameter {name}": str(as_text(value)) for name, value in verdict.params.items()},
        "command": shlex.join(record.workload.argv) if record and record.workload else None,
        **(_conditions(record) if record else {}),
        **{f"source of {stage}": source for stage, source in verdict.sources.items()},
        **verdict.environment,
        "versions": ", ".join(f"{layer} {version}" for layer, version in verdict.versions.items()),
        "plan": verdict.plan,
        "definitions": verdict.definitions
        and " ".join((verdict.definitions.file, verdict.definitions.digest)),
        "seal": verdict.seal,
    }
    return [(name, value) for name, value in items.items() if value]


def _conditions(record: RunRecord) -> dict[str, str]:
    """What was done, or spared, before the workload started."""
    items = {}
    for number, step in enumerate(record.prepare, 1):
        if step.built_by:
            items[f"prepare step {number}"] = f"from the cache; the run {step.built_by} built it"
        elif step.not_cached:
            items[f"prepare step {number}"] = f"not cached: {step.not_cached}"
    if record.warmup:
        items["warm-up"] = f"number {record.warmup} of its case; not counted"
    items["warmed up by"] = ", ".join(record.warmed_by)
    if record.cooldown:
        items["cooldown"] = f"{record.cooldown:g} s"
    if action := record.action:
        items[f"action {action.name}"] = shlex.join(action.argv)
    return items
