"""A comparison for a terminal."""

from tracefleet.answers.compare.comparison import (
    ENOUGH,
    MANY,
    Change,
    Comparison,
    Gate,
    LeftOut,
    folded,
)
from tracefleet.answers.profile_diff.changes import ProfiledComparison, tables
from tracefleet.answers.summary import number_text, shortened, spelled
from tracefleet.cli.tables.plain import print_table
from tracefleet_shared import console
from tracefleet_shared.render.flame import short_name
from tracefleet_shared.text import counted, one_line

_COLOURS = {"better": "green", "worse": "red", "too few runs": "yellow"}
_NAMED = 4


def _some(names: list[str]) -> str:
    return ", ".join(names[:_NAMED]) + (
        f" and {len(names) - _NAMED:,} more" * (len(names) > _NAMED)
    )


def _first(title: str, texts: list[str], most: int = MANY) -> list[str]:
    more = [f"and {len(texts) - most:,} more; --json lists all"] if len(texts) > most else []
    return [f"{title}: {text}" for text in texts[:most] + more]


def _left_out(entry: LeftOut, batch: str) -> str:
    jobs = [job.removeprefix(f"{batch}.") for job in entry.jobs]
    metrics = f" of {_some(entry.metrics)}" if entry.metrics else ""
    return f"left out{metrics}: {counted(len(jobs), 'job')} ({_some(jobs)}): {entry.reason}"


def _print_changes(changes: list[Change]) -> None:
    settings = list(changes[0].setting)
    header = ["metric", *settings, "baseline", "candidate", "change", "interval", "runs", "outcome"]
    rows = (
        [
            f"{c.metric} ({c.unit})" if c.unit else c.metric,
            *(shortened(spelled(value), 24) for value in c.setting.values()),
            number_text(c.baseline.median),
            number_text(c.candidate.median),
            c.change_text,
            c.interval_text,
            f"{c.baseline.runs}+{c.candidate.runs} {c.design if c.observations else ''}",
            c.outcome,
        ]
        for c in changes
    )
    print_table(header, rows, right=range(1 + len(settings), 5 + len(settings)), colours=_COLOURS)


def _print_functions(comparison: ProfiledComparison) -> None:
    for functions, rest in tables(comparison.functions):
        first = functions[0]
        console.say(one_line(f"Functions of {first.title}, in {first.measure}"))
        header = ["baseline", "candidate", "change", "interval", "outcome", "module", "function"]
        rows = (
            [
                *(f.text(f.before), f.text(f.after), f.change_text, f.interval_text, f.outcome),
                *(short_name(f.module, 32), short_name(f.name)),
            ]
            for f in functions
        )
        print_table(header, rows, right=range(4), colours=_COLOURS)
        if rest:
            console.say(rest)
        console.say()
    for note in comparison.profile_notes:
        console.say(one_line(note))
    console.say()


def _advice(comparison: Comparison) -> list[str]:
    """What would narrow the intervals. Repeats do not mend a side that has no usable run."""
    designs = {c.design for c in comparison.changes if 0 < c.observations < ENOUGH}
    if not designs:
        return []
    pair = "" if designs == {"paired"} or comparison.baseline else " or set `paired = true`"
    return [f"Few runs give a wide interval or none; raise `repeats`{pair} in the batch file."]


def print_comparison(comparison: Comparison, gate: Gate | None) -> None:
    by_candidate: dict[str, list[Change]] = {}
    for change in comparison.changes:
        by_candidate.setdefault(change.candidate.label, []).append(change)
    mark = " (simulated)" if comparison.simulated else ""
    for candidate, changes in by_candidate.items():
        console.say(one_line(f"{candidate} against the baseline {changes[0].baseline.label}{mark}"))
        rows, rest = folded(changes)
        if rows:
            _print_changes(rows)
        if rest:
            console.say(one_line(rest))
        console.say()
    if isinstance(comparison, ProfiledComparison):
        _print_functions(comparison)
    remarks = [] if comparison.measured else ["Nothing could be compared."]
    if comparison.intervals:
        over = counted(comparison.intervals, "interval")
        over += f" and {comparison.looks} looks" if comparison.looks > 1 else ""
        remarks.append(f"Medians by side; {100 * comparison.confidence:g}% confidence over {over}.")
    remarks += _advice(comparison)
    remarks += [f"{rate.outcome}: {rate.text}" for rate in comparison.failure_rates]
    if not gate:
        remarks += comparison.shortages
    remarks += [_left_out(entry, comparison.batch) for entry in comparison.left_out[:MANY]]
    if len(comparison.left_out) > MANY:
        remarks.append("more was left out; --json lists all")
    remarks += [f"warning: {warning}" for warning in comparison.warnings]
    if gate:
        limit = f"{100 * gate.tolerance:g}%"
        open_ = [text for text in gate.undecided if f"not ruled out: {text}" not in gate.failures]
        remarks += _first("not ruled out", open_, _NAMED)
        remarks += _first("FAILED", gate.failures)
        remarks += [f"Passed: nothing is shown to be more than {limit} worse."] * gate.passed
    for remark in remarks:
        console.say(one_line(remark))
