"""`tracefleet controller` and `tracefleet doctor`."""

import signal
from contextlib import ExitStack
from dataclasses import asdict

import click

from tracefleet_shared import console
from tracefleet_shared.errors import UnreachableError

_COLOURS = {"ok": "green", "warn": "yellow", "fail": "red", "unreachable": "red"}


@click.command()
@click.option(
    "--listen",
    is_flag=False,
    flag_value="127.0.0.1:8787",
    metavar="[HOST:PORT]",
    help="Serve the dashboard and /metrics; on 127.0.0.1:8787 unless told. It has no login.",
)
@click.option(
    "--keep", type=console.Duration(), default="7d", help="How long finished batches stay in Redis."
)
@click.option("--create-bucket", is_flag=True, help="Make the store's bucket if it is missing.")
@click.option(
    "--webhook-url",
    envvar="TRACEFLEET_WEBHOOK_URL",
    metavar="URL",
    help="Post finished batches and new changes here (TRACEFLEET_WEBHOOK_URL).",
)
@click.option(
    "--webhook-events",
    envvar="TRACEFLEET_WEBHOOK_EVENTS",
    type=click.Choice(["batch", "change", "all"]),
    default="all",
    help="Post only one kind (TRACEFLEET_WEBHOOK_EVENTS).",
)
@console.redis_option
@console.store_option
def controller(
    listen: str | None,
    keep: float,
    create_bucket: bool,
    webhook_url: str | None,
    webhook_events: str,
    redis_url: str | None,
    store_url: str | None,
) -> None:
    """Run the reconciler, and the dashboard when asked for."""
    from tracefleet.connections import Connections
    from tracefleet.service.announcer import Announcer
    from tracefleet.service.reconciler import Reconciler
    from tracefleet.service.webhook import Webhook
    from tracefleet_shared import logs
    from tracefleet_shared.settings import Settings

    logs.set_up("controller")
    webhook = Webhook(webhook_url) if webhook_url else None
    connections = Connections(Settings.find(redis_url=redis_url, store_url=store_url))
    connections.check(create_bucket=create_bucket)
    reconciler, stop = Reconciler(connections, keep), console.stop_on(signal.SIGINT, signal.SIGTERM)
    errands = Announcer(connections, webhook, webhook_events).steps if webhook else {}
    with ExitStack() as stack:
        if listen is not None:
            from tracefleet.service.metrics import LabMetrics
            from tracefleet.web.server import serving

            metrics = LabMetrics(connections, reconciler)
            stack.enter_context(serving(connections, listen, metrics.text))
        logs.info("ready", listen=listen, webhook=webhook and webhook.host)
        reconciler.run(stop, errands)


@click.command()
@console.json_option
@console.redis_option
@console.store_option
def doctor(as_json: bool, redis_url: str | None, store_url: str | None) -> int:
    """Check that Redis, the store and the hosts are fit to be trusted."""
    from tracefleet.cli.tables.plain import print_table
    from tracefleet.connections import Connections
    from tracefleet.service.doctor import examine
    from tracefleet_shared.settings import Settings

    checks = examine(Connections(Settings.find(redis_url=redis_url, store_url=store_url)))
    if as_json:
        console.say_json([asdict(check) for check in checks])
    else:
        rows = ((check.name, check.status, check.detail) for check in checks)
        print_table(("check", "status", "detail"), rows, colours=_COLOURS)
    if unreachable := [check.detail for check in checks if check.status == "unreachable"]:
        raise UnreachableError("\n".join(unreachable))
    return 1 if any(check.status == "fail" for check in checks) else 0


COMMANDS = [controller, doctor]
