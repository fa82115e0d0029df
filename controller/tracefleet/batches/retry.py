"""Adds jobs to a batch: for those that gave no usable run or were lost, and more repeats."""

import time
from dataclasses import replace

from tracefleet.batches import signing, submission
from tracefleet.batches.closing import settle
from tracefleet.batches.growth import rounds_of
from tracefleet.batches.restore import restore_lost
from tracefleet.batches.stored.reparse import check_parsers
from tracefleet.batches.submission import Submission
from tracefleet.connections import Connections
from tracefleet.results.records import job_in, read_records
from tracefleet_shared import ids
from tracefleet_shared.deadline import Deadline
from tracefleet_shared.errors import InputError
from tracefleet_shared.evidence.verdict import Verdict
from tracefleet_shared.spec.batch import check_size
from tracefleet_shared.spec.manifest import Job
from tracefleet_shared.store import batches
from tracefleet_shared.store.definitions import read_definitions

_STOP_SECONDS = 10


def retry(connections: Connections, reference: str, missing_only: bool) -> Submission:
    store = connections.store
    if missing_only:
        restore_lost(connections)
    batch, number, _ = batches.resolve_any(store, reference)
    manifest = batches.read_manifest(store, batch)
    batches.write_name(store, manifest)
    check_parsers(connections, read_definitions(store, batch))
    _let_stop(connections, batch)
    parts, records = batches.read_parts(store, batch), read_records(store, batch)
    jobs = [job for part in parts.values() for job in part]
    if number is not None:
        again = [_finished_job(jobs, records, batch, number)]
    else:
        settled = {job.retry_of for job in jobs} | {n for n, r in records.items() if r.usable}
        again = [job for job in jobs if job.number in records and job.number not in settled]
    signing.renew(connections, manifest, [] if missing_only else again)
    if again and not missing_only:
        first = len(jobs) + 1
        check_size(batch, len(jobs) + len(again))
        parts[first] = [replace(j, number=n, retry_of=j.number) for n, j in enumerate(again, first)]
        if not batches.write_jobs(store, batch, first, [job.encode() for job in parts[first]]):
            raise InputError(f"someone else has just retried the batch {batch}; see its status")
    queued = submission.queue_missing(connections, manifest, parts, records)
    return Submission(batch, manifest.name, queued, queued)


def extend(connections: Connections, reference: str, repeats: int) -> Submission:
    store = connections.store
    if isinstance(repeats, bool) or not isinstance(repeats, int) or repeats < 1:
        raise InputError(f"the repeats to add must be a whole number from 1, not {repeats!r}")
    batch, number, _ = batches.resolve_any(store, reference)
    if number is not None:
        raise InputError(f"{reference} is a job; extend its batch, {batch}")
    manifest = batches.read_manifest(store, batch)
    check_parsers(connections, read_definitions(store, batch))
    _let_stop(connections, batch)
    parts = batches.read_parts(store, batch)
    jobs = [job for part in parts.values() for job in part]
    check_size(batch, len(jobs) + repeats * (manifest.jobs // manifest.repeats))
    first, extension = max(j.repeat for j in jobs) + 1, max(j.extension for j in jobs) + 1
    more = rounds_of(manifest, jobs, range(first, first + repeats))
    parts[len(jobs) + 1] = more = [replace(job, extension=extension) for job in more]
    signing.renew(connections, manifest, more)
    if not batches.write_jobs(store, batch, len(jobs) + 1, [job.encode() for job in more]):
        raise InputError(f"the batch {batch} has just been given other jobs; see its status")
    submission.queue_missing(connections, manifest, parts, read_records(store, batch))
    return Submission(batch, manifest.name, len(more), len(more))


def _let_stop(connections: Connections, batch: str) -> None:
    """Wait for a cancelled batch's last job to end; until then it takes no new one."""
    deadline = Deadline(_STOP_SECONDS)
    while True:
        settle(connections, batch)
        row = connections.ledger.batch(batch)
        if not (row and row.stop and row.unfinished):
            return
        if deadline.passed():
            if row.queued or row.running:
                raise InputError(f"the batch {batch} is still stopping; try again in a moment")
            return
        time.sleep(0.05)


def _finished_job(jobs: list[Job], records: dict[int, Verdict], batch: str, number: int) -> Job:
    job = job_in(jobs, batch, number)
    if number not in records:
        raise InputError(
            f"the job {ids.job(batch, number)} has not finished; "
            f"if Redis has lost it, `tracefleet retry {batch}` queues it"
        )
    return job
