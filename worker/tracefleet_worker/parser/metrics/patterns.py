"""The metrics that a template declares with a pattern on what was printed, or on a file."""

import statistics
from array import array
from collections import deque
from collections.abc import Iterator
from itertools import islice

from tracefleet_shared.errors import InputError
from tracefleet_shared.spec.analysis import MetricSpec
from tracefleet_shared.spec.syntax.placeholders import as_written
from tracefleet_worker.parser.budget import OverBudgetError
from tracefleet_worker.parser.evidence import Evidence, Reading, output_files
from tracefleet_worker.parser.evidence.logs import KEEP_MORE, LOG_LIMIT, Log
from tracefleet_worker.parser.metrics.quantities.extent import value_group
from tracefleet_worker.parser.metrics.quantities.matched import MatchReader

MEDIAN_LIMIT = 1_000_000


def read(evidence: Evidence) -> Iterator[Reading]:
    for name, spec in evidence.record.plan.metrics.items():
        if not spec.pattern:
            continue
        reading = Reading(name, None, spec.unit, spec.better, evidence.is_controlled, declared=True)
        try:
            logs = _texts(evidence, spec)
            with evidence.output.budget.spend():
                reading.value, reading.doubts = _search(spec, spec.pattern, logs)
        except (InputError, OverBudgetError) as error:
            reading.value, reading.fault = None, str(error)
        yield reading


def _texts(evidence: Evidence, spec: MetricSpec) -> list[Log]:
    if spec.file:
        path = output_files.find(
            output_files.holder(evidence.runs, spec.file), spec.file, LOG_LIMIT
        )
        return [Log(path, spec.file, encoding=None)]
    return [log for log in evidence.output.logs if spec.source in (None, log.source)]


def _search(spec: MetricSpec, pattern: str, logs: list[Log]) -> tuple[float, dict[str, str]]:
    """The value from the first log that has one, and what was assumed in reading it."""
    for log in logs:
        reader = MatchReader(spec, log.all_matches)
        if (value := _picked(spec, pattern, log, reader)) is not None:
            return value, reader.doubts
        if log.dropped:
            raise InputError(_lost(spec, log, has_load=log is not logs[-1]))
    whose = " or the ".join(log.source for log in logs) or spec.source or "workload"
    where = spec.file or f"the {whose}'s output"
    raise InputError(f"nothing in {where} matches {as_written(pattern)}")


def _lost(spec: MetricSpec, log: Log, *, has_load: bool) -> str:
    what = "some matches" if spec.pick == "median" else f"the {spec.pick} match"
    fix = KEEP_MORE
    if has_load:
        fix += '; if the load prints it, set source = "load"'
    elif spec.pick == "last":
        fix += '; if it is printed once, at the start, set pick = "first"'
    return f"{log.loss}, and {what} may have been there; {fix}"


def _picked(spec: MetricSpec, pattern: str, log: Log, reader: MatchReader) -> float | None:
    """None if nothing matches, or if what the log has lost could change the value."""
    search = log.end if spec.pick == "last" else log.start
    found = (match for match in search(pattern) if match[value_group(match)] is not None)
    if spec.pick != "median":
        picked = deque(found if spec.pick == "last" else islice(found, 1), maxlen=1)
        return reader.value(picked[0]) if picked else None
    if log.dropped:
        return None
    values = array("d", map(reader.value, islice(found, MEDIAN_LIMIT + 1)))
    if len(values) > MEDIAN_LIMIT:
        raise InputError(f"a median is taken of at most {MEDIAN_LIMIT:,} matches")
    return statistics.median(values) if values else None
