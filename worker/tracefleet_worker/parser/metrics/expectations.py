"""Holds a run to its template's `[[expect]]`."""

import math
from collections.abc import Iterator

from tracefleet_shared.errors import InputError
from tracefleet_shared.evidence.verdict import Finding
from tracefleet_shared.spec.expectations import Expectation
from tracefleet_shared.spec.syntax.placeholders import as_written
from tracefleet_shared.text import listed, one_line
from tracefleet_worker.parser.budget import OverBudgetError
from tracefleet_worker.parser.evidence import Evidence
from tracefleet_worker.parser.evidence.logs import KEEP_MORE
from tracefleet_worker.parser.metrics.names import closest, matching

NOT_MET, UNCHECKED = "expectation_not_met", "expectation_unchecked"
# How many of the metrics that one glob matches get a finding of their own.
_MOST_FINDINGS = 20


def applicable(evidence: Evidence) -> list[Expectation]:
    """All but those that are known to be for other hosts."""
    tags, expected = evidence.record.tags, evidence.record.plan.expect
    return [each for each in expected if tags is None or set(each.tags) <= set(tags)]


def check_expectations(evidence: Evidence) -> None:
    """Add a finding for each one that is not met, or cannot be checked."""
    for expected in applicable(evidence):
        if expected.tags and evidence.record.tags is None:
            why = "the run does not record its host's tags"
            evidence.findings.append(_unchecked(expected, why, "upgrade the host and run it again"))
        elif expected.absent:
            evidence.findings += _presence(expected, expected.absent, evidence)
        else:
            evidence.findings += _bounds(expected, expected.metric or "", evidence)


def _not_met(message: str, **fields: object) -> Finding:
    return Finding.model_validate(
        {"kind": NOT_MET, "severity": "fault", "message": one_line(message), **fields}
    )


def _unchecked(expected: Expectation, why: str, fix: str = "") -> Finding:
    what = f"the absence of {as_written(expected.absent)}" if expected.absent else expected.metric
    message = one_line(f"{what} cannot be checked: {why}")
    return Finding(kind=UNCHECKED, severity="incomplete", message=message, fix=fix)


def _presence(expected: Expectation, pattern: str, evidence: Evidence) -> Iterator[Finding]:
    logs = evidence.output.logs
    try:
        with evidence.output.budget.spend():
            found = next(((log, m) for log in logs for m in log.all_matches(pattern)), None)
    except (InputError, OverBudgetError) as error:
        yield _unchecked(expected, str(error))
        return
    if found:
        log, match = found
        before = match.string[max(match.start() - 80, 0) : match.start()].rpartition("\n")[2]
        line = before + match.string[match.start() : match.start() + 160].partition("\n")[0]
        yield _not_met(
            f"{as_written(pattern)} must be absent, and the {log.source} printed: {line.strip()}"
        )
    elif capped := next((log for log in logs if log.dropped), None):
        yield _unchecked(expected, capped.loss, KEEP_MORE)
    elif not logs:
        yield _unchecked(expected, "the run has no log")


def _bounds(expected: Expectation, glob: str, evidence: Evidence) -> Iterator[Finding]:
    readings = evidence.readings
    if not (names := matching(glob, readings)):
        yield _unchecked(expected, f"the run has no such metric; {closest(glob, readings)}")
    lacking, outside = [], {}
    for name in names:
        if (value := readings[name].value) is None or not math.isfinite(value):
            lacking.append(name)
        elif expected.min is not None and value < expected.min:
            outside[name] = value, "below the minimum", expected.min
        elif expected.max is not None and value > expected.max:
            outside[name] = value, "above the maximum", expected.max
    for name, (value, side, bound) in list(outside.items())[:_MOST_FINDINGS]:
        unit = f" {readings[name].unit}".rstrip()
        # With all its digits if fewer would make it look like the bound.
        shown = repr(value) if f"{value:.6g}" == f"{bound:.6g}" else f"{value:.6g}"
        message = f"{name} is {shown}{unit}, {side} of {bound:.15g}{unit}"
        yield _not_met(message, metric=name, value=value, min=expected.min, max=expected.max)
    if rest := list(outside)[_MOST_FINDINGS:]:
        yield _not_met(f"{len(rest):,} more of {glob} are out of bounds: {listed(rest, 5, ', ')}")
    if lacking:
        yield _unchecked(expected, f"there is no value for {listed(lacking, 5, ', ')}")
