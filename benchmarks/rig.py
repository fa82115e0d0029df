"""What the benchmarks share: a lab on real servers, a stopwatch, and one way to print a result."""

import os
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.harness.fleet import Fleet
from tests.harness.servers import RedisServer, S3Server


@contextmanager
def scratch():
    with tempfile.TemporaryDirectory(prefix="tracefleet-bench-") as folder:
        yield Path(folder)


@contextmanager
def lab(*, s3=False):
    """Redis has `appendfsync always`. It is `fleet.redis`, and SeaweedFS is `fleet.s3`."""
    with ExitStack() as stack:
        redis = stack.enter_context(RedisServer())
        server = stack.enter_context(S3Server()) if s3 else None
        if not redis.real or (server and not server.real):
            sys.exit("needs redis-server and weed on PATH")
        store = (server.new_url(), server.env) if server else ()
        os.environ.update(server.env if server else {})
        fleet = stack.enter_context(Fleet(stack.enter_context(scratch()), redis.url, *store))
        fleet.redis, fleet.s3 = redis, server
        yield fleet


def timed(action):
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def show(what, measured, target=None, met=None):
    outcome = f"  [target {target}: {'met' if met else 'MISSED'}]" if target else ""
    print(f"{what}: {measured}{outcome}", flush=True)
