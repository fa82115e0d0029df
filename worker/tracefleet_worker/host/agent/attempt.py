"""One claimed job: the lab's half of its lease, and the reasons to stop it."""

import threading
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

from tracefleet_shared.deadline import Deadline
from tracefleet_shared.errors import TracefleetError, UnreachableError
from tracefleet_shared.evidence.record import Cause
from tracefleet_shared.queue.host_ledger import Beat, HostLedger
from tracefleet_shared.retry import persist
from tracefleet_worker.host.engine.failure import RunEnded
from tracefleet_worker.host.engine.host import Host
from tracefleet_worker.host.engine.partner import Partner


def _lost(reason: str) -> RunEnded:
    return RunEnded(Cause.LEASE_LOST, reason, "interrupted")


class Attempt:
    """The engine calls it on the main thread, and the heartbeat on its own."""

    def __init__(self, host: Host, ledger: HostLedger, run: str) -> None:
        self._host, self._ledger, self.run = host, ledger, run
        self.path: Path | None = None
        self.partner: Partner | None = None
        self._lock = threading.Lock()
        self._in_touch = Deadline(host.config.lease_ttl)
        # By time.monotonic(), when the request that last set the lease's TTL was sent.
        self._leased: float | None = None
        self._acquired = 0.0
        self._lapsed = False
        self._ending: RunEnded | None = None
        host.signals.lease_lapsing = False

    @property
    def measuring(self) -> bool:
        return self._leased is not None

    def acquire(self) -> int:
        ttl = self._host.config.lease_ttl
        try:
            sent, fence = persist(
                lambda: (time.monotonic(), self._ledger.acquire(self.run)),
                until=Deadline(ttl).passed,
                longest=0.2,
                sleep=partial(self._host.loop.until, lambda: False),
            )
        except UnreachableError as error:
            raise _lost(f"the lease could not be taken: {error}") from error
        if fence is None:
            raise _lost("the job was taken from this host before its lease began")
        with self._lock:
            self._leased, self._acquired = sent, time.monotonic()
            self._host.guardian.lease_runs(sent, ttl)
        return fence

    def release(self) -> bool:
        with self._lock:
            age = time.monotonic() - (self._leased or 0)
            held = not self._lapsed and age < self._host.config.lease_ttl
            self._leased = None
            self._host.guardian.lease_ended()
        # If Redis is away, the lease runs out by itself.
        with suppress(TracefleetError):
            return self._ledger.drop_lease(self.run) and held
        return held

    def heard(self, beat: Beat, sent: float) -> None:
        with self._lock:
            # A beat that was sent before the lease was taken says nothing about it.
            if self._leased is not None and sent > self._acquired:
                if not beat.lease_renewed:
                    self._lapsed = True
                elif not self._ending:
                    self._leased = sent
                    self._host.guardian.lease_runs(sent, self._host.config.lease_ttl)
            if beat.cancel:
                self._end(RunEnded(Cause.CANCELLED, beat.cancel, "cancelled"))
            elif beat.standing != "ok" or self._lapsed:
                self._end(_lost("the lab has given this attempt up"))
        self._in_touch = Deadline(self._host.config.lease_ttl)
        if self.partner and self.partner.hear(beat.heard, beat.last_word):
            self._host.loop.wake()

    def missed_beat(self) -> None:
        """Even with no lease to lose, do not wait for ever for a host that cannot be heard."""
        if self.partner and self._in_touch.passed():
            with self._lock:
                self._end(_lost(f"{self.partner.host} is out of reach, as Redis is"))

    def _end(self, ending: RunEnded) -> None:
        self._ending = self._ending or ending
        self._host.loop.wake()

    def check(self) -> None:
        if self._host.signals.lease_lapsing and self.measuring and not self._ending:
            self._ending = _lost("the lease was about to lapse, as Redis could not be reached")
        if self._ending:
            # The engine is awake and cleaning up, which the guardian must not cut short.
            self._host.guardian.lease_ended()
            raise self._ending
