"""What a gate returns: a status, and the detail that explains it."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from tracefleet_shared.text import listed


class Check(NamedTuple):
    status: Literal["pass", "fail", "not_applicable"]
    detail: str


def not_applicable(why: str) -> Check:
    return Check("not_applicable", why)


def decided(faults: Iterable[str], otherwise: str) -> Check:
    """Fail and list the faults, or if there are none, pass with `otherwise` as the detail."""
    found = list(faults)
    return Check("fail", listed(found)) if found else Check("pass", otherwise)
