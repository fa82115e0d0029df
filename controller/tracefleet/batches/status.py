"""A batch's or a job's status: from the ledger, or from the store once Redis has dropped it."""

from collections import Counter
from contextlib import suppress
from dataclasses import replace

from tracefleet.batches import progress
from tracefleet.batches.closing import recounted
from tracefleet.batches.progress import BatchStatus, JobStatus, View
from tracefleet.batches.submission import replaced
from tracefleet.connections import Connections
from tracefleet.results.records import read_records, read_verdict
from tracefleet_shared import ids
from tracefleet_shared.errors import InputError
from tracefleet_shared.queue.rows import FINAL_STATES
from tracefleet_shared.store import batches


def view(connections: Connections, *also: str) -> View:
    ledger = connections.ledger
    rows = ledger.batches([*dict.fromkeys([*ledger.open_batches(), *also])])
    manifests = {}
    for row in rows:
        with suppress(InputError):
            manifests[row.batch] = ledger.manifest(row.batch)
    return View(ledger.hosts(), rows, manifests, len(ledger.parsers()))


def overview(connections: Connections, finished: int) -> list[BatchStatus]:
    """Every open batch, and the latest finished ones."""
    seen = view(connections, *connections.ledger.closed_batches(finished))
    rows = sorted((r for r in seen.batches if r.batch in seen.manifests), key=lambda r: -r.opened)
    return [
        progress.status_of(r, connections.ledger.lanes(r.batch) if r.queued else [], seen)
        for r in rows
    ]


def find_in_ledger(connections: Connections, reference: str) -> tuple[str, int | None] | None:
    """An unfinished batch, or a job of one, with no help from the store."""
    rows = sorted(
        connections.ledger.batches(connections.ledger.open_batches()), key=lambda row: -row.opened
    )
    start, _, number = reference.rpartition(".")
    for text, job in ((reference, None), *([(start, int(number))] if number.isdecimal() else [])):
        named = [row for row in rows if row.name == text]
        begun = [row for row in rows if text and row.batch.startswith(text)]
        if named or len(begun) == 1:
            return (named or begun)[0].batch, job
    return None


def status(connections: Connections, batch: str, number: int | None = None) -> BatchStatus:
    seen = view(connections, batch)
    if row := next((row for row in seen.batches if row.batch == batch), None):
        connections.ledger.manifest(batch)
        found = progress.status_of(
            recounted(connections, row), connections.ledger.lanes(batch), seen
        )
    else:
        found = _stored_status(connections, batch)
    return (
        found
        if number is None
        else replace(found, job=_job_status(connections, batch, number, seen))
    )


def _stored_status(connections: Connections, batch: str) -> BatchStatus:
    manifest, records = (
        batches.read_manifest(connections.store, batch),
        read_records(connections.store, batch),
    )
    listed = batches.read_jobs(connections.store, batch)
    jobs = len(listed)
    counts = Counter[str](record.state for record in records.values())
    lost = jobs - len(records)
    stop = batches.read_stop(connections.store, batch) if manifest.until else None
    unfinished = bool(lost or (manifest.until and not stop))
    return BatchStatus(
        batch=batch,
        name=manifest.name,
        operator=manifest.operator,
        jobs=jobs,
        counts={state: counts[state] for state in FINAL_STATES} | ({"lost": lost} if lost else {}),
        good=sum(record.good for record in records.values()),
        finished=not unfinished,
        growth=stop,
        replaced=len(replaced(listed, records)),
        waiting=[f"Redis does not know this batch; `tracefleet retry {batch}` queues the rest"]
        * unfinished,
        labels=manifest.labels,
    )


def _job_status(connections: Connections, batch: str, number: int, seen: View) -> JobStatus:
    name = ids.job(batch, number)
    for job, row in connections.ledger.jobs(batch, [number]) if batch in seen.manifests else []:
        reason = row.reason or row.cancel
        if row.state == "queued" and (lane := connections.ledger.lane_of(batch, number)):
            reason = progress.why_waiting(lane, seen, job.number - lane.head)
        return JobStatus(
            name, row.state, row.host, row.run, row.attempts or None, reason, row.load_host
        )
    verdict = read_verdict(connections.store, batch, number)
    if verdict.state == "pending":
        return JobStatus(name, "lost")
    return JobStatus(
        name,
        verdict.state,
        verdict.host,
        verdict.run,
        verdict.attempt,
        verdict.reason,
        verdict.load_host,
    )
