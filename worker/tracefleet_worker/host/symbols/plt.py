"""Names the stubs through which x86-64 code calls other libraries. They have no symbols."""

import re
import struct
from collections.abc import Iterator
from itertools import islice

from tracefleet_shared.evidence.symbol_file import NAME_LIMIT
from tracefleet_worker.host.symbols.elf import DYNSYM, Elf
from tracefleet_worker.host.symbols.table import Table

_X86_64, _RESOLVED_AT_LOAD = 62, 37
_STUB_LIMIT = 1 << 16
# An optional endbr64 and bnd, then a jump through the slot at this distance.
_JUMP = re.compile(rb"(?:\xf3\x0f\x1e\xfa)?\xf2?\xff\x25(....)", re.DOTALL)


def stubs(elf: Elf, functions: Table) -> Table:
    """A symbol `NAME@plt` for each stub."""
    relocations, dynamic = elf.named(b".rela.plt"), elf.of_kind(DYNSYM)
    if (elf.machine, elf.wide, elf.order) != (_X86_64, True, "<") or not (relocations and dynamic):
        return Table.of([])
    places = dict(islice(_slots(elf), _STUB_LIMIT))
    entries, names = elf.entries(dynamic)["name"], elf.content(elf.linked(dynamic))
    data = elf.content(relocations)[: 24 * _STUB_LIMIT]
    targets: dict[int, bytes | None] = {}
    resolvers = {}
    for slot, kind, index, addend in struct.iter_unpack("<QIIQ", data[: len(data) // 24 * 24]):
        if kind == _RESOLVED_AT_LOAD:
            resolvers[slot] = addend
        elif index < len(entries):
            at = int(entries[index])
            targets[slot] = names[at : at + NAME_LIMIT].partition(b"\0")[0]
    targets.update(zip(resolvers, functions.look_up(list(resolvers.values())), strict=True))
    return Table.of(
        (*place, name + b"@plt") for slot, place in places.items() if (name := targets.get(slot))
    )


def _slots(elf: Elf) -> Iterator[tuple[int, tuple[int, int]]]:
    """For each stub, the slot that it jumps through, and its own start and end."""
    for section in filter(None, map(elf.named, (b".plt", b".plt.sec"))):
        code = elf.content(section)[: 16 * _STUB_LIMIT]
        for at in range(0, len(code), 16):
            start = section.address + at
            if (jump := _JUMP.match(code, at)) and start + 16 < 1 << 64:
                distance = int.from_bytes(jump[1], "little", signed=True)
                yield section.address + jump.end() + distance, (start, start + 16)
