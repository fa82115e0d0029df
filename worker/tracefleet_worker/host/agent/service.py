"""The host worker: a Celery worker with one task, run inside the guarded engine process."""

import os
import signal
import socket
from contextlib import suppress
from functools import partial
from pathlib import Path

from celery.exceptions import WorkerShutdown

from tracefleet_shared import features, logs
from tracefleet_shared.errors import BusyError, TracefleetError, UnreachableError
from tracefleet_shared.queue import messages
from tracefleet_shared.queue.connection import Connection
from tracefleet_shared.queue.host_ledger import Beat, HostLedger
from tracefleet_shared.queue.rows import Advert
from tracefleet_shared.retry import persist
from tracefleet_shared.store import open_store
from tracefleet_worker.flock import lock_file
from tracefleet_worker.host.agent import joining
from tracefleet_worker.host.agent.agent import Agent
from tracefleet_worker.host.agent.heartbeat import Heartbeat
from tracefleet_worker.host.agent.input_cache import InputCache
from tracefleet_worker.host.agent.outcomes import Reporter
from tracefleet_worker.host.agent.pair.offers import Offers
from tracefleet_worker.host.agent.shipping.outbox import Outbox
from tracefleet_worker.host.agent.shipping.shipper import Shipper
from tracefleet_worker.host.engine.host import Host
from tracefleet_worker.host.engine.locks.holder import Holder
from tracefleet_worker.host.engine.locks.session import session, turn
from tracefleet_worker.host.engine.recovery.replay import ensure_recovered
from tracefleet_worker.host.engine.system import perf_probe
from tracefleet_worker.host.engine.system.environment import workload_user
from tracefleet_worker.host.engine.system.facts import host_facts
from tracefleet_worker.host.engine.system.procfs import boot_id
from tracefleet_worker.versions import host_versions

_LAST_UPLOADS_SECONDS = 20.0


def _identity_of(lock: Path) -> str:
    """The same for every path to one file on one kernel, from any container."""
    with lock_file(lock) as descriptor:
        found = os.fstat(descriptor)
    return f"{boot_id()}:{found.st_dev}:{found.st_ino}"


def _advert(host: Host) -> Advert:
    config = host.config
    kinds = zip(
        ("collector:perf", "collector:perf-system"), perf_probe.problems(config), strict=True
    )
    offers = config.offers | {offer for offer, problem in kinds if not problem}
    return Advert(
        tags=config.tags,
        offers=offers | host.cgroups.offers | features.as_needs(features.Feature),
        versions=host_versions(),
        hostname=socket.gethostname(),
        cpu=host_facts().cpu,
        separate_user=workload_user(config).separate,
        checks_operators=bool(config.operators),
        signs=bool(config.signing_key),
        cgroup_problem=host.cgroups.memory_problem,
        simulated=config.simulate is not None,
        address=config.reached_at,
        window=_identity_of(host.state.window.path),
        session=_identity_of(host.state.session_lock),
    )


class Service:
    def __init__(self, host: Host, outbox: Outbox, redis_url: str, store_url: str) -> None:
        self._host, self._outbox, self._name = host, outbox, host.config.name
        connection = Connection(redis_url)
        self._store = open_store(store_url, patient=False)
        self._advert = _advert(host)
        self._ledger = ledger = HostLedger(connection, self._name, outbox.identity())
        self._messages = messages.Messages(connection)
        self._heartbeat = Heartbeat(ledger, host.config.lease_ttl, self._on_beat, self._on_owed)
        self._shipper = shipper = Shipper(
            host, outbox, self._store, ledger, self._messages, self._heartbeat.report_shipping
        )
        self._reporter = Reporter(ledger, self._messages, shipper)
        inputs = InputCache(host, self._store, outbox.inputs)
        self._agent = Agent(
            host,
            self._advert,
            ledger,
            outbox,
            self._heartbeat,
            shipper,
            self._reporter,
            inputs,
            self._store,
            Offers(ledger, self._messages),
        )
        self._idle = False
        self._usurped = False

    def run(self) -> None:
        self._host.signals.grace = self._host.config.stop_grace
        if not self._join():
            return
        self._heartbeat.start()
        self._shipper.start()
        logs.info("ready", host=self._name, offers=sorted(self._advert.offers))
        url, queue = self._ledger.connection.url, messages.host_queue(self._name)
        self._host.signals.on_stop = self._on_stop
        with suppress(WorkerShutdown):
            self._on_wake()
            messages.serve(url, queue, {messages.WAKE: self._on_wake})
        self._idle = False
        if self._usurped:
            raise joining.name_taken(self._name)
        self._leave()

    def _join(self) -> bool:
        """A wrong address fails at once; a host that has joined before waits out an outage."""
        host, known = self._host, self._outbox.joined.exists()

        def join() -> None:
            if not known:
                self._ledger.connection.now()
                self._store.check()
            joining.register(host, self._outbox, self._ledger, self._advert)

        try:
            persist(
                join,
                "joining the lab",
                until=lambda: not known or host.signals.received,
                longest=0.5,
                sleep=partial(host.loop.settle, lambda: host.signals.received),
            )
        except UnreachableError:
            if not known:
                raise
        self._outbox.joined.touch()
        return not host.signals.received

    def _on_owed(self) -> None:
        self._shipper.review_soon()

    def _on_wake(self) -> None:
        self._idle = False
        try:
            self._agent.work()
        except Exception:
            # Its state is unknown now; the guardian cleans up and starts a fresh engine.
            logs.exception("the engine failed")
            os._exit(os.EX_SOFTWARE)
        self._idle = True
        if self._host.signals.received:
            self._on_stop()

    def _on_stop(self) -> None:
        if self._idle:
            self._idle = False
            messages.stop()

    def _on_beat(self, beat: Beat) -> None:
        if beat.standing == "unknown":
            self._ledger.register(self._advert, self._host.config.lease_ttl)
            self._messages.wake([self._name])
        elif beat.standing == "usurped" and not self._usurped:
            self._usurped = True
            os.kill(os.getpid(), signal.SIGINT)
        elif self._idle and (beat.work_waits or self._heartbeat.obstacle):
            # So that work goes on when a message was lost and no controller runs.
            self._messages.wake([self._name])

    def _leave(self) -> None:
        with suppress(TracefleetError):
            self._reporter.flush()
            self._host.loop.settle(lambda: not self._shipper.behind(), _LAST_UPLOADS_SECONDS)
            self._ledger.leave()
        logs.info("stopped", host=self._name, unshipped=len(self._outbox.waiting()))


def serve_host(host: Host, outbox: Outbox, redis_url: str, store_url: str) -> None:
    # The hardware is put right first, whether or not the lab can be reached.
    if host.state.journal.exists():
        who = Holder.now("tracefleet", "recovering")
        with suppress(BusyError), session(host, who), turn(host):
            joining.refuse_copied_journal(host)
            ensure_recovered(host.state, host.loop.check)
    Service(host, outbox, redis_url, store_url).run()
