"""A whole batch as the store had it at one moment."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from tracefleet import records
from tracefleet.summary import Kind, Summary, kinds_of, varying
from tracefleet_shared.spec.manifest import Job, Manifest
from tracefleet_shared.store import Store, batches, layout


@dataclass(frozen=True, eq=False)
class Snapshot:
    manifest: Manifest
    jobs: Sequence[Job]
    # One for each job.
    summaries: Sequence[Summary]
    tags: Mapping[int, str] = field(default_factory=dict)
    job_lists: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def varying(self) -> list[str]:
        return varying(self.summaries)

    @cached_property
    def kinds(self) -> dict[str, Kind]:
        return kinds_of(self.summaries)

    @cached_property
    def hosts(self) -> list[str]:
        return sorted({summary.host for summary in self.summaries if summary.host})

    @cached_property
    def warnings(self) -> list[str]:
        return sorted({code for summary in self.summaries for code in summary.warnings})

    @cached_property
    def counts(self) -> dict[str, int]:
        every = self.summaries
        good, pending = sum(s.good for s in every), sum(s.state == "pending" for s in every)
        return {
            "jobs": len(every),
            "good": good,
            "not_good": len(every) - good - pending,
            "pending": pending,
            "warned": sum(bool(s.warnings) for s in every),
            "simulated": sum(s.simulated for s in every),
            "with_result": sum(s.result is not None for s in every),
        }


def take(store: Store, batch: str, earlier: Snapshot | None = None) -> Snapshot:
    """Reads only what has changed since `earlier`, and gives that itself if nothing has."""
    manifest = earlier.manifest if earlier else batches.read_manifest(store, batch)
    job_lists = store.list(layout.job_lists(batch))
    tags = records.list_tags(store, batch, manifest.jobs)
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
    return Snapshot(manifest, jobs, [known[job.number] for job in jobs], tags, job_lists)
