"""Uploads sealed runs while the next one prepares, and yields before its window opens."""

import threading
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tracefleet_shared import ids, logs
from tracefleet_shared.errors import InputError, UnreachableError
from tracefleet_shared.queue.host_ledger import HostLedger
from tracefleet_shared.queue.messages import Messages
from tracefleet_shared.store import Store, layout, runs
from tracefleet_worker.host.agent.outbox import Outbox
from tracefleet_worker.host.engine.host import Host
from tracefleet_worker.host.engine.sealing import remove_tree
from tracefleet_worker.window import paced

_LONGEST_PAUSE = 10.0


@dataclass(frozen=True)
class Parcel:
    run: str
    path: Path
    seal: str


class Shipper:
    def __init__(
        self, host: Host, outbox: Outbox, store: Store, ledger: HostLedger, messages: Messages
    ) -> None:
        self._host, self._outbox, self._store = host, outbox, store
        self._ledger, self._messages = ledger, messages
        self._parcels: deque[Parcel] = deque()
        self._changed = threading.Event()
        self._outage = logs.Outage("shipping")
        self._prune_at = 0.0

    def start(self) -> None:
        threading.Thread(target=self._work, name="shipper", daemon=True).start()

    def add(self, parcel: Parcel) -> None:
        self._parcels.append(parcel)
        self._changed.set()

    def behind(self) -> int:
        """How many runs are worth waiting for: none, while they cannot be shipped."""
        return 0 if self._outage.cause else len(self._parcels)

    def _work(self) -> None:
        pause = 0.1
        while True:
            self._changed.clear()
            try:
                if self._outage.cause:
                    self._probe()
                while self._parcels:
                    self._ship(self._parcels[0])
                    self._parcels.popleft()
                    self._outage.over()
                    self._host.loop.wake()
                    pause = 0.1
                self._prune()
                self._changed.wait(max(self._prune_at - time.monotonic(), 0))
            except Exception as error:
                if not isinstance(error, UnreachableError) and not self._outage.cause:
                    logs.exception("shipping failed")
                self._outage.failed(error)
                # One run that cannot be shipped must not hold back the others.
                self._parcels.rotate(-1)
                self._host.loop.wake()
                time.sleep(pause := min(2 * pause, _LONGEST_PAUSE))

    def _probe(self) -> None:
        """Begun outside a window but holding none back, since a hung store answers late."""
        with self._host.state.window.closed():
            pass
        self._store.check()

    def _ship(self, parcel: Parcel) -> None:
        run, name = parcel.run, self._host.config.name
        with self._host.state.window.yielding() as give_way:
            if not parcel.path.is_dir():
                self._ledger.lose_upload(run, f"the sealed run was removed from {name}'s disk")
                self._outbox.drop(run)
                return
            intact = True
            try:
                runs.upload(
                    self._store, parcel.path, run, name, parcel.seal, lambda c: paced(c, give_way)
                )
            except InputError as error:
                # The parser will find what the store has invalid; this copy is never pruned.
                logs.warning("the run stays on this disk", run=run, path=parcel.path, error=error)
                intact = False
            if self._ledger.uploaded(run):
                self._messages.parse(ids.job(*ids.job_of(run)))
            self._outbox.mark_shipped(run) if intact else self._outbox.drop(run)

    def _prune(self) -> None:
        retention = self._host.config.retention
        if time.monotonic() < self._prune_at:
            return
        self._prune_at = time.monotonic() + min(retention / 2, 3600)
        old = time.time() - retention
        with self._host.state.window.yielding() as give_way:
            for link in self._outbox.shipped_before(old):
                keys = (layout.commit(link.name), layout.bundle(link.name))
                if all(map(self._store.exists, keys)):
                    remove_tree(link.readlink())
                else:
                    logs.warning("the store lacks a shipped run, so it stays", path=link.readlink())
                link.unlink()
                give_way()
            for archive in self._outbox.inputs.glob("*.tar"):
                with suppress(FileNotFoundError):
                    if archive.stat().st_mtime < min(old, time.time() - 86400):
                        archive.unlink()
        self._outage.over()
