"""Decoders by name. Each is imported when first wanted, since the binary ones bring NumPy."""

import pkgutil
from collections.abc import Callable
from pathlib import Path

from tracefleet_shared.errors import InputError
from tracefleet_shared.stored import DamagedError
from tracefleet_worker.parser.decoders.decoded import Counters, Trace

# None stands for a file that holds no data, such as a tool's own notes.
Decoder = Callable[[Path], Trace | Counters | None]

OPAQUE = "opaque"
PERF_STAT = "perf-stat"
ENTRY_POINTS = "tracefleet.decoders"
_BUILT_IN = {"packets": "packets", "perf-data": "perf_data.decoder", PERF_STAT: "perf_stat.decoder"}


def find_decoder(name: str) -> Decoder:
    """A built-in decoder or an installed plug-in. The name is untrusted, and is never imported."""
    if name in _BUILT_IN:
        decoder: Decoder = pkgutil.resolve_name(f"{__name__}.{_BUILT_IN[name]}:decode")
        return decoder
    from importlib.metadata import entry_points

    for entry_point in entry_points(group=ENTRY_POINTS, name=name):
        try:
            return _guarded(name, entry_point.load())
        except Exception as error:
            raise InputError(f"the decoder {name!r} cannot be loaded: {error!r}") from error
    raise InputError(
        f"this parser has no decoder {name!r}; install the plug-in that provides it and parse again"
    )


def _guarded(name: str, plug_in: Callable[[Path], object]) -> Decoder:
    def decode(path: Path) -> Trace | Counters | None:
        try:
            decoded = plug_in(path)
        except InputError:
            raise
        except (Exception, SystemExit) as error:
            raise DamagedError(f"the decoder {name!r} failed: {error!r}") from error
        if decoded is None or isinstance(decoded, Trace | Counters):
            return decoded
        raise DamagedError(f"the decoder {name!r} gave neither a Trace nor Counters")

    return decode
