"""Names code that was made at run time, from its runtime's /tmp/perf-PID.map."""

import os
import re
from bisect import bisect_left
from contextlib import suppress
from typing import BinaryIO

from tracefleet_shared.evidence.symbol_file import NAME_LIMIT, Gap
from tracefleet_worker.host.symbols.access import NoNamesError, open_as
from tracefleet_worker.host.symbols.binaries import TICK_NS, Named
from tracefleet_worker.host.symbols.request import PERF_MAPS, Before, Rights, tail_digest

_SIZE_LIMIT = 256 << 20
# A line with no end was cut short, and its name may be too.
_LINE = re.compile(rb"(?m)^(?:0x)?([0-9a-fA-F]{1,16}) +(?:0x)?([0-9a-fA-F]{1,16}) ([^\n]+)\n")
# Of addresses in lines, summed over the lines.
_WORK_LIMIT = 10_000_000
# The marks of V8's tiers: the same function, compiled again.
_TIER = re.compile(rb"^(\w+:)[~^+*]")


def name_jit(pid: int, addresses: list[int], before: Before, rights: Rights | None) -> Named:
    """`addresses` are sorted."""
    path = PERF_MAPS / f"perf-{pid}.map"
    with open_as(rights, path) as file:
        status = os.fstat(file.fileno())
        # Anyone can put a file in /tmp.
        if status.st_uid not in (0, rights.uid if rights else os.geteuid()):
            raise NoNamesError(Gap.FORBIDDEN)
        start = _own_part(file, pid, before, before.perf_maps.get(path.name))
        if status.st_size - start > _SIZE_LIMIT:
            raise NoNamesError(Gap.LIMIT)
        file.seek(start)
        return _match(file.read(status.st_size - start), addresses), None


def _own_part(file: BinaryIO, pid: int, before: Before, old: tuple[int, str] | None) -> int:
    """Where this process's lines start. A map outlives its process, and some runtimes append."""
    import psutil  # Few runs have a map, and every run would pay for the import.

    status = os.fstat(file.fileno())
    with suppress(psutil.Error):
        # A process from before the run that still lives has had its pid all along.
        if psutil.Process(pid).create_time() * 1e9 < min(before.wall_ns, status.st_mtime_ns):
            return 0
    if status.st_mtime_ns < before.wall_ns - TICK_NS:
        raise NoNamesError(Gap.STALE)
    if not old or tail_digest(file.fileno(), old[0]) != old[1]:
        return 0
    if status.st_size == old[0]:
        raise NoNamesError(Gap.STALE)
    return old[0]


def _match(text: bytes, addresses: list[int]) -> dict[int, bytes | None]:
    """A map has no times, so an address that held two functions in turn gets no name."""
    names: dict[int, bytes | None] = {}
    work = 0
    for line in _LINE.finditer(text):
        start = int(line[1], 16)
        first = bisect_left(addresses, start)
        after = bisect_left(addresses, start + int(line[2], 16), first)
        if (work := work + after - first) > _WORK_LIMIT:
            raise NoNamesError(Gap.LIMIT)
        name = line[3][:NAME_LIMIT].rstrip(b"\r") if first < after else b""
        for address in addresses[first:after]:
            earlier = names.setdefault(address, name)
            if earlier and earlier != name:
                same = _TIER.sub(rb"\1", earlier) == _TIER.sub(rb"\1", name)
                names[address] = name if same else None
    return names
