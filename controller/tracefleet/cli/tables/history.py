"""A history for a terminal."""

from tracefleet.answers.history.model import History
from tracefleet.cli.tables.plain import print_table
from tracefleet.report import history as words
from tracefleet_shared import console
from tracefleet_shared.text import one_line

_COLOURS = {"better": "green", "worse": "red", "hosts replaced": "yellow"}


def print_history(history: History) -> None:
    console.say(one_line(f"{history.name}: {words.heading(history)}"))
    if rows := words.series_rows(history):
        console.say()
        print_table(words.SERIES_HEAD, rows, right=range(1, 5))
    if steps := [words.step_row(*step) for step in words.steps_of(history)]:
        console.say()
        print_table(words.STEP_HEAD, steps, right=(4, 5, 6), colours=_COLOURS)
    if lines := [*words.commands(history), *words.remarks(history)]:
        console.say("\n".join(["", *map(one_line, lines)]))
