"""Verdicts as JSON, JSON Lines, CSV and JUnit XML, piece by piece."""

import csv
import html
import io
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime

from tracefleet.summary import Summary, kinds_of, setting_text, spelled
from tracefleet_shared.evidence.verdict import Verdict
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
        case tuple():
            return _cell(" ".join(value))
    return _FORMULA.sub(r"\1'", one_line(str(value)))


def as_csv(verdicts: Iterable[Verdict]) -> Iterator[str]:
    summaries = [Summary.of(verdict) for verdict in verdicts]
    params = [*dict.fromkeys(name for summary in summaries for name in summary.params)]
    metrics = [*kinds_of(summaries)]
    named = [*(f"param.{name}" for name in params), *(f"metric.{name}" for name in metrics)]
    yield _csv_line([*_CSV_FIELDS, "uncontrolled", *named])
    for s in summaries:
        uncontrolled = tuple(name for name, kind in s.kinds.items() if not kind.controlled)
        fixed = [getattr(s, field) for field in _CSV_FIELDS]
        yield _csv_line(
            [*fixed, uncontrolled, *map(s.params.get, params), *map(s.metrics.get, metrics)]
        )


def _csv_line(values: Iterable[object]) -> str:
    line = io.StringIO()
    csv.writer(line, lineterminator="\n").writerow(map(_cell, values))
    return line.getvalue()


def _xml(text: str) -> str:
    """Fit for both content and attributes."""
    return _NOT_XML.sub("\ufffd", html.escape(printable(text))).replace("\n", "&#10;")


def _fault_element(verdict: Verdict) -> str | None:
    """A failure is a run that is not good; an error is a job that gave no run to judge."""
    if verdict.good:
        return None
    return "failure" if verdict.capture or verdict.integrity else "error"


def _case_content(v: Verdict) -> Iterator[str]:
    facts = {name: getattr(v, name) for name in _JUNIT_FIELDS}
    yield "<properties>"
    for key, value in (facts | {f"metric.{n}": m.value for n, m in v.metrics.items()}).items():
        if value is not None:
            yield f'  <property name="{_xml(key)}" value="{_xml(spelled(value))}"/>'
    yield "</properties>"
    remarks = [f"warning {warning.code}: {warning.message}" for warning in v.warnings]
    findings = [f"{f.kind}: {f.message}{f.fix and f' Fix: {f.fix}'}" for f in v.findings]
    if tag := _fault_element(v):
        kind = f"result {v.result}" if v.usable else Summary.of(v).fault
        gates = [f"{gate.name}: {gate.detail}" for gate in v.gates if gate.status == "fail"]
        details = _xml("\n".join(gates + findings))
        yield f'<{tag} type="{kind}" message="{_xml(v.reason or kind)}">{details}</{tag}>'
    else:
        remarks += findings
    if output := _xml("\n".join(remarks)):
        yield f"<system-out>{output}</system-out>"


def _test_case(v: Verdict) -> str:
    """Named by setting and repeat, so that CI can follow a case from batch to batch."""
    marks = [f"repeat {v.repeat}"]
    marks += [f"retry of job {v.retry_of.rpartition('.')[2]}"] if v.retry_of else []
    marks += ["simulated"] if v.simulated else []
    name = _xml(f"{setting_text(v.params)} ({', '.join(marks)})".strip())
    seconds = max(v.ended.timestamp() - v.started.timestamp(), 0) if v.started and v.ended else 0
    head = f'<testcase classname="{_xml(v.template or "")}" name="{name}" time="{seconds:.3f}">'
    content = "".join(f"      {line}\n" for line in _case_content(v))
    return f"    {head}\n{content}    </testcase>\n"


def as_junit(verdicts: Iterable[Verdict]) -> Iterator[str]:
    """One suite for each host."""
    suites: dict[str, list[str]] = {}
    faults = Counter[tuple[str, str | None]]()
    for verdict in verdicts:
        host = verdict.host or "no host"
        faults[host, _fault_element(verdict)] += 1
        suites.setdefault(host, []).append(_test_case(verdict))

    def totals(*hosts: str) -> str:
        tests = sum(len(suites[host]) for host in hosts)
        failures, errors = (sum(faults[h, tag] for h in hosts) for tag in ("failure", "error"))
        return f'tests="{tests}" failures="{failures}" errors="{errors}"'

    yield '<?xml version="1.0" encoding="UTF-8"?>\n'
    yield f'<testsuites name="tracefleet" {totals(*suites)}>\n'
    for host in sorted(suites):
        yield f'  <testsuite name="{_xml(host)}" {totals(host)} skipped="0">\n'
        yield from suites[host]
        yield "  </testsuite>\n"
    yield "</testsuites>\n"


FORMATS: dict[str, Callable[[Iterable[Verdict]], Iterator[str]]] = {
    "json": as_json,
    "jsonl": as_jsonl,
    "csv": as_csv,
    "junit": as_junit,
}
