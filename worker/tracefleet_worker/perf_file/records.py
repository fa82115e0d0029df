"""Finds the records in perf's data stream, a batch at a time.

Each record gives the place of the next, which is a slow walk in Python. So NumPy picks out every
word that looks like a header and tests whether each leads to the one after it. The walk then
leaps over whole chains, and steps singly only where one breaks. It visits the true records and no
others, whatever a sample's data looks like.
"""

import struct
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracefleet_shared.stored import DamagedError

Numbers = NDArray[Any]

# A batch and its arrays should fit the CPU's cache.
BATCH_BYTES = 1 << 18
TYPE_LIMIT = 128
TRACING_DATA, AUXTRACE = 66, 71

# These are followed by data that their header's size leaves out.
_TRAILERS = {TRACING_DATA: "I", AUXTRACE: "Q"}
_FEW_BREAKS = 64


@dataclass(frozen=True)
class Batch:
    data: bytes
    order: str
    # Where each record starts.
    offsets: Numbers

    def field(self, offsets: Numbers, kind: str) -> Numbers:
        """The number of NumPy type `kind` at each of these byte offsets."""
        dtype = np.dtype(self.order + kind)
        if not int(np.bitwise_or.reduce(offsets)) % dtype.itemsize:
            numbers = np.frombuffer(self.data, dtype, len(self.data) // dtype.itemsize)
            return numbers.take(offsets >> dtype.itemsize.bit_length() - 1)
        shape = len(self.data) - dtype.itemsize + 1
        unaligned: Numbers = np.ndarray(shape, dtype, self.data, strides=(1,))
        return unaligned[offsets]

    def words(self, offsets: Numbers, count: int) -> Numbers:
        """A row of `count` 64-bit numbers from each of these byte offsets."""
        shape = len(self.data) - 8 * count + 1
        rows: Numbers = np.ndarray(shape, f"V{8 * count}", self.data, strides=(1,))
        return rows[offsets].view(self.order + "u8").reshape(-1, count)

    def numbers(self, offsets: Numbers, at: int) -> Numbers:
        """The 64-bit number `at` bytes into each of these records."""
        if (self.sizes(offsets) < at + 8).any():
            raise DamagedError("a record is too short for its type")
        return self.field(offsets + at, "u8")

    def sizes(self, offsets: Numbers) -> Numbers:
        return self.field(offsets + 6, "u2")

    def body(self, offset: int) -> bytes:
        (size,) = struct.unpack_from(self.order + "H", self.data, offset + 6)
        return self.data[offset + 8 : offset + size]


class RecordStream:
    """Takes the stream in pieces of any size, and hands batches of whole records to `receive`."""

    def __init__(self, order: str, receive: Callable[[Batch], object]) -> None:
        self._order, self._receive = order, receive
        self._header = struct.Struct(order + "IHH")
        self._pieces: list[bytes] = []
        self._held = self._to_skip = self._position = 0

    def feed(self, piece: bytes) -> None:
        skipped = min(self._to_skip, len(piece))
        self._to_skip -= skipped
        if skipped < len(piece):
            self._pieces.append(piece[skipped:])
            self._held += len(piece) - skipped
        if self._held >= BATCH_BYTES:
            self._drain()

    def finish(self) -> bool:
        """Whether the stream ended where a record did."""
        self._drain()
        return not (self._held or self._to_skip)

    def _drain(self) -> None:
        if not self._held:
            return
        data = b"".join(self._pieces)
        self._pieces, self._held = [], 0
        offsets, end, damage = self._walk(data)
        if len(offsets):
            self._receive(Batch(data, self._order, offsets))
        self._position += end
        if damage:
            raise DamagedError(f"{self._position:,} bytes into its data, {damage}")
        self._pieces = [data[end:]]
        self._held, self._to_skip = max(0, len(data) - end), max(0, end - len(data))

    def _walk(self, data: bytes) -> tuple[Numbers, int, str | None]:
        starts, ends, breaks = _chains(data, self._order)
        # As memory views, their items are plain ints.
        start_at, end_at, break_at = starts.data, ends.data, breaks.data
        taken = np.zeros(len(starts), bool)
        singles, at, damage = [], 0, None
        while at + 8 <= len(data):
            first = bisect_left(start_at, at)
            if first < len(starts) and start_at[first] == at:
                last = break_at[bisect_left(break_at, first)]
                taken[first : last + 1] = True
                at = end_at[last]
                continue
            kind, _, size = self._header.unpack_from(data, at)
            if not 0 < kind < TYPE_LIMIT or size < 8 + struct.calcsize(_TRAILERS.get(kind, "")):
                damage = f"a record has type {kind} and size {size}"
                break
            if at + size > len(data):
                break
            singles.append(at)
            if kind in _TRAILERS:
                size += struct.unpack_from(self._order + _TRAILERS[kind], data, at + 8)[0]
            at += size
        offsets = starts[taken]
        return (
            np.sort(np.append(offsets, singles), kind="stable") if singles else offsets,
            at,
            damage,
        )


def _chains(data: bytes, order: str) -> tuple[Numbers, Numbers, Numbers]:
    """The start and end of every possible record, and the index of each chain's last."""
    words = np.frombuffer(data, "<u8", len(data) // 8)

    def mask(kind: int, size: int) -> int:
        return int.from_bytes(struct.pack(order + "IHH", kind, 0, size), "little")

    plausible = (words & mask((1 << 32) - TYPE_LIMIT, 7)) == 0
    plausible &= (words & mask(0, 0xFFFF)) != 0
    starts = np.flatnonzero(plausible)
    headers = words.take(starts)
    kinds = headers.view(order + "u4")[::2]
    ends = starts + (headers.view(order + "u2")[3::4] >> 3)
    plain = (ends <= len(words)) & (kinds != 0) & (kinds != AUXTRACE) & (kinds != TRACING_DATA)
    starts, ends = starts[plain], ends[plain]
    for _ in range(3):
        if np.count_nonzero(ends[:-1] != starts[1:]) <= _FEW_BREAKS:
            break
        # Drop candidates that no other leads to. If one is a true record, the walk still finds it.
        reached = np.zeros(len(words) + 1, bool)
        reached[ends] = True
        starts, ends = starts[kept := reached[starts]], ends[kept]
    breaks = np.append(np.flatnonzero(ends[:-1] != starts[1:]), len(starts) - 1)
    return starts << 3, ends << 3, breaks
