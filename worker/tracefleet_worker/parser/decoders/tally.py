"""Summarises a trace by channel, a batch of samples at a time, in constant memory."""

from array import array
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracefleet_shared.evidence.packets import CHANNEL_LIMIT
from tracefleet_shared.stored import DamagedError
from tracefleet_worker.parser.decoders.decoded import ChannelSummary

Numbers = NDArray[Any]

_BINS = 128
_LATEST = np.iinfo(np.uint64).max
_STATE = np.dtype(
    [
        ("samples", np.int64),
        ("first", np.uint64),
        ("last", np.uint64),
        ("previous", np.uint64),
        ("sequence", np.uint32),
        ("backward", np.int64),
        ("missing", np.int64),
        ("out_of_turn", np.int64),
    ]
)


class Tally:
    def __init__(self) -> None:
        self._channels: list[ChannelSummary] = []
        self._state = np.zeros(0, _STATE)
        self._bins = _Bins()

    def open(self, channel: ChannelSummary) -> int:
        """Add a channel, and return its index."""
        if len(self._channels) == CHANNEL_LIMIT:
            raise DamagedError(f"it has more than {CHANNEL_LIMIT:,} channels")
        self._channels.append(channel)
        return len(self._channels) - 1

    def add(
        self,
        channels: Numbers,
        timestamps_ns: Numbers,
        payloads: Numbers | None = None,
        sequences: Numbers | None = None,
    ) -> None:
        """Add samples in file order. Payloads default to 1; sequences are 32 bits, from 0."""
        if not len(channels):
            return
        self._make_room()
        channels = channels.astype(np.uint16)
        # Sorting 16-bit keys stably is a radix sort, which takes linear time.
        mixed = (channels != channels[0]).any()
        order = np.argsort(channels, kind="stable") if mixed else slice(None)
        channels, times = channels[order], timestamps_ns.astype(np.uint64, copy=False)[order]
        starts = _run_starts(channels)
        state = self._state[channels[starts]]
        counts = np.ones(len(times)) if payloads is None else payloads[order].astype(np.float64)
        counts[starts[state["samples"] == 0]] = 0
        _follow_times(state, starts, times)
        if sequences is not None:
            _follow_sequences(state, starts, sequences[order].astype(np.uint32))
        self._state[channels[starts]] = state
        self._bins.add(channels, times, counts)

    def _make_room(self) -> None:
        if (wanted := len(self._channels)) > len(self._state):
            more = np.zeros(min(CHANNEL_LIMIT, 2 * wanted) - len(self._state), _STATE)
            more["first"] = _LATEST
            more["sequence"] = 0xFFFF_FFFF
            self._state = np.concatenate([self._state, more])
            self._bins.grow(len(self._state))

    def finish(self) -> list[ChannelSummary]:
        self._make_room()
        for index, channel in enumerate(self._channels):
            samples, first, last, _, _, backward, missing, out_of_turn = self._state[index].item()
            if samples:
                channel.samples, channel.first_ns, channel.last_ns = samples, first, last
                channel.backward_steps = backward if channel.ordered else 0
                channel.missing, channel.out_of_turn = missing, out_of_turn
                self._bins.describe(index, channel)
        return self._channels


def _run_starts(keys: Numbers) -> Numbers:
    return np.concatenate([[0], np.flatnonzero(keys[1:] != keys[:-1]) + 1])


def _before_each(values: Numbers, starts: Numbers, carried: Numbers) -> Numbers:
    """Each value's predecessor in its channel. `carried` holds them from batch to batch."""
    before = np.roll(values, 1)
    lasts = np.roll(before[starts], -1)
    before[starts] = carried
    carried[:] = lasts
    return before


def _follow_times(state: Numbers, starts: Numbers, times: Numbers) -> None:
    backward = times < _before_each(times, starts, state["previous"])
    if backward.any():
        state["backward"] += np.add.reduceat(backward, starts, dtype=np.int64)
    state["samples"] += np.diff(starts, append=len(times))
    state["first"] = np.minimum(state["first"], np.minimum.reduceat(times, starts))
    state["last"] = np.maximum(state["last"], np.maximum.reduceat(times, starts))


def _follow_sequences(state: Numbers, starts: Numbers, sequences: Numbers) -> None:
    skipped = (sequences - _before_each(sequences, starts, state["sequence"]) - 1).view(np.int32)
    state["missing"] += np.add.reduceat(np.maximum(skipped, 0), starts, dtype=np.int64)
    state["out_of_turn"] += np.add.reduceat(skipped < 0, starts, dtype=np.int64)


class _Bins:
    """Counts over time, in bins that double in width as the trace grows.

    A bin also keeps its latest timestamp. Rates are taken between those, so that a bin with one
    packet more than its neighbour does not look busier.
    """

    def __init__(self) -> None:
        self._counts = np.zeros(0)
        self._latest = np.zeros(0, np.uint64)
        self._low, self._high, self._shift = int(_LATEST), 0, 0

    def grow(self, channels: int) -> None:
        more = (0, channels * _BINS - len(self._counts))
        self._counts, self._latest = np.pad(self._counts, more), np.pad(self._latest, more)

    def add(self, channels: Numbers, times: Numbers, counts: Numbers) -> None:
        self._low, self._high = min(self._low, int(times.min())), max(self._high, int(times.max()))
        shift = self._shift
        while (self._high >> self._shift) - (self._low >> self._shift) >= _BINS:
            self._shift += 1
        if shift != self._shift and len(used := np.flatnonzero(self._latest)):
            earlier = used // _BINS, self._latest[used], self._counts[used]
            self._latest[used], self._counts[used] = 0, 0
            self._put(*earlier)
        self._put(channels, times, counts)

    def _put(self, channels: Numbers, times: Numbers, counts: Numbers) -> None:
        bins = (times >> self._shift).astype(np.uint32) & (_BINS - 1)
        cells = channels.astype(np.uint32) * _BINS + bins
        starts = _run_starts(cells)
        np.add.at(self._counts, cells[starts], np.add.reduceat(counts, starts))
        np.maximum.at(self._latest, cells[starts], np.maximum.reduceat(times, starts))

    def describe(self, index: int, channel: ChannelSummary) -> None:
        row = slice(index * _BINS, (index + 1) * _BINS)
        latest, counts = self._latest[row], self._counts[row]
        used = np.flatnonzero(latest > channel.first_ns)
        used = used[np.argsort(latest[used])]
        offsets = latest[used] - channel.first_ns
        channel.total = float(counts.sum())
        channel.ends = array("d", offsets / 1e9)
        channel.rates = array("d", counts[used] * 1e9 / np.diff(offsets, prepend=np.uint64(0)))
