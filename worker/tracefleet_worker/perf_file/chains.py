"""Counts a trace's samples by call chain, before any address is looked up."""

from collections.abc import Callable, Iterator

import numpy as np

from tracefleet_shared.stored import DamagedError
from tracefleet_worker.perf_file.data import SAMPLE
from tracefleet_worker.perf_file.events import EventIndex
from tracefleet_worker.perf_file.header import Event, Header
from tracefleet_worker.perf_file.records import Batch, Numbers
from tracefleet_worker.perf_file.timeline import MODE, Timeline

# A chain is packed as native 64-bit words: a head, the sampled address, then perf's call chain.
# The head is `state << STATE_SHIFT | event << EVENT_SHIFT | mode`. Each has [samples, weight].
Chains = dict[bytes, list[int]]
STATE_SHIFT, EVENT_SHIFT = 32, 8

# So that the periods of a batch add up within 64 bits.
PERIOD_LIMIT = 1 << 46
_HELD_BYTES = 16 << 20
_ENTRY_BYTES = 200
# One odd number for each word that a record can hold.
_MIXERS = np.cumprod(np.full(1 << 13, 0x9E3779B97F4A7C15, np.uint64))
_TIME_ENABLED, _TIME_RUNNING, _ID, _GROUP, _LOST = 1, 2, 4, 8, 16


class ChainCounter:
    """Hands its counts to `receive` whenever they grow large, and at `flush`."""

    def __init__(
        self,
        header: Header,
        timeline: Timeline,
        receive: Callable[[Chains], None],
        launcher: int | None,
    ) -> None:
        self._header, self._timeline, self._receive = header, timeline, receive
        self._events = EventIndex(header)
        self._launcher = launcher
        self._launched = None if launcher is None else timeline.first_exec(launcher)
        self._chains: Chains = {}
        self._held = self._records = 0

    def flush(self) -> None:
        chains, self._chains, self._held = self._chains, {}, 0
        self._receive(chains)

    def add(self, batch: Batch, kinds: Numbers) -> None:
        places = np.flatnonzero(kinds == SAMPLE)
        first, self._records = self._records, self._records + len(kinds)
        if not len(places):
            return
        events = self._events.of_samples(batch, batch.offsets[places])
        if not self._events.tells_apart:
            raise DamagedError("its samples do not say which of its events they are of")
        for event in np.flatnonzero(np.bincount(events)).tolist():
            own = places if len(events) == 1 else places[events == event]
            self._count(batch, event, batch.offsets[own], first + own)
        if self._held > _HELD_BYTES:
            self.flush()

    def _count(self, batch: Batch, index: int, offsets: Numbers, numbers: Numbers) -> None:
        event = self._header.events[index]
        at = event.offsets
        if "ip" not in at or "tid" not in at:
            raise DamagedError(f"the samples of {event.name} have no address or no pid")
        pids = batch.field(offsets + at["tid"], "u4")
        timed = self._timeline.timed and "time" in at
        times = (batch.field(offsets + at["time"], "u8") if timed else numbers).astype(np.uint64)
        if (
            self._launched
            and not (kept := (pids != self._launcher) | (times >= self._launched)).all()
        ):
            offsets, pids, times = offsets[kept], pids[kept], times[kept]
            if not len(offsets):
                return
        periods = np.full(len(offsets), event.period, np.uint64)
        if "period" in at:
            periods[:] = batch.field(offsets + at["period"], "u8")
        if periods.max() >= PERIOD_LIMIT:
            raise DamagedError(f"a sample has the impossible period {periods.max()}")
        heads = self._timeline.states(pids, times) << STATE_SHIFT | index << EVENT_SHIFT
        heads |= batch.field(offsets + 4, "u2") & MODE
        addresses = batch.field(offsets + at["ip"], "u8")
        for length, own, starts in _chains_by_length(batch, event, offsets):
            rows = np.empty((len(starts), 2 + length), np.uint64)
            rows[:, 0], rows[:, 1] = heads[own], addresses[own]
            if length:
                rows[:, 2:] = batch.words(starts, length)
            self._add_rows(rows, periods[own])

    def _add_rows(self, rows: Numbers, periods: Numbers) -> None:
        # Sorting by a hash brings equal rows together. A collision only splits a run of them.
        order = np.argsort(rows @ _MIXERS[: rows.shape[1]])
        rows = rows.take(order, axis=0)
        starts = np.append(0, np.flatnonzero((rows[1:] != rows[:-1]).any(axis=1)) + 1)
        packed = rows.view(f"V{8 * rows.shape[1]}").ravel()
        samples = np.diff(starts, append=len(rows))
        weights = np.add.reduceat(periods[order], starts)
        for chain, count, weight in zip(
            packed[starts].tolist(), samples.tolist(), weights.tolist(), strict=True
        ):
            if counts := self._chains.get(chain):
                counts[0] += count
                counts[1] += weight
            else:
                self._chains[chain] = [count, weight]
                self._held += len(chain) + _ENTRY_BYTES


def _chains_by_length(
    batch: Batch, event: Event, offsets: Numbers
) -> Iterator[tuple[int, Numbers | slice, Numbers]]:
    """Each length of call chain, which samples have it, and where their chains start."""
    if not event.call_graph:
        yield 0, slice(None), offsets
        return
    ends, at = offsets + batch.sizes(offsets), offsets + event.fixed_size
    if (form := event.read_format) is not None:
        # The values of counters come first.
        value = 8 * (1 + (form & (_ID | _LOST)).bit_count())
        values = 8 + value * _length(batch, at, ends) if form & _GROUP else value
        at = at + values + 8 * (form & (_TIME_ENABLED | _TIME_RUNNING)).bit_count()
    lengths = _length(batch, at, ends)
    order = np.argsort(lengths.astype(np.uint16), kind="stable")
    for own in np.split(order, np.flatnonzero(np.diff(lengths[order])) + 1):
        yield int(lengths[own[0]]), own, at[own] + 8


def _length(batch: Batch, at: Numbers, ends: Numbers) -> Numbers:
    """The lengths of the lists of words that start at `at`, each of which must fit its record."""
    room = (ends - at) // 8 - 1
    if (room < 0).any() or ((lengths := batch.field(at, "u8")) > room.astype(np.uint64)).any():
        raise DamagedError("a sample is too short for its call chain")
    return lengths.astype(np.int64)
