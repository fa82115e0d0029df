"""A comparison for a terminal."""

from tracefleet.answers.compare.comparison import Comparison, Gate
from tracefleet.cli.tables.plain import print_table
from tracefleet.report import comparison as words
from tracefleet_shared import console
from tracefleet_shared.text import one_line

_COLOURS = {"better": "green", "worse": "red", "too few runs": "yellow"}


def print_briefly(comparison: Comparison) -> None:
    """The changes of one candidate, and the function that lost most time."""
    console.say()
    if changes := comparison.changes:
        console.say(f"{changes[0].candidate.label} against {changes[0].baseline.label}")
        _print_changes(changes)
        console.say()
    if isinstance(comparison, ProfiledComparison):
        if lost := next((f for f in comparison.functions if f.outcome == "worse"), None):
            console.say(one_line(f"The time goes to {short_name(lost.name)} in {lost.module}:"))
            console.say(f"{lost.change_text} {lost.measure} ({lost.interval_text}).")
        elif comparison.functions:
            console.say("No function stands out from the noise.")
        else:
            console.say(one_line(" ".join(comparison.profile_notes)))


def print_comparison(comparison: Comparison, gate: Gate | None) -> None:
    for title, head, rows, numeric, rest in words.sections(comparison):
        console.say(one_line(title))
        if rows:
            print_table(head, rows, right=numeric, colours=_COLOURS)
        if rest:
            console.say(one_line(rest))
        console.say()
    for remark in words.remarks(comparison, gate) + (words.gate_remarks(gate) if gate else []):
        console.say(one_line(remark))
