"""Connections to the dashboard that say nothing harm neither it nor the reconciler."""

import resource
import socket
from contextlib import ExitStack
from http.client import HTTPConnection

import psutil
import pytest

from tests.harness.machine import free_port, skip_or_fail, wait_for

CROWD = 1100


@pytest.fixture
def crowd():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    if limits[1] < 2 * CROWD:
        skip_or_fail(f"needs {2 * CROWD} open files")
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(limits[0], 2 * CROWD), limits[1]))
    with ExitStack() as stack:
        yield stack
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)


@pytest.mark.parametrize(
    ("files", "sent"), [(1024, b""), (256, b"GET / HTTP/1.1\r\nHo"), (2 * CROWD, b"")]
)
def test_idle_connections_stall_nothing(files, sent, crowd, fleet, redis_server):
    port = free_port()
    controller = fleet.start(
        *("tracefleet", "controller", "--listen", f"127.0.0.1:{port}"),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (files, files)),
    )
    wait_for(lambda: '"ready"' in controller.log.read_text())
    for _ in range(CROWD):
        crowd.enter_context(socket.create_connection(("127.0.0.1", port), 20)).sendall(sent)

    # No host runs and nobody waits, so only the reconciler can end it and write its record.
    batch = fleet.submit(deadline="1s")
    wait_for(lambda: redis_server.command("ZSCORE", "tf:closed", batch), "the reconciler", 20)
    visitor = HTTPConnection("127.0.0.1", port, timeout=20)
    crowd.callback(visitor.close)
    visitor.request("GET", "/metrics")
    assert visitor.getresponse().status == 200
    assert psutil.Process(controller.pid).num_fds() < 512
    assert "Too many open files" not in controller.log.read_text()
