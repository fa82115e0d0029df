"""`tracefleet local`, and a temporary lab for other commands."""

import signal
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tracefleet_shared import console

if TYPE_CHECKING:
    from collections.abc import Iterator

    from tracefleet.lab import Lab
    from tracefleet.local import Running


def _remark_on_queue(running: "Running") -> None:
    if running.in_memory:
        console.note(
            "Neither redis-server nor valkey-server is on PATH: the queue is in memory only."
        )


def _unwind_on_signals() -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)


@contextmanager
def temporary_lab(hosts: int) -> "Iterator[Lab]":
    """A lab on this machine for one command. Its evidence stays in the local lab's store."""
    import tempfile

    from tracefleet import local
    from tracefleet.lab import Lab
    from tracefleet_shared.settings import local_home

    _unwind_on_signals()
    (home := local_home()).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="lab-", dir=home) as folder:
        recipe = local.Recipe(folder=Path(folder), store=home / "store", hosts=hosts)
        with local.attached(recipe) as (running, _):
            _remark_on_queue(running)
            with Lab(running.redis_url, running.store_url) as lab:
                yield lab


@click.group(name="local")
def local_lab() -> None:
    """Keep a lab running on this machine."""


@local_lab.command()
@click.option("--hosts", type=click.IntRange(1, 64), default=2, show_default=True)
@click.option("--listen", metavar="HOST:PORT", help="The dashboard's address.")
@click.option("--detach", "-d", is_flag=True, help="Leave it running; `local down` stops it.")
@console.json_option
def up(hosts: int, listen: str | None, detach: bool, as_json: bool) -> None:
    """Start hosts, a parser and a controller, which your other commands find with no settings."""
    from tracefleet import local
    from tracefleet_shared.settings import local_home, local_settings_path

    recipe = local.Recipe(
        folder=local_settings_path().parent,
        store=local_home() / "store",
        hosts=hosts,
        listen=listen,
        announce=True,
    )
    if detach:
        _describe(local.detached(recipe), recipe.folder, "`tracefleet local down`", as_json)
        return
    _unwind_on_signals()
    with suppress(KeyboardInterrupt), local.attached(recipe) as (running, supervisor):
        _describe(running, recipe.folder, "Ctrl-C", as_json)
        supervisor.wait()


def _describe(running: "Running", folder: Path, stopper: str, as_json: bool) -> None:
    from tracefleet_shared.settings import Settings, without_password

    _remark_on_queue(running)
    if Settings.find().redis_url != running.redis_url:
        console.note(
            "warning: your settings name another lab, which your commands will go on using"
        )
    redis = without_password(running.redis_url)
    if as_json:
        console.say_json(running.model_dump() | {"redis_url": redis, "logs": str(folder)})
    else:
        console.say(f"The local lab is ready; {stopper} stops it.")
        console.say(f"Dashboard: {running.dashboard}\nRedis:     {redis}")
        console.say(f"Store:     {running.store_url}\nLogs:      {folder}")


@local_lab.command()
def down() -> None:
    """Stop the local lab. Its store stays."""
    from tracefleet import local
    from tracefleet_shared.settings import local_settings_path

    stopped = local.stop(local_settings_path().parent)
    local_settings_path().unlink(missing_ok=True)
    console.note("The local lab has stopped." if stopped else "No local lab was running.")


COMMANDS = [local_lab]
