"""Verdicts as JSON, JSON Lines, CSV and JUnit XML, piece by piece."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from typing import Any
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from tracefleet.answers.summary import Summary, kinds_of, setting_text, spelled
from tracefleet_shared import ids
from tracefleet_shared.evidence.verdict import Verdict
from tracefleet_shared.spec.manifest import Job
from tracefleet_shared.text import one_line, printable

_CSV_FIELDS = (
    *("job", "state", "repeat", "attempt", "retry_of", "run", "host", "started", "ended"),
    *("capture", "integrity", "analysis", "result", "good", "simulated", "reason"),
    *("warnings", "findings"),
)
_JUNIT_FIELDS = ("job", "run", "host", "capture", "integrity", "analysis", "result", "simulated")
# Where a spreadsheet would see a formula begin; some split cells at a semicolon.
_FORMULA = re.compile(r"(^|;)(?=[\s\"]*[=+\-@\uff1d\uff0b\uff0d\uff20])")
# What JSON allows unescaped, and a terminal or a reader of lines would act on.
_STEERING = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_NOT_XML = re.compile("[\ufffe\uffff]")


def _json(verdict: Verdict, spaces: int | None = None) -> str:
    text = verdict.model_dump_json(indent=spaces)
    if text.isascii() and "\x7f" not in text:
        return text
    return _STEERING.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def as_jsonl(verdicts: Iterable[Verdict]) -> Iterator[str]:
    return (_json(verdict) + "\n" for verdict in verdicts)


def as_json(verdicts: Iterable[Verdict]) -> Iterator[str]:
    count = 0
    for count, verdict in enumerate(verdicts, 1):
        yield ("[\n" if count == 1 else ",\n") + _json(verdict, 2)
    yield "\n]\n" if count else "[]\n"


def _cell(value: object) -> str:
    match value:
        case None:
            return ""
        case datetime():
            return value.isoformat()
        case bool() | int() | float():
            return spelled(value)
    return _FORMULA.sub(r"\1'", one_line(str(value)))


def rows_of(verdicts: Iterable[Verdict]) -> list[dict[str, Any]]:
    """A flat row for each verdict. All have the same keys, and None where there is no value."""
    summaries = [Summary.of(verdict) for verdict in verdicts]
    params = [*dict.fromkeys(name for summary in summaries for name in summary.params)]
    metrics = kinds_of(summaries)
    fields = [*_CSV_FIELDS, *["load_host"] * any(summary.load_host for summary in summaries)]
    return [
        {field: _flat(getattr(s, field)) for field in fields}
        | {"uncontrolled": " ".join(name for name, kind in s.kinds.items() if not kind.controlled)}
        | {f"param.{name}": s.params.get(name) for name in params}
        | {f"metric.{name}": s.metrics.get(name) for name in metrics}
        for s in summaries
    ]


def _flat(value: object) -> object:
    return " ".join(value) if isinstance(value, tuple) else value


def as_csv(verdicts: Iterable[Verdict]) -> Iterator[str]:
    rows = rows_of(verdicts)
    yield _csv_line(rows[0] if rows else [*_CSV_FIELDS, "uncontrolled"])
    yield from (_csv_line(row.values()) for row in rows)


def _csv_line(values: Iterable[object]) -> str:
    line = io.StringIO()
    csv.writer(line, lineterminator="\n").writerow(map(_cell, values))
    return line.getvalue()


def _xml(text: str) -> str:
    """`text` without the characters that XML forbids, which ElementTree would pass on."""
    return _NOT_XML.sub("\ufffd", printable(text))


def _test_case(v: Verdict, name: str) -> Element:
    seconds = max(v.ended.timestamp() - v.started.timestamp(), 0) if v.started and v.ended else 0
    case = Element("testcase", classname=_xml(v.template or ""), name=name, time=f"{seconds:.3f}")
    facts = {field: getattr(v, field) for field in _JUNIT_FIELDS}
    properties = SubElement(case, "properties")
    for key, value in (facts | {f"metric.{n}": m.value for n, m in v.metrics.items()}).items():
        if value is not None:
            SubElement(properties, "property", name=_xml(key), value=_xml(spelled(value)))
    remarks = [f"warning {warning.code}: {warning.message}" for warning in v.warnings]
    findings = [f"{f.kind}: {f.message}{f.fix and f' Fix: {f.fix}'}" for f in v.findings]
    if v.good:
        remarks += findings
    else:
        # A failure is a run that is not good; an error is a job that gave no run to judge.
        tag = "failure" if v.capture or v.integrity else "error"
        kind = f"result {v.result}" if v.usable else Summary.of(v).fault
        gates = [f"{gate.name}: {gate.detail}" for gate in v.gates if gate.status == "fail"]
        reason, where = v.reason or kind, f"job {v.job}" + (f" on {v.host}" if v.host else "")
        fault = SubElement(case, tag, type=kind, message=_xml(reason))
        # GitLab shows this text, and neither the message nor the properties.
        fault.text = _xml("\n".join([reason, *gates, *findings, where]))
    if remarks:
        SubElement(case, "system-out").text = _xml("\n".join(remarks))
    return case


class _CaseNames:
    """Names that differ within a batch and recur in the next, so that CI can follow a case.

    They hold neither the job's number, which is shuffled, nor a host that the lab chose.
    """

    def __init__(self, jobs: Sequence[Job]) -> None:
        self._origins: dict[int, int] = {}
        self._marks: dict[int, list[str]] = {}
        self._listed = Counter[int]()
        copies = Counter[tuple[str, int, str | None]]()
        for job in jobs:
            self._origins[job.number] = self._origins.get(job.retry_of or 0, job.number)
            if not job.retry_of:
                copies[key := (_xml(setting_text(job.params)), job.repeat, job.host)] += 1
                marks = self._marks[job.number] = [f"on {job.host}"] if job.host else []
                marks += [f"copy {copies[key]}"] if copies[key] > 1 else []

    def take(self, v: Verdict) -> str:
        """A retry that is listed without the job that it replaced takes that job's name."""
        number = ids.job_of(v.job)[1] if v.job else 0
        origin = self._origins.get(number, number)
        marks = [f"repeat {v.repeat}", *self._marks.get(origin, ())]
        marks += [f"retry {self._listed[origin]}"] if self._listed[origin] else []
        marks += ["simulated"] if v.simulated else []
        self._listed[origin] += 1
        return _xml(f"{setting_text(v.params)} ({', '.join(marks)})".strip())


