"""Verdicts as a table for a terminal."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from tracefleet.answers.compare.comparison import MANY
from tracefleet.answers.host_limits import HostLimits
from tracefleet.answers.summary import (
    METRIC_COLUMNS,
    Summary,
    chosen_metrics,
    kinds_of,
    labels_text,
    number_text,
    spelled,
    varying,
)
from tracefleet.cli.tables.plain import print_table
from tracefleet_shared import console
from tracefleet_shared.evidence.verdict import Verdict
from tracefleet_shared.text import counted, one_line, shortened, told_apart

_BAD = ("failed", "interrupted", "invalid", "unsealed", "unusable", "faulty", "incomplete")
_COLOURS = {
    **dict.fromkeys(("succeeded", "valid", "usable", "clean"), "green"),
    **dict.fromkeys(_BAD, "red"),
    **dict.fromkeys(("cancelled", "not_run"), "yellow"),
}
_VALUE_WIDTH, _NOTE_WIDTH = 24, 200

Column = tuple[str, Callable[[Summary], object]]


def _note(s: Summary, limits: HostLimits) -> str:
    notes = ["simulated"] if s.simulated else []
    if not (s.capture or s.integrity):
        notes.append(f"{s.state}: {s.reason}")
    elif not s.good:
        notes.append(s.reason or s.fault)
    notes += [f"retry of {s.retry_of}"] if s.retry_of else []
    notes += [f"findings: {', '.join(dict.fromkeys(s.findings))}"] if s.findings else []
    if warnings := limits.own(s):
        more = f" +{len(warnings) - 1}" if len(warnings) > 1 else ""
        notes.append(f"warning: {warnings[0]}{more}")
    return shortened("; ".join(notes), _NOTE_WIDTH)


def _parameter(name: str, summaries: Iterable[Summary]) -> Column:
    short = told_apart((spelled(s.params.get(name)) for s in summaries), _VALUE_WIDTH)
    return name, lambda s: short[spelled(s.params.get(name))]


def _metric(name: str, unit: str) -> Column:
    return f"{name} ({unit})" if unit else name, lambda s: number_text(s.metrics.get(name))


def print_verdicts(
    verdicts: Iterable[Verdict], labels: Mapping[str, str], metrics: Sequence[str] = ()
) -> None:
    """With the parameters that vary, and with `metrics` or else the first metric."""
    if not (summaries := [Summary.of(verdict) for verdict in verdicts]):
        return
    kinds = kinds_of(summaries)
    chosen = chosen_metrics(kinds, metrics) or [*kinds][:1]
    shown = chosen[: max(len(metrics), METRIC_COLUMNS)]
    columns: list[Column] = [
        ("job", lambda s: s.job),
        ("host", lambda s: s.place(of_hosts=False) or None),
    ]
    columns += [_parameter(name, summaries) for name in varying(summaries)]
    columns += [
        ("capture", lambda s: s.capture),
        ("integrity", lambda s: s.integrity),
        ("analysis", lambda s: s.analysis),
    ]
    if any(summary.result for summary in summaries):
        columns.append(("result", lambda s: s.result))
    first = len(columns)
    columns += [_metric(n, kinds[n].unit if n in kinds else "") for n in shown]
    numbers = range(first, len(columns))
    limits = HostLimits(summaries)
    if any(_note(summary, limits) for summary in summaries):
        columns.append(("notes", lambda s: _note(s, limits)))
    rows = ([cell(summary) for _, cell in columns] for summary in summaries)
    print_table([title for title, _ in columns], rows, right=numbers, colours=_COLOURS)
    if labels:
        console.say(one_line(f"labels: {labels_text(labels)}"))
    for line in limits.lines:
        console.say(one_line(f"warning: {line}"))
    if (more := len(chosen if metrics else kinds) - len(shown)) and (metrics or more > MANY):
        hint = "--metric takes globs, and --format csv has all"
        console.note(f"{counted(more, 'more metric')}; {hint}")
    good, pending = sum(s.good for s in summaries), sum(s.state == "pending" for s in summaries)
    rest = f", {pending:,} pending" if pending else ""
    console.note(f"{counted(len(summaries), 'job')}: {good:,} good{rest}")
