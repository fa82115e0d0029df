"""Gates on what the run was meant to find: counts, a validation, metrics, a judgement."""

from collections.abc import Iterator

from tracefleet_shared.text import counted, listed
from tracefleet_worker.parser.decoders.decoded import StreamRun
from tracefleet_worker.parser.evidence import Evidence
from tracefleet_worker.parser.evidence.counts import Counts
from tracefleet_worker.parser.gates.check import Check, decided, not_applicable

_NOT_VALIDATED = {
    "failed": "failed its validation",
    "vacuous": "validated arrays of inf, which proves nothing; lower NTIMES",
    "absent": "printed no validation",
}


def counters_counted(evidence: Evidence) -> Check:
    counting = [stage for stage in evidence.stages if stage.is_counting]
    if not counting:
        return not_applicable("no stage reads counters")
    faults = [fault for stage in counting for fault in stage.faults]
    faults += [
        f"{stage.name} counted no event{_reasons(stage.counts)}"
        for stage in counting
        if not stage.faults and not (stage.counts and stage.counts.events)
    ]
    found = [
        f"{name} counted {len(counts.events)} of {len(counts.events) + len(counts.gaps)} events"
        for name, counts in evidence.counts.items()
    ]
    return decided(faults, listed(found))


def _reasons(counts: Counts | None) -> str:
    reasons = list(dict.fromkeys(counts.gaps.values())) if counts else []
    return f" ({listed(reasons, 3)})" if reasons else ""


def workload_validation(evidence: Evidence) -> Check:
    analysis, output = evidence.thresholds, evidence.output
    outputs = evidence.record.plan.outputs
    if not (analysis.output or analysis.validation or outputs):
        return not_applicable("the plan declares no validation")
    if output.fault:
        return Check("fail", output.fault)
    faults: list[str] = []
    facts = []
    if analysis.output:
        faults += _stream_faults(output.stream_runs)
        facts.append(f"STREAM validated {counted(len(output.stream_runs), 'run')}")
    if analysis.validation:
        if output.validation is None:
            faults.append(f"nothing in the output matches {analysis.validation}")
        facts.append(f"the output says {output.validation!r}")
    if outputs:
        facts.append(f"{counted(len(outputs), 'output')} read to the end")
    return decided(faults, listed(facts))


def _stream_faults(runs: list[StreamRun]) -> Iterator[str]:
    if not runs:
        yield "the output holds no results of STREAM"
    for index, run in enumerate(runs, 1):
        if run.problem:
            yield f"STREAM's run {index} {run.problem}"
        elif not run.validated:
            yield f"STREAM's run {index} {_NOT_VALIDATED[run.validation]}"
        elif None in run.rates.values():
            yield f"STREAM's run {index} lacks a finite rate; enlarge the arrays"


def metrics_found(evidence: Evidence) -> Check:
    readings = {name: reading for name, reading in evidence.readings.items() if reading.declared}
    if not readings and evidence.record.plan.outputs:
        return Check("fail", "no output gave a metric")
    if not readings:
        return not_applicable("the plan declares no metrics")
    faults = (f"{name}: {reading.fault}" for name, reading in readings.items() if reading.fault)
    return decided(faults, f"found {listed(list(readings), 10, ', ')}")


def subject_judged(evidence: Evidence) -> Check:
    if not (subject := evidence.thresholds.subject):
        return not_applicable("the plan names no subject")
    if not evidence.judgement:
        return Check("fail", f"{subject}: {evidence.subject_fault}")
    return Check("pass", f"the output was judged as {subject}")