def as_junit(
    verdicts: Iterable[Verdict], suite: str = "tracefleet", jobs: Sequence[Job] = ()
) -> Iterator[str]:
    """One suite, with a case for each verdict. `jobs` are all of the batch's."""
    names, cases, tags = _CaseNames(jobs), list[str](), Counter[str]()
    for verdict in verdicts:
        indent(case := _test_case(verdict, names.take(verdict)), level=2)
        tags.update(child.tag for child in case)
        # Kept as text, since a large batch's tree takes several times the memory.
        cases.append(f"    {tostring(case, 'unicode')}\n")
    counts = {"tests": len(cases), "failures": tags["failure"], "errors": tags["error"]}
    totals = {key: str(count) for key, count in counts.items()}
    root = Element("testsuites", {"name": "tracefleet"} | totals)
    SubElement(root, "testsuite", {"name": _xml(suite)} | totals, skipped="0").text = "\n  "
    indent(root)
    head, end, rest = tostring(root, "unicode").rpartition("  </testsuite>")
    yield f'<?xml version="1.0" encoding="UTF-8"?>\n{head}'
    yield from cases
    yield f"{end}{rest}\n"


FORMATS: dict[str, Callable[[Iterable[Verdict]], Iterator[str]]] = {
    "json": as_json,
    "jsonl": as_jsonl,
    "csv": as_csv,
    "junit": as_junit,
}
