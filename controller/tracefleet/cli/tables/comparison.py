"""A comparison for a terminal."""

from itertools import islice

from tracefleet.answers.compare.comparison import Comparison, Gate
from tracefleet.answers.profile_diff.changes import ProfiledComparison
from tracefleet.cli.tables.plain import print_table
from tracefleet.report import comparison as words
from tracefleet_shared import console
from tracefleet_shared.render.flame import short_name
from tracefleet_shared.text import one_line

_COLOURS = {"better": "green", "worse": "red", "too few runs": "yellow"}


def print_section(section: words.Section) -> None:
    console.say(one_line(section.title))
    if section.rows:
        print_table(section.head, section.rows, right=section.numeric, colours=_COLOURS)
    if section.rest:
        console.say(one_line(section.rest))
    console.say()


def print_briefly(comparison: Comparison) -> None:
    """The changes of one candidate, and the function that lost most time."""
    console.say()
    for section in islice(words.sections(comparison), 1):
        print_section(section)
    if isinstance(comparison, ProfiledComparison):
        if lost := next((f for f in comparison.functions if f.outcome == "worse"), None):
            console.say(one_line(f"The time goes to {short_name(lost.name)} in {lost.module}:"))
            console.say(f"{lost.change_text} {lost.measure} ({lost.interval_text}).")
        elif comparison.functions:
            console.say("No function stands out from the noise.")
        else:
            console.say(one_line(" ".join(comparison.profile_notes)))


def print_comparison(comparison: Comparison, gate: Gate | None) -> None:
    for section in words.sections(comparison):
        print_section(section)
    for remark in words.remarks(comparison, gate) + (words.gate_remarks(gate) if gate else []):
        console.say(one_line(remark))
