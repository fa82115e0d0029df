"""What the commands share."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import click

from tracefleet_shared import console


def with_lab(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds the lab's flags, and passes a `Lab` as the first argument."""

    @console.redis_option
    @console.store_option
    @click.option("--operator", metavar="NAME", help="Who is asking (TRACEFLEET_OPERATOR).")
    @wraps(command)
    def opened(
        redis_url: str | None, store_url: str | None, operator: str | None, **rest: Any
    ) -> Any:
        from tracefleet.lab import Lab

        with Lab(redis_url, store_url, operator=operator) as lab:
            return command(lab, **rest)

    return opened
