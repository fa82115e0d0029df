"""Serves the dashboard from a thread of the controller."""

import asyncio
import os
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

from tracefleet.connections import Connections
from tracefleet.web.app import dashboard, is_loopback
from tracefleet_shared.errors import InputError

_MOST_CONNECTIONS = 256


def _bind(listen: str) -> socket.socket:
    host, _, port = listen.rpartition(":")
    host = host.strip("[]") or "127.0.0.1"
    if not port.isdecimal() or int(port) > 65535:
        raise InputError(f"--listen {listen}: write it as HOST:PORT")
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, int(port)), family=family)
    except OSError as error:
        raise InputError(f"--listen {listen}: {error.strerror}") from error


def _capped(most: int) -> type[asyncio.Protocol]:
    """An HTTP protocol that closes the oldest connection beyond `most`, preferring an idle one."""
    held: dict[H11Protocol, None] = {}

    class Capped(H11Protocol):
        def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
            super().connection_made(transport)
            if len(held) >= most:
                idle = (old for old in held if not old.cycle or old.cycle.response_complete)
                oldest = next(idle, next(iter(held)))
                del held[oldest]
                oldest.transport.abort()
            held[self] = None

        def connection_lost(self, exc: Exception | None) -> None:
            held.pop(self, None)
            super().connection_lost(exc)

    return Capped


@contextmanager
def serving(connections: Connections, listen: str, metrics: Callable[[], bytes]) -> Iterator[None]:
    with _bind(listen) as listener:
        app = dashboard(connections, metrics, loopback=is_loopback(listener.getsockname()[0]))
        # The reconciler needs files of this process too, to reach Redis and the store.
        files = 512 if sys.platform == "win32" else os.sysconf("SC_OPEN_MAX")
        most = min(_MOST_CONNECTIONS, files // 4) if files > 0 else _MOST_CONNECTIONS
        config = uvicorn.Config(
            app,
            http=_capped(most),
            # asyncio accepts this many at a time, before any of them is counted.
            backlog=most // 8,
            log_config=None,
            access_log=False,
            lifespan="off",
            ws="none",
        )
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        while not server.started and thread.is_alive():
            thread.join(0.01)
        # The kernel's queue costs no files, and a short one would drop a burst of visitors.
        listener.listen(socket.SOMAXCONN)
        try:
            yield
        finally:
            server.should_exit = True
            thread.join(2)
