"""Signals to the engine. Handlers only record them, so none can interrupt a clean-up."""

import signal
from collections.abc import Callable

from tracefleet_shared.evidence.record import Cause
from tracefleet_worker.host.engine.failure import RunEnded

LEASE_LAPSING = signal.SIGUSR1
GUARDIAN_DIED = signal.SIGUSR2


def stop_signals() -> list[signal.Signals]:
    under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    return [signal.SIGINT, signal.SIGTERM, *([] if under_nohup else [signal.SIGHUP])]


class Signals:
    def __init__(self) -> None:
        # How long the first SIGTERM lets the run go on.
        self.grace = 0.0
        self.on_stop: Callable[[], object] = lambda: None
        self.received: signal.Signals | None = None
        self.lease_lapsing = False
        self._ending: RunEnded | None = None
        for number in (*stop_signals(), GUARDIAN_DIED, signal.SIGALRM):
            signal.signal(number, self._on_stop_signal)
        signal.signal(LEASE_LAPSING, self._on_lapse)

    def _on_stop_signal(self, number: int, _: object) -> None:
        first = self.received is None
        self.received = self.received or signal.Signals(number)
        if first and number == signal.SIGTERM and self.grace:
            signal.setitimer(signal.ITIMER_REAL, self.grace)
        elif number == GUARDIAN_DIED:
            self._ending = RunEnded(Cause.KILLED, "the guardian was killed", "interrupted")
        elif not self._ending:
            self._ending = RunEnded(Cause.SIGNAL, f"stopped by {self.received.name}", "interrupted")
        self.on_stop()

    def _on_lapse(self, *_: object) -> None:
        self.lease_lapsing = True

    def check(self) -> None:
        if self._ending:
            raise self._ending
