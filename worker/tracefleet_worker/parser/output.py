"""Searches what the workload and the load printed, for metrics and for their own validation."""

import re
import statistics
from array import array
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice
from pathlib import Path

from tracefleet_shared.errors import InputError
from tracefleet_shared.evidence.record import LOAD_LOG, WORKLOAD_LOG, RunRecord
from tracefleet_shared.spec.analysis import MetricSpec
from tracefleet_worker.parser.budget import CpuBudget, OverBudgetError
from tracefleet_worker.parser.decoders.decoded import StreamRun
from tracefleet_worker.parser.files import is_regular
from tracefleet_worker.parser.logs import Log
from tracefleet_worker.parser.quantities.matched import MatchReader

MEDIAN_LIMIT = 1_000_000

_KEEP_MORE = "print less, or raise log_limit in the host's file"
# Reading a match with its unit takes far longer than finding it.
_MEDIAN_PASSES = 4


@dataclass(frozen=True)
class Reading:
    """A declared metric: its value and whose output held it, or why it has none."""

    value: float | None = None
    source: str | None = None
    fault: str | None = None
    # What had to be assumed, by the code of its warning.
    doubts: dict[str, str] = field(default_factory=dict)


@dataclass
class Output:
    metrics: dict[str, Reading] = field(default_factory=dict)
    stream_runs: list[StreamRun] = field(default_factory=list)
    # What matched `analysis.validation`.
    validation: str | None = None
    # Why the search for a validation could not be finished.
    fault: str | None = None


def read_output(run: Path, record: RunRecord) -> Output:
    output, plan, analysis = Output(), record.plan, record.plan.analysis
    if not (plan.metrics or analysis.output or analysis.validation):
        return output
    logs = {
        source: Log(run / name, source, process.dropped_bytes if process else 0)
        for source, name, process in (
            ("workload", WORKLOAD_LOG, record.workload),
            ("load", LOAD_LOG, record.load),
        )
        if is_regular(run / name)
    }
    passes = sum(_MEDIAN_PASSES if m.pick == "median" else 1 for m in plan.metrics.values())
    searched = sum(log.path.stat().st_size for log in logs.values()) * (passes + 1)
    budget = CpuBudget(extra_seconds=min(55.0, searched / (1 << 20)))
    try:
        if analysis.output and "workload" in logs:
            output.stream_runs = _stream_runs(logs["workload"])
        if analysis.validation:
            with budget.spend():
                output.validation = _validation(analysis.validation, list(logs.values()))
    except (InputError, OverBudgetError) as error:
        output.fault = f"the output cannot be searched: {error}"
    for name, spec in plan.metrics.items():
        try:
            with budget.spend():
                output.metrics[name] = _reading(spec, logs)
        except (InputError, OverBudgetError) as error:
            output.metrics[name] = Reading(fault=str(error))
    return output


def _stream_runs(log: Log) -> list[StreamRun]:
    from tracefleet_worker.parser.decoders.stream import decode_lines

    if log.dropped:
        raise InputError(f"{log.loss}, and a run of STREAM may have failed there; {_KEEP_MORE}")
    return decode_lines(log.lines())


def _all_kept(pattern: str, log: Log) -> Iterable[re.Match[str]]:
    return chain(log.start(pattern), log.end(pattern) if log.dropped else ())


def _validation(pattern: str, logs: list[Log]) -> str | None:
    # A pattern that says what must not follow speaks of the lost text too.
    is_negative = "(?!" in pattern and re.search(r"\(\?[a-z]*s|\\[An]|\\s\\S|\\S\\s", pattern)
    for log in logs:
        if not (log.dropped and is_negative):
            for match in _all_kept(pattern, log):
                return match[0][:200]
    if capped := next((log for log in logs if log.dropped), None):
        raise InputError(f"{capped.loss}, and the rest does not show {pattern}; {_KEEP_MORE}")
    return None


def _reading(spec: MetricSpec, logs: dict[str, Log]) -> Reading:
    sources = [source for source in logs if spec.source in (None, source)]
    for source in sources:
        log = logs[source]
        reader = MatchReader(spec, partial(_all_kept, log=log))
        if (value := _picked(spec, log, reader)) is not None:
            return Reading(value, source, doubts=reader.doubts)
        if log.dropped:
            raise InputError(_lost(spec, log, has_load=source != sources[-1]))
    whose = " or the ".join(sources) or spec.source or "workload"
    return Reading(fault=f"nothing in the {whose}'s output matches {spec.pattern}")


def _lost(spec: MetricSpec, log: Log, *, has_load: bool) -> str:
    what = "some matches" if spec.pick == "median" else f"the {spec.pick} match"
    fix = _KEEP_MORE
    if has_load:
        fix += '; if the load prints it, set source = "load"'
    elif spec.pick == "last":
        fix += '; if it is printed once, at the start, set pick = "first"'
    return f"{log.loss}, and {what} may have been there; {fix}"


def _picked(spec: MetricSpec, log: Log, reader: MatchReader) -> float | None:
    """None if nothing matches, or if what the log has lost could change the value."""
    search = log.end if spec.pick == "last" else log.start
    found = (match for match in search(spec.pattern) if match[1] is not None)
    if spec.pick != "median":
        picked = deque(found if spec.pick == "last" else islice(found, 1), maxlen=1)
        return reader.value(picked[0]) if picked else None
    if log.dropped:
        return None
    values = array("d", map(reader.value, islice(found, MEDIAN_LIMIT + 1)))
    if len(values) > MEDIAN_LIMIT:
        raise InputError(f"a median is taken of at most {MEDIAN_LIMIT:,} matches")
    return statistics.median(values) if values else None
