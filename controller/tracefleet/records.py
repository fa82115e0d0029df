"""A batch's verdict records, read from the store alone."""

from tracefleet_shared import ids
from tracefleet_shared.evidence.verdict import Verdict
from tracefleet_shared.store import Store, layout


def read_records(store: Store, batch: str) -> dict[int, Verdict]:
    """By job number; a job that has not finished has none."""
    keys = sorted(store.list(layout.verdicts(batch)))
    records = {}
    for key, data in zip(keys, store.each(store.get, keys), strict=True):
        records[ids.job_of(key.rpartition("/")[2])[1]] = Verdict.decode(data or b"", key)
    return records


def refresh_index(store: Store, batch: str) -> None:
    """Called when a batch has finished, by someone who may write to the store."""
