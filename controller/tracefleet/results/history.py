"""Reads the batches of one name as a history, through a cache of their medians."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import zstandard
from pydantic import TypeAdapter, ValidationError

from tracefleet.answers.history.model import History
from tracefleet.answers.history.night import Night, night_of
from tracefleet.results import records, snapshots
from tracefleet_shared.errors import InputError, TracefleetError
from tracefleet_shared.spec.manifest import Manifest
from tracefleet_shared.store import MissingError, Store, batches, layout

# So many batches are read sooner than the listings that the cache needs.
_FEW = 8
# The records of the newest batches are always listed, whatever else shows them unchanged.
_NEWEST = 16


class _Entry(NamedTuple):
    """A night, with digests of the listings that it was read from."""

    job_lists: str
    records: str
    night: Night


@dataclass(frozen=True)
class _State:
    # Oldest first.
    batches: list[str]
    # The cache's entries that still hold, and whether it has others.
    entries: dict[str, _Entry]
    outdated: bool = False


@cache
def _codec() -> TypeAdapter[list[_Entry]]:
    return TypeAdapter(list[_Entry])


def _digest(tags: Mapping[str, str] | Mapping[int, str]) -> str:
    return hashlib.sha256(repr(sorted(tags.items())).encode()).hexdigest()[:16]


def _cached(store: Store, name: str) -> list[_Entry]:
    with suppress(TracefleetError, zstandard.ZstdError, ValidationError):
        if data := store.get(layout.history_index(name)):
            return _codec().validate_json(zstandard.decompress(data))
    return []


def _grouped(listing: Mapping[str, str]) -> dict[str, dict[str, str]]:
    """By the second part of the key, such as the batch in `jobs/BATCH/1.jsonl`."""
    found: dict[str, dict[str, str]] = defaultdict(dict)
    for key, tag in listing.items():
        found[key.split("/")[1]][key] = tag
    return found


def _state(store: Store, name: str) -> _State:
    """A finished batch changes only by gaining a job list, or by a verdict's being replaced.

    Either leaves a key that one listing of the whole store finds.
    """
    listed = [key.rpartition("-")[2] for key in sorted(store.list(layout.named(name)))]
    if not (cached := _cached(store, name)):
        return _State(listed, {})
    prefixes = layout.JOB_LISTS, layout.EARLIER_VERDICTS
    job_lists, replaced = map(_grouped, store.each(store.list, prefixes))
    known = {entry.night.batch: entry for entry in cached}
    entries = {
        batch: known[batch]
        for batch in listed
        if batch in known and known[batch].job_lists == _digest(job_lists[batch])
    }
    doubtful = [batch for batch in entries if batch in replaced or batch in listed[-_NEWEST:]]
    digests = store.each(lambda batch: _digest(records.list_tags(store, batch)), doubtful)
    for batch, digest in zip(doubtful, digests, strict=True):
        if entries[batch].records != digest:
            del entries[batch]
    return _State(listed, entries, len(entries) < len(cached))


def _read(store: Store, listed: list[str]) -> tuple[dict[str, _Entry], dict[str, str]]:
    """The batches that can be read, and the problems of the others."""

    def one(batch: str) -> _Entry | str | None:
        try:
            taken = snapshots.take(store, batch)
        except InputError as error:
            # With no manifest, it was deleted.
            return str(error) if store.exists(layout.manifest(batch)) else None
        return _Entry(_digest(taken.job_lists), _digest(taken.tags), night_of(taken))

    found = dict(zip(listed, store.each(one, listed), strict=True))
    problems = {batch: text for batch, text in found.items() if isinstance(text, str)}
    return {batch: e for batch, e in found.items() if isinstance(e, _Entry)}, problems


def read(
    store: Store, name: str, metrics: Collection[str] = (), without: Collection[str] = ()
) -> History:
    """The history of the batches called `name`, but for those in `without`. It writes nothing."""
    # A controller that only keeps the cache need not load SciPy.
    from tracefleet.answers.history.series import history_of

    state = _state(store, name)
    if not state.batches:
        raise MissingError(
            f"the store {store.url} has no batch with the name {name!r}; "
            "`tracefleet batches` lists them"
        )
    fresh, problems = _read(store, [b for b in state.batches if b not in state.entries])
    entries = state.entries | fresh
    nights = [entries[b].night for b in state.batches if b in entries and b not in without]
    return history_of(name, nights, metrics, problems)


def names(store: Store, most: int) -> list[tuple[int, Manifest]]:
    """For each of the names that were used last, its number of batches and the newest."""
    groups = [
        sorted(key.split("/")[2] for key in keys)
        for keys in _grouped(store.list(layout.NAMES)).values()
    ]

    def described(entries: list[str]) -> tuple[int, Manifest] | None:
        with suppress(InputError):
            return len(entries), batches.read_manifest(store, entries[-1].rpartition("-")[2])
        return None

    return [*filter(None, store.each(described, sorted(groups, key=max, reverse=True)[:most]))]


def refresh(store: Store, name: str) -> None:
    """Bring the cache of a name up to date. It is only a cache, so a failure is ignored."""
    with suppress(TracefleetError):
        state = _state(store, name)
        if len(state.batches) <= _FEW and not state.outdated:
            return
        fresh, _ = _read(store, [b for b in state.batches if b not in state.entries])
        finished = [entry for entry in fresh.values() if entry.night.finished]
        if finished or state.outdated:
            data = _codec().dump_json([*state.entries.values(), *finished])
            packed = zstandard.ZstdCompressor(write_checksum=True).compress(data)
            store.replace(layout.history_index(name), packed)
