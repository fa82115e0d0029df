"""The metrics of a template's `[[outputs]]`, and the errors that the benchmarks reported."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from tracefleet_shared.errors import InputError
from tracefleet_shared.spec.outputs import AUTO, OutputSpec
from tracefleet_shared.text import listed
from tracefleet_worker.parser.budget import CpuBudget
from tracefleet_worker.parser.evidence import Evidence, Reading, output_files
from tracefleet_worker.parser.evidence.logs import KEEP_MORE
from tracefleet_worker.parser.metrics.benchmarks.readers import (
    EXTRA_SECONDS,
    Report,
    UnrecognisedError,
    read_report,
)
from tracefleet_worker.parser.metrics.benchmarks.results import METRIC_LIMIT


def read(evidence: Evidence) -> Iterator[Reading]:
    """An output that cannot be used sets `evidence.output.fault`, which fails a gate."""
    budget, faults = CpuBudget(EXTRA_SECONDS), []
    readings: dict[str, Reading] = {}
    for spec in evidence.record.plan.outputs:
        try:
            place, report = _report(evidence, spec, budget)
            readings |= _named(report, spec, place, readings)
        except InputError as error:
            faults.append(str(error))
            continue
        if report.problem:
            faults.append(f"{place}: {report.problem}")
        evidence.findings += [
            finding.model_copy(update={"message": f"{finding.message} (in {place})"})
            for finding in report.findings
        ]
    if faults:
        evidence.output.fault = listed([*filter(None, [evidence.output.fault]), *faults])
    for name, reading in readings.items():
        yield replace(reading, name=name, controlled=evidence.is_controlled, declared=True)


def _named(
    report: Report, spec: OutputSpec, place: str, earlier: dict[str, Reading]
) -> dict[str, Reading]:
    prefix = f"{spec.prefix}." if spec.prefix else ""
    readings = {prefix + name: reading for name, reading in report.readings.items()}
    if taken := [name for name in readings if name in earlier]:
        raise InputError(f"{place}: an earlier output gives {taken[0]} too; give each a prefix")
    if len(earlier) + len(readings) > METRIC_LIMIT:
        raise InputError(f"{place}: the outputs give over the limit of {METRIC_LIMIT:,} metrics")
    return readings


def _report(evidence: Evidence, spec: OutputSpec, budget: CpuBudget) -> tuple[str, Report]:
    """Where the results are, as messages name it, and what they hold."""
    if spec.file:
        with _expecting(spec, spec.file):
            path = output_files.find(output_files.holder(evidence.runs, spec.file), spec.file)
            return spec.file, read_report(path, spec.format, spec.better, budget)
    logs = [log for log in evidence.output.logs if spec.source in (None, log.source)]
    refusals = []
    for log in logs:
        with _expecting(spec, log.path.name):
            if log.dropped:
                other = '; if the load prints them, set source = "load"' * (log is not logs[-1])
                raise InputError(f"{log.loss}, and some may have been there; {KEEP_MORE}{other}")
            try:
                return log.path.name, read_report(log.path, spec.format, spec.better, budget)
            except UnrecognisedError as error:
                refusals.append(f"{log.path.name}: {error}" if len(logs) > 1 else str(error))
    places = " or ".join(log.path.name for log in logs) or f"the {spec.source}'s output"
    with _expecting(spec, places):
        raise InputError("; ".join(refusals) or "the run has none")


@contextmanager
def _expecting(spec: OutputSpec, place: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        tool = "a known benchmark" if spec.format == AUTO else spec.format
        raise InputError(f"expected results of {tool} in {place}, but {error}") from error
