"""A comparison for a terminal."""

from tracefleet.answers.compare.comparison import Comparison, Gate
from tracefleet.cli.tables.plain import print_table
from tracefleet.report import comparison as words
from tracefleet_shared import console
from tracefleet_shared.text import one_line

_COLOURS = {"better": "green", "worse": "red", "too few runs": "yellow"}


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
