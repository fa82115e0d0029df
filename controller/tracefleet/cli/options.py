"""What the commands share."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import click

from tracefleet_shared import console

_KEYS = ("redis_url", "store_url", "operator")


def with_lab(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds the lab's flags, and passes a `Lab` as the first argument."""

    @console.redis_option
    @console.store_option
    @click.option("--operator", metavar="NAME", help="Who is asking (TRACEFLEET_OPERATOR).")
    @wraps(command)
    def opened(**options: Any) -> Any:
        from tracefleet.lab import Lab

        # They may also stand before a subcommand, as in `hosts --operator bo drain`.
        above = click.get_current_context().parent
        given: dict[str, Any] = {
            key: options.pop(key) or (above and above.params.get(key)) for key in _KEYS
        }
        with Lab(**given) as lab:
            return command(lab, **options)

    return opened
