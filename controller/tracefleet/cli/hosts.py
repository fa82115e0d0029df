"""`tracefleet hosts`."""

from dataclasses import asdict
from typing import TYPE_CHECKING

import click

from tracefleet.cli.options import with_lab
from tracefleet_shared import console

if TYPE_CHECKING:
    from tracefleet.lab import Lab

_COLOURS = {"idle": "green", "running": "cyan", "stopped": "yellow"}

names_argument = click.argument("names", nargs=-1, required=True, metavar="HOST...")


def _show(lab: "Lab", as_json: bool, names: tuple[str, ...] = ()) -> None:
    from tracefleet.cli.tables.plain import print_table

    found = [host for host in lab.hosts() if host.name in names or not names]
    if as_json:
        console.say_json([asdict(host) for host in found])
    elif not found:
        console.note("No host has joined; start one with `tracefleet-worker host`.")
    else:
        rows = (
            (
                h.name,
                ",".join(h.tags) or None,
                h.run,
                "held" if h.lease else "free",
                h.unshipped,
                h.detail,
            )
            for h in found
        )
        header = ("host", "tags", "run", "lease", "unshipped", "state")
        print_table(header, rows, right=(4,), colours=_COLOURS)


@click.group(invoke_without_command=True)
@console.json_option
@with_lab
def hosts(lab: "Lab", as_json: bool) -> None:
    """List the lab's hosts, or drain, reserve or resume one."""
    if not click.get_current_context().invoked_subcommand:
        _show(lab, as_json)


@hosts.command()
@names_argument
@click.option("--reason", default="", help="Shown to whoever wonders why.")
@console.json_option
@with_lab
def drain(lab: "Lab", names: tuple[str, ...], reason: str, as_json: bool) -> None:
    """Give a host no new job until it is resumed."""
    for name in names:
        lab.drain(name, reason)
    _show(lab, as_json, names)


@hosts.command()
@names_argument
@click.option("--for", "seconds", type=console.Duration(), required=True, help="Such as 2h.")
@console.json_option
@with_lab
def reserve(lab: "Lab", names: tuple[str, ...], seconds: float, as_json: bool) -> None:
    """Keep jobs off a host for work by hand; it expires by itself."""
    for name in names:
        lab.reserve(name, seconds)
    _show(lab, as_json, names)


@hosts.command()
@names_argument
@console.json_option
@with_lab
def resume(lab: "Lab", names: tuple[str, ...], as_json: bool) -> None:
    """End a drain or a reservation."""
    for name in names:
        lab.resume(name)
    _show(lab, as_json, names)


@hosts.command()
@names_argument
@with_lab
def forget(lab: "Lab", names: tuple[str, ...]) -> None:
    """Remove a host that is gone for good."""
    for name in names:
        lab.forget(name)


COMMANDS = [hosts]
