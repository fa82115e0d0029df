"""What the workload and the load printed, searched for their own validation."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from tracefleet_shared.errors import InputError
from tracefleet_shared.evidence.record import LOAD_LOG, OUTPUT, WORKLOAD_LOG, RunRecord
from tracefleet_shared.spec.plan import Plan
from tracefleet_shared.spec.syntax.placeholders import as_written
from tracefleet_worker.parser.budget import CpuBudget, OverBudgetError
from tracefleet_worker.parser.decoders.decoded import StreamRun
from tracefleet_worker.parser.decoders.stream import decode_lines
from tracefleet_worker.parser.evidence.load_run import LoadRun
from tracefleet_worker.parser.evidence.logs import KEEP_MORE, Log
from tracefleet_worker.parser.files import is_regular

# Reading a match with its unit takes far longer than finding it.
_MEDIAN_PASSES = 4


@dataclass
class Output:
    # The workload's, then the load's, where they exist.
    logs: list[Log]
    # The CPU time that all of the plan's patterns share.
    budget: CpuBudget
    stream_runs: list[StreamRun] = field(default_factory=list)
    # What matched `analysis.validation`.
    validation: str | None = None
    # Why the output cannot be trusted: it was not read whole, or reports a fatal error.
    fault: str | None = None


def read_output(run: Path, record: RunRecord, load_run: LoadRun | None = None) -> Output:
    plan, analysis = record.plan, record.plan.analysis
    there, load = (load_run.path, load_run.record.load) if load_run else (run, record.load)
    logs = [
        Log(path, source, process.dropped_bytes if process else 0)
        for source, path, process in (
            ("workload", run / WORKLOAD_LOG, record.workload),
            ("load", there / LOAD_LOG, load),
        )
        if is_regular(path)
    ]
    searched = _bytes_searched({run, there}, plan, logs)
    output = Output(logs, CpuBudget(extra_seconds=min(55.0, searched / (1 << 20))))
    try:
        if analysis.output and logs and logs[0].source == "workload":
            output.stream_runs = _stream_runs(logs[0])
        if analysis.validation:
            with output.budget.spend():
                output.validation = _validation(analysis.validation, logs)
    except (InputError, OverBudgetError) as error:
        output.fault = f"the output cannot be searched: {error}"
    return output


def _bytes_searched(runs: set[Path], plan: Plan, logs: list[Log]) -> int:
    """How much text the plan's patterns and queries pass over between them."""
    printed = sum(log.path.stat().st_size for log in logs)
    searched = printed * (1 + sum(bool(expected.absent) for expected in plan.expect))
    for metric in plan.metrics.values():
        size = 0 if metric.formula or metric.file else printed
        # A file that cannot be opened is reported with its metric.
        for run in runs:
            with suppress(OSError):
                size += (run / OUTPUT / metric.file).lstat().st_size if metric.file else 0
        searched += size * (_MEDIAN_PASSES if metric.pick == "median" else 1)
    return searched


def _stream_runs(log: Log) -> list[StreamRun]:
    if log.dropped:
        raise InputError(f"{log.loss}, and a run of STREAM may have failed there; {KEEP_MORE}")
    return decode_lines(log.lines())


def _validation(pattern: str, logs: list[Log]) -> str | None:
    # A negative look-ahead across lines cannot be checked in a log that has lost some.
    is_negative = "(?!" in pattern and re.search(r"\(\?[a-z]*s|\\[An]|\\s\\S|\\S\\s", pattern)
    for log in logs:
        if not (log.dropped and is_negative):
            for match in log.all_matches(pattern):
                return match[0][:200]
    if capped := next((log for log in logs if log.dropped), None):
        raise InputError(
            f"{capped.loss}, and the rest does not show {as_written(pattern)}; {KEEP_MORE}"
        )
    return None
