"""`trace-run`: holds this host's session around a command."""

from pathlib import Path

import click

from tracefleet_shared import console
from tracefleet_worker.cli.host_options import host_config_from, host_option, wait_option


@click.command(context_settings=console.CONTEXT | {"allow_interspersed_args": False})
@host_option
@wait_option
@click.version_option(package_name="tracefleet")
@click.argument("command", nargs=-1, required=True)
def trace_run(host_config: Path | None, wait: bool, command: tuple[str, ...]) -> int:
    """Hold this host's session around COMMAND, and pass its exit status on.

    Commands inside it, such as `experiment run`, share the session. Whatever COMMAND leaves
    running is ended with it.
    """
    from tracefleet_shared.settings import Settings
    from tracefleet_worker.host.engine.recovery.guardian import guard
    from tracefleet_worker.host.interactive import hold_session

    config, operator = host_config_from(host_config), Settings.find().operator
    return guard(config, lambda host: hold_session(host, operator, command, wait), terminal=True)


def main() -> None:
    console.run(trace_run)
