"""Sorts perf's samples into channels: one for each event and CPU, where time is in order."""

import numpy as np

from tracefleet_worker.parser.decoders.decoded import ChannelSummary, Trace, clock_name
from tracefleet_worker.parser.decoders.tally import Numbers, Tally
from tracefleet_worker.perf_file.events import EventIndex
from tracefleet_worker.perf_file.header import Header
from tracefleet_worker.perf_file.records import Batch

KIND = "PERF"
# Also stands for a sample that names no CPU.
_CPU_LIMIT = 0xFFFF


class Samples:
    def __init__(self, header: Header, trace: Trace) -> None:
        self._header, self._trace = header, trace
        self._tally = Tally()
        # (event << 16 | cpu) to its channel.
        self._channels: dict[int, int] = {}
        self._events = EventIndex(header)

    def add(self, batch: Batch, offsets: Numbers) -> None:
        events = self._events.of_samples(batch, offsets)
        time_at = self._events.time_at
        if not (timed := time_at[events] > 0).all():
            timed = np.broadcast_to(timed, offsets.shape)
            self._trace.untimed += int(np.count_nonzero(~timed))
            offsets, events = offsets[timed], np.broadcast_to(events, timed.shape)[timed]
            if not len(offsets):
                return
        cpu_at = self._events.cpu_at[events]
        cpus = np.minimum(batch.field(offsets + cpu_at, "u4"), _CPU_LIMIT)
        keys = events << 16 | np.where(cpu_at > 0, cpus, _CPU_LIMIT)
        self._tally.add(self._channels_of(keys), batch.field(offsets + time_at[events], "u8"))

    def _channels_of(self, keys: Numbers) -> Numbers:
        # Samples come in long runs from one ring buffer, so the runs are looked up.
        starts = np.flatnonzero(np.diff(keys, prepend=-1))
        distinct, which = np.unique(keys[starts], return_inverse=True)
        channels = np.array([self._channel(key) for key in distinct.tolist()], np.uint16)
        return channels[which].repeat(np.diff(starts, append=len(keys)))

    def _channel(self, key: int) -> int:
        if key not in self._channels:
            event = self._header.events[key >> 16]
            told_apart = self._events.tells_apart
            ordered = key & 0xFFFF != _CPU_LIMIT and told_apart and not event.backward
            channel = ChannelSummary("", KIND, "samples", continuous=False, ordered=ordered)
            self._channels[key] = self._tally.open(channel)
            self._trace.clocks.add(
                "perf's own clock" if event.clock is None else clock_name(event.clock)
            )
        return self._channels[key]

    def finish(self) -> list[ChannelSummary]:
        """The channels, named only now because a pipe may name its events late."""
        channels = self._tally.finish()
        for key, index in self._channels.items():
            name, cpu = self._header.events[key >> 16].name, key & 0xFFFF
            channels[index].name = name if cpu == _CPU_LIMIT else f"{name} on cpu{cpu}"
        return [channels[index] for _, index in sorted(self._channels.items())]
