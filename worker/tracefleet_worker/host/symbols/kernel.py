"""Names addresses in the kernel and its modules, from /proc/kallsyms.

It is read with the engine's rights. Only names leave here, for addresses that the trace holds.
"""

from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from operator import itemgetter
from pathlib import Path

from tracefleet_shared.evidence.symbols import Gap
from tracefleet_worker.host.symbols.access import NoNamesError
from tracefleet_worker.host.symbols.binaries import Named
from tracefleet_worker.host.symbols.cache import Cache
from tracefleet_worker.host.symbols.elf import build_id_in, same_build
from tracefleet_worker.host.symbols.request import Before, kernel_modules
from tracefleet_worker.host.symbols.table import Table
from tracefleet_worker.perf_file.mappings import Module

_PAGE = 4096
_END_MARKS = (b"_etext", b"_einittext")


def name_kernel(
    module: Module, addresses: list[int], before: Before, cache: Cache, root: Path = Path("/")
) -> Named:
    build_id = ""
    with suppress(OSError):
        build_id = build_id_in((root / "sys/kernel/notes").read_bytes())
    if module.build_id and build_id and not same_build(module.build_id, build_id):
        raise NoNamesError(Gap.CHANGED)
    loaded = kernel_modules(root / "proc/modules")
    # Addresses move at each boot, and each time that a module is loaded.
    source = (root / "proc/sys/kernel/random/boot_id").read_bytes(), loaded
    owners = {b"", *(f"[{name}]".encode() for name, _, _ in loaded)}
    table = cache.table(build_id, source, lambda: _read_table(root / "proc/kallsyms", owners))
    # Another module may have taken the place of one that was unloaded during the run.
    gone = [range(at, at + size) for _, at, size in set(before.kernel_modules) - set(loaded)]
    sure = [address for address in addresses if not any(address in place for place in gone)]
    return dict(zip(sure, table.look_up(sure), strict=True)), None


def _read_table(kallsyms: Path, owners: set[bytes]) -> Table:
    rows = map(bytes.split, kallsyms.read_bytes().splitlines())
    symbols = sorted(((int(row[0], 16), row) for row in rows if len(row) > 2), key=itemgetter(0))
    if not symbols or not symbols[-1][0]:
        raise NoNamesError(Gap.HIDDEN)
    return Table.of(_functions(symbols, owners))


def _functions(
    symbols: list[tuple[int, list[bytes]]], owners: set[bytes]
) -> Iterator[tuple[int, int, bytes]]:
    """kallsyms has no sizes, so a symbol ends at the next. Of aliases the last wins, as in perf.

    `owners` leaves out BPF programs and trampolines, which come and go.
    """
    for (start, row), (end, following) in pairwise([*symbols, ((1 << 64) - 1, [b""] * 4)]):
        owner = row[3] if len(row) > 3 else b""
        if start < end and row[1] in b"TtWw" and owner in owners and row[2] not in _END_MARKS:
            is_last = row[3:] != following[3:]
            yield start, min(end, start + _PAGE - start % _PAGE) if is_last else end, row[2]
