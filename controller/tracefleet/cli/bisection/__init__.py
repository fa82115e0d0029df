"""`tracefleet bisect`."""

import csv
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tracefleet.cli.batches import file_argument
from tracefleet.cli.options import with_lab
from tracefleet_shared import console
from tracefleet_shared.errors import InputError

if TYPE_CHECKING:
    from tracefleet.lab import Lab


def _listed(text: str) -> list[str]:
    try:
        return [value.strip() for value in next(csv.reader([text], skipinitialspace=True))]
    except csv.Error:
        raise InputError("--values: write them on one line, as A,B,C") from None


@click.command()
@file_argument
@click.option("--param", required=True, metavar="NAME", help="The parameter to search.")
@click.option("--metric", required=True, metavar="NAME", help="The metric that decides.")
@click.option("--values", metavar="A,B,C", help="The parameter's values, in order.")
@click.option(
    "--git",
    type=(click.Path(path_type=Path), str),
    metavar="DIR GOOD..BAD",
    help="Search the commits of this range.",
)
@console.set_option
@click.option("--key", help="A new key measures anew; with the same one, a search goes on.")
@console.json_option
@with_lab
def bisect(
    lab: "Lab",
    file: Path,
    param: str,
    metric: str,
    values: str | None,
    git: tuple[Path, str] | None,
    assignments: tuple[str, ...],
    key: str | None,
    as_json: bool,
) -> int:
    """Find the value or the commit at which a metric changed.

    With no lab set, it starts one on this machine for as long as it takes.
    """
    from pydantic import TypeAdapter

    from tracefleet.batches.drivers.bisect import Search
    from tracefleet.batches.drivers.bisect import bisect as run
    from tracefleet.cli.bisection.output import print_bisection, showing_steps
    from tracefleet.cli.local import temporary_lab
    from tracefleet_shared.spec.params import Typed, typed

    overrides = typed(console.pairs(assignments, "--set"))
    listed = None if values is None else [*map(Typed, _listed(values))]
    # Before a lab is started for nothing.
    search = Search(file, overrides, param, listed, git)
    with ExitStack() as stack:
        if not lab._connections.settings.redis_url:
            console.note("No lab is set, so this runs on a temporary one on this machine.")
            lab = stack.enter_context(temporary_lab(hosts=1))
        try:
            with showing_steps(search.spell) as (on_step, on_progress):
                found = run(lab._connections, search, metric, key, on_step, on_progress)
        except KeyboardInterrupt:
            console.note("Interrupted. The same command goes on from here.")
            raise
    if as_json:
        console.say_json(TypeAdapter(type(found)).dump_python(found, mode="json"))
    else:
        print_bisection(found)
    return int(found.first_changed is None)


COMMANDS = [bisect]
