"""A parser: the Celery worker that judges the jobs it is told of."""

import os
import secrets
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import cached_property
from itertools import count
from pathlib import Path

from celery.exceptions import WorkerShutdown

from tracefleet_shared import ids, logs
from tracefleet_shared.errors import InputError, TracefleetError, UnreachableError
from tracefleet_shared.evidence.verdict import Verdict
from tracefleet_shared.queue import messages
from tracefleet_shared.queue.connection import Connection, LedgerError
from tracefleet_shared.queue.parser_ledger import HOLD_SECONDS, ParserLedger
from tracefleet_shared.queue.rows import JobRow
from tracefleet_shared.retry import persist
from tracefleet_shared.spec.manifest import Job
from tracefleet_shared.store import RefusedError, Store, layout, open_store
from tracefleet_worker.parser.pool import judging, scratch
from tracefleet_worker.parser.pool.judging import UnfitError, UnreadableError
from tracefleet_worker.window import Window

# Parsers that died on one bundle or could not read it, before it is given up.
_MOST_PARSES = 5
_SEEN_SECONDS = 20.0
_PUT_BACK_SECONDS = 0.5
_TROUBLE = (UnreachableError, UnreadableError, OSError)


@contextmanager
def _every(seconds: float, action: Callable[[], object]) -> Iterator[None]:
    over = threading.Event()

    def repeat() -> None:
        while not over.wait(seconds):
            with suppress(TracefleetError):
                action()

    threading.Thread(target=repeat, daemon=True).start()
    try:
        yield
    finally:
        over.set()


class Pool:
    def __init__(
        self,
        redis_url: str,
        store_url: str,
        window: Window | None,
        cpu_limit: float,
        signers: Path | None = None,
    ) -> None:
        self._cpu_limit, self._signers = cpu_limit, signers
        self._ledger = ParserLedger(Connection(redis_url))
        self._store_url, self._window = store_url, window
        self._busy = self._stopping = False
        # Why the last job was put back.
        self._trouble: str | None = None

    @cached_property
    def _store(self) -> Store:
        # Opened on first use, so that the pool's processes share no connection.
        return open_store(self._store_url)

    @cached_property
    def _messages(self) -> messages.Messages:
        return messages.Messages(self._ledger.connection)

    def serve(self, processes: int) -> None:
        name = f"{socket.gethostname()}:{os.getpid()}"
        self._ledger.connection.now()
        open_store(self._store_url).check()
        scratch.remove_orphans()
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
        """Stop after the bundle in hand, or at once on a second signal."""
        patient, self._stopping = self._busy and not self._stopping, True
        if not patient:
            messages.stop()

    def _persist(self, job: str, action: Callable[[], object]) -> None:
        """Call `action` outside measured windows, and again for as long as an outage lasts."""

        def step() -> None:
            try:
                with self._window.closed() if self._window else nullcontext():
                    self._busy = True
                    action()
            finally:
                self._busy = False

        try:
            persist(step, "parsing", on=_TROUBLE, until=lambda: self._stopping, longest=3)
        except (TracefleetError, *_TROUBLE) as error:
            logs.warning("passing over a job", job=job, error=error)
        if self._stopping:
            messages.stop()

    def _parse(self, job: str) -> None:
        parser = secrets.token_hex(8)
        self._persist(job, lambda: self._try_job(job, parser))
        if self._trouble:
            time.sleep(_PUT_BACK_SECONDS)

    def _try_job(self, job_id: str, parser: str) -> None:
        """A job that meets trouble goes to the back of the queue, and so holds up no other."""
        if not (held := self._ledger.hold(job_id, parser)):
            return
        try:
            with _every(HOLD_SECONDS / 3, lambda: self._ledger.hold(job_id, parser)):
                verdict = self._verdict(job_id, *held)
            verdict = judging.record(
                self._store, job_id, verdict, shipped_again=held[1].shipped_again
            )
            verdict = self._up_to_date(job_id, verdict)
        except _TROUBLE as error:
            counted = isinstance(error, UnreadableError)
            self._ledger.put_back(job_id, parser, str(error), counted=counted)
            self._messages.parse(job_id)
            if str(error) != self._trouble:
                logs.warning("put a job back", job=job_id, error=error)
            self._trouble = str(error)
            return
        self._trouble = None
        self._ledger.judged(job_id, verdict)
        logs.info("judged", job=job_id, good=verdict.good)

    def _verdict(self, job_id: str, job: Job, row: JobRow) -> Verdict:
        manifest = self._ledger.manifest(ids.job_of(job_id)[0])
        given = Verdict.without_run(manifest, job, "abandoned", "")
        given.attempt, given.run, given.host, given.seal = row.attempts, row.run, row.host, row.seal
        given.load_host = row.load_host
        given.bundle, given.earlier_attempts = layout.bundle(row.run or ""), row.earlier_attempts
        if row.parses > _MOST_PARSES:
            cause = row.trouble or f"{_MOST_PARSES} parsers died on its bundle"
            return given.model_copy(update={"reason": f"{cause}; `reparse` tries again"})
        try:
            return judging.judge(self._store, given, self._cpu_limit, self._signers)
        except UnfitError as error:
            return given.model_copy(update={"reason": str(error)})

    def _up_to_date(self, job: str, verdict: Verdict) -> Verdict:
        try:
            if judging.is_outdated(self._store, job, verdict):
                return judging.judge_again(self._store, job, self._cpu_limit, self._signers)
        except (UnfitError, InputError) as error:
            logs.warning("kept a verdict of earlier definitions", job=job, error=error)
        return verdict

    def _reparse(self, request: str, job: str) -> None:
        failures = count(1)

        def action() -> None:
            if not self._ledger.wants_reparse(request, job):
                return
            try:
                self._ledger.rejudged(
                    job, judging.judge_again(self._store, job, self._cpu_limit, self._signers)
                )
            except (RefusedError, UnreadableError) as error:
                # A store that answers and still fails this job will go on failing it.
                self._store.check()
                if next(failures) < _MOST_PARSES:
                    raise
                self._ledger.reparse_failed(request, job, str(error))
            except (UnfitError, InputError, LedgerError) as error:
                self._ledger.reparse_failed(request, job, str(error))
            self._ledger.reparsed(request, job)

        self._persist(job, action)
