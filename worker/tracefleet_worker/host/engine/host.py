"""`Host`: the configuration, state and event loop that all of an engine's runs share."""

import os
import select
import signal
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from tracefleet_shared.spec.host import HostConfig
from tracefleet_worker.host.engine.process.cgroups import Delegation
from tracefleet_worker.host.engine.process.loop import Loop
from tracefleet_worker.host.engine.process.signals import Signals
from tracefleet_worker.host.engine.system.state import State

_PATIENCE = 1.0


class GuardianLink:
    """The engine's socket to the guardian. A signal, not this, reports the guardian's death."""

    def __init__(self, line: socket.socket) -> None:
        self._line = line

    @contextmanager
    def sharing(self, name: str, lock: int) -> Iterator[None]:
        """Have the guardian hold a flock too, so that it outlives a killed engine."""
        with suppress(OSError):
            socket.send_fds(self._line, [f"hold {name}".encode()], [lock])
        try:
            yield
        finally:
            with suppress(OSError):
                self._line.send(f"drop {name}".encode())
                # A stopped guardian would keep the lock, and so the host, for good.
                while not select.select([self._line], [], [], _PATIENCE)[0]:
                    os.kill(os.getppid(), signal.SIGCONT)
                self._line.recv(16)

    def lease_runs(self, since: float, seconds: float) -> None:
        """Say that the lease lasts `seconds` from `since` (time.monotonic). Thread-safe."""
        with suppress(OSError):
            self._line.send(f"lease {since} {seconds}".encode())

    def lease_ended(self) -> None:
        self.lease_runs(float("inf"), 0)


@dataclass(frozen=True)
class Host:
    config: HostConfig
    state: State
    loop: Loop
    signals: Signals
    guardian: GuardianLink
    # Inherited by every process that this engine starts; see `tree.mark_descendants`.
    mark: int | None
    cgroups: Delegation
