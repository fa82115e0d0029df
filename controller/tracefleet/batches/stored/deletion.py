"""Removes finished batches from the store and the ledger. It may be cut off and run again."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from tracefleet.connections import Connections
from tracefleet.results import catalogue, history
from tracefleet.results.catalogue import StoredBatch
from tracefleet_shared import ids
from tracefleet_shared.errors import InputError
from tracefleet_shared.store import MissingError, Store, batches, layout
from tracefleet_shared.stored import DamagedError, NewerFormatError

_DIGEST = re.compile(rb"sha256:[0-9a-f]{64}")


@dataclass(frozen=True)
class Deletion:
    batches: list[StoredBatch]
    # The digests of the inputs that go too, and of those that stay for other batches.
    inputs: list[str] = field(default_factory=list)
    kept_inputs: list[str] = field(default_factory=list)
    # Batches that are old enough and stay, each with the reason.
    skipped: dict[str, str] = field(default_factory=dict)
    # False until they are gone.
    deleted: bool = False


def delete(
    connections: Connections,
    references: Sequence[str],
    older_than: float | None,
    confirm: Callable[[Deletion], bool],
) -> Deletion:
    store = connections.store
    if older_than is not None:
        asked = _older(store, references, datetime.now(UTC) - timedelta(seconds=older_than))
    elif references:
        asked = [*dict.fromkeys(_resolve(store, reference) for reference in references)]
    else:
        raise InputError("name the batches to delete, or give an age with --older-than")
    found = catalogue.described(store, asked)
    skipped = {b.batch: reason for b in found if (reason := _obstacle(connections, b))}
    if skipped and older_than is None:
        raise InputError("; ".join(f"the batch {b} {reason}" for b, reason in skipped.items()))
    going = [batch for batch in asked if batch not in skipped]
    own, others = _inputs_of(store, going), _OtherBatches(store, going)
    kept = others.using(own)
    described = [batch for batch in found if batch.batch not in skipped]
    plan = Deletion(described, sorted(own - kept), sorted(kept), skipped)
    if not going or not confirm(plan):
        return plan
    for batch in going:
        _withdraw(connections, batch)
        _remove(store, (key for prefix in layout.contents(batch) for key in store.list(prefix)))
    # The question may have waited for a long time, and others may have submitted meanwhile.
    kept = others.using(own)
    _remove(store, map(layout.input_archive, own - kept))
    gone = set(going)
    for name in filter(None, {batch.name for batch in described}):
        # While the name has batches, the next one's end drops these from its history's cache.
        if gone >= {batch for _, batch in batches.entries(store, layout.named(name)).values()}:
            store.delete(layout.history_index(name))
    # These go last: a second try needs the manifests for the inputs, and the names to find them.
    _remove(store, map(layout.manifest, going))
    _remove(store, (key for key, (_, batch) in batches.entries(store).items() if batch in gone))
    # A history's cache holds its batches' labels and medians.
    for name in {batch.name for batch in described if batch.name}:
        history.refresh(store, name)
    return Deletion(described, sorted(own - kept), sorted(kept), skipped, deleted=True)


def _resolve(store: Store, reference: str) -> str:
    if re.fullmatch(ids.BATCH, reference) and batches.is_deleted(store, reference):
        return reference
    batch, number, _ = batches.resolve_any(store, reference)
    if number is not None:
        raise InputError(f"{reference} is a job; only its whole batch, {batch}, can be deleted")
    return batch


def _older(store: Store, names: Sequence[str], limit: datetime) -> list[str]:
    """The batches submitted before `limit`, oldest first; with `names`, only those so named."""
    entries = {} if names else batches.entries(store)
    for name in names:
        if not (own := batches.entries(store, layout.named(name))):
            raise MissingError(f"no batch is named {name!r}; with an age, give names and not ids")
        entries |= own
    return [batch for time, batch in sorted(entries.values()) if time < limit]


def _obstacle(connections: Connections, stored: StoredBatch) -> str | None:
    store, batch = connections.store, stored.batch
    row = connections.ledger.batch(batch) if connections.settings.redis_url else None
    if row and (row.unfinished or row.unrecorded or row.growing):
        return f"has not finished; wait for it, or run `tracefleet cancel {batch}`"
    try:
        growing = batches.read_manifest(store, batch).until and not batches.read_stop(store, batch)
    except NewerFormatError:
        return "was written by a newer release, which may have stored more; upgrade tracefleet"
    except (MissingError, DamagedError):
        return None
    if not row and (stored.pending or (growing and not stored.problem)):
        steps = f"`tracefleet retry {batch} --missing` and then `tracefleet cancel {batch}` end it"
        return f"has not finished, and this Redis does not know it; {steps}"
    return None


def _withdraw(connections: Connections, batch: str) -> None:
    """Make sure that nobody restores the batch, or draws an answer from a part of it."""
    store = connections.store
    marked = store.create(layout.deleted(batch), [b"\n"])
    if connections.settings.redis_url and not connections.ledger.drop(batch):
        if marked:
            store.delete(layout.deleted(batch))
        raise InputError(f"the batch {batch} has just been given more to do; see its status")
    # Every release refuses a batch that lacks its first job list.
    store.delete(layout.job_list(batch, 1))


def _remove(store: Store, keys: Iterable[str]) -> None:
    for _ in store.each(store.delete, keys):
        pass


def _digests(store: Store, listed: Iterable[str]) -> set[str]:
    """From the manifests' bytes, so that a damaged or newer one keeps its inputs too."""
    manifests = store.each(store.get, map(layout.manifest, listed))
    return {digest.decode() for data in manifests for digest in _DIGEST.findall(data or b"")}


def _inputs_of(store: Store, listed: Iterable[str]) -> set[str]:
    digests = _digests(store, listed)
    stored = store.list(layout.INPUTS) if digests else {}
    return {digest for digest in digests if layout.input_archive(digest) in stored}


class _OtherBatches:
    """Reads each of their manifests once, however often it is asked."""

    def __init__(self, store: Store, going: Iterable[str]) -> None:
        self._store, self._seen, self._used = store, set(going), set[str]()

    def using(self, digests: Collection[str]) -> set[str]:
        if digests:
            new = set(batches.batch_ids(self._store)) - self._seen
            self._used |= _digests(self._store, new)
            self._seen |= new
        return self._used.intersection(digests)
