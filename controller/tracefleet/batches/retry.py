"""Jobs that come from earlier ones: `retry`, `rerun`, `push` and `reparse`."""

import hashlib
import secrets
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from tracefleet.batches import submission
from tracefleet.batches.closing import recounted, settle
from tracefleet.batches.restore import restore_lost
from tracefleet.batches.submission import Submission
from tracefleet.connections import Connections
from tracefleet.results.records import job_in, read_records, refresh_index
from tracefleet_shared import ids
from tracefleet_shared.chunks import file_chunks
from tracefleet_shared.errors import InputError, TracefleetError
from tracefleet_shared.evidence import seal
from tracefleet_shared.evidence.record import INPUTS, RECORD, RunRecord
from tracefleet_shared.evidence.verdict import Verdict
from tracefleet_shared.queue.messages import PARSER_QUEUE
from tracefleet_shared.queue.parser_ledger import HOLD_SECONDS
from tracefleet_shared.spec import inputs
from tracefleet_shared.spec.batch import check_size
from tracefleet_shared.spec.manifest import HostChoice, Job, Manifest
from tracefleet_shared.store import Store, batches, layout, runs
from tracefleet_shared.text import counted

_STOP_SECONDS = 10


def retry(connections: Connections, reference: str, missing_only: bool) -> Submission:
    store = connections.store
    if missing_only:
        restore_lost(connections)
    batch, number, _ = batches.resolve_any(store, reference)
    manifest = batches.read_manifest(store, batch)
    batches.write_name(store, manifest)
    _let_stop(connections, batch)
    parts, records = batches.read_parts(store, batch), read_records(store, batch)
    jobs = [job for part in parts.values() for job in part]
    if number is not None:
        again = [_finished_job(jobs, records, batch, number)]
    else:
        settled = {job.retry_of for job in jobs} | {n for n, r in records.items() if r.usable}
        again = [job for job in jobs if job.number in records and job.number not in settled]
    if again and not missing_only:
        first = len(jobs) + 1
        check_size(batch, len(jobs) + len(again))
        parts[first] = [replace(j, number=n, retry_of=j.number) for n, j in enumerate(again, first)]
        if not batches.write_jobs(store, batch, first, [job.encode() for job in parts[first]]):
            raise InputError(f"someone else has just retried the batch {batch}; see its status")
    queued = submission.queue_missing(connections, manifest, parts, records)
    return Submission(batch, manifest.name, queued, queued)


def _let_stop(connections: Connections, batch: str) -> None:
    """A batch that was just cancelled takes no new job until its last one has ended."""
    deadline = time.monotonic() + _STOP_SECONDS
    while True:
        settle(connections, batch)
        row = connections.ledger.batch(batch)
        if not (row and row.stop and row.unfinished):
            return
        if time.monotonic() > deadline:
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


def _checked_record(path: Path, expected: str | None = None) -> tuple[RunRecord, str]:
    if not (path / RECORD).is_file():
        raise InputError(f"{path} is not a run's directory: it has no {RECORD}")
    found = seal.verify(path, expected)
    if found.integrity != "valid" or not found.seal:
        raise InputError(f"the run is {found.integrity}; `experiment show` or `audit` says why")
    return RunRecord.decode((path / RECORD).read_bytes(), str(path / RECORD)), found.seal


def _store_inputs(store: Store, record: RunRecord, path: Path) -> list[str]:
    """Upload the inputs that the run kept; gives those that are to be had nowhere."""
    lacking = []
    for file in record.plan.inputs:
        key, kept = layout.input_archive(file.digest), path / INPUTS / inputs.file_name(file.digest)
        if kept.is_file():
            store.create(key, inputs.checked(file_chunks(kept), file.digest, file.size))
        elif not store.exists(key):
            lacking.append(file.path)
    return lacking


def _batch_of_one(batch: str, operator: str, record: RunRecord) -> tuple[Manifest, Job]:
    plan = record.plan
    manifest = Manifest(
        batch=batch,
        name=plan.template,
        operator=operator,
        submitted=datetime.now(UTC),
        jobs=1,
        plan=plan,
    )
    return manifest, Job(1, 1, plan.digest, plan.params, tuple(sorted(plan.needs)))


