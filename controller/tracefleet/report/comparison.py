"""A comparison in words, for a terminal and Markdown alike."""

from collections.abc import Iterator
from typing import NamedTuple

from tracefleet.answers.compare.comparison import (
    ENOUGH,
    MANY,
    Change,
    Comparison,
    Gate,
    LeftOut,
    Side,
    folded,
)
from tracefleet.answers.profile_diff.changes import FunctionChange, ProfiledComparison, tables
from tracefleet.answers.summary import labels_text, number_text, spelled
from tracefleet_shared.render.flame import short_name
from tracefleet_shared.render.markdown import escaped, table
from tracefleet_shared.text import counted, listed, told_apart

_NAMED = 4


class Section(NamedTuple):
    """One candidate's metrics against the baseline's, or its functions."""

    title: str
    head: list[str]
    rows: list[list[str]]
    numeric: range
    # The changes that have no row, in a line.
    rest: str | None


def _some(names: list[str]) -> str:
    return listed(names, _NAMED, ", ")


def _first(title: str, texts: list[str], most: int = MANY) -> list[str]:
    more = [f"and {len(texts) - most:,} more; --json lists all"] if len(texts) > most else []
    return [f"{title}: {text}" for text in texts[:most] + more]


def _left_out(entry: LeftOut, batch: str) -> str:
    jobs = [job.removeprefix(f"{batch}.") for job in entry.jobs]
    metrics = f" of {_some(entry.metrics)}" if entry.metrics else ""
    return f"left out{metrics}: {counted(len(jobs), 'job')} ({_some(jobs)}): {entry.reason}"


def _row(c: Change, short: dict[str, str]) -> list[str]:
    return [
        f"{c.metric} ({c.unit})" if c.unit else c.metric,
        *(short[spelled(value)] for value in c.setting.values()),
        number_text(c.baseline.median),
        number_text(c.candidate.median),
        c.change_text,
        c.interval_text,
        f"{c.baseline.runs}+{c.candidate.runs} {c.design if c.observations else ''}",
        c.outcome,
    ]


def _title(comparison: Comparison, change: Change) -> str:
    def labelled(side: Side, labels: dict[str, str]) -> str:
        return f"{side.label} ({labels_text(labels)})" if labels else side.label

    candidate = labelled(change.candidate, comparison.labels)
    baseline = labelled(change.baseline, comparison.baseline_labels)
    return f"{candidate} against the baseline {baseline}{' (simulated)' * comparison.simulated}"


def _functions(functions: list[FunctionChange], rest: str | None) -> Section:
    head = ["baseline", "candidate", "change", "interval", "outcome", "module", "function"]
    rows = [
        [
            *(f.text(f.before), f.text(f.after), f.change_text, f.interval_text, f.outcome),
            *(short_name(f.module, 32), short_name(f.name)),
        ]
        for f in functions
    ]
    title = f"Functions of {functions[0].title}, in {functions[0].measure}"
    return Section(title, head, rows, range(4), rest)


def function_sections(functions: list[FunctionChange]) -> list[Section]:
    return [_functions(*found) for found in tables(functions)]


def sections(comparison: Comparison) -> Iterator[Section]:
    by_candidate: dict[str, list[Change]] = {}
    for change in comparison.changes:
        by_candidate.setdefault(change.candidate.label, []).append(change)
    for changes in by_candidate.values():
        (rows, rest), names = folded(changes), list(changes[0].setting)
        head = ["metric", *names, "baseline", "candidate", "change", "interval", "runs", "outcome"]
        numeric = range(1 + len(names), 5 + len(names))
        short = told_apart((spelled(value) for c in rows for value in c.setting.values()), 24)
        cells = [_row(change, short) for change in rows]
        yield Section(_title(comparison, changes[0]), head, cells, numeric, rest)
    if isinstance(comparison, ProfiledComparison):
        yield from function_sections(comparison.functions)


def _advice(comparison: Comparison) -> list[str]:
    """What would narrow the intervals. Repeats do not mend a side that has no usable run."""
    designs = {c.design for c in comparison.changes if 0 < c.observations < ENOUGH}
    if not designs:
        return []
    pair = "" if designs == {"paired"} or comparison.baseline else " or set `paired = true`"
    return [f"Few runs give a wide interval or none; raise `repeats`{pair} in the batch file."]


def remarks(comparison: Comparison, gate: Gate | None) -> list[str]:
    found = [*comparison.profile_notes] if isinstance(comparison, ProfiledComparison) else []
    found += [] if comparison.measured else ["Nothing could be compared."]
    if comparison.intervals:
        over = counted(comparison.intervals, "interval")
        over += f" and {comparison.looks} looks" if comparison.looks > 1 else ""
        found.append(f"Medians by side; {100 * comparison.confidence:g}% confidence over {over}.")
    found += _advice(comparison)
    found += [f"{rate.outcome}: {rate.text}" for rate in comparison.failure_rates]
    if not gate:
        found += comparison.shortages
    found += [_left_out(entry, comparison.batch) for entry in comparison.left_out[:MANY]]
    if len(comparison.left_out) > MANY:
        found.append("more was left out; --json lists all")
    return found + [f"warning: {warning}" for warning in comparison.warnings]


def gate_remarks(gate: Gate) -> list[str]:
    open_ = [text for text in gate.undecided if f"not ruled out: {text}" not in gate.failures]
    passed = f"Passed: nothing is shown to be more than {100 * gate.tolerance:g}% worse."
    found = _first("not ruled out", open_, _NAMED) + _first("FAILED", gate.failures)
    return found + [passed] * gate.passed


def as_markdown(comparison: Comparison, gate: Gate | None) -> str:
    parts = []
    for title, head, rows, numeric, rest in sections(comparison):
        parts.append(f"### {escaped(title)}")
        if rows:
            cells = (map(_cell, row) for row in rows)
            parts.append(table([*map(escaped, head)], cells, numeric))
        parts.append(escaped(rest or ""))
    lines = [*map(escaped, remarks(comparison, gate))]
    lines += [f"**{escaped(text).strip()}**" for text in gate_remarks(gate)] if gate else []
    parts.append("\n".join(f"- {line}" for line in lines))
    return "\n\n".join(filter(None, parts)) + "\n"


def _cell(text: str) -> str:
    return f"**{text}**" if text in ("better", "worse") else escaped(text)
