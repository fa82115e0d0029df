"""What the store alone tells: batches and their verdicts."""

from tracefleet.links import Links
from tracefleet.records import read_records
from tracefleet_shared.evidence.verdict import Verdict
from tracefleet_shared.store import batches


class Results:
    """The part of `Lab` that needs no Redis."""

    _links: Links

    def verdicts(self, batch: str) -> list[Verdict]:
        """One entry for each job of a batch, given by its id, a start of its id, or its name."""
        store = self._links.store
        manifest = batches.read_manifest(store, batches.resolve(store, batch))
        records = read_records(store, manifest.batch)
        return [
            records.get(job.number) or manifest.without_run(job, "pending", "not finished")
            for job in batches.read_jobs(store, manifest.batch)
        ]
