"""Uploads sealed runs while the next one prepares, and yields before its window opens."""

import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tracefleet_shared import ids, logs
from tracefleet_shared.errors import InputError, TracefleetError
from tracefleet_shared.evidence.seal import SEAL, digest_of
from tracefleet_shared.queue.host_ledger import HostLedger
from tracefleet_shared.queue.messages import Messages
from tracefleet_shared.store import Store, runs
from tracefleet_worker.host.agent import retention
from tracefleet_worker.host.agent.outbox import Outbox
from tracefleet_worker.host.engine.host import Host
from tracefleet_worker.window import paced

_LONGEST_PAUSE = 10.0
# While runs are being shipped, how often to see whether the store still has the earlier ones.
_REVIEW_SECONDS = 60.0


@dataclass(frozen=True)
class Parcel:
    run: str
    path: Path
    seal: str

    @classmethod
    def at(cls, run: str, path: Path) -> "Parcel":
        return cls(run, path, digest_of((path / SEAL).read_bytes()))


class Shipper:
    def __init__(
        self,
        host: Host,
        outbox: Outbox,
        store: Store,
        ledger: HostLedger,
        messages: Messages,
        on_trouble: Callable[[str], None],
    ) -> None:
        self._host, self._outbox, self._store = host, outbox, store
        self._ledger, self._messages, self._on_trouble = ledger, messages, on_trouble
        self._parcels: deque[Parcel] = deque()
        # Those among the parcels that were shipped before.
        self._again: set[str] = set()
        self._changed = threading.Event()
        self._outage = logs.Outage("shipping")
        self._prune_at = self._review_at = 0.0

    def start(self) -> None:
        threading.Thread(target=self._work, name="shipper", daemon=True).start()

    def add(self, parcel: Parcel) -> None:
        self._parcels.append(parcel)
        self._changed.set()

    def review_soon(self) -> None:
        """The ledger says that runs are owed again."""
        self._review_at = 0.0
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
                    self._again.discard(self._parcels.popleft().run)
                    self._recovered()
                    self._host.loop.wake()
                    pause = 0.1
                self._prune()
                self._review()
                self._recovered()
                if not self._parcels:
                    self._changed.wait(max(self._prune_at - time.monotonic(), 0))
            except Exception as error:
                if not isinstance(error, TracefleetError) and not self._outage.cause:
                    logs.exception("shipping failed")
                self._outage.failed(error)
                self._on_trouble(str(error)[:600])
                self._review_at = 0.0
                # One run that cannot be shipped must not hold back the others.
                self._parcels.rotate(-1)
                self._host.loop.wake()
                time.sleep(pause := min(2 * pause, _LONGEST_PAUSE))

    def _recovered(self) -> None:
        self._outage.over()
        self._on_trouble("")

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
        seconds = self._host.config.retention
        if time.monotonic() < self._prune_at:
            return
        self._prune_at = time.monotonic() + min(seconds / 2, 3600)
        with self._host.state.window.yielding() as give_way:
            if not retention.prune_old(self._outbox, self._store, seconds, give_way):
                self._ship_lost(give_way)

    def _review(self) -> None:
        """Ship again what the store has lost, and give up what is owed and gone from this disk."""
        if time.monotonic() < self._review_at:
            return
        self._review_at = time.monotonic() + _REVIEW_SECONDS
        with self._host.state.window.yielding() as give_way:
            owed = self._ledger.uploading() - self._outbox.waiting().keys()
            shipped = self._outbox.shipped()
            for run in owed:
                self._ship_again(run, shipped.get(run))
            # The oldest stands for all, since a bucket is lost as a whole.
            if shipped and not runs.is_stored(self._store, next(iter(shipped))):
                self._ship_lost(give_way)

    def _ship_lost(self, give_way: Callable[[], None]) -> None:
        for run, path in reversed(self._outbox.shipped().items()):
            if not runs.is_stored(self._store, run):
                self._ledger.record_again([run])
                self._ship_again(run, path)
            give_way()

    def _ship_again(self, run: str, path: Path | None) -> None:
        if not path or not (path / SEAL).is_file():
            reason = f"the sealed run is gone from {self._host.config.name}'s disk"
            self._ledger.lose_upload(run, reason)
            self._outbox.drop(run)
        elif run not in self._again:
            self._again.add(run)
            logs.warning("shipping a run again, as the store has lost it", run=run)
            self._parcels.append(Parcel.at(run, path))
