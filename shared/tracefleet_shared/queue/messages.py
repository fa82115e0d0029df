"""Celery. A message only wakes a worker, so losing or repeating one does no harm."""

import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any, NoReturn
from urllib.parse import quote

import kombu
import redis
from celery import Celery
from celery.app.trace import setup_worker_optimizations
from celery.exceptions import WorkerShutdown
from celery.worker import state
from kombu.exceptions import KombuError

from tracefleet_shared.queue.address import Address
from tracefleet_shared.queue.connection import TIMEOUT, Connection, is_demotion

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


def _broker(address: Address) -> dict[str, Any]:
    """The arguments of a kombu connection. Given the URL, kombu would read it its own way."""
    options = address.options
    if "host" in options:
        place = {"transport": "redis", "hostname": options["host"], "port": options["port"]}
    else:
        place = {"hostname": f"redis+socket://{quote(options['path'])}"}
    return place | {
        "virtual_host": str(options["db"]),
        "credential_provider": options["credential_provider"],
        "ssl": address.tls,
        "transport_options": {
            "global_keyprefix": _PREFIX,
            "socket_timeout": max(TIMEOUT, options.get("socket_timeout", 0)),
            "socket_connect_timeout": options.get("socket_connect_timeout", TIMEOUT),
            "polling_interval": _IDLE_SECONDS,
            "ack_emulation": False,
            "priority_steps": [0],
        },
    }


def make_app(url: str) -> Celery:
    broker = _broker(Address.parse(url))

    class App(Celery):
        # This also shuts out CELERY_BROKER_URL and its like, which may be another project's.
        def connection_for_read(self, *_: Any, **__: Any) -> kombu.Connection:
            return kombu.Connection(**broker)

        connection_for_write = connection_for_read

    app = App("tracefleet", set_as_current=False, fixups=[])
    app.conf.update(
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
    """Run a worker until a task or a signal handler of the caller's calls `stop`."""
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


def stop() -> NoReturn:
    # Python drops an exception that is raised in a finalizer or a fork hook; the flag stays.
    state.should_stop = 0  # type: ignore[assignment]
    raise WorkerShutdown(0)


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
            for last_try in (False, True):
                try:
                    self._publish(task, queue, arguments)
                    break
                except (KombuError, redis.RedisError, OSError) as error:
                    self._hang_up()
                    # kombu wraps redis-py's error in one of its own.
                    cause = (error.__cause__ or error) if isinstance(error, KombuError) else error
                    if last_try or not is_demotion(cause):
                        raise self._connection.explain(cause) from error

    def _publish(self, task: str, queue: str, arguments: list[str]) -> None:
        if self._producer is None:
            self._line = self._app.connection_for_write()
            self._line.ensure_connection(max_retries=0)
            self._producer = self._app.amqp.Producer(self._line, auto_declare=False)
        self._app.send_task(
            task, arguments, queue=queue, producer=self._producer, ignore_result=True
        )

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
        """Send each host a message, unless one already waits for it."""
        queues = [host_queue(host) for host in hosts]
        for queue, waiting in zip(queues, self.waiting(queues), strict=True):
            if not waiting:
                self._send(WAKE, queue, [])

    def parse(self, job: str) -> None:
        self._send(PARSE, PARSER_QUEUE, [job])

    def reparse(self, request: str, job: str) -> None:
        self._send(REPARSE, PARSER_QUEUE, [request, job])
