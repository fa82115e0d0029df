"""`push` and `rerun`: batches that begin with one run."""

import tempfile
from datetime import UTC, datetime
from pathlib import Path

from tracefleet.batches import signing, submission
from tracefleet.batches.restore import restore_lost
from tracefleet.batches.submission import Submission
from tracefleet.connections import Connections
from tracefleet.results.records import (
    read_record,
    read_verdict,
)
from tracefleet_shared import ids
from tracefleet_shared.chunks import file_chunks
from tracefleet_shared.errors import InputError
from tracefleet_shared.evidence import seal
from tracefleet_shared.evidence.pair import PairRecord
from tracefleet_shared.evidence.record import INPUTS, RECORD, RunRecord
from tracefleet_shared.evidence.verdict import Verdict
from tracefleet_shared.signing import seals
from tracefleet_shared.spec import inputs
from tracefleet_shared.spec.manifest import HostChoice, Job, Manifest
from tracefleet_shared.store import Store, batches, layout, runs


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
    if record.warmup:
        raise InputError(f"{path} is a warm-up, which cannot be a job's result")
    signature = seals.read_beside(path)
    # A marker is never replaced, so a signature could not be added later.
    if signers := connections.signers():
        seals.check(signers, signature, path, record, Verdict(run=record.run))
    _store_inputs(connections.store, record, path)
    if pair := record.pair:
        _store_load_run(connections, path, pair)
    if not record.job:
        return _push_alone(connections, path, record, record.run, digest, signature)
    batch, number = ids.job_of(record.run)
    if connections.ledger.batch(batch) and not connections.store.exists(layout.manifest(batch)):
        restore_lost(connections)
    stored = read_record(connections.store, batch, number)
    if connections.store.exists(layout.manifest(batch)) and (
        stored or connections.ledger.jobs(batch, [number])
    ):
        runs.upload(connections.store, path, record.run, record.host, digest, signature=signature)
        judged = stored and stored.verdict.integrity == "valid"
        if queued := not judged and connections.ledger.pushed(record.run):
            connections.messages.parse(ids.job(batch, number))
        return Submission(
            batch, batches.read_manifest(connections.store, batch).name, 1, int(queued)
        )
    # Its batch is known nowhere.
    return _push_alone(connections, path, record, ids.run_alone(record.run), digest, signature)


def _store_load_run(connections: Connections, path: Path, pair: PairRecord) -> None:
    """A job on two hosts is pushed by its workload's run, with the load's beside it."""
    store, run = connections.store, pair.run or ""
    if pair.role == "load":
        raise InputError(f"{path} is the load of the run {run}; push that, with this beside it")
    if not (pair.seal and ids.is_run(run)) or runs.is_stored(store, run):
        return
    if not (beside := path.resolve().with_name(run)).is_dir():
        raise InputError(f"the store lacks the run of its load; put that at {beside}")
    record, digest = _checked_record(beside, pair.seal)
    signature = seals.read_beside(beside)
    if signers := connections.signers():
        seals.check(signers, signature, beside, record, Verdict(run=run))
    runs.upload(store, beside, run, record.host, digest, signature=signature)


def _push_alone(
    connections: Connections,
    path: Path,
    record: RunRecord,
    run: str,
    digest: str,
    signature: str | None,
) -> Submission:
    while batches.is_deleted(connections.store, ids.job_of(run)[0]):
        run = ids.run_alone(run)
    manifest, job = _batch_of_one(ids.job_of(run)[0], record.operator, record)
    name, job_id = manifest.name, ids.job(manifest.batch, 1)
    runs.upload(connections.store, path, run, record.host, digest, signature=signature)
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
    verdict = read_verdict(store, batch, number or 1)
    if not verdict.run:
        raise InputError(f"the job {verdict.job} has no run in the store")
    return verdict.run


def rerun(connections: Connections, reference: str, host: str | None) -> Submission:
    store = connections.store
    with tempfile.TemporaryDirectory(prefix="tracefleet-") as scratch:
        if ((path := Path(reference)) / RECORD).exists():
            record, _ = _checked_record(path)
        else:
            commit = runs.download(store, run := run_of(store, reference), path := Path(scratch))
            record, _ = _checked_record(path, commit.seal)
            signing.check_origin(connections, run, path, record, commit.signature)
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
    permit = signing.permit_for(connections, manifest.batch, [job.plan], manifest.hosts)
    submission.store_and_admit(connections, manifest, [job], permit)
    return Submission(manifest.batch, manifest.name, 1, 1)
