"""The one reader of stored verdicts. A damaged record becomes a verdict that says so."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from tracefleet.results import index
from tracefleet_shared import ids
from tracefleet_shared.errors import TracefleetError
from tracefleet_shared.evidence.verdict import Verdict
from tracefleet_shared.spec.manifest import Job, Manifest
from tracefleet_shared.store import MissingError, Store, batches, layout
from tracefleet_shared.stored import DamagedError

_STEP = 512
# So few records are read sooner one by one than through the index.
_FEW = 4
_PENDING = "not finished: the store has no record of it yet"


class Record(NamedTuple):
    number: int
    tag: str
    data: bytes
    # For a damaged record, an abandoned job's verdict that says what is wrong.
    verdict: Verdict
    damaged: bool


def _decode(batch: str, number: int, tag: str, data: bytes) -> Record:
    """Raises only for a record of a newer format."""
    job = ids.job(batch, number)
    try:
        verdict = Verdict.decode(data, what := f"the record {layout.verdict(job)}")
        if verdict.job != job:
            raise DamagedError(f"{what} is damaged: it is not this job's")
        if verdict.run and not (ids.is_run(verdict.run) and verdict.run.startswith(f"{job}.")):
            raise DamagedError(f"{what} is damaged: its run is not this job's")
    except DamagedError as error:
        stand_in = Verdict(batch=batch, job=job, state="abandoned", reason=str(error))
        return Record(number, tag, data, stand_in, True)
    return Record(number, tag, data, verdict, False)


def list_tags(store: Store, batch: str) -> dict[int, str]:
    """By job number, a tag that changes whenever the job's record does."""
    name = re.compile(rf"{layout.verdicts(batch)}{batch}\.([1-9][0-9]{{0,8}})\.json")
    listing = store.list(layout.verdicts(batch))
    return {int(match[1]): tag for key, tag in listing.items() if (match := name.fullmatch(key))}


def read_record(store: Store, batch: str, number: int, tag: str = "") -> Record | None:
    """None while the job has not finished."""
    data = store.get(layout.verdict(ids.job(batch, number)))
    return None if data is None else _decode(batch, number, tag, data)


def each_record(
    store: Store, batch: str, tags: Mapping[int, str], *, indexed: bool = True
) -> Iterator[Record]:
    """The records that `tags` lists, in job order, with few in memory at a time."""
    stored = None
    if indexed and len(tags) > _FEW:
        with suppress(TracefleetError):
            stored = store.get(layout.index(batch))
    copies, listed = index.Index(stored or b""), sorted(tags.items())
    for start in range(0, len(listed), _STEP):
        some, found = listed[start : start + _STEP], dict[int, Record | None]()
        for number, tag in some:
            if copy := copies.copy_of(number, tag):
                record = _decode(batch, number, tag, copy)
                found |= {} if record.damaged else {number: record}
        rest = [number for number, _ in some if number not in found]
        read = store.each(lambda number: read_record(store, batch, number, tags[number]), rest)
        found.update(zip(rest, read, strict=True))
        yield from filter(None, (found[number] for number, _ in some))


def read_records(store: Store, batch: str) -> dict[int, Verdict]:
    """By job number; a job that has not finished has none."""
    return {r.number: r.verdict for r in each_record(store, batch, list_tags(store, batch))}


def _verdict_of(manifest: Manifest, job: Job, record: Record | None) -> Verdict:
    if record is None:
        return Verdict.without_run(manifest, job, "pending", _PENDING)
    if record.damaged:
        return Verdict.without_run(manifest, job, "abandoned", record.verdict.reason or "")
    return record.verdict


def read_verdict(store: Store, batch: str, number: int) -> Verdict:
    """A job's verdict, `pending` if it has none; MissingError if the batch has no such job."""
    record = read_record(store, batch, number)
    if record and not record.damaged:
        return record.verdict
    job = job_in(batches.read_jobs(store, batch), batch, number)
    return _verdict_of(batches.read_manifest(store, batch), job, record)


def each_verdict(
    store: Store, manifest: Manifest, jobs: Sequence[Job], tags: Mapping[int, str] | None = None
) -> Iterator[Verdict]:
    """One for each of `jobs`, which are in order, whether it has a record or not."""
    if tags is None:
        tags = list_tags(store, manifest.batch)
    wanted = {job.number: tags[job.number] for job in jobs if job.number in tags}
    records = each_record(store, manifest.batch, wanted)
    record = next(records, None)
    for job in jobs:
        if record and record.number == job.number:
            yield _verdict_of(manifest, job, record)
            record = next(records, None)
        else:
            yield _verdict_of(manifest, job, None)


def refresh_index(store: Store, batch: str) -> None:
    """Write the batch's index again. It is only a cache, so a failure is ignored."""
    with suppress(TracefleetError):
        if len(tags := list_tags(store, batch)) <= _FEW:
            return
        whole = (record for record in each_record(store, batch, tags) if not record.damaged)
        data = index.encode((record.number, record.tag, record.data) for record in whole)
        # A record that changed meanwhile might stand under the tag of its earlier content.
        if tags.items() <= list_tags(store, batch).items():
            store.replace(layout.index(batch), data)


def job_in(jobs: Sequence[Job], batch: str, number: int) -> Job:
    if not 1 <= number <= len(jobs):
        raise MissingError(f"the batch {batch} has jobs 1 to {len(jobs)}, and no job {number}")
    return jobs[number - 1]
