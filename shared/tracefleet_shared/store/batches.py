"""A batch's manifest and job lists in the store, and finding a batch by id or name."""

import re
from datetime import datetime

from tracefleet_shared import ids
from tracefleet_shared.errors import InputError
from tracefleet_shared.signing.permits import Permit
from tracefleet_shared.spec.manifest import Job, Manifest
from tracefleet_shared.store import layout
from tracefleet_shared.store.base import MissingError, Store
from tracefleet_shared.stored import DamagedError


def write_jobs(store: Store, batch: str, first: int, lines: list[bytes]) -> bool:
    return store.create(layout.job_list(batch, first), (line + b"\n" for line in lines))


def write_stop(store: Store, batch: str, reason: str) -> None:
    store.create(layout.stop(batch), [reason.encode(errors="replace") + b"\n"])


def read_stop(store: Store, batch: str) -> str | None:
    """None while a batch may still grow."""
    data = store.get(layout.stop(batch))
    return None if data is None else data.decode(errors="replace").strip() or "stopped growing"


def write_permit(store: Store, batch: str, permit: Permit) -> None:
    store.replace(layout.permit(batch), permit.encode())


def read_permit(store: Store, batch: str) -> Permit | None:
    data = store.get(key := layout.permit(batch))
    return None if data is None else Permit.decode(data, key)


def write_manifest(store: Store, manifest: Manifest) -> bool:
    """Store the manifest, after the job list. Return False if the id is another batch's."""
    key, data = layout.manifest(manifest.batch), manifest.encode()
    # A write whose reply was lost finds its own content.
    if ours := store.create(key, [data]) or store.get(key) == data:
        write_name(store, manifest)
    return ours


def write_name(store: Store, manifest: Manifest) -> None:
    """Safe to repeat. Without this entry, the name would go on meaning an earlier batch."""
    store.create(layout.name_entry(manifest.name, manifest.submitted, manifest.batch), [b"\n"])


def is_deleted(store: Store, batch: str) -> bool:
    """Also true while it is being deleted. By a listing, which every role's policy allows."""
    return bool(store.list(layout.deleted(batch)))


def entries(store: Store, prefix: str = layout.NAMES) -> dict[str, tuple[datetime, str]]:
    """Name entries, each with its batch's time and id."""
    return {key: entry for key in store.list(prefix) if (entry := layout.entry_of(key))}


def read_manifest(store: Store, batch: str) -> Manifest:
    if (data := store.get(layout.manifest(batch))) is None:
        raise MissingError(f"the store {store.url} has no batch {batch}")
    return Manifest.decode(data, f"the batch {batch}")


def read_parts(store: Store, batch: str) -> dict[int, list[Job]]:
    """Each job list, by its first number, in order."""
    names = (
        key.rpartition("/")[2].removesuffix(".jsonl") for key in store.list(layout.job_lists(batch))
    )
    parts = {}
    for first in sorted(int(name) for name in names if name.isdecimal()):
        lines = b"".join(store.stream(layout.job_list(batch, first))).splitlines()
        parts[first] = [Job.decode(line) for line in lines]
    if 1 not in parts:
        if is_deleted(store, batch):
            raise MissingError(
                f"the batch {batch} is partly deleted; run `tracefleet delete {batch}`"
            )
        raise DamagedError(f"the store has lost the job list of the batch {batch}")
    return parts


def read_jobs(store: Store, batch: str) -> list[Job]:
    return [job for jobs in read_parts(store, batch).values() for job in jobs]


def batch_ids(store: Store, prefix: str = "") -> list[str]:
    names = (key.removeprefix(layout.BATCHES) for key in store.list(layout.BATCHES + prefix))
    return sorted(name[:-5] for name in names if re.fullmatch(rf"{ids.BATCH}\.json", name))


def resolve(store: Store, reference: str) -> str:
    """A batch's id, from the id, a unique start of it, a name (its newest batch) or `NAME~N`."""
    if re.fullmatch(ids.BATCH, reference) and store.exists(layout.manifest(reference)):
        return reference
    if named := store.list(layout.named(reference)):
        return max(named).rpartition("-")[2]
    earlier = re.fullmatch(r"(.+)~([0-9]{1,9})", reference, re.DOTALL)
    if earlier and (named := store.list(layout.named(earlier[1]))):
        if (back := int(earlier[2])) >= len(named):
            raise MissingError(
                f"there is no {reference!r}: the oldest batch of that name is ~{len(named) - 1}"
            )
        return sorted(named)[-1 - back].rpartition("-")[2]
    if re.fullmatch(ids.BATCH, reference) and is_deleted(store, reference):
        raise MissingError(f"the batch {reference} was deleted")
    found = batch_ids(store, reference) if re.fullmatch(r"[0-9a-f]{1,12}", reference) else []
    if len(found) > 1:
        raise InputError(
            f"{reference!r} starts several ids: {', '.join(found[:5])}; type more of it"
        )
    if not found:
        raise MissingError(
            f"the store {store.url} has no batch with the id or name {reference!r}; "
            "`tracefleet batches` lists them"
        )
    return found[0]


def resolve_any(store: Store, reference: str) -> tuple[str, int | None, str | None]:
    """The batch, job number and run in `BATCH`, `BATCH.17` or `BATCH.17.8d02c4e1`."""
    match = re.fullmatch(r"(.+?)\.(\d{1,9})(\.[0-9a-f]{8})?", reference)
    if not match or store.list(layout.named(reference)):
        return resolve(store, reference), None, None
    batch, number = resolve(store, match[1]), int(match[2])
    if not number:
        raise MissingError(f"the batch {batch} has no job 0; jobs are numbered from 1")
    return batch, number, match[3] and ids.job(batch, number) + match[3]
