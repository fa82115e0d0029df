"""A sealed run as one `tar.zst`. Whoever can write to the store can forge one, so none is trusted.

`tarfile` only decodes single headers here: left to read an archive, it takes a long name of any
size into memory, expands sparse files, and mistakes a damaged header for the end.
"""

import errno
import io
import os
import stat
import tarfile
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import zstandard

from tracefleet_shared.chunks import CHUNK, TAR_END, ChunkReader, tar_member
from tracefleet_shared.evidence.record import ANALYSIS
from tracefleet_shared.evidence.seal import FILE_LIMIT, SEAL, entries
from tracefleet_shared.stored import DamagedError, Document

SIZE_LIMIT = 256 << 30
# A run's files and its seal, with room for as many folders.
MEMBER_LIMIT = 2 * FILE_LIMIT + 1
DEPTH_LIMIT = 200

_HEADER_LIMIT = 16 << 10
_NAMES_LIMIT = 32 << 20
_PADDING_LIMIT = 1 << 20
_WINDOW_LIMIT = 128 << 20
# zstandard's reader ends quietly on a cut frame. A frame of ours is put after the input, and it
# comes out intact only if all before it was whole.
_SENTINEL = b"the end of the bundle"
_EXTENSIONS = (tarfile.GNUTYPE_LONGNAME, tarfile.XHDTYPE, tarfile.XGLTYPE)
_NAME_ERRORS = (errno.EEXIST, errno.ENOTDIR, errno.EISDIR, errno.ENAMETOOLONG, errno.EILSEQ)


class Commit(Document):
    """The marker that is stored after a bundle, to say that its upload is complete."""

    run: str
    host: str
    seal: str
    unpacked_bytes: int
    # The host's, of SHA256SUMS.
    signature: str | None = None


class Allowance:
    """What is left of a bundle's limits. The sealer, the packer and the unpacker all count by it.

    A file counts once, and so does each folder on the way to a file. The limits cannot rise,
    since parsers of every release must take what a host seals.
    """

    def __init__(self, size: int | None = None, members: int | None = None) -> None:
        self._size = SIZE_LIMIT if size is None else min(size, SIZE_LIMIT)
        self._most = MEMBER_LIMIT if members is None else min(members, MEMBER_LIMIT)
        self._bytes = self._members = self._names = 0

    def take(self, name: str, size: int) -> str | None:
        """Count a file or a folder. If it does not fit, count nothing and name the limit."""
        if len(_steps(name)) > DEPTH_LIMIT:
            return f"more than {DEPTH_LIMIT} levels"
        if self._bytes + size > self._size:
            return f"more than {self._size:,} bytes"
        if self._members >= self._most:
            return f"too many files and folders (over {self._most:,})"
        if self._names + len(name) > _NAMES_LIMIT:
            return f"too many characters in all paths together (over {_NAMES_LIMIT:,})"
        self._bytes += size
        self._members += 1
        self._names += len(name)
        return None


def _steps(name: str) -> list[str]:
    return [step for step in name.split("/") if step not in ("", ".")]


def _check_fits(files: list[tuple[str, os.stat_result]]) -> None:
    allowance, folders = Allowance(), {""}
    for name, status in files:
        limit, folder = allowance.take(name, status.st_size), name
        while not limit and (folder := folder.rpartition("/")[0]) not in folders:
            folders.add(folder)
            limit = allowance.take(folder, 0)
        if limit:
            raise DamagedError(f"no parser would unpack this run, as it has {limit}")


def _files(run: Path) -> list[tuple[str, os.stat_result]]:
    files = sorted(entries(run))
    if os.path.lexists(run / SEAL):
        files.insert(0, (SEAL, (run / SEAL).lstat()))
    # Anything but a regular file was added after sealing, and is never followed.
    return [(name, status) for name, status in files if stat.S_ISREG(status.st_mode)]


def unpacked_size(run: Path) -> int:
    return sum(status.st_size for _, status in _files(run))


def pack(run: Path) -> Iterator[bytes]:
    """Pack a run. A chunk, perhaps empty, comes for each MiB read, so the caller can pause.

    A run that is past the limits raises DamagedError at once.
    """
    _check_fits(files := _files(run))
    return _packed(run, files)


def _packed(run: Path, files: list[tuple[str, os.stat_result]]) -> Iterator[bytes]:
    compressor = zstandard.ZstdCompressor(level=1, write_checksum=True).compressobj()
    ready, taken = [], 0
    for name, status in files:
        header = tarfile.TarInfo(name)
        header.size, header.mtime = status.st_size, max(0, int(status.st_mtime))
        for piece in tar_member(header, run / name):
            ready.append(compressor.compress(piece))
            taken += len(piece)
            if taken >= CHUNK:
                yield b"".join(ready)
                ready, taken = [], 0
    yield b"".join([*ready, compressor.compress(TAR_END), compressor.flush()])


