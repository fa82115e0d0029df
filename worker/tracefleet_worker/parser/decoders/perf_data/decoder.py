"""Reads what `perf record` writes, to a file or to a pipe."""

from pathlib import Path
from typing import BinaryIO

import numpy as np

from tracefleet_shared.stored import DamagedError
from tracefleet_worker.parser.decoders.decoded import Trace
from tracefleet_worker.parser.decoders.perf_data.samples import Samples
from tracefleet_worker.perf_file.data import ATTR, SAMPLE, read_data
from tracefleet_worker.perf_file.header import Header, read_header
from tracefleet_worker.perf_file.records import AUXTRACE, TYPE_LIMIT, Batch, Numbers

LOST, THROTTLE, LOST_SAMPLES = 2, 5, 13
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

    def read(self, file: BinaryIO) -> Trace:
        trace = self._trace
        try:
            if not read_data(file, self._header, self._take):
                trace.cut = trace.cut or "it is cut short in the middle of a record"
            elif not self._header.events:
                trace.cut = trace.cut or "it is cut short before any event is declared"
        except DamagedError as error:
            trace.damage = str(error)
        trace.channels = self._samples.finish()
        # perf closes a file with LOST_SAMPLES totals that overlap the kernel's LOST records.
        trace.lost = max(self._lost_records, self._lost_samples)
        trace.throttles = int(self._counts[THROTTLE])
        counts = enumerate(self._counts.tolist())
        trace.records = {_TYPES.get(kind, f"TYPE_{kind}"): n for kind, n in counts if n}
        return trace

    def _take(self, batch: Batch, kinds: Numbers) -> None:
        is_sample = kinds == SAMPLE
        offsets, others = batch.offsets[~is_sample], kinds[~is_sample]
        self._counts += np.bincount(others, minlength=TYPE_LIMIT)
        self._counts[SAMPLE] += len(kinds) - len(others)
        self._count_losses(batch, offsets, others)
        if is_sample.any():
            self._samples.add(batch, batch.offsets[is_sample])

    def _count_losses(self, batch: Batch, offsets: Numbers, kinds: Numbers) -> None:
        totals = offsets[kinds == LOST_SAMPLES]
        totals = totals[batch.field(totals + 4, "u2") & _FILTERED == 0]
        self._lost_samples += sum(batch.numbers(totals, 8).tolist())
        self._lost_records += sum(batch.numbers(offsets[kinds == LOST], 16).tolist())
        self._trace.undecoded_bytes += sum(batch.numbers(offsets[kinds == AUXTRACE], 8).tolist())
