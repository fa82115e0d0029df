"""`tracefleet-worker`."""

import os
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
    from tracefleet_worker.host.agent.outbox import Outbox
    from tracefleet_worker.host.engine.environment import workload_user
    from tracefleet_worker.host.engine.guardian import guard
    from tracefleet_worker.host.engine.host import Host
    from tracefleet_worker.host.engine.state import State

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
@console.redis_option
@console.store_option
def parser(
    concurrency: int, lease_lock: Path | None, redis_url: str | None, store_url: str | None
) -> None:
    """Judge the lab's bundles and write their verdicts to the store."""
    from tracefleet_shared import logs
    from tracefleet_shared.settings import Settings
    from tracefleet_worker.parser.pool import Pool
    from tracefleet_worker.window import Window

    settings = Settings.find(redis_url=redis_url, store_url=store_url)
    if lease_lock and not lease_lock.parent.is_dir():
        raise InputError(f"--lease-lock: {lease_lock.parent} is not a folder")
    logs.set_up("parser")
    window = Window(lease_lock) if lease_lock else None
    Pool(settings.need_redis(), settings.need_store(), window).serve(concurrency)


def main() -> None:
    console.run(worker)


if __name__ == "__main__":
    main()
