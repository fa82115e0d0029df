"""Names offsets in programs, libraries and the vdso, from their own symbols or a debug file's."""

import io
import lzma
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

from tracefleet_shared.evidence.symbol_file import Gap
from tracefleet_worker.host.symbols import plt
from tracefleet_worker.host.symbols.access import NoNamesError, fingerprint, open_as
from tracefleet_worker.host.symbols.cache import Cache
from tracefleet_worker.host.symbols.elf import DYNSYM, SYMTAB, Elf, same_build
from tracefleet_worker.host.symbols.request import Request
from tracefleet_worker.host.symbols.table import Table
from tracefleet_worker.perf_file.mappings import Module

# The name of each offset that has one, and why others may have none.
Named = tuple[dict[int, bytes | None], Gap | None]

# A file's times come from a clock that may be a tick behind.
TICK_NS = 10_000_000
_CHECKSUM_LIMIT = 2 << 30
_EMBEDDED_LIMIT = 64 << 20


class Binaries:
    def __init__(self, request: Request, cache: Cache) -> None:
        self._request, self._cache = request, cache

    def name_file(self, module: Module, offsets: list[int], started_wall_ns: int) -> Named:
        path = Path(module.path.removesuffix(" (deleted)"))
        with open_as(self._request.rights, path) as file:
            before = fingerprint(file)
            elf = Elf(file)
            _check_is_what_ran(module, elf, started_wall_ns)
            named = self._name(elf, path, before, offsets)
            if fingerprint(file) != before:
                raise NoNamesError(Gap.CHANGED)
        return named

    def name_vdso(self, module: Module, offsets: list[int]) -> Named:
        """The vdso is no file, but every 64-bit process has the same one."""
        found = re.search(rb"(?m)^(\w+)-(\w+) .* \[vdso\]$", Path("/proc/self/maps").read_bytes())
        if not found:
            raise NoNamesError(Gap.MISSING)
        start, end = int(found[1], 16), int(found[2], 16)
        with Path("/proc/self/mem").open("rb", buffering=0) as memory:
            image = os.pread(memory.fileno(), end - start, start)
        elf = Elf(io.BytesIO(image))
        if module.build_id and not same_build(module.build_id, elf.build_id()):
            raise NoNamesError(Gap.CHANGED)
        return self._name(elf, None, zlib.crc32(image), offsets)

    def _name(self, elf: Elf, path: Path | None, source: object, offsets: list[int]) -> Named:
        with ExitStack() as opened:
            full = elf if elf.of_kind(SYMTAB) else self._debug_file(elf, path, opened)
            sources = source, full and full is not elf and fingerprint(full.file)
            table = self._cache.table(elf.build_id(), sources, lambda: _read_table(elf, full))
        addresses = elf.addresses(offsets)
        names = dict(zip(addresses, table.look_up(list(addresses.values())), strict=True))
        return names, None if full else Gap.STRIPPED

    def _debug_file(self, elf: Elf, path: Path | None, opened: ExitStack) -> Elf | None:
        for candidate in self._debug_paths(elf, path):
            with suppress(NoNamesError):
                file = opened.enter_context(open_as(self._request.rights, candidate, follow=True))
                if (debug := Elf(file)).of_kind(SYMTAB) and _belongs_to(elf, debug):
                    return debug
        return None

    def _debug_paths(self, elf: Elf, path: Path | None) -> Iterator[Path]:
        """Where GDB looks: by build id, and then by the name in .gnu_debuglink."""
        folders = self._request.debug_dirs
        if build_id := elf.build_id():
            by_id = Path(".build-id", build_id[:2], f"{build_id[2:]}.debug")
            yield from (folder / by_id for folder in folders)
            if not path:
                yield Path("/lib/modules", os.uname().release, "vdso") / by_id
        if path and (link := elf.debug_link()):
            mirrors = [Path(f"{folder}/{path.parent}") for folder in folders]
            yield from (
                place / link[0] for place in (path.parent, path.parent / ".debug", *mirrors)
            )


def _check_is_what_ran(module: Module, elf: Elf, started_wall_ns: int) -> None:
    if module.build_id:
        if not same_build(module.build_id, elf.build_id()):
            raise NoNamesError(Gap.CHANGED)
        return
    # The device is not compared, since overlayfs and btrfs give stat another one than perf.
    status = os.fstat(elf.file.fileno())
    if module.path.endswith(" (deleted)") or module.inode not in (0, status.st_ino):
        raise NoNamesError(Gap.CHANGED)
    # A new build often gets the inode of the file that it replaces.
    if status.st_ctime_ns > started_wall_ns - TICK_NS:
        raise NoNamesError(Gap.UNVERIFIED)


def _belongs_to(elf: Elf, debug: Elf) -> bool:
    ours, theirs = elf.named(b".text"), debug.named(b".text")
    if ours and theirs and (ours.address, ours.size) != (theirs.address, theirs.size):
        return False
    if build_id := elf.build_id():
        return build_id == debug.build_id()
    if not (link := elf.debug_link()) or debug.file.seek(0, os.SEEK_END) > _CHECKSUM_LIMIT:
        return False
    checksum = debug.file.seek(0)
    while chunk := debug.file.read(1 << 20):
        checksum = zlib.crc32(chunk, checksum)
    return checksum == link[1]


def _read_table(elf: Elf, full: Elf | None) -> Table:
    table = (full.symbols(SYMTAB) if full else _embedded(elf)) + elf.symbols(DYNSYM)
    return table + plt.stubs(elf, table)


def _embedded(elf: Elf) -> Table:
    """The symbols that Fedora and its kin keep, compressed, in a stripped file."""
    if section := elf.named(b".gnu_debugdata"):
        with suppress(lzma.LZMAError, NoNamesError):
            unpacker = lzma.LZMADecompressor(memlimit=4 * _EMBEDDED_LIMIT)
            image = unpacker.decompress(elf.content(section, _EMBEDDED_LIMIT), _EMBEDDED_LIMIT)
            return Elf(io.BytesIO(image)).symbols(SYMTAB)
    return Table.of([])
