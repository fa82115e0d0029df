"""What all commands share: data on stdout, errors on stderr, and the exit statuses."""

import io
import json
import os
import signal
import sys
import threading
from collections.abc import Callable
from typing import Any, NoReturn

import click

from tracefleet_shared.errors import InputError, TracefleetError
from tracefleet_shared.text import printable

CONTEXT = {"help_option_names": ["-h", "--help"], "max_content_width": 100}

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
redis_option = click.option(
    "--redis-url",
    "--redis",
    "redis_url",
    metavar="URL",
    help="The lab's Redis (TRACEFLEET_REDIS_URL).",
)
store_option = click.option(
    "--store-url",
    "--store",
    "store_url",
    metavar="URL",
    help="The lab's store (TRACEFLEET_STORE_URL).",
)
set_option = click.option(
    "--set", "assignments", multiple=True, metavar="NAME=VALUE", help="Set a parameter."
)


class Duration(click.ParamType[float]):
    name = "duration"

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> float:
        from tracefleet_shared.spec.syntax.units import seconds

        try:
            return 0.0 if value == "0" else seconds(value)
        except ValueError as error:
            self.fail(str(error), param, ctx)


def say(text: str = "") -> None:
    """Print data."""
    click.echo(printable(text))


def note(text: str) -> None:
    """Print progress or a remark."""
    click.echo(printable(text), err=True)


def say_json(data: object) -> None:
    click.echo(json.dumps(data, indent=2, allow_nan=False))


def pairs(assignments: tuple[str, ...], flag: str) -> dict[str, str]:
    """The NAME=VALUE arguments of a repeated flag."""
    found = {}
    for assignment in assignments:
        name, equals, value = assignment.partition("=")
        if not equals or not name.strip():
            raise InputError(f"{flag} {assignment}: write it as NAME=VALUE")
        found[name.strip()] = value
    return found


def stop_on(*numbers: signal.Signals) -> threading.Event:
    """An event that any of these signals sets."""
    stop = threading.Event()
    for number in numbers:
        # From a thread: Event.set would deadlock in a handler that interrupts Event.wait.
        signal.signal(number, lambda *_: threading.Thread(target=stop.set).start())
    return stop


def exit_status(action: Callable[[], object]) -> int:
    """Call `action`, report what went wrong in a line, and give the status to exit with."""
    try:
        status = action()
    except TracefleetError as error:
        note(f"error: {error}")
        return error.exit_status
    except click.ClickException as error:
        error.show()
        return error.exit_code
    except (click.Abort, KeyboardInterrupt):
        return 128 + signal.SIGINT
    except BrokenPipeError:
        # Python flushes stdout once more on its way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except OSError as error:
        note(f"error: {error.filename}: {error.strerror}" if error.filename else f"error: {error}")
        return InputError.exit_status
    return status if isinstance(status, int) else 0


def run(command: click.Command) -> NoReturn:
    """The entry point of every command; a command returns its exit status, or None for 0."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A name that the locale cannot spell is no reason to lose the rest.
        sys.stdout.reconfigure(errors="backslashreplace")
    # Otherwise pydantic reads every installed package's metadata to look for plug-ins.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")
    sys.exit(exit_status(lambda: command.main(standalone_mode=False)))
