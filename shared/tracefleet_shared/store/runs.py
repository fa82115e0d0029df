"""Puts a sealed run into the store, and gets it back."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from tracefleet_shared.evidence import bundle, seal
from tracefleet_shared.evidence.bundle import Commit
from tracefleet_shared.store import layout
from tracefleet_shared.store.base import MissingError, Store
from tracefleet_shared.stored import DamagedError

# Passes chunks on; it may pause between them, or count them.
Pace = Callable[[Iterable[bytes]], Iterable[bytes]]

_MARKER_LIMIT = 1 << 20


def upload(
    store: Store,
    path: Path,
    run: str,
    host: str,
    digest: str,
    pace: Pace = iter,
    *,
    signature: str | None = None,
) -> None:
    """Safe to repeat. A DamagedError means that the store has other content under this run."""
    size = bundle.unpacked_size(path)
    commit = Commit(run=run, host=host, seal=digest, unpacked_bytes=size, signature=signature)
    if not store.create(layout.bundle(run), pace(bundle.pack(path))):
        with tempfile.TemporaryDirectory(prefix=".tracefleet-", dir=path.parent) as copy:
            bundle.unpack(pace(store.stream(layout.bundle(run))), Path(copy), commit.unpacked_bytes)
            if seal.verify(Path(copy), digest).integrity != "valid":
                raise DamagedError(f"the store has another bundle for the run {run}")
    if not store.create(layout.commit(run), [commit.encode()]):  # noqa: SIM102
        if read_commit(store, run).seal != digest:
            raise DamagedError(f"the store has another commit marker for the run {run}")


def is_stored(store: Store, run: str) -> bool:
    return store.exists(layout.commit(run)) and store.exists(layout.bundle(run))


def read_commit(store: Store, run: str) -> Commit:
    if (marker := store.get(layout.commit(run), _MARKER_LIMIT)) is None:
        raise MissingError(f"the store has no committed bundle of the run {run}")
    return Commit.decode(marker, f"the commit marker of the run {run}")


def download(store: Store, run: str, into: Path, pace: Pace = iter) -> Commit:
    """Unpack a bundle; InputError if it is missing, damaged or of a newer format.

    The files are not yet checked: `seal.verify` does that.
    """
    commit = read_commit(store, run)
    bundle.unpack(pace(store.stream(layout.bundle(run))), into, commit.unpacked_bytes)
    return commit


def committed(store: Store, prefix: str) -> Iterator[str]:
    """The runs whose commit markers lie under `prefix`."""
    return (
        key.split("/")[-2] for key in sorted(store.list(prefix)) if key.endswith("/commit.json")
    )
