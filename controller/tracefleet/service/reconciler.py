"""Fails silent hosts over, resends lost messages and closes batches. Two may run, or none."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress

from tracefleet.batches.closing import settle_step
from tracefleet.connections import Connections
from tracefleet.results import history
from tracefleet.results.records import refresh_index
from tracefleet.service.waking import Waking
from tracefleet_shared import logs
from tracefleet_shared.errors import InputError, UnreachableError
from tracefleet_shared.queue.bookmark import Closed, closed_after
from tracefleet_shared.queue.connection import LedgerError
from tracefleet_shared.queue.messages import PARSER_QUEUE
from tracefleet_shared.queue.parser_ledger import HOLD_SECONDS
from tracefleet_shared.queue.rows import HostRow
from tracefleet_shared.retry import persist

PERIOD = 0.5
_INDEX_STEP = 500
_BATCHES_A_PASS = 250
# A ping that comes this much later than usual means that Redis, or this process, stood still.
_STALL_SECONDS = 1.0
_LONGEST_PAUSE = 30.0

Step = Callable[[], bool | None]


class Contact:
    """How long Redis has answered without a break. A host's silence counts only in that time."""

    def __init__(self) -> None:
        self._server: str | None = None
        self._since = self._last = 0.0

    def lost(self) -> None:
        self._server = None

    def confirm(self, server: str, now: float) -> None:
        if server != self._server or not self._unbroken(now):
            self._since = now
        self._server, self._last = server, now

    def _unbroken(self, now: float) -> bool:
        return self._server is not None and now - self._last <= PERIOD + _STALL_SECONDS

    def seconds(self, now: float) -> float:
        return self._last - self._since if self._unbroken(now) else 0


class Reconciler:
    def __init__(self, connections: Connections, keep: float) -> None:
        self._connections, self._keep = connections, keep
        self._contact = Contact()
        self._woken: dict[str, float] = {}
        self._waking = Waking()
        # Where the survey of open batches goes on, and the batches that it left half settled.
        self._cursor = 0
        self._unsettled: list[str] = []
        # Open batches with enough ended jobs to index. Only `_settle` writes it.
        self._large: frozenset[str] = frozenset()
        self._large_this_round: set[str] = set()
        self._indexed: dict[str, int] = {}
        self._cached = Closed(0, "")
        self._damaged: set[str] = set()
        self.failovers = 0

    def run(self, stop: threading.Event, errands: Mapping[str, Step] | None = None) -> None:
        """`errands` are further steps by activity, which are tried less often while they fail."""
        # A thread each, since a slow store or a long pass must not hold up a failover.
        beside = {"reaching Redis": self._ping, "recording": self._settle, "indexing": self._index}
        for activity, step in beside.items():
            threading.Thread(target=_repeat, args=(step, activity, stop), daemon=True).start()
        for activity, errand in {
            "caching histories": self._cache_histories,
            **(errands or {}),
        }.items():
            slowly = (errand, activity, stop, _LONGEST_PAUSE)
            threading.Thread(target=_repeat, args=slowly, daemon=True).start()
        _repeat(self._watch, "reconciling", stop)

    @contextmanager
    def _apart(self, work: str) -> Iterator[None]:
        """Log once that the ledger fails on this piece of work, and go on with the others."""
        try:
            yield
        except LedgerError as error:
            if work not in self._damaged:
                logs.error(f"{work} failed", error=str(error))
            self._damaged.add(work)
        else:
            self._damaged.discard(work)

    def _ping(self) -> None:
        try:
            connection = self._connections.ledger.connection
            # A server that answers but takes no write takes no heartbeat either.
            connection.check_writable()
            self._contact.confirm(connection.server_id(), time.monotonic())
        except UnreachableError:
            self._contact.lost()
            raise

    def _watch(self) -> None:
        hosts = self._connections.ledger.hosts()
        for host in hosts:
            if not host.alive and self._contact.seconds(time.monotonic()) * 1000 > host.ttl:
                with self._apart(f"failing {host.name} over"):
                    self._fail_over(host)
        self._wake(hosts)
        self._resend_parses()

    def _fail_over(self, host: HostRow) -> None:
        if run := self._connections.ledger.fail_over(host.name):
            self.failovers += 1
            logs.warning("failed over", host=host.name, run=run)

    def _wake(self, hosts: list[HostRow]) -> None:
        woken, now = self._waking.wanted(self._connections.ledger, hosts), time.monotonic()
        # A host between two jobs looks idle too, and needs no message for each pass.
        due = {name for name in woken if now - self._woken.get(name, 0) > 2 * PERIOD}
        self._woken |= dict.fromkeys(due, now)
        self._connections.messages.wake(sorted(due))

    def _resend_parses(self) -> None:
        # Resend only when the queue is empty; a backlog means that nothing was lost.
        if not self._connections.messages.waiting([PARSER_QUEUE])[0]:
            for job in self._connections.ledger.overdue_parses(HOLD_SECONDS / 3):
                self._connections.messages.parse(job)

    def _index(self) -> None:
        """Keep up with large batches, so that little is left to index when one finishes."""
        ledger, before = self._connections.ledger, self._indexed
        rows = [row for row in ledger.batches(sorted(self._large)) if not row.closed]
        self._indexed = {row.batch: before.get(row.batch, 0) for row in rows}
        for row in rows:
            recorded = row.jobs - row.unfinished - row.unrecorded
            if recorded - self._indexed[row.batch] >= max(_INDEX_STEP, recorded // 10):
                refresh_index(self._connections.store, row.batch)
                self._indexed[row.batch] = recorded

    def _cache_histories(self) -> None:
        ledger = self._connections.ledger
        if closed := closed_after(ledger.connection, self._cached):
            for name in {row.name for row in ledger.batches([one.batch for one in closed])}:
                history.refresh(self._connections.store, name)
            self._cached = closed[-1]

    def _settle(self) -> bool:
        ledger, more = self._connections.ledger, set()
        batches = sorted({*self._unsettled, *self._survey()})
        # Deadlines first: they need no store.
        for batch in batches:
            with self._apart(f"sweeping {batch}"):
                more |= {batch} if ledger.sweep(batch) else set()
        for batch in batches:
            with self._apart(f"recording {batch}"), suppress(InputError):
                more |= {batch} if settle_step(self._connections, batch) else set()
        self._unsettled = sorted(more)
        for batch in ledger.expire(self._keep):
            logs.info("expired from Redis", batch=batch)
        return bool(more)

    def _survey(self) -> list[str]:
        """Those of the next open batches that need settling. A small lab's all come each time."""
        ledger = self._connections.ledger
        self._cursor, due, large = ledger.survey(self._cursor, _BATCHES_A_PASS, _INDEX_STEP)
        self._large_this_round.update(large)
        if not self._cursor:
            self._large, self._large_this_round = frozenset(self._large_this_round), set()
        return due


def _repeat(step: Step, activity: str, stop: threading.Event, longest: float = PERIOD) -> None:
    """Call `step` every PERIOD, or at once when it returns True, until `stop` is set."""
    # `persist` gives up only once `stop` is set.
    with suppress(Exception):
        while not stop.is_set():
            more = persist(
                step, activity, on=Exception, until=stop.is_set, longest=longest, sleep=stop.wait
            )
            stop.wait(0 if more else PERIOD)
