"""Sorts perf's samples into channels: one for each event and CPU, where time is in order."""

import numpy as np

from tracefleet_shared.stored import DamagedError
from tracefleet_worker.parser.decoders.decoded import ChannelSummary, Trace
from tracefleet_worker.parser.decoders.perf_data.header import Header
from tracefleet_worker.parser.decoders.perf_data.records import Batch
from tracefleet_worker.parser.decoders.tally import Numbers, Tally

KIND = "PERF"
# Also stands for a sample that names no CPU.
_CPU_LIMIT = 0xFFFF


class Samples:
    def __init__(self, header: Header, trace: Trace) -> None:
        self._header, self._trace = header, trace
        self._tally = Tally()
        # (event << 16 | cpu) to its channel.
        self._channels: dict[int, int] = {}
        self._known = 0

    def _learn_events(self) -> None:
        """Rebuild the tables by event if there are new events, which a pipe can declare late."""
        events = self._header.events
        if not events:
            raise DamagedError("it has a sample before any event is declared")
        if self._known == len(events):
            return
        self._known = len(events)
        self._time_at = np.array([event.offsets.get("time", 0) for event in events])
        self._cpu_at = np.array([event.offsets.get("cpu", 0) for event in events])
        self._least = np.array([8 + 8 * len(event.offsets) for event in events])
        first = events[0].offsets
        self._id_at = first.get("identifier", first.get("id")) if len(events) > 1 else None
        # perf gives the id 0 to samples that it makes up, and takes them for the first event's.
        packed = b"".join([bytes(8), *(event.ids for event in events)])
        ids = np.frombuffer(packed, self._header.order + "u8")
        owners = np.arange(len(events), dtype=np.int16).repeat([len(e.ids) // 8 for e in events])
        by_id = np.argsort(ids, kind="stable")
        self._ids, self._owners = ids[by_id], np.insert(owners, 0, 0)[by_id]

    def add(self, batch: Batch, offsets: Numbers) -> None:
        self._learn_events()
        sizes = batch.sizes(offsets)
        events = self._events_of(batch, offsets, sizes)
        if (sizes < self._least[events]).any():
            raise DamagedError("a sample is too short for the fields that its event records")
        if not (timed := self._time_at[events] > 0).all():
            timed = np.broadcast_to(timed, offsets.shape)
            self._trace.untimed += int(np.count_nonzero(~timed))
            offsets, events = offsets[timed], np.broadcast_to(events, timed.shape)[timed]
            if not len(offsets):
                return
        cpu_at = self._cpu_at[events]
        cpus = np.minimum(batch.field(offsets + cpu_at, "u4"), _CPU_LIMIT)
        keys = events << 16 | np.where(cpu_at > 0, cpus, _CPU_LIMIT)
        self._tally.add(self._channels_of(keys), batch.field(offsets + self._time_at[events], "u8"))

    def _events_of(self, batch: Batch, offsets: Numbers, sizes: Numbers) -> Numbers:
        """Each sample's event, or an array of one if all have the same."""
        if self._id_at is None:
            return np.zeros(1, np.int64)
        if (sizes < self._id_at + 8).any():
            raise DamagedError("a sample is too short to name its event")
        ids = batch.field(offsets + self._id_at, "u8")
        places = np.minimum(self._ids.searchsorted(ids), len(self._ids) - 1)
        if len(unknown := ids[self._ids[places] != ids]):
            raise DamagedError(f"a sample has the id {unknown[0]}, which no event has")
        events: Numbers = self._owners[places].astype(np.int64)
        return events[:1] if (events == events[0]).all() else events

    def _channels_of(self, keys: Numbers) -> Numbers:
        # Samples come in long runs from one ring buffer, so the runs are looked up.
        starts = np.flatnonzero(np.diff(keys, prepend=-1))
        distinct, which = np.unique(keys[starts], return_inverse=True)
        channels = np.array([self._channel(key) for key in distinct.tolist()], np.uint16)
        return channels[which].repeat(np.diff(starts, append=len(keys)))

    def _channel(self, key: int) -> int:
        if key not in self._channels:
            event = self._header.events[key >> 16]
            told_apart = self._id_at is not None or len(self._header.events) == 1
            ordered = key & 0xFFFF != _CPU_LIMIT and told_apart and not event.backward
            channel = ChannelSummary("", KIND, "samples", continuous=False, ordered=ordered)
            self._channels[key] = self._tally.open(channel)
            self._trace.clocks.add(event.clock)
        return self._channels[key]

    def finish(self) -> list[ChannelSummary]:
        """The channels, named only now because a pipe may name its events late."""
        channels = self._tally.finish()
        for key, index in self._channels.items():
            name, cpu = self._header.events[key >> 16].name, key & 0xFFFF
            channels[index].name = name if cpu == _CPU_LIMIT else f"{name} on cpu{cpu}"
        return [channels[index] for _, index in sorted(self._channels.items())]
