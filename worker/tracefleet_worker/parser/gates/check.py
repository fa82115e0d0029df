"""What a gate finds, before it is given its name."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from tracefleet_worker.parser.wording import listed


class Check(NamedTuple):
    status: Literal["pass", "fail", "not_applicable"]
    detail: str


def not_applicable(why: str) -> Check:
    return Check("not_applicable", why)


def decided(faults: Iterable[str], otherwise: str) -> Check:
    """A failure that names the faults, or a pass that states its evidence."""
    found = list(faults)
    return Check("fail", listed(found)) if found else Check("pass", otherwise)
