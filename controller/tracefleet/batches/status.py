"""Reads a batch's or a job's status and log from the ledger, or from the store once it expired."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

from tracefleet.batches import progress
from tracefleet.batches.closing import recounted, settle_step
from tracefleet.batches.progress import BatchStatus, JobStatus, View
from tracefleet.batches.submission import replaced
from tracefleet.connections import Connections
from tracefleet.results.records import job_in, read_records
from tracefleet_shared import ids
from tracefleet_shared.errors import InputError, UnreachableError
from tracefleet_shared.evidence.verdict import Verdict
from tracefleet_shared.queue import signals
from tracefleet_shared.queue.rows import FINAL_STATES
from tracefleet_shared.store import batches, layout

# How long a wait sits an outage out: at its start, and once it has had an answer.
_FIRST_SECONDS, _OUTAGE_SECONDS = 5.0, 60.0
_REPORT_SECONDS = 0.25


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
    return BatchStatus(
        batch=batch,
        name=manifest.name,
        operator=manifest.operator,
        jobs=jobs,
        counts={state: counts[state] for state in FINAL_STATES} | ({"lost": lost} if lost else {}),
        good=sum(record.good for record in records.values()),
        finished=not lost,
        replaced=len(replaced(listed, records)),
        waiting=[f"Redis does not know this batch; `tracefleet retry {batch}` queues the rest"]
        * bool(lost),
    )


def _record(connections: Connections, job: str) -> Verdict | None:
    stored = connections.store.get(key := layout.verdict(job))
    return Verdict.decode(stored, key) if stored else None


def _job_status(connections: Connections, batch: str, number: int, seen: View) -> JobStatus:
    name = ids.job(batch, number)
    for job, row in connections.ledger.jobs(batch, [number]) if batch in seen.manifests else []:
        reason = row.reason or row.cancel
        if row.state == "queued" and (lane := connections.ledger.lane_of(batch, number)):
            reason = progress.why_waiting(lane, seen, job.number - lane.head)
        return JobStatus(name, row.state, row.host, row.run, row.attempts or None, reason)
    if record := _record(connections, name):
        return JobStatus(name, record.state, record.host, record.run, record.attempt, record.reason)
    job_in(batches.read_jobs(connections.store, batch), batch, number)
    return JobStatus(name, "lost")


def wait(
    connections: Connections,
    batch: str,
    timeout: float,
    on_progress: Callable[[BatchStatus], object] | None,
) -> BatchStatus:
    started = time.monotonic()
    report_at, give_up = 0.0, started + _FIRST_SECONDS
    while True:
        now = time.monotonic()
        try:
            row = connections.ledger.batch(batch)
            over = row is None or not row.unfinished
            # With no controller running, deadlines and records are still seen to.
            if (
                row
                and (over or now >= report_at)
                and not row.closed
                and settle_step(connections, batch)
            ):
                continue
            if over or now - started >= timeout:
                return status(connections, batch)
            if now >= report_at:
                report_at = now + _REPORT_SECONDS
                if on_progress:
                    on_progress(status(connections, batch))
            give_up = max(min(now + _OUTAGE_SECONDS, started + timeout), now + _FIRST_SECONDS)
        except UnreachableError:
            if time.monotonic() > give_up:
                raise
        time.sleep(min(0.01 + (now - started) / 200, 0.5))


def log(connections: Connections, batch: str, number: int, follow: bool) -> Iterator[bytes]:
    """A running job's log comes from its host, which sends none in a measured window."""
    name, offset, run = ids.job(batch, number), 0, None
    while not (record := _record(connections, name)):
        found = connections.ledger.jobs(batch, [number])
        if not found:
            raise InputError(f"the job {name} has no log: the lab does not know it")
        row, data = found[0][1], b""
        if row.state in ("cancelled", "abandoned") and not row.seal:
            return
        if (
            row.state == "running"
            and row.run
            and row.host
            and not connections.ledger.leased(row.host)
        ):
            offset, run = (offset if row.run == run else 0), row.run
            data = signals.ask_for_log(connections.ledger.connection, row.host, run, offset)
            offset += len(data)
            yield data
        if not data and not follow:
            return
        time.sleep(0 if data else 0.3)
    tail = (connections.store.get(layout.log(record.run)) if record.run else None) or b""
    unseen = (record.log_bytes or 0) - (offset if record.run == run else 0)
    if unseen > len(tail):
        yield f"[{unseen - len(tail):,} bytes are left out; `tracefleet fetch` gets all]\n".encode()
    yield tail[max(len(tail) - unseen, 0) :]
