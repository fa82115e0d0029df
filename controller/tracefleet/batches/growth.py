"""Adds rounds to a batch until its answer is clear. Safe to race, and to cut off at any point.

Whoever looks at a finished round comes to the same jobs, and the store takes their list once.
"""

import random
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import groupby

from tracefleet.batches.submission import queue_missing
from tracefleet.connections import Connections
from tracefleet.results import snapshots
from tracefleet.results.records import read_records
from tracefleet_shared import ids
from tracefleet_shared.queue.rows import BatchRow
from tracefleet_shared.spec.manifest import Job, Manifest
from tracefleet_shared.store import batches


def rounds_of(
    manifest: Manifest, jobs: Sequence[Job], repeats: range, only: Iterable[Job] | None = None
) -> list[Job]:
    """New jobs to follow `jobs`: these repeats of every case, or of the cases of `only`."""
    wanted = {(job.plan, *job.params.values()) for job in (jobs if only is None else only)}
    first = [job for job in jobs[: manifest.jobs] if job.repeat == jobs[0].repeat]
    more: list[Job] = []
    for host, own in groupby(first, lambda job: job.host):
        cases = [job for job in own if (job.plan, *job.params.values()) in wanted]
        for repeat in repeats:
            if manifest.order == "shuffled":
                random.Random(f"{manifest.seed}/{host}/{repeat}").shuffle(cases)
            start = len(jobs) + len(more) + 1
            more += [replace(j, number=n, repeat=repeat) for n, j in enumerate(cases, start)]
    return more


def grow(connections: Connections, row: BatchRow) -> None:
    """Take one step for a growing batch, all of whose jobs in the ledger are recorded."""
    store, batch = connections.store, row.batch
    seen = snapshots.take(store, batch)
    if len(seen.jobs) > row.jobs:
        _queue(connections, seen.manifest, None)
    elif reason := batches.read_stop(store, batch):
        connections.ledger.end_growth(batch, reason)
    elif row.stop:
        _end(connections, batch, f"stopped growing: {row.reason or row.stop}")
    elif len(seen.jobs) < row.jobs:
        _end(connections, batch, "stopped growing: the store has lost some of its jobs")
    else:
        # Only a growing batch needs SciPy.
        from tracefleet.answers.compare.stopping import look_at

        look = look_at(seen)
        going_on = (job for job in seen.jobs if ids.job(batch, job.number) in look.jobs)
        if not (more := rounds_of(seen.manifest, seen.jobs, look.repeats, going_on)):
            _end(connections, batch, look.reason)
        elif batches.write_jobs(store, batch, more[0].number, [job.encode() for job in more]):
            _queue(connections, seen.manifest, look.reason)


def _queue(connections: Connections, manifest: Manifest, reason: str | None) -> None:
    store, batch = connections.store, manifest.batch
    if reason:
        connections.ledger.explain_growth(batch, reason)
    parts, records = batches.read_parts(store, batch), read_records(store, batch)
    queue_missing(connections, manifest, parts, records, growth=True)


def _end(connections: Connections, batch: str, reason: str) -> None:
    # The store first: it outlives the ledger. The next step copies the reason that it kept.
    batches.write_stop(connections.store, batch, reason)
