"""Reads perf.data's records in file order, unpacking the compressed ones."""

import struct
from collections.abc import Callable
from contextlib import suppress
from typing import BinaryIO

import numpy as np
import zstandard

from tracefleet_shared.stored import DamagedError
from tracefleet_worker.perf_file.header import EVENT_DESC, Header
from tracefleet_worker.perf_file.records import BATCH_BYTES, Batch, Numbers, RecordStream

SAMPLE, ATTR, FEATURE, COMPRESSED, COMPRESSED2 = 9, 64, 80, 81, 83

EXPANSION_LIMIT = 1000
_FREE_EXPANSION = 64 << 20
_WINDOW_LIMIT = 128 << 20
# zstd can turn 4 bytes into 128 KiB, so this much becomes 16 MiB at the most.
_SLICE = 512

# Takes a batch and its records' types.
Receiver = Callable[[Batch, Numbers], None]


def read_data(file: BinaryIO, header: Header, receive: Receiver) -> bool:
    """Hand every record to `receive`. Return False if the data ends in the middle of one.

    `header` learns what a pipe declares on the way, so it serves for one reading only.
    """
    try:
        return _Reader(header, receive).read(file)
    except struct.error as error:
        raise DamagedError("a record is too short for its type") from error
    except zstandard.ZstdError as error:
        raise DamagedError(f"its compressed data is damaged ({error})") from error


class _Reader:
    def __init__(self, header: Header, receive: Receiver) -> None:
        self._header, self._receive = header, receive
        self._zstd = zstandard.ZstdDecompressor(max_window_size=_WINDOW_LIMIT).decompressobj(
            read_across_frames=True
        )
        self._allowance = _FREE_EXPANSION

    def read(self, file: BinaryIO) -> bool:
        # Compressed records are pieces of one zstd stream, and records straddle the pieces.
        inner = RecordStream(self._header.order, self._take)
        outer = RecordStream(self._header.order, lambda batch: self._take_outer(batch, inner))
        file.seek(self._header.data_start)
        left = 1 << 64 if self._header.data_size is None else self._header.data_size
        try:
            while piece := file.read(min(BATCH_BYTES, left)):
                left -= len(piece)
                outer.feed(piece)
            whole = outer.finish()
        except (DamagedError, zstandard.ZstdError):
            # What was unpacked before the damage still counts.
            with suppress(DamagedError, struct.error):
                inner.finish()
            raise
        return inner.finish() and whole

    def _take_outer(self, batch: Batch, inner: RecordStream) -> None:
        kinds = self._take(batch)
        for index in np.flatnonzero((kinds == COMPRESSED) | (kinds == COMPRESSED2)).tolist():
            data = batch.body(int(batch.offsets[index]))
            if kinds[index] == COMPRESSED2:
                (size,) = struct.unpack_from(batch.order + "Q", data)
                if size > len(data) - 8:
                    raise DamagedError("a compressed record is shorter than it says")
                data = data[8 : 8 + size]
            self._expand(data, inner)

    def _expand(self, data: bytes, inner: RecordStream) -> None:
        self._allowance += EXPANSION_LIMIT * len(data)
        for start in range(0, len(data), _SLICE):
            plain = self._zstd.decompress(data[start : start + _SLICE])
            self._allowance -= len(plain)
            if self._allowance < 0:
                raise DamagedError(f"it expands to more than {EXPANSION_LIMIT:,} times its size")
            for at in range(0, len(plain), BATCH_BYTES):
                inner.feed(plain[at : at + BATCH_BYTES])

    def _take(self, batch: Batch) -> Numbers:
        """Pass a batch on, and return its records' types."""
        kinds = batch.field(batch.offsets, "u4")
        is_perfs_own = kinds >= ATTR
        offsets, own = batch.offsets[is_perfs_own], kinds[is_perfs_own]
        for offset in offsets[own == ATTR].tolist():
            self._header.add_piped_event(batch.body(offset))
        features = offsets[own == FEATURE]
        for offset in features[batch.numbers(features, 8) == EVENT_DESC][:1].tolist():
            self._header.name_events(batch.body(offset)[8:])
        self._receive(batch, kinds)
        return kinds
