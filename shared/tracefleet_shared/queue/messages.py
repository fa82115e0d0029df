"""Celery. A message only wakes a worker, so losing or repeating one does no harm."""

import ssl
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import redis
from celery import Celery
from celery.app.trace import setup_worker_optimizations
from kombu.exceptions import KombuError

from tracefleet_shared.errors import UnreachableError
from tracefleet_shared.queue.connection import TIMEOUT, Connection

WAKE = "tracefleet.wake"
PARSE = "tracefleet.parse"
REPARSE = "tracefleet.reparse"
PARSER_QUEUE = "parsers"

# Under the ledger's prefix, so that one ACL pattern covers both.
_PREFIX = "tf:celery:"
# An idle worker's blocking read ends this often.
_IDLE_SECONDS = 20


def host_queue(host: str) -> str:
    return f"host.{host}"


def _broker(url: str) -> dict[str, Any]:
    """redis-py's address in Celery's terms. Left alone, Celery would not check a certificate."""
    parts = urlsplit(url)
    query = dict(parse_qsl(parts.query))
    if parts.scheme == "unix":
        login = parts.netloc or (f":{query['password']}@" if "password" in query else "")
        return {
            "broker_url": f"redis+socket://{login}{parts.path}?virtual_host={query.get('db', 0)}"
        }
    broker: dict[str, Any] = {"broker_url": parts._replace(query="").geturl()}
    if parts.scheme == "rediss":
        options: dict[str, Any] = {k: v for k, v in query.items() if k.startswith("ssl_")}
        unchecked = options.get("ssl_cert_reqs", "").lower() == "none"
        options["ssl_cert_reqs"] = ssl.CERT_NONE if unchecked else ssl.CERT_REQUIRED
        named = options.get("ssl_check_hostname", "").lower() not in ("0", "false", "no")
        broker["broker_use_ssl"] = options | {"ssl_check_hostname": named and not unchecked}
    return broker


def make_app(url: str) -> Celery:
    app = Celery("tracefleet", set_as_current=False, fixups=[])
    broker = _broker(url)
    app.conf.update(
        **broker,
        # These two outrank CELERY_BROKER_URL, which may be another project's.
        broker_read_url=broker["broker_url"],
        broker_write_url=broker["broker_url"],
        broker_transport_options={
            "global_keyprefix": _PREFIX,
            "socket_timeout": TIMEOUT,
            "socket_connect_timeout": TIMEOUT,
            "polling_interval": _IDLE_SECONDS,
            "ack_emulation": False,
            "priority_steps": [0],
        },
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        broker_channel_error_retry=True,
        accept_content=["json"],
        task_serializer="json",
        task_ignore_result=True,
        task_publish_retry=False,
        worker_prefetch_multiplier=1,
        worker_enable_remote_control=False,
        worker_hijack_root_logger=False,
        worker_cancel_long_running_tasks_on_connection_loss=False,
    )
    return app


def serve(
    url: str, queue: str, tasks: Mapping[str, Callable[..., None]], processes: int = 1
) -> None:
    """Run a worker until a signal handler of the caller's raises WorkerShutdown."""
    app = make_app(url)
    for name, handler in tasks.items():
        app.task(name=name, shared=False)(_as_function(handler))
    setup_worker_optimizations(app, queue)
    worker = app.WorkController(
        hostname=queue,
        queues=[queue],
        pool="solo" if processes == 1 else "prefork",
        concurrency=processes,
        without_gossip=True,
        without_mingle=True,
        without_heartbeat=True,
    )
    worker.start()


def _as_function(handler: Callable[..., None]) -> Callable[..., None]:
    """Celery inspects a task's signature, and would count a bound method's `self`."""

    def task(*arguments: str) -> None:
        handler(*arguments)

    return task


class Messages:
    """Sends tasks by name. Safe to share between threads."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._app = make_app(connection.url)
        self._lock = threading.Lock()
        self._line: Any = None
        self._producer: Any = None

    def _send(self, task: str, queue: str, arguments: list[str]) -> None:
        with self._lock:
            try:
                if self._producer is None:
                    self._line = self._app.connection_for_write()
                    self._line.ensure_connection(max_retries=0)
                    self._producer = self._app.amqp.Producer(self._line, auto_declare=False)
                self._app.send_task(
                    task, arguments, queue=queue, producer=self._producer, ignore_result=True
                )
            except (KombuError, redis.RedisError, OSError) as error:
                self._hang_up()
                address = self._connection.address
                raise UnreachableError(f"Redis at {address} is unreachable: {error}") from error

    def _hang_up(self) -> None:
        if self._line is not None:
            with suppress(KombuError, redis.RedisError, OSError):
                self._line.release()
        self._line = self._producer = None

    def close(self) -> None:
        with self._lock:
            self._hang_up()

    def waiting(self, queues: list[str]) -> list[int]:
        return self._connection.read(*(("LLEN", _PREFIX + queue) for queue in queues))

    def wake(self, hosts: Iterable[str]) -> None:
        """Those that have no message waiting already."""
        queues = [host_queue(host) for host in hosts]
        for queue, waiting in zip(queues, self.waiting(queues), strict=True):
            if not waiting:
                self._send(WAKE, queue, [])

    def parse(self, job: str) -> None:
        self._send(PARSE, PARSER_QUEUE, [job])

    def reparse(self, request: str, job: str) -> None:
        self._send(REPARSE, PARSER_QUEUE, [request, job])
