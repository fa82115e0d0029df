"""The lab's state as Prometheus metrics, read from the ledger when they are scraped."""

from collections import Counter
from collections.abc import Iterator
from typing import get_args

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from tracefleet.connections import Connections
from tracefleet.service.reconciler import Reconciler
from tracefleet_shared.errors import TracefleetError
from tracefleet_shared.queue.rows import OPEN_STATES, HostState


def _gauge(name: str, about: str, label: str, values: dict[str, int]) -> Metric:
    gauge = GaugeMetricFamily(f"tracefleet_{name}", about, labels=[label])
    for key, value in values.items():
        gauge.add_metric([key], value)
    return gauge


class LabMetrics(Collector):
    def __init__(self, connections: Connections, reconciler: Reconciler) -> None:
        self._connections, self._reconciler = connections, reconciler
        self._registry = CollectorRegistry()
        self._registry.register(self)

    def text(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        try:
            found = list(self._from_ledger())
        except TracefleetError:
            found = []
        yield from found
        yield GaugeMetricFamily("tracefleet_redis_up", "Whether Redis answered", int(bool(found)))
        about = "Jobs that this controller took from silent hosts"
        yield CounterMetricFamily("tracefleet_failovers", about, self._reconciler.failovers)

    def _from_ledger(self) -> Iterator[Metric]:
        ledger = self._connections.ledger
        hosts, batches = ledger.hosts(), ledger.batches(ledger.open_batches())
        states = Counter[str](host.state for host in hosts)
        jobs: dict[str, int] = {s: sum(batch.counts[s] for batch in batches) for s in OPEN_STATES}
        unshipped = {host.name: host.uploading for host in hosts}
        yield _gauge(
            "hosts", "Hosts by state", "state", {s: states[s] for s in get_args(HostState)}
        )
        yield _gauge("jobs", "Unfinished jobs by state", "state", jobs)
        yield _gauge("unshipped_runs", "Accepted runs still on a host's disk", "host", unshipped)
        yield GaugeMetricFamily("tracefleet_open_batches", "Unfinished batches", len(batches))
        yield GaugeMetricFamily("tracefleet_parsers", "Living parsers", len(ledger.parsers()))
