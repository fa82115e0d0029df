"""Searches what the workload and the load printed, for metrics and for their own validation."""

import math
import re
import statistics
from array import array
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from tracefleet_shared.errors import InputError
from tracefleet_shared.evidence.record import LOAD_LOG, WORKLOAD_LOG
from tracefleet_shared.spec.analysis import MetricSpec
from tracefleet_shared.spec.plan import Plan
from tracefleet_worker.parser.budget import CpuBudget, OverBudgetError
from tracefleet_worker.parser.decoders.decoded import StreamRun
from tracefleet_worker.parser.decoders.lines import read_lines
from tracefleet_worker.parser.files import is_regular

LOG_LIMIT = 1 << 30
MEDIAN_LIMIT = 1_000_000

_LOGS = {"workload": WORKLOAD_LOG, "load": LOAD_LOG}
# A log is searched in blocks, which overlap so that a match may span lines anywhere.
_BLOCK, _OVERLAP = 1 << 19, 1 << 13
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d*)?")
_DECIMAL_COMMA = re.compile(r"[+-]?(?:\d+|[1-9]\d{0,2}(?:\.\d{3})+),\d+")


@dataclass(frozen=True)
class Reading:
    """A declared metric: its value and whose output held it, or why it has none."""

    value: float | None = None
    source: str | None = None
    fault: str | None = None


@dataclass
class Output:
    metrics: dict[str, Reading] = field(default_factory=dict)
    stream_runs: list[StreamRun] = field(default_factory=list)
    # What matched `analysis.validation`.
    validation: str | None = None
    # Why the search for a validation could not be finished.
    fault: str | None = None


def read_output(run: Path, plan: Plan) -> Output:
    output, analysis = Output(), plan.analysis
    if not (plan.metrics or analysis.output or analysis.validation):
        return output
    logs = {source: run / name for source, name in _LOGS.items() if is_regular(run / name)}
    searched = sum(log.stat().st_size for log in logs.values()) * (len(plan.metrics) + 1)
    budget = CpuBudget(extra_seconds=min(55.0, searched / (1 << 20)))
    try:
        if analysis.output and "workload" in logs:
            from tracefleet_worker.parser.decoders.stream import decode_lines

            output.stream_runs = decode_lines(_lines(logs["workload"]))
        if analysis.validation:
            with budget.spend():
                found = (m for log in logs.values() for m in _matches(analysis.validation, log))
                output.validation = next((match[0][:200] for match in found), None)
    except (InputError, OverBudgetError) as error:
        output.fault = f"the output cannot be searched: {error}"
    for name, spec in plan.metrics.items():
        try:
            with budget.spend():
                output.metrics[name] = _reading(spec, logs)
        except (InputError, OverBudgetError) as error:
            output.metrics[name] = Reading(fault=str(error))
    return output


def _lines(log: Path) -> Iterator[str]:
    return read_lines(log, encoding="utf-8", limit=LOG_LIMIT)


def _matches(pattern: str, log: Path) -> Iterator[re.Match[str]]:
    regex = re.compile(pattern, re.MULTILINE)
    lines: list[str] = []
    size = start = 0
    for line in _lines(log):
        lines.append(line)
        if (size := size + len(line)) < _BLOCK:
            continue
        text = "".join(lines)
        end = len(text) - _OVERLAP
        resume = end
        for match in regex.finditer(text, start):
            if match.start() >= end:
                break
            resume = max(resume, match.end())
            yield match
        # What is kept before `start` lets `^` and look-behinds see what they would in the whole.
        lines, size, start = [text[resume - _OVERLAP :]], 0, _OVERLAP
    yield from regex.finditer("".join(lines), start)


def _reading(spec: MetricSpec, logs: dict[str, Path]) -> Reading:
    sources = [source for source in logs if spec.source in (None, source)]
    for source in sources:
        texts = (m[1] for m in _matches(spec.pattern, logs[source]) if m[1] is not None)
        if (value := _picked(spec, texts)) is not None:
            return Reading(value, source)
    whose = " or the ".join(sources) or spec.source or "workload"
    return Reading(fault=f"nothing in the {whose}'s output matches {spec.pattern}")


def _picked(spec: MetricSpec, texts: Iterator[str]) -> float | None:
    if spec.pick == "median":
        values = array("d")
        for text in texts:
            if len(values) == MEDIAN_LIMIT:
                raise InputError(f"a median is taken of at most {MEDIAN_LIMIT:,} matches")
            values.append(_number(text))
        return statistics.median(values) if values else None
    picked = next(texts, None)
    if spec.pick == "last":
        for picked in texts:  # noqa: B007
            pass
    return None if picked is None else _number(picked)


def _number(matched: str) -> float:
    text = matched.strip()
    if _GROUPED.fullmatch(text):
        text = text.replace(",", "")
    elif _DECIMAL_COMMA.fullmatch(text):
        text = text.replace(".", "").replace(",", ".")
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise InputError(f"the pattern matched {matched[:80]!r}, which is not a finite number")
    return value