def push(connections: Connections, path: Path) -> Submission:
    record, digest = _checked_record(path)
    if not ids.is_run(record.run):
        raise InputError(f"{path / RECORD}: {record.run!r} is not a run's id")
    _store_inputs(connections.store, record, path)
    if not record.job:
        return _push_alone(connections, path, record, record.run, digest)
    batch, number = ids.job_of(record.run)
    if connections.ledger.batch(batch) and not connections.store.exists(layout.manifest(batch)):
        restore_lost(connections)
    stored = connections.store.get(key := layout.verdict(ids.job(batch, number)))
    if connections.store.exists(layout.manifest(batch)) and (
        stored or connections.ledger.jobs(batch, [number])
    ):
        runs.upload(connections.store, path, record.run, record.host, digest)
        judged = stored and Verdict.decode(stored, key).integrity == "valid"
        if queued := not judged and connections.ledger.pushed(record.run):
            connections.messages.parse(ids.job(batch, number))
        return Submission(
            batch, batches.read_manifest(connections.store, batch).name, 1, int(queued)
        )
    # Its batch is known nowhere. The id follows from the run's, so a second push adds nothing.
    own = hashlib.sha256(record.run.encode()).hexdigest()[:12]
    return _push_alone(connections, path, record, f"{ids.job(own, 1)}.{record.run[-8:]}", digest)


def _push_alone(
    connections: Connections, path: Path, record: RunRecord, run: str, digest: str
) -> Submission:
    manifest, job = _batch_of_one(ids.job_of(run)[0], record.operator, record)
    name, job_id = manifest.name, ids.job(manifest.batch, 1)
    runs.upload(connections.store, path, run, record.host, digest)
    if connections.store.exists(layout.verdict(job_id)):
        return Submission(manifest.batch, name, 1, 0)
    submission.store_and_admit(connections, manifest, [job], for_hosts=False)
    if queued := connections.ledger.import_run(
        run, record.host, digest
    ) or connections.ledger.pushed(run):
        connections.messages.parse(job_id)
    return Submission(manifest.batch, name, 1, int(queued))


def run_of(store: Store, reference: str) -> str:
    """A run's id, from itself or from its job's."""
    batch, number, run = batches.resolve_any(store, reference)
    if run:
        return run
    if number is None and batches.read_manifest(store, batch).jobs > 1:
        raise InputError(f"{reference} is a batch; name one of its jobs or runs, as in {batch}.1")
    job = ids.job(batch, 1 if number is None else number)
    key = layout.verdict(job)
    if not ((stored := store.get(key)) and (run := Verdict.decode(stored, key).run)):
        raise InputError(f"the job {job} has no run in the store")
    return run


def rerun(connections: Connections, reference: str, host: str | None) -> Submission:
    store = connections.store
    with tempfile.TemporaryDirectory(prefix="tracefleet-") as scratch:
        path, expected = Path(reference), None
        if not (path / RECORD).exists():
            path = Path(scratch)
            expected = runs.download(store, run_of(store, reference), path).seal
        record, _ = _checked_record(path, expected)
        if lacking := _store_inputs(store, record, path):
            raise InputError(
                f"the store lacks the run's inputs {', '.join(lacking)}; submit a batch"
            )
    manifest, job = _batch_of_one(ids.new_batch(), connections.settings.operator, record)
    manifest.name, manifest.rerun_of = f"rerun-{manifest.name}", record.run
    if host:
        manifest.hosts = HostChoice.model_construct(names=[host])
    elif record.job and store.exists(layout.manifest(record.job.batch)):
        manifest.hosts = batches.read_manifest(store, record.job.batch).hosts
    submission.store_and_admit(connections, manifest, [job])
    return Submission(manifest.batch, manifest.name, 1, 1)


def reparse(
    connections: Connections, reference: str, on_progress: Callable[[int, int], object]
) -> int:
    """Waits for the pool, and sends again what a dying parser dropped."""
    store, ledger, messages = connections.store, connections.ledger, connections.messages
    batch, number, _ = batches.resolve_any(store, reference)
    records = read_records(store, batch)
    jobs = [
        ids.job(batch, n) for n, r in sorted(records.items()) if r.bundle and number in (None, n)
    ]
    request, resend_at, before = secrets.token_hex(8), 0.0, len(jobs)
    ledger.mark_rejudged(batch)
    ledger.request_reparse(request, jobs)
    while (left := ledger.reparses_left(request, len(jobs) if time.monotonic() > resend_at else 1))[
        0
    ]:
        count, some = left
        if count < before:
            resend_at, before = time.monotonic() + HOLD_SECONDS, count
        elif time.monotonic() > resend_at:
            if not ledger.parsers():
                raise InputError("no parser is running; start one with `tracefleet-worker parser`")
            if not resend_at or not messages.waiting([PARSER_QUEUE])[0]:
                for job in some:
                    messages.reparse(request, job)
            resend_at = time.monotonic() + HOLD_SECONDS
        on_progress(len(jobs) - count, len(jobs))
        time.sleep(0.05)
    refresh_index(store, batch)
    # Again, since a parser of the first release leaves no mark of its own.
    ledger.mark_rejudged(batch)
    if row := ledger.batch(batch):
        recounted(connections, row)
    if failed := sorted(ledger.reparse_failures(request).items()):
        lines = [f"{counted(len(failed), 'job')} could not be judged again, and kept the verdict:"]
        raise TracefleetError("\n".join(lines + [f"{job}: {cause}" for job, cause in failed[:10]]))
    return len(jobs)
