"""The batches that a store holds."""

import math
import threading
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial

from cachetools import LRUCache, cached

from tracefleet.results import records
from tracefleet_shared.errors import InputError
from tracefleet_shared.store import Store, batches


@dataclass(frozen=True)
class StoredBatch:
    batch: str
    name: str | None = None
    template: str | None = None
    operator: str | None = None
    submitted: datetime | None = None
    labels: dict[str, str] = field(default_factory=dict)
    jobs: int = 0
    # Jobs that have no record yet.
    pending: int = 0
    good: int = 0
    simulated: bool = False
    # Why the batch cannot be read.
    problem: str | None = None


def newest_first(store: Store) -> list[str]:
    """Every batch's id. Name entries carry the time, so two listings are all it takes."""
    times = {batch: time.timestamp() for time, batch in batches.entries(store).values()}
    # One with no entry was cut off while it was submitted, or is being submitted now.
    return sorted(batches.batch_ids(store), key=lambda b: times.get(b, math.inf), reverse=True)


def described(store: Store, listed: Sequence[str]) -> list[StoredBatch]:
    return list(store.each(partial(_describe, store), listed))


def _describe(store: Store, batch: str) -> StoredBatch:
    try:
        tags = frozenset(records.list_tags(store, batch).items())
        return _counted(store, batch, len(batches.read_jobs(store, batch)), tags)
    except InputError as error:
        return StoredBatch(batch, problem=str(error))


# The dashboard asks every few seconds, and records are read again only when they have changed.
@cached(
    LRUCache(1024),
    key=lambda store, batch, jobs, tags: (store.url, batch, jobs, hash(tags)),
    lock=threading.Lock(),
)
def _counted(store: Store, batch: str, jobs: int, tags: frozenset[tuple[int, str]]) -> StoredBatch:
    manifest, counts = batches.read_manifest(store, batch), Counter[str]()
    known = {number: tag for number, tag in tags if number <= jobs}
    for record in records.each_record(store, batch, known):
        counts.update(good=record.verdict.good, simulated=record.verdict.simulated)
    return StoredBatch(
        batch=batch,
        name=manifest.name,
        template=manifest.template_name,
        operator=manifest.operator,
        submitted=manifest.submitted,
        labels=manifest.labels,
        jobs=jobs,
        pending=jobs - len(known),
        good=int(counts["good"]),
        simulated=bool(counts["simulated"]),
    )
