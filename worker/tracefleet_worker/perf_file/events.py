"""Tells which event wrote each sample."""

import numpy as np

from tracefleet_shared.stored import DamagedError
from tracefleet_worker.perf_file.header import Header
from tracefleet_worker.perf_file.records import Batch, Numbers


class EventIndex:
    def __init__(self, header: Header) -> None:
        self._header = header
        self._known = 0

    @property
    def tells_apart(self) -> bool:
        """False if there are several events, and their samples carry no id."""
        return self._id_at is not None or self._known == 1

    def _learn_events(self) -> None:
        """Rebuild the tables if there are new events, which a pipe can declare late."""
        events = self._header.events
        if not events:
            raise DamagedError("it has a sample before any event is declared")
        if self._known == len(events):
            return
        self._known = len(events)
        self.time_at = np.array([event.offsets.get("time", 0) for event in events])
        self.cpu_at = np.array([event.offsets.get("cpu", 0) for event in events])
        self._least = np.array([event.fixed_size for event in events])
        first = events[0].offsets
        self._id_at = first.get("identifier", first.get("id")) if len(events) > 1 else None
        # perf gives the id 0 to records that it makes up, and takes them for the first event's.
        packed = b"".join([bytes(8), *(event.ids for event in events)])
        ids = np.frombuffer(packed, self._header.order + "u8")
        owners = np.arange(len(events), dtype=np.int16).repeat([len(e.ids) // 8 for e in events])
        by_id = np.argsort(ids, kind="stable")
        self._ids, self._owners = ids[by_id], np.insert(owners, 0, 0)[by_id]

    def of_ids(self, ids: Numbers) -> Numbers:
        self._learn_events()
        places = np.minimum(self._ids.searchsorted(ids), len(self._ids) - 1)
        if len(unknown := ids[self._ids[places] != ids]):
            raise DamagedError(f"a sample has the id {unknown[0]}, which no event has")
        events: Numbers = self._owners[places].astype(np.int64)
        return events

    def of_samples(self, batch: Batch, offsets: Numbers) -> Numbers:
        """Each sample's event, or an array of one if all have the same."""
        self._learn_events()
        sizes = batch.sizes(offsets)
        events: Numbers = np.zeros(1, np.int64)
        if self._id_at is not None:
            if (sizes < self._id_at + 8).any():
                raise DamagedError("a sample is too short to name its event")
            events = self.of_ids(batch.field(offsets + self._id_at, "u8"))
            events = events[:1] if (events == events[0]).all() else events
        if (sizes < self._least[events]).any():
            raise DamagedError("a sample is too short for the fields that its event records")
        return events
