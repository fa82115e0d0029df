"""The flags that the host's commands share."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from tracefleet_shared.spec.host import HostConfig

host_option = click.option(
    "--host-config",
    "--config",
    "host_config",
    type=click.Path(path_type=Path),
    help="The host's file (TRACEFLEET_HOST_CONFIG).",
)
wait_option = click.option("--wait", is_flag=True, help="Wait for a busy host; don't exit 75.")


def host_config_from(flag: Path | None) -> "HostConfig":
    from tracefleet_shared.settings import Settings
    from tracefleet_shared.spec.host import load_host

    return load_host(Settings.find(host_config=flag).host_config)
