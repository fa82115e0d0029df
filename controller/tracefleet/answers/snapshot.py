"""A whole batch as the store had it at one moment."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from tracefleet.answers.host_limits import HostLimits
from tracefleet.answers.summary import Kind, Summary, kinds_of, varying
from tracefleet_shared.spec.manifest import Job, Manifest


@dataclass(frozen=True, eq=False)
class Snapshot:
    manifest: Manifest
    jobs: Sequence[Job]
    # One for each job, unless the dashboard's filters have narrowed it.
    summaries: Sequence[Summary]
    tags: Mapping[int, str] = field(default_factory=dict)
    job_lists: Mapping[str, str] = field(default_factory=dict)
    # It repeats until it is clear, and has not stopped yet.
    growing: bool = False

    @cached_property
    def looks(self) -> int:
        """How many chances the batch has had, or may have, to stop on a lucky result."""
        planned = len(self.manifest.until.looks) if self.manifest.until else 1
        return planned + max((job.extension for job in self.jobs), default=0)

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
    def retries(self) -> dict[int, list[int]]:
        return retries_of(self.jobs)

    @cached_property
    def host_limits(self) -> HostLimits:
        return HostLimits(self.summaries)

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


def retries_of(jobs: Sequence[Job]) -> dict[int, list[int]]:
    """For each job that was retried, the numbers of its retries."""
    found: dict[int, list[int]] = {}
    for job in jobs:
        if job.retry_of:
            found.setdefault(job.retry_of, []).append(job.number)
    return found
