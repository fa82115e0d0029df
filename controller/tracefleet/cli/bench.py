"""`tracefleet bench` and `tracefleet demo`, which need no file and no lab."""

from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tracefleet.cli.options import with_lab
from tracefleet.cli.results import gate_option, show_comparison
from tracefleet_shared import console

if TYPE_CHECKING:
    from tracefleet.lab import Lab

_DEMO_SECONDS = 300


@click.command()
@click.argument("commands", metavar="COMMAND...", nargs=-1, required=True)
@click.option(
    "--file",
    "-f",
    "files",
    multiple=True,
    type=click.Path(path_type=Path),
    help="A further file or folder to send; those that the commands name are sent anyway.",
)
@click.option("--tag", "tags", multiple=True, metavar="TAG", help="Only on hosts with this tag.")
@click.option("--repeats", "-r", type=click.IntRange(1), default=10, show_default=True)
@click.option("--shell", is_flag=True, help="Run each command with `sh -c`.")
@click.option("--profile", is_flag=True, help="Trace them, and rank the functions that differ.")
@gate_option
@console.json_option
@with_lab
def bench(
    lab: "Lab", commands: tuple[str, ...], tolerance: float | None, as_json: bool, **how: Any
) -> int:
    """Time commands in pairs, and compare each with the first.

    With no lab set, it starts one on this machine for as long as it takes.
    """
    from tracefleet.batches.bench import bench_of
    from tracefleet.cli.following import showing_progress
    from tracefleet.cli.local import temporary_lab

    # Before a lab is started for nothing.
    if files := bench_of(commands, **how).batch["template"]["files"]:
        console.note(f"Sending {', '.join(files)}.")
    with ExitStack() as stack:
        if not lab._connections.settings.redis_url:
            console.note("No lab is set, so this runs on a temporary one on this machine.")
            lab = stack.enter_context(temporary_lab(hosts=1))
        with showing_progress() as show:
            comparison = lab.bench(*commands, **how, on_progress=show)
        all_good = lab.status(comparison.batch).all_good
    status = show_comparison(comparison, tolerance, "json" if as_json else "table")
    console.note(f"`tracefleet verdicts {comparison.batch}` lists the runs.")
    return status or int(not all_good)


@click.command()
@console.json_option
def demo(as_json: bool) -> int:
    """Start a lab on this machine, answer one question with it, and stop."""
    from tracefleet import local
    from tracefleet.cli.following import showing_progress
    from tracefleet.cli.local import temporary_lab
    from tracefleet.cli.tables.comparison import print_briefly
    from tracefleet.cli.tables.verdicts import print_verdicts
    from tracefleet_shared.durable import write_file
    from tracefleet_shared.settings import local_home

    console.note("Is it slower to copy a matrix by columns than by rows?")
    with temporary_lab(hosts=2) as lab:
        made = lab.submit(Path(local.__file__).with_name("demo.toml"))
        console.note(f"Running {made.jobs} jobs in pairs, on a temporary lab on this machine.")
        with showing_progress() as show:
            status = lab.wait(made.batch, _DEMO_SECONDS, on_progress=show)
        comparison = lab.compare(made.batch, metrics=["bandwidth"], profile=True)
        write_file(report := local_home() / "demo.html", [lab.report(made.batch).encode()])
        if as_json:
            console.say_json(
                asdict(status) | {"comparison": asdict(comparison), "report": str(report)}
            )
        else:
            if not status.all_good:
                print_verdicts(lab.verdicts(made.batch), status.labels)
            print_briefly(comparison)
            console.say(f"{status.good} of {status.jobs} runs are sealed, intact and usable.")
            console.say(f"Report: {report}")
    console.note("Next: `tracefleet verdicts demo`, or `tracefleet bench COMMAND COMMAND`.")
    return 0 if status.all_good else 1


COMMANDS = [demo, bench]
