"""A batch's verdict records, read from the store alone."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from tracefleet.results import index
from tracefleet.results.quick_reads import QuickReader, quick_reader
from tracefleet_shared import ids
from tracefleet_shared.errors import TracefleetError
from tracefleet_shared.evidence.verdict import Verdict
from tracefleet_shared.spec.manifest import Job, Manifest
from tracefleet_shared.store import MissingError, Store, layout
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


def decode(batch: str, number: int, tag: str, data: bytes) -> Record:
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


def list_tags(store: Store, batch: str, jobs: int = 0) -> dict[int, str]:
    """By job number, a tag that changes with the job's record. `jobs` is a hint of how many."""
    name = re.compile(rf"{layout.verdicts(batch)}{batch}\.([1-9][0-9]{{0,8}})\.json")
    # A listing gives a thousand objects a request.
    with quick_reader(store, jobs // 16) as reader:
        listing = reader.list(layout.verdicts(batch))
    return {int(match[1]): tag for key, tag in listing.items() if (match := name.fullmatch(key))}


def each_record(
    store: Store, batch: str, tags: Mapping[int, str], *, indexed: bool = True
) -> Iterator[Record]:
    """The records that `tags` lists, in job order, with few in memory at a time."""
    stored = None
    if indexed and len(tags) > _FEW:
        with suppress(TracefleetError):
            stored = store.get(layout.index(batch))
    copies, listed = index.Index(stored or b""), sorted(tags.items())
    with quick_reader(store, len(listed)) as reader:
        for start in range(0, len(listed), _STEP):
            yield from _some_records(reader, copies, batch, listed[start : start + _STEP])


def _some_records(
    reader: QuickReader, copies: index.Index, batch: str, listed: Sequence[tuple[int, str]]
) -> Iterator[Record]:
    def key(number: int) -> str:
        return layout.verdict(ids.job(batch, number))

    found = {number: copies.copy_of(number, tag) for number, tag in listed}
    rest = [number for number, copy in found.items() if not copy]
    found.update(zip(rest, reader.get_all([*map(key, rest)]), strict=True))
    # Decoded one at a time: many verdicts alive at once keep the garbage collector busy.
    for number, tag in listed:
        if (data := found[number]) is None:
            continue
        record = decode(batch, number, tag, data)
        if record.damaged and number not in rest:
            yield from _some_records(reader, index.Index(b""), batch, [(number, tag)])
        else:
            yield record


def read_records(store: Store, batch: str) -> dict[int, Verdict]:
    """By job number; a job that has not finished has none."""
    return {r.number: r.verdict for r in each_record(store, batch, list_tags(store, batch))}


def verdict_of(manifest: Manifest, job: Job, record: Record | None) -> Verdict:
    if record is None:
        return Verdict.without_run(manifest, job, "pending", _PENDING)
    if record.damaged:
        return Verdict.without_run(manifest, job, "abandoned", record.verdict.reason or "")
    return record.verdict


def read_verdict(store: Store, manifest: Manifest, job: Job) -> Verdict:
    data = store.get(layout.verdict(ids.job(manifest.batch, job.number)))
    record = None if data is None else decode(manifest.batch, job.number, "", data)
    return verdict_of(manifest, job, record)


def each_verdict(
    store: Store, manifest: Manifest, jobs: Sequence[Job], tags: Mapping[int, str] | None = None
) -> Iterator[Verdict]:
    """One for each of `jobs`, which are in order, whether it has a record or not."""
    if tags is None:
        tags = list_tags(store, manifest.batch, len(jobs))
    wanted = {job.number: tags[job.number] for job in jobs if job.number in tags}
    records = each_record(store, manifest.batch, wanted)
    record = next(records, None)
    for job in jobs:
        if record and record.number == job.number:
            yield verdict_of(manifest, job, record)
            record = next(records, None)
        else:
            yield verdict_of(manifest, job, None)


def refresh_index(store: Store, batch: str) -> None:
    """Called as a batch grows and ends. Nothing depends on the index, so this never fails."""
    with suppress(TracefleetError):
        if len(tags := list_tags(store, batch)) <= _FEW:
            return
        whole = (record for record in each_record(store, batch, tags) if not record.damaged)
        data = index.encode((record.number, record.tag, record.data) for record in whole)
        # A record that changed meanwhile might stand under the tag of its earlier content.
        if tags.items() <= list_tags(store, batch, len(tags)).items():
            store.replace(layout.index(batch), data)


def job_in(jobs: Sequence[Job], batch: str, number: int) -> Job:
    if not 1 <= number <= len(jobs):
        raise MissingError(f"the batch {batch} has jobs 1 to {len(jobs)}, and no job {number}")
    return jobs[number - 1]
