"""The one thread that talks to Redis during a run: a beat, then a blocking read, over and over."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from tracefleet_shared import logs
from tracefleet_shared.errors import TracefleetError
from tracefleet_shared.evidence.log import read_log
from tracefleet_shared.queue import signals
from tracefleet_shared.queue.connection import TIMEOUT, Connection
from tracefleet_shared.queue.host_ledger import Beat, HostLedger
from tracefleet_shared.queue.rows import Obstacle
from tracefleet_shared.retry import persist
from tracefleet_worker.host.agent.attempt import Attempt

_LOG_STEP = 256 << 10


class Heartbeat:
    def __init__(
        self,
        ledger: HostLedger,
        ttl: float,
        on_beat: Callable[[Beat], None],
        on_owed: Callable[[], None],
    ) -> None:
        self._ledger, self._on_beat, self._on_owed = ledger, on_beat, on_owed
        self._period = ttl / 3
        self._listening = Connection(ledger.connection.url, self._period + TIMEOUT)
        self._attempt: Attempt | None = None
        self._cancel_heard = False
        self.obstacle: Obstacle | None = None
        self._shipping = ""

    def start(self) -> None:
        threading.Thread(target=self._work, name="heartbeat", daemon=True).start()

    @contextmanager
    def attending(self, attempt: Attempt) -> Iterator[None]:
        self._attempt = attempt
        # A cancel or a partner's step may have come since the claim, with nothing here to tell.
        if self._cancel_heard or attempt.partner:
            self._cancel_heard = False
            self.beat_soon()
        try:
            yield
        finally:
            self._attempt = None

    def report(self, obstacle: Obstacle | None) -> bool:
        """Tell the lab why the host takes no work, or None. Return True if that has changed."""
        if changed := obstacle != self.obstacle:
            self.obstacle = obstacle
            if obstacle:
                logs.warning("taking no work", reason=str(obstacle))
            else:
                logs.info("taking work")
            self.beat_soon()
        return changed

    def report_shipping(self, trouble: str) -> None:
        """Say why runs cannot be shipped, or "" once they can."""
        if trouble != self._shipping:
            self._shipping = trouble
            self.beat_soon()

    def beat_soon(self) -> None:
        with suppress(TracefleetError):
            signals.poke(self._ledger.connection, self._ledger.host)

    def _work(self) -> None:
        def step() -> None:
            self._beat()
            self._listen()

        def failed(_: BaseException) -> None:
            if attempt := self._attempt:
                attempt.missed_beat()

        longest = min(self._period / 4, 1)
        while True:
            persist(step, "the heartbeat", on=Exception, longest=longest, on_failure=failed)

    def _beat(self) -> None:
        attempt, sent = self._attempt, time.monotonic()
        said = attempt.partner.said if attempt and attempt.partner else None
        run = attempt.run if attempt else None
        beat = self._ledger.beat(run, self.obstacle, self._shipping, said)
        if attempt:
            attempt.heard(beat, sent)
        self._on_beat(beat)

    def _listen(self) -> None:
        match signals.receive(self._listening, self._ledger.host, self._period):
            case ["cancel"]:
                self._cancel_heard = True
            case ["ship"]:
                self._on_owed()
            case ["log", run, offset, reply] if offset.isdecimal():
                attempt, data = self._attempt, b""
                if attempt and attempt.run == run and attempt.path and not attempt.measuring:
                    data = read_log(attempt.path, int(offset), _LOG_STEP)
                signals.answer_with_log(self._listening, reply, data)