def unpack(chunks: Iterable[bytes], into: Path, limit: int) -> None:
    """Lay a bundle of at most `limit` bytes out in the new or empty folder `into`.

    After a DamagedError, the files that came before the damage are there.
    """
    into.mkdir(parents=True, exist_ok=True)
    source = io.BufferedReader(ChunkReader(chain(chunks, [zstandard.compress(_SENTINEL)])))
    decompressor = zstandard.ZstdDecompressor(max_window_size=_WINDOW_LIMIT)
    try:
        with decompressor.stream_reader(source, read_across_frames=True) as tar:
            _extract(tar, _Destination(into, limit))
    except (zstandard.ZstdError, tarfile.HeaderError) as error:
        raise DamagedError(f"the bundle is damaged or cut short: {error}") from error


def _extract(tar: BinaryIO, destination: "_Destination") -> None:
    while member := _next_member(tar):
        if member.isdir():
            destination.admit(member.name, 0)
        elif member.type in (tarfile.REGTYPE, tarfile.AREGTYPE):
            destination.write(member.name, member.size, _content(tar, member.size))
        else:
            raise _refusal(member.name, "is a link, a device or the like")
    rest = tar.read(_PADDING_LIMIT)
    if rest.lstrip(b"\0") != _SENTINEL or tar.read(1):
        raise DamagedError("the bundle is cut short, or has data after its end")


def _exactly(tar: BinaryIO, size: int) -> bytes:
    data = tar.read(size) if size else b""
    if len(data) < size:
        raise DamagedError("the bundle is cut short")
    return data


def _content(tar: BinaryIO, size: int) -> Iterator[bytes]:
    for start in range(0, size, CHUNK):
        yield _exactly(tar, min(CHUNK, size - start))
    _exactly(tar, -size % tarfile.BLOCKSIZE)


def _next_member(tar: BinaryIO) -> tarfile.TarInfo | None:
    extended: dict[bytes, bytes] = {}
    for _ in range(len(_EXTENSIONS) + 1):
        if not any(block := _exactly(tar, tarfile.BLOCKSIZE)):
            return None
        member = tarfile.TarInfo.frombuf(block, "utf-8", "surrogateescape")
        if member.type not in _EXTENSIONS:
            return _with(member, extended)
        if not 0 <= member.size <= _HEADER_LIMIT:
            break
        data = b"".join(_content(tar, member.size))
        if member.type == tarfile.GNUTYPE_LONGNAME:
            extended[b"path"] = data.rstrip(b"\0")
        elif member.type == tarfile.XHDTYPE:
            extended |= _pax_fields(data)
    raise DamagedError("the bundle has an oversized header")


def _pax_fields(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    while data:
        digits = data[:8].partition(b" ")[0]
        if not digits.isdigit() or not len(digits) + 2 < int(digits) <= len(data):
            raise DamagedError("the bundle has a damaged header")
        key, _, value = data[len(digits) + 1 : int(digits) - 1].partition(b"=")
        yield key, value
        data = data[int(digits) :]


def _with(member: tarfile.TarInfo, extended: dict[bytes, bytes]) -> tarfile.TarInfo:
    if b"path" in extended:
        member.name = os.fsdecode(extended[b"path"])
    size = extended.get(b"size", b"%d" % member.size)
    if not size.isdigit() or len(size) > 30 or any(b"sparse" in key for key in extended):
        raise _refusal(member.name, "is sparse or has no valid size")
    member.size = int(size)
    return member


def _refusal(name: str, fault: str) -> DamagedError:
    return DamagedError(f"the bundle's member {name[:200]!r} {fault}")


class _Destination:
    """The folder being filled, and what is left of each limit."""

    def __init__(self, root: Path, limit: int) -> None:
        self._root = root
        self._allowance = Allowance(limit)
        self._folders = {""}

    def admit(self, name: str, size: int) -> list[str]:
        """Count a member against the limits, and return the parts of its path."""
        steps = _steps(name)
        if name.startswith("/") or ".." in steps or "\0" in name:
            raise _refusal(name, "lies outside the run")
        if limit := self._allowance.take(name, size):
            raise DamagedError(f"the bundle unpacks to {limit}")
        return steps

    def write(self, name: str, size: int, content: Iterator[bytes]) -> None:
        steps = self.admit(name, size)
        if steps in ([], [ANALYSIS]):
            raise _refusal(name, "takes the place of a folder")
        if steps[0] == ANALYSIS:
            for _ in content:
                pass
            return
        try:
            self._make_folders(steps[:-1])
            file = self._root.joinpath(*steps).open("xb")
        except OSError as error:
            if error.errno not in _NAME_ERRORS:
                raise
            raise _refusal(name, f"repeats a name or cannot be one ({error.strerror})") from error
        with file:
            file.writelines(content)

    def _make_folders(self, steps: list[str]) -> None:
        if (folder := "/".join(steps)) not in self._folders:
            self._make_folders(steps[:-1])
            self.admit(folder, 0)
            (self._root / folder).mkdir()
            self._folders.add(folder)
