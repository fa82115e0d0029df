"""Reads what `perf record` writes, to a file or to a pipe."""

import struct
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np
import zstandard

from tracefleet_shared.stored import DamagedError
from tracefleet_worker.parser.decoders.decoded import Trace
from tracefleet_worker.parser.decoders.perf_data.header import EVENT_DESC, Header, read_header
from tracefleet_worker.parser.decoders.perf_data.records import (
    AUXTRACE,
    BATCH_BYTES,
    TYPE_LIMIT,
    Batch,
    RecordStream,
)
from tracefleet_worker.parser.decoders.perf_data.samples import Samples
from tracefleet_worker.parser.decoders.tally import Numbers

LOST, THROTTLE, SAMPLE, LOST_SAMPLES = 2, 5, 9, 13
ATTR, FEATURE, COMPRESSED, COMPRESSED2 = 64, 80, 81, 83
# As `perf report --stats` calls them.
_KERNEL_TYPES = (
    "MMAP LOST COMM EXIT THROTTLE UNTHROTTLE FORK READ SAMPLE MMAP2 AUX ITRACE_START LOST_SAMPLES "
    "SWITCH SWITCH_CPU_WIDE NAMESPACES KSYMBOL BPF_EVENT CGROUP TEXT_POKE AUX_OUTPUT_HW_ID"
)
_TOOL_TYPES = (
    "ATTR EVENT_TYPE TRACING_DATA BUILD_ID FINISHED_ROUND ID_INDEX AUXTRACE_INFO AUXTRACE "
    "AUXTRACE_ERROR THREAD_MAP CPU_MAP STAT_CONFIG STAT STAT_ROUND EVENT_UPDATE TIME_CONV FEATURE "
    "COMPRESSED FINISHED_INIT COMPRESSED2"
)
_TYPES = dict(enumerate(_KERNEL_TYPES.split(), 1)) | dict(enumerate(_TOOL_TYPES.split(), ATTR))
# Dropped by the user's own BPF filter, and so not lost.
_FILTERED = 1 << 15

EXPANSION_LIMIT = 1000
_FREE_EXPANSION = 64 << 20
_WINDOW_LIMIT = 128 << 20
# zstd can turn 4 bytes into 128 KiB, so this much becomes 16 MiB at the most.
_SLICE = 512


def decode(path: Path) -> Trace:
    with path.open("rb") as file:
        return _Reader(read_header(file)).read(file)


class _Reader:
    def __init__(self, header: Header) -> None:
        self._header = header
        self._trace = Trace("perf-data", cut=header.cut)
        self._samples = Samples(header, self._trace)
        self._counts = np.zeros(TYPE_LIMIT, np.int64)
        self._lost_records = self._lost_samples = 0
        self._zstd = zstandard.ZstdDecompressor(max_window_size=_WINDOW_LIMIT).decompressobj(
            read_across_frames=True
        )
        self._allowance = _FREE_EXPANSION

    def read(self, file: BinaryIO) -> Trace:
        trace = self._trace
        try:
            self._read_data(file)
        except DamagedError as error:
            trace.damage = str(error)
        except struct.error:
            trace.damage = "a record is too short for its type"
        except zstandard.ZstdError as error:
            trace.damage = f"its compressed data is damaged ({error})"
        trace.channels = self._samples.finish()
        # perf closes a file with LOST_SAMPLES totals that overlap the kernel's LOST records.
        trace.lost = max(self._lost_records, self._lost_samples)
        trace.throttles = int(self._counts[THROTTLE])
        counts = enumerate(self._counts.tolist())
        trace.records = {_TYPES.get(kind, f"TYPE_{kind}"): n for kind, n in counts if n}
        return trace

    def _read_data(self, file: BinaryIO) -> None:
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
        if not (inner.finish() and whole):
            self._trace.cut = self._trace.cut or "it is cut short in the middle of a record"
        elif not self._header.events:
            self._trace.cut = self._trace.cut or "it is cut short before any event is declared"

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
        """Add a batch to the trace, and return its records' types."""
        kinds = batch.field(batch.offsets, "u4")
        is_sample = kinds == SAMPLE
        offsets, others = batch.offsets[~is_sample], kinds[~is_sample]
        self._counts += np.bincount(others, minlength=TYPE_LIMIT)
        self._counts[SAMPLE] += len(kinds) - len(others)
        for offset in offsets[others == ATTR].tolist():
            self._header.add_piped_event(batch.body(offset))
        features = offsets[others == FEATURE]
        for offset in features[_numbers(batch, features, 8) == EVENT_DESC][:1].tolist():
            self._header.name_events(batch.body(offset)[8:])
        self._count_losses(batch, offsets, others)
        if is_sample.any():
            self._samples.add(batch, batch.offsets[is_sample])
        return kinds

    def _count_losses(self, batch: Batch, offsets: Numbers, kinds: Numbers) -> None:
        totals = offsets[kinds == LOST_SAMPLES]
        totals = totals[batch.field(totals + 4, "u2") & _FILTERED == 0]
        self._lost_samples += sum(_numbers(batch, totals, 8).tolist())
        self._lost_records += sum(_numbers(batch, offsets[kinds == LOST], 16).tolist())
        self._trace.undecoded_bytes += sum(_numbers(batch, offsets[kinds == AUXTRACE], 8).tolist())


def _numbers(batch: Batch, offsets: Numbers, at: int) -> Numbers:
    """The 64-bit number `at` bytes into each of these records."""
    if (batch.sizes(offsets) < at + 8).any():
        raise DamagedError("a record is too short for its type")
    return batch.field(offsets + at, "u8")
