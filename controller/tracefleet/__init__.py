"""The operator's side of a lab. `Lab` and the errors are the Python API; the rest may change."""

import sys
from typing import TYPE_CHECKING

from tracefleet.moved import MovedModules
from tracefleet_shared import __version__
from tracefleet_shared.errors import InputError, TracefleetError, UnreachableError

if TYPE_CHECKING:
    from tracefleet.lab import Lab

__all__ = ["InputError", "Lab", "TracefleetError", "UnreachableError", "__version__"]

sys.meta_path.append(MovedModules())


def __getattr__(name: str) -> object:
    # On demand, so that `tracefleet --help` loads neither pydantic nor redis.
    if name == "Lab":
        from tracefleet.lab import Lab

        return Lab
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
