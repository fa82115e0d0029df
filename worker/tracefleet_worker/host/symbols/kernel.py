"""Names addresses in the kernel and its modules, from /proc/kallsyms.

It is read with the engine's rights. Only names leave here, for addresses that the trace holds.
"""

import re
from contextlib import suppress
from pathlib import Path

import numpy as np

from tracefleet_shared.evidence.symbol_file import Gap
from tracefleet_worker.host.symbols.access import NoNamesError
from tracefleet_worker.host.symbols.binaries import Named
from tracefleet_worker.host.symbols.cache import Cache
from tracefleet_worker.host.symbols.elf import build_id_in, same_build
from tracefleet_worker.host.symbols.request import Before, kernel_modules
from tracefleet_worker.host.symbols.table import ROW, Table
from tracefleet_worker.perf_file.mappings import Module

_PAGE = 4096
_END_MARK = rb" _e(?:init)?text\n"
_DIGITS = np.array([max(b"0123456789abcdef".find(byte), 0) for byte in range(256)], np.uint8)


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
    owners = {f"[{name}]".encode() for name, _, _ in loaded}
    table = cache.table(build_id, source, lambda: _read_table(root / "proc/kallsyms", owners))
    # Another module may have taken the place of one that was unloaded during the run.
    gone = [range(at, at + size) for _, at, size in set(before.kernel_modules) - set(loaded)]
    sure = [address for address in addresses if not any(address in place for place in gone)]
    return dict(zip(sure, table.look_up(sure), strict=True)), None


def _read_table(kallsyms: Path, owners: set[bytes]) -> Table:
    """Each line is `ADDRESS TYPE NAME`, then a tab and `[MODULE]` if it is not the kernel's own.

    `owners` leaves out BPF programs and trampolines, which come and go.
    """
    text = kallsyms.read_bytes()
    if (width := text.find(b" ")) < 0:
        raise NoNamesError(Gap.HIDDEN)
    letters = np.frombuffer(text, np.uint8)
    ends, tabs = np.flatnonzero(letters == ord("\n")), np.flatnonzero(letters == ord("\t"))
    lines = np.append(0, ends[:-1] + 1)
    rows = np.zeros(len(lines), ROW)
    for column in range(width):
        rows["start"] = rows["start"] << 4 | _DIGITS[letters[lines + column]]
    if not rows["start"].any():
        raise NoNamesError(Gap.HIDDEN)
    rows["name"] = lines + width + 3
    wanted = np.isin(letters[lines + width + 1], list(b"TtWw"))
    for mark in re.finditer(_END_MARK, text):
        wanted[np.searchsorted(ends, mark.start())] = False
    # 0 stands for the kernel itself, and -1 for an owner that is left out.
    numbers = {name: number for number, name in enumerate(owners, 1)}
    owner, in_modules = np.zeros(len(lines), int), np.searchsorted(ends, tabs)
    places = zip(tabs.tolist(), ends[in_modules].tolist(), strict=True)
    owner[in_modules] = [numbers.get(text[tab + 1 : end], -1) for tab, end in places]

    order = np.argsort(rows["start"], kind="stable")
    rows, owner, wanted = rows[order], owner[order], wanted[order]
    # There are no sizes, so a symbol ends at the next, and of aliases the last wins, as in perf.
    # An owner's last symbol ends with its page.
    rows["end"] = (rows["start"] | _PAGE - 1) + 1
    ours, following = rows["end"][:-1], rows["start"][1:]
    rows["end"][:-1] = np.where(owner[:-1] == owner[1:], following, np.minimum(ours, following))
    names = text.translate(bytes.maketrans(b"\t\n", b"\0\0"))
    return Table(rows[wanted & (owner >= 0) & (rows["start"] < rows["end"])], names)
