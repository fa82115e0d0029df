"""Puts jobs into the store and then into the ledger, all or none."""

import hashlib
import json
import secrets
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from tracefleet.batches import signing
from tracefleet.connections import Connections
from tracefleet.results.records import read_records
from tracefleet_shared import features, ids
from tracefleet_shared.errors import InputError, UnreachableError
from tracefleet_shared.evidence.verdict import Verdict
from tracefleet_shared.queue import policy
from tracefleet_shared.queue.rows import HostRow
from tracefleet_shared.signing.permits import Permit
from tracefleet_shared.spec import inputs
from tracefleet_shared.spec.batch import BatchFile
from tracefleet_shared.spec.manifest import Job, Manifest
from tracefleet_shared.spec.plan import Input
from tracefleet_shared.store import MissingError, Store, batches, layout


@dataclass(frozen=True)
class Submission:
    batch: str
    name: str
    # How many jobs the call was for, and how many of them it newly queued.
    jobs: int
    queued: int


def each_hosts(file: BatchFile, hosts: Sequence[HostRow]) -> list[str]:
    """The hosts that `each = true` stands for now; a named host counts even when it is away."""
    choice, needs = file.spec.hosts, file.needs
    if choice.names and not choice.tags:
        return sorted(set(choice.names))
    return [h.name for h in policy.eligible(choice, needs, hosts) if h.alive or choice.names]


def _keyed(operator: str, key: str | None) -> str:
    return hashlib.sha256(json.dumps([operator, key]).encode()).hexdigest()


def is_spent(connections: Connections, key: str) -> bool:
    """Whether this operator's batch with this key was deleted."""
    return batches.is_deleted(connections.store, _keyed(connections.settings.operator, key)[:12])


def submit(connections: Connections, file: BatchFile, key: str | None) -> Submission:
    ledger, store, operator = connections.ledger, connections.store, connections.settings.operator
    keyed = _keyed(operator, key)
    batch = ids.new_batch() if key is None else keyed[:12]
    content = content_of(file) if key is not None else ""
    spec, plans = file.spec, (case.plan for case in file.cases)
    # What is signed comes from the file, even if the store has the batch already.
    permit = signing.permit_for(connections, batch, plans, spec.hosts, spec.warmup, spec.cooldown)
    if key is not None:
        if is_spent(connections, key):
            raise InputError(f"the key {key!r} was used for a deleted batch; pick a new one")
        with suppress(MissingError):
            return _repeat(connections, batches.read_manifest(store, batch), content, key, permit)

    hosts = list[str]()
    if spec.hosts.each and not (hosts := each_hosts(file, ledger.hosts())):
        raise InputError(
            f"{file.source}: hosts.each: no living host matches; see `tracefleet hosts`"
        )
    drawn = secrets.randbits(32) if key is None else int(keyed[12:20], 16)
    seed = drawn if spec.seed is None else spec.seed
    jobs = file.jobs(seed, hosts)
    manifest = Manifest(
        batch=batch,
        name=file.name,
        operator=operator,
        submitted=datetime.now(UTC),
        jobs=len(jobs),
        seed=seed,
        hosts=spec.hosts,
        template=file.template,
        content=content,
        warmup=spec.warmup,
        cooldown=spec.cooldown or 0.0,
        baseline=file.baseline,
        order=spec.order,
        repeats=file.repeats,
        until=file.until,
        **spec.model_dump(include={"paired", "priority", "deadline", "max_attempts", "labels"}),
    )
    template = file.template
    files = [
        *template.files,
        *(f for known in template.file_values.values() for f in known.values()),
    ]
    upload_inputs(store, files, file.template_file.paths)
    if not store_and_admit(connections, manifest, jobs, permit):
        return _repeat(connections, batches.read_manifest(store, batch), content, key, permit)
    # Until the manifest was stored, `delete` could take a shared input for unused.
    upload_inputs(store, files, file.template_file.paths)
    return Submission(batch, manifest.name, len(jobs), len(jobs))


def content_of(file: BatchFile) -> str:
    """A digest of all that a batch asks for."""
    settings = file.spec.model_dump_json(
        exclude={"template", "params", "matrix", "cases", "exclude"}
    )
    return hashlib.sha256("".join([settings, *(c.plan for c in file.cases)]).encode()).hexdigest()


