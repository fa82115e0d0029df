"""`tracefleet`: a thin layer on `Lab`. Commands import what they need, so --help stays quick."""

import click

from tracefleet.cli import (
    batches,
    bench,
    bisection,
    deletion,
    hosts,
    local,
    profile,
    results,
    service,
    starter,
)
from tracefleet_shared import console

_SECTIONS = {
    "Get started": [*bench.COMMANDS, *local.COMMANDS, *starter.COMMANDS],
    "Run batches": [*batches.COMMANDS, *bisection.COMMANDS],
    "Read results": [*results.COMMANDS, *profile.COMMANDS],
    "Run a lab": [*hosts.COMMANDS, *service.COMMANDS, *deletion.COMMANDS],
}


class _Sectioned(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, commands in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(f"{c.name:<10}", c.get_short_help_str(80)) for c in commands])


@click.group(
    cls=_Sectioned,
    context_settings=console.CONTEXT,
    commands=[command for commands in _SECTIONS.values() for command in commands],
)
@click.version_option(package_name="tracefleet")
def tracefleet() -> None:
    """Run trace experiments across a lab, and turn each run into evidence.

    Exit status: 0 good, 1 a result is not good, 2 bad usage or input, 69 Redis or the store is
    unreachable, 75 the host is busy.
    """


def main() -> None:
    console.run(tracefleet)
