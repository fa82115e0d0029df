"""The parser pool: a Celery worker that takes bundles from the store and writes verdicts to it."""

import os
import secrets
import signal
import socket
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import cached_property
from pathlib import Path

from celery.exceptions import WorkerShutdown

from tracefleet_shared import ids, logs
from tracefleet_shared.errors import InputError, UnreachableError
from tracefleet_shared.evidence.log import TAIL_BYTES, log_size, read_log
from tracefleet_shared.evidence.verdict import Verdict
from tracefleet_shared.queue import messages
from tracefleet_shared.queue.connection import Connection
from tracefleet_shared.queue.parser_ledger import HOLD_SECONDS, ParserLedger
from tracefleet_shared.store import Store, layout, open_store, runs
from tracefleet_shared.stored import NewerFormatError
from tracefleet_worker.parser.qualify import qualify
from tracefleet_worker.window import Window

# Parsers that began on one bundle and died, before it is given up.
_MOST_PARSES = 5
_SEEN_SECONDS = 20.0
# What a verdict takes from the ledger and the batch, whatever its bundle says.
_GIVEN = {
    *("batch", "job", "repeat", "attempt", "run", "host", "operator", "template", "plan", "params"),
    *("seal", "bundle", "retry_of", "earlier_attempts"),
}


@contextmanager
def _every(seconds: float, action: Callable[[], object]) -> Iterator[None]:
    over = threading.Event()

    def repeat() -> None:
        while not over.wait(seconds):
            with suppress(UnreachableError):
                action()

    threading.Thread(target=repeat, daemon=True).start()
    try:
        yield
    finally:
        over.set()


class _TimeIsUp(BaseException):
    """Not an Exception, which the parser would take for a fault of one file."""


@contextmanager
def _cpu_limit(seconds: float) -> Iterator[None]:
    def expire(*_: object) -> None:
        raise _TimeIsUp

    signal.signal(signal.SIGPROF, expire)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


class Pool:
    def __init__(
        self, redis_url: str, store_url: str, window: Window | None, cpu_limit: float
    ) -> None:
        self._cpu_limit = cpu_limit
        self._ledger = ParserLedger(Connection(redis_url))
        self._store_url, self._window = store_url, window
        self._busy = self._stopping = False

    @cached_property
    def _store(self) -> Store:
        # Opened on first use, so that the pool's processes share no connection.
        return open_store(self._store_url)

    def serve(self, processes: int) -> None:
        name = f"{socket.gethostname()}:{os.getpid()}"
        self._ledger.connection.now()
        open_store(self._store_url).check()
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._on_signal)

        def seen() -> None:
            self._ledger.parser_seen(name, 3 * _SEEN_SECONDS)

        seen()
        logs.info("ready", parser=name)
        with _every(_SEEN_SECONDS, seen), suppress(WorkerShutdown):
            messages.serve(
                self._ledger.connection.url,
                messages.PARSER_QUEUE,
                {messages.PARSE: self._parse, messages.REPARSE: self._reparse},
                processes,
            )
        with suppress(UnreachableError):
            self._ledger.parser_seen(name, 0)

    def _on_signal(self, *_: object) -> None:
        """The first lets the bundle in hand be finished; one that is cut short is parsed again."""
        patient, self._stopping = self._busy and not self._stopping, True
        if not patient:
            raise WorkerShutdown(0)

    def _persist(self, action: Callable[[], None]) -> None:
        """An outage of Redis, the store or this disk is no verdict on a bundle."""
        outage, pause = logs.Outage("parsing"), 0.1
        while not self._stopping:
            try:
                with self._window.closed() if self._window else nullcontext():
                    self._busy = True
                    action()
                outage.over()
                break
            except (UnreachableError, OSError) as error:
                outage.failed(error)
            finally:
                self._busy = False
            time.sleep(pause := min(2 * pause, HOLD_SECONDS / 5))
        if self._stopping:
            raise WorkerShutdown(0)

    def _parse(self, job: str) -> None:
        parser = secrets.token_hex(8)
        self._persist(lambda: self._judge_job(job, parser))

    def _judge_job(self, job_id: str, parser: str) -> None:
        if not (held := self._ledger.hold(job_id, parser)):
            return
        job, row = held
        given = self._ledger.manifest(ids.job_of(job_id)[0]).without_run(job, "abandoned", "")
        given.attempt, given.run, given.host, given.seal = row.attempts, row.run, row.host, row.seal
        given.bundle, given.earlier_attempts = layout.bundle(row.run or ""), row.earlier_attempts
        if row.parses > _MOST_PARSES:
            given.reason = f"{_MOST_PARSES} parsers died on its bundle; `reparse` tries again"
            verdict = given
        else:
            with _every(HOLD_SECONDS / 3, lambda: self._ledger.hold(job_id, parser)):
                verdict = self._judge(given)
        key = layout.verdict(job_id)
        if not self._store.create(key, [verdict.encode()]):
            with suppress(InputError):
                verdict = Verdict.decode(self._store.get(key) or b"", key)
        self._ledger.judged(job_id, verdict)
        logs.info("judged", job=job_id, good=verdict.good)

    def _judge(self, given: Verdict) -> Verdict:
        try:
            with _cpu_limit(self._cpu_limit):
                return self._qualify(given)
        except _TimeIsUp:
            cause = f"its bundle took more than the parser's --cpu-limit of {self._cpu_limit:g}s"
        except NewerFormatError as error:
            cause = str(error)
        # When it is being judged again, what an earlier parser found still stands.
        return given if given.capture else given.model_copy(update={"reason": cause})

    def _qualify(self, given: Verdict) -> Verdict:
        """Qualify the bundle of `given.run` against `given.seal`; stores its report and log."""
        run, problem = given.run or "", None
        with tempfile.TemporaryDirectory(prefix="tracefleet-parser-") as scratch:
            folder = Path(scratch)
            try:
                if runs.download(self._store, run, folder).seal != given.seal:
                    problem = "the commit marker names another seal than the host reported"
            except NewerFormatError:
                raise
            except InputError as error:
                problem = str(error)
            qualification = qualify(folder, seal=given.seal, problem=problem)
            size = log_size(folder)
            tail = read_log(folder, max(size - TAIL_BYTES, 0), TAIL_BYTES)
        self._store.replace(layout.report(run), qualification.html.encode())
        self._store.replace(layout.log(run), tail)
        known = {name: getattr(given, name) for name in _GIVEN}
        return qualification.verdict.model_copy(update=known | {"log_bytes": size})

    def _reparse(self, request: str, job: str) -> None:
        self._persist(lambda: self._judge_again(request, job))

    def _judge_again(self, request: str, job: str) -> None:
        if not self._ledger.wants_reparse(request, job):
            return
        key = layout.verdict(job)
        stored = self._store.get(key) or b""
        try:
            earlier = Verdict.decode(stored, key)
        except InputError as error:
            logs.warning("not judged again", job=job, error=error)
        else:
            if (fresh := self._judge(earlier).encode()) != stored:
                self._store.create(layout.earlier_verdict(job, stored), [stored])
                self._store.replace(key, fresh)
        self._ledger.reparsed(request, job)
