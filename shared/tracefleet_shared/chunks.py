"""Data as a stream of chunks: memory stays flat, and the producer can pause between two."""

import io
import tarfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

CHUNK = 1 << 20
TAR_END = bytes(2 * tarfile.BLOCKSIZE)


def file_chunks(path: Path) -> Iterator[bytes]:
    with path.open("rb", buffering=0) as file:
        while chunk := file.read(CHUNK):
            yield chunk


def tar_member(header: tarfile.TarInfo, source: Path) -> Iterator[bytes]:
    """One member of a tar archive; `tarfile` itself can only push a whole file at once."""
    yield header.tobuf(tarfile.GNU_FORMAT, "utf-8", "surrogateescape")
    if header.isreg():
        size = 0
        for chunk in file_chunks(source):
            size += len(chunk)
            yield chunk
        if size != header.size:
            raise OSError(0, "it changed while it was read", str(source))
        yield bytes(-size % tarfile.BLOCKSIZE)


class ChunkReader(io.RawIOBase):
    """A readable file over an iterable of chunks."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks = iter(chunks)
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        while not self._rest:
            if (chunk := next(self._chunks, None)) is None:
                return 0
            self._rest = memoryview(chunk)
        target = memoryview(buffer)
        size = min(len(target), len(self._rest))
        target[:size], self._rest = self._rest[:size], self._rest[size:]
        return size
