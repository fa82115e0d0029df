"""Reads a whole batch from the store, or what has changed in it."""

from tracefleet.answers.snapshot import Snapshot
from tracefleet.answers.summary import Summary
from tracefleet.results import records
from tracefleet_shared.store import Store, batches, layout


def take(store: Store, batch: str, earlier: Snapshot | None = None) -> Snapshot:
    """Read what has changed since `earlier`. If nothing has, return `earlier` itself."""
    manifest = earlier.manifest if earlier else batches.read_manifest(store, batch)
    job_lists = store.list(layout.job_lists(batch))
    tags = records.list_tags(store, batch)
    if earlier and earlier.job_lists == job_lists:
        if earlier.tags == tags:
            return earlier
        jobs = earlier.jobs
    else:
        jobs = batches.read_jobs(store, batch)
    known = {}
    if earlier:
        pairs = zip(earlier.jobs, earlier.summaries, strict=True)
        known = {j.number: s for j, s in pairs if earlier.tags.get(j.number) == tags.get(j.number)}
    changed = [job for job in jobs if job.number not in known]
    verdicts = records.each_verdict(store, manifest, changed, tags)
    known |= {job.number: Summary.of(v) for job, v in zip(changed, verdicts, strict=True)}
    growing = bool(manifest.until) and layout.stop(batch) not in job_lists
    return Snapshot(manifest, jobs, [known[job.number] for job in jobs], tags, job_lists, growing)
