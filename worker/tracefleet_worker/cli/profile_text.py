"""Prints a run's profile, and what limits it."""

import sys

import click

from tracefleet_shared import console
from tracefleet_shared.errors import InputError
from tracefleet_shared.evidence.profile import LIMITING, PROFILE_FAILED, Profile
from tracefleet_shared.evidence.verdict import Verdict
from tracefleet_shared.profiles import caption, export, function_counts, table_head, table_rows
from tracefleet_shared.text import counted, one_line

_ROWS = 30
_CODES = (*LIMITING, PROFILE_FAILED, "few_samples")


def print_profile(profile: Profile, verdict: Verdict, format: str) -> None:
    notes = [warning.message for warning in verdict.warnings if warning.code in _CODES]
    if not verdict.usable:
        notes.insert(0, one_line(f"the run is not usable: {verdict.reason}"))
    if format == "table":
        _print_table(profile)
    elif format == "pprof" and sys.stdout.isatty():
        raise InputError("pprof's format is binary; send it to a file with > FILE")
    else:
        click.echo(export(profile, format, f"Profile of {verdict.run}", notes), nl=False)
    for note in notes:
        console.note(f"Warning: {note}")


def _print_table(profile: Profile) -> None:
    counts = function_counts(profile)
    rows = [table_head(profile), *table_rows(profile, counts[:_ROWS])]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    console.say(caption(profile))
    for *numbers, module, name in rows:
        cells = [*map(str.rjust, numbers, widths), module.ljust(widths[-2]), name]
        console.say(one_line("  ".join(cells)))
    if len(counts) > _ROWS:
        console.note(f"and {counted(len(counts) - _ROWS, 'more function')}; --json has them all")
