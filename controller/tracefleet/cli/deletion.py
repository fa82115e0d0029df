"""`tracefleet delete`."""

from typing import TYPE_CHECKING

import click

from tracefleet.cli.options import with_lab
from tracefleet_shared import console
from tracefleet_shared.errors import InputError
from tracefleet_shared.text import counted, one_line

if TYPE_CHECKING:
    from tracefleet.batches.stored.deletion import Deletion
    from tracefleet.lab import Lab


@click.command()
@click.argument("batches", nargs=-1, metavar="[BATCH]...")
@click.option(
    "--older-than",
    type=console.Duration(),
    help="Every batch submitted longer ago than this; with names, only those so named.",
)
@click.option("--yes", "-y", is_flag=True, help="Do not ask.")
@click.option("--dry-run", is_flag=True, help="Only show what would go.")
@console.json_option
@with_lab
def delete(
    lab: "Lab",
    batches: tuple[str, ...],
    older_than: float | None,
    yes: bool,
    dry_run: bool,
    as_json: bool,
) -> int:
    """Remove finished batches for good. Shows what will go, and asks first."""
    from pydantic import TypeAdapter

    def confirm(plan: "Deletion") -> bool:
        _show(plan)
        return not dry_run and (yes or _agreed())

    done = lab.delete(*batches, older_than=older_than, confirm=confirm)
    for batch, reason in done.skipped.items():
        console.note(f"The batch {batch} stays: it {reason}.")
    if as_json:
        console.say_json(TypeAdapter(type(done)).dump_python(done, mode="json"))
    count = counted(len(done.batches), "batch")
    console.note(f"Deleted {count}." if done.deleted else "Nothing was deleted.")
    return 0 if done.deleted or dry_run or not done.batches else 1


def _show(plan: "Deletion") -> None:
    console.note("To be deleted, with their runs, verdicts and reports:")
    for batch in plan.batches:
        if batch.submitted:
            when = f"{batch.submitted.astimezone():%Y-%m-%d %H:%M}"
            about = f"{batch.name}, {counted(batch.jobs, 'job')}, by {batch.operator} on {when}"
        else:
            about = batch.problem or ""
        console.note(f"  {batch.batch}  {one_line(about)}")
    if plan.inputs or plan.kept_inputs:
        console.note(
            f"Inputs: {len(plan.inputs):,} to be deleted, "
            f"{len(plan.kept_inputs):,} kept for other batches."
        )


def _agreed() -> bool:
    try:
        return click.confirm("Delete?", err=True)
    except click.Abort:
        raise InputError("no answer, so nothing was deleted; --yes does not ask") from None


COMMANDS = [delete]
