"""The batches that a store holds."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime

from tracefleet.results import records
from tracefleet_shared.errors import InputError
from tracefleet_shared.store import Store, batches

_NAMES = "names/"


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
    entries = (key.rpartition("/")[2].partition("-") for key in store.list(_NAMES))
    times = {batch: time for time, _, batch in entries}
    # One with no entry was cut off while it was submitted, or is being submitted now.
    return sorted(batches.batch_ids(store), key=lambda b: times.get(b, "9"), reverse=True)


class Catalogue:
    """Counts a batch's records again only when they have changed."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._counted: dict[str, tuple[int, StoredBatch]] = {}

    def describe(self, batch: str) -> StoredBatch:
        try:
            return self._describe(batch)
        except InputError as error:
            return StoredBatch(batch, problem=str(error))

    def _describe(self, batch: str) -> StoredBatch:
        store = self._store
        manifest = batches.read_manifest(store, batch)
        tags = records.list_tags(store, batch, manifest.jobs)
        jobs = len(batches.read_jobs(store, batch))
        mark = hash((jobs, frozenset(tags.items())))
        if (known := self._counted.get(batch)) and known[0] == mark:
            return known[1]
        tags = {number: tag for number, tag in tags.items() if number <= jobs}
        counts = Counter[str]()
        for record in records.each_record(store, batch, tags):
            counts["good"] += record.verdict.good
            counts["simulated"] += record.verdict.simulated
        found = StoredBatch(
            batch=batch,
            name=manifest.name,
            template=manifest.template_name,
            operator=manifest.operator,
            submitted=manifest.submitted,
            labels=manifest.labels,
            jobs=jobs,
            pending=jobs - len(tags),
            good=counts["good"],
            simulated=bool(counts["simulated"]),
        )
        self._counted[batch] = mark, found
        return found
