"""Removes what a host keeps of finished jobs: when it is old, or when the disk runs short."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from tracefleet_shared import ids
from tracefleet_shared.store import Store, batches, runs
from tracefleet_worker.host.agent.shipping.outbox import Outbox
from tracefleet_worker.host.engine.sealing.removal import remove_tree

_INPUT_SECONDS = 86400


def prune_old(outbox: Outbox, store: Store, seconds: float, give_way: Callable[[], None]) -> bool:
    """Remove runs shipped more than `seconds` ago. Return False if the store lacks one of them."""
    moment, whole = time.time() - seconds, True
    for run, path in outbox.shipped(before=moment).items():
        whole &= _prune(outbox, store, run, path)
        give_way()
    for archive in _inputs(outbox, min(moment, time.time() - _INPUT_SECONDS)):
        archive.unlink(missing_ok=True)
    return whole


def make_room(outbox: Outbox, store: Store, short: Callable[[], object]) -> None:
    """Remove shipped runs, then cached inputs, oldest first, for as long as the disk is `short`."""
    for run, path in outbox.shipped().items():
        if not short():
            return
        _prune(outbox, store, run, path)
    for archive in _inputs(outbox, math.inf):
        if not short():
            return
        archive.unlink(missing_ok=True)


def prune_if_deleted(outbox: Outbox, store: Store, run: str, path: Path) -> bool:
    """For a run that the store lacks: remove it if its batch was deleted, and say so."""
    if deleted := batches.is_deleted(store, ids.job_of(run)[0]):
        _remove(outbox, run, path)
    return deleted


def _prune(outbox: Outbox, store: Store, run: str, path: Path) -> bool:
    if path.is_dir() and not runs.is_stored(store, run):
        return prune_if_deleted(outbox, store, run, path)
    _remove(outbox, run, path)
    return True


def _remove(outbox: Outbox, run: str, path: Path) -> None:
    remove_tree(path)
    outbox.drop(run)


def _inputs(outbox: Outbox, before: float) -> list[Path]:
    used = {}
    for archive in outbox.inputs.glob("*.tar"):
        with suppress(FileNotFoundError):
            used[archive] = archive.stat().st_mtime
    return sorted((archive for archive in used if used[archive] < before), key=used.__getitem__)