def _repeat(
    connections: Connections,
    manifest: Manifest,
    content: str,
    key: str | None,
    permit: Permit | None,
) -> Submission:
    if manifest.content != content:
        raise InputError(
            f"the key {key!r} was used for another batch, {manifest.batch}; pick a new one"
        )
    # Finishes a submission that was cut off between the store and the ledger.
    batches.write_name(connections.store, manifest)
    signing.publish(connections, manifest.batch, permit)
    queued = 0
    if not connections.ledger.parts(manifest.batch):
        parts = batches.read_parts(connections.store, manifest.batch)
        queued = queue_missing(
            connections, manifest, parts, read_records(connections.store, manifest.batch)
        )
    return Submission(manifest.batch, manifest.name, manifest.jobs, queued)


def upload_inputs(store: Store, files: Sequence[Input], paths: Mapping[str, Path]) -> None:
    for file in {file.digest: file for file in files}.values():
        if not store.exists(key := layout.input_archive(file.digest)):
            path = paths[file.digest]
            try:
                store.create(key, inputs.checked(inputs.archive(path), file.digest, file.size))
            except InputError as error:
                raise InputError(f"{path}: {error}") from error


def store_and_admit(
    connections: Connections,
    manifest: Manifest,
    jobs: list[Job],
    permit: Permit | None = None,
    *,
    for_hosts: bool = True,
) -> bool:
    """Store a batch and queue it; False if another submission with its id was quicker."""
    store, lines = connections.store, [job.encode() for job in jobs]
    used = features.among(set().union(*{job.needs for job in jobs}))
    manifest.features = sorted({*manifest.features, *used})
    if not batches.write_jobs(store, manifest.batch, 1, lines):
        stored = batches.read_parts(store, manifest.batch)[1]
        if stored != jobs:
            raise InputError("this key was used for another batch; pick a new one")
    with connections.ledger.unstaging(manifest, 1, jobs):
        lanes = connections.ledger.stage(manifest, 1, jobs, lines)
        if not batches.write_manifest(store, manifest):
            batches.write_name(store, batches.read_manifest(store, manifest.batch))
            if for_hosts:
                return False
        if permit:
            batches.write_permit(store, manifest.batch, permit)
        try:
            connections.ledger.admit(
                manifest, 1, jobs, lanes if for_hosts else [], store=store.url, permit=permit
            )
        except UnreachableError as error:
            fix = f"The batch is stored; `tracefleet retry {manifest.batch}` queues it if it is not"
            raise UnreachableError(f"{error}\n{fix}") from error
    if for_hosts:
        wake_hosts(connections, manifest)
    return True


def replaced(jobs: Iterable[Job], records: Mapping[int, Verdict]) -> set[int]:
    """The numbers of the jobs that were not good and that these jobs are retries of."""
    return {n for job in jobs if (n := job.retry_of) and n in records and not records[n].good}


def queue_missing(
    connections: Connections,
    manifest: Manifest,
    parts: Mapping[int, list[Job]],
    records: Mapping[int, Verdict],
    *,
    growth: bool = False,
) -> int:
    """Queue the stored jobs that have no record and that the ledger does not know."""
    ledger, store, queued = connections.ledger, connections.store, 0
    unknown = {first: parts[first] for first in parts.keys() - ledger.parts(manifest.batch)}
    growing = growth or (manifest.until and not batches.read_stop(store, manifest.batch))
    if not growing and all(job.number in records for jobs in unknown.values() for job in jobs):
        return 0
    # Only for a batch that the ledger has lost: its own permit may be newer than one read now.
    permit = batches.read_permit(store, manifest.batch) if len(unknown) == len(parts) else None
    for first, jobs in sorted(unknown.items()):
        known = [records[job.number] for job in jobs if job.number in records]
        finished = Counter[str](record.state for record in known)
        finished["good"] = sum(record.good for record in known)
        earlier = (job for start, part in parts.items() if start < first for job in part)
        finished["replaced"] = len(replaced(jobs, records) - replaced(earlier, records))
        missing = [job for job in jobs if job.number not in records]
        with ledger.unstaging(manifest, first, missing):
            lanes = ledger.stage(manifest, first, missing, [job.encode() for job in missing])
            if ledger.admit(
                manifest, first, missing, lanes, finished, store.url, growth=growth, permit=permit
            ):
                queued += len(missing)
    wake_hosts(connections, manifest)
    return queued


def wake_hosts(connections: Connections, manifest: Manifest) -> None:
    # The jobs are queued either way, and a host's next heartbeat finds them.
    with suppress(UnreachableError):
        hosts = policy.eligible(manifest.hosts, (), connections.ledger.hosts())
        connections.messages.wake(host.name for host in hosts if host.alive)
