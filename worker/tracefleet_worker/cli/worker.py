"""`tracefleet-worker`."""

import os
import socket
from pathlib import Path

import click

from tracefleet_shared import console
from tracefleet_shared.errors import InputError
from tracefleet_worker.cli.host_options import host_config_from, host_option


@click.group(context_settings=console.CONTEXT)
@click.version_option(package_name="tracefleet")
def worker() -> None:
    """Run one of a lab's two worker roles."""


@worker.command()
@host_option
@console.redis_option
@console.store_option
def host(host_config: Path | None, redis_url: str | None, store_url: str | None) -> int:
    """Run the lab's jobs on this host.

    SIGTERM lets the current run finish, for up to the host's stop_grace. A second one, or SIGINT,
    stops the run cleanly and gives its job back.
    """
    from tracefleet_shared import logs
    from tracefleet_shared.settings import Settings
    from tracefleet_worker.host.agent.shipping.outbox import Outbox
    from tracefleet_worker.host.engine.host import Host
    from tracefleet_worker.host.engine.recovery.guardian import guard
    from tracefleet_worker.host.engine.system.environment import workload_user
    from tracefleet_worker.host.engine.system.state import State

    config = host_config_from(host_config)
    settings = Settings.find(redis_url=redis_url, store_url=store_url)
    urls = settings.need_redis(), settings.need_store()
    if os.geteuid() == 0 and config.run_as is None:
        raise InputError(
            f"{host_config or settings.host_config or 'the host file'}: run_as: a worker that runs "
            'as root must be told whom jobs run as; add run_as = "USER"'
        )
    if config.run_as not in (None, workload_user(config).name):
        raise InputError(f"run_as: only a worker that runs as root can become {config.run_as}")
    logs.set_up("host")
    state = State(config)
    state.create()
    outbox = Outbox(state)

    def engine(guarded: Host) -> None:
        # Imported here, so that the guardian stays small.
        from tracefleet_worker.host.agent.service import serve_host

        serve_host(guarded, outbox, *urls)

    with outbox.owned():
        return guard(config, engine, restart=True)


@worker.command()
@click.option(
    "--concurrency", "-c", type=click.IntRange(1), default=1, help="Bundles to parse at once."
)
@click.option(
    "--lease-lock",
    type=click.Path(path_type=Path),
    help="A host's lease lock on this machine; nothing is parsed in its measured windows.",
)
@click.option(
    "--cpu-limit", type=console.Duration(), default="30m", help="CPU time for one bundle."
)
@console.redis_option
@console.store_option
def parser(
    concurrency: int,
    cpu_limit: float,
    lease_lock: Path | None,
    redis_url: str | None,
    store_url: str | None,
) -> None:
    """Judge the lab's bundles and write their verdicts to the store."""
    from tracefleet_shared import logs
    from tracefleet_shared.settings import Settings
    from tracefleet_shared.signing.signers import Signers
    from tracefleet_worker.parser.pool.service import Pool
    from tracefleet_worker.window import Window

    settings = Settings.find(redis_url=redis_url, store_url=store_url)
    if lease_lock and not lease_lock.parent.is_dir():
        raise InputError(f"--lease-lock: {lease_lock.parent} is not a folder")
    if settings.signers:
        Signers(settings.signers)
    logs.set_up("parser")
    window = Window(lease_lock) if lease_lock else None
    urls = settings.need_redis(), settings.need_store()
    Pool(*urls, window, cpu_limit, settings.signers).serve(concurrency)


@worker.command()
@click.argument("role", type=click.Choice(["host", "parser"]))
@host_option
@console.redis_option
def health(role: str, host_config: Path | None, redis_url: str | None) -> int:
    """Exit 0 if the lab has heard from this machine's host or parser lately."""
    from tracefleet_shared.queue.connection import Connection
    from tracefleet_shared.queue.ledger import Ledger
    from tracefleet_shared.settings import Settings

    ledger = Ledger(Connection(Settings.find(redis_url=redis_url).need_redis()))
    if role == "host":
        name = host_config_from(host_config).name
        heard = any(found.name == name and found.alive for found in ledger.hosts())
    else:
        heard = any(name.startswith(f"{socket.gethostname()}:") for name in ledger.parsers())
    return 0 if heard else 1


def main() -> None:
    console.run(worker)


if __name__ == "__main__":
    main()
