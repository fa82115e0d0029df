"""Serves the dashboard from a thread of the controller."""

import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import uvicorn

from tracefleet.links import Links
from tracefleet.web.app import dashboard, is_loopback
from tracefleet_shared.errors import InputError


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


@contextmanager
def serving(links: Links, listen: str, metrics: Callable[[], bytes]) -> Iterator[None]:
    with _bind(listen) as listener:
        app = dashboard(links, metrics, loopback=is_loopback(listener.getsockname()[0]))
        config = uvicorn.Config(app, log_config=None, access_log=False, lifespan="off", ws="none")
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield
        finally:
            server.should_exit = True
            thread.join(2)
