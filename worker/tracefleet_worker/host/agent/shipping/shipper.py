"""Uploads sealed runs in the background, and pauses for every measured window."""

import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tracefleet_shared import ids, logs
from tracefleet_shared.deadline import Deadline
from tracefleet_shared.errors import InputError
from tracefleet_shared.evidence.seal import SEAL, digest_of
from tracefleet_shared.queue.host_ledger import HostLedger
from tracefleet_shared.queue.messages import Messages
from tracefleet_shared.retry import persist
from tracefleet_shared.signing import seals
from tracefleet_shared.signing.keys import SigningKey
from tracefleet_shared.store import Store, runs
from tracefleet_worker.host.agent.shipping import retention
from tracefleet_worker.host.agent.shipping.outbox import Outbox
from tracefleet_worker.host.engine.host import Host
from tracefleet_worker.window import paced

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
        self._key = SigningKey(path) if (path := host.config.signing_key) else None
        self._parcels: deque[Parcel] = deque()
        # Those among the parcels that were shipped before.
        self._again: set[str] = set()
        self._changed = threading.Event()
        self._failing = False
        self._next_prune = self._next_review = Deadline(0)

    def start(self) -> None:
        threading.Thread(target=self._work, name="shipper", daemon=True).start()

    def add(self, parcel: Parcel) -> None:
        self._parcels.append(parcel)
        self._changed.set()

    def review_soon(self) -> None:
        """Look at once for runs that must be shipped again."""
        self._next_review = Deadline(0)
        self._changed.set()

    def behind(self) -> int:
        """How many runs wait to be shipped; 0 while shipping fails, so that nobody waits for it."""
        return 0 if self._failing else len(self._parcels)

    def _work(self) -> None:
        while True:
            self._changed.clear()
            persist(self._step, "shipping", on=Exception, longest=10, on_failure=self._failed)
            if not self._parcels:
                self._changed.wait(self._next_prune.left)

    def _step(self) -> None:
        if self._failing:
            # Begun outside a window but holding none back, since a hung store answers late.
            with self._host.state.window.closed():
                pass
            self._store.check()
        while self._parcels:
            self._ship(self._parcels[0])
            self._again.discard(self._parcels.popleft().run)
            self._note_trouble("")
            self._host.loop.wake()
        self._prune()
        self._review()
        self._note_trouble("")

    def _failed(self, error: BaseException) -> None:
        self._note_trouble(str(error)[:600] or repr(error))
        self._next_review = Deadline(0)
        # One run that cannot be shipped must not hold back the others.
        self._parcels.rotate(-1)
        self._host.loop.wake()

    def _note_trouble(self, trouble: str) -> None:
        self._failing = bool(trouble)
        self._on_trouble(trouble)

    def _ship(self, parcel: Parcel) -> None:
        run, name = parcel.run, self._host.config.name
        with self._host.state.window.yielding() as give_way:
            if not parcel.path.is_dir():
                self._ledger.lose_upload(run, f"the sealed run was removed from {name}'s disk")
                self._outbox.drop(run)
                return
            intact = True
            signature = seals.sign(self._key, parcel.path, parcel.seal) if self._key else None
            try:
                runs.upload(
                    self._store,
                    parcel.path,
                    run,
                    name,
                    parcel.seal,
                    lambda c: paced(c, give_way),
                    signature=signature,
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
        if not self._next_prune.passed():
            return
        self._next_prune = Deadline(min(seconds / 2, 3600))
        with self._host.state.window.yielding() as give_way:
            if not retention.prune_old(self._outbox, self._store, seconds, give_way):
                self._ship_lost(give_way)

    def _review(self) -> None:
        """Ship again what the store has lost, and give up what is owed and gone from this disk."""
        if not self._next_review.passed():
            return
        self._next_review = Deadline(_REVIEW_SECONDS)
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
            lacking = not runs.is_stored(self._store, run)
            if lacking and not retention.prune_if_deleted(self._outbox, self._store, run, path):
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
