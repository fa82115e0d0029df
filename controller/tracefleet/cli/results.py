"""The commands that read results from the store."""

from typing import TYPE_CHECKING

import click

from tracefleet.cli.options import with_lab
from tracefleet_shared import console

if TYPE_CHECKING:
    from tracefleet.lab import Lab
    from tracefleet_shared.evidence.verdict import Verdict


def print_verdicts(verdicts: "list[Verdict]") -> None:
    from tracefleet.cli.table import print_table

    rows = ((v.job, v.host, v.capture, v.integrity, v.analysis, v.reason or "") for v in verdicts)
    print_table(("job", "host", "capture", "integrity", "analysis", "why"), rows)


@click.command()
@click.argument("batch")
@click.option("--format", "form", type=click.Choice(["table", "json"]), default="table")
@console.json_option
@with_lab
def verdicts(lab: "Lab", batch: str, form: str, as_json: bool) -> int:
    """Print a batch's verdicts, from the store alone."""
    found = lab.verdicts(batch)
    if as_json or form == "json":
        console.say_json([verdict.model_dump(mode="json") for verdict in found])
    else:
        print_verdicts(found)
    return 0 if all(verdict.good for verdict in found) else 1


COMMANDS = [verdicts]
