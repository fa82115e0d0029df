"""Reads the hosts, the queue, recent attempts and unfinished jobs from Redis."""

from dataclasses import dataclass
from datetime import UTC, datetime

from tracefleet.answers.snapshot import Snapshot
from tracefleet.batches import status
from tracefleet.batches.progress import BatchStatus
from tracefleet.connections import Connections
from tracefleet.hosts import HostStatus
from tracefleet.report.plots import Attempt
from tracefleet_shared import ids
from tracefleet_shared.queue.rows import JobRow, TimelineEntry

_FINISHED_BATCHES, _ATTEMPTS = 5, 400
# Redis answers nobody else while it reads this many rows.
_ROWS_AT_ONCE = 2000


@dataclass(frozen=True)
class Live:
    hosts: list[HostStatus]
    queue: list[BatchStatus]
    # Newest first.
    timeline: list[Attempt]
    parsers: int


def read_live(connections: Connections) -> Live:
    ledger = connections.ledger
    hosts, entries = ledger.hosts(), ledger.timeline(_ATTEMPTS)
    ended = {entry.run for entry in entries}
    for host in hosts:
        if host.run and host.alive and host.run not in ended:
            batch, number = ids.job_of(host.run)
            for _, row in ledger.jobs(batch, [number]):
                running = TimelineEntry(
                    run=host.run,
                    host=host.name,
                    operator=ledger.manifest(batch).operator,
                    started=row.since or host.now,
                    ended=host.now,
                    outcome="running",
                )
                entries.insert(0, running)
    known = ledger.batches([*{ids.job_of(entry.run)[0] for entry in entries}])
    names = {row.batch: row.name for row in known}
    return Live(
        hosts=[HostStatus.of(host) for host in hosts],
        queue=status.overview(connections, _FINISHED_BATCHES),
        timeline=[_attempt(entry, names) for entry in entries],
        parsers=len(ledger.parsers()),
    )


def read_rows(connections: Connections, batch: Snapshot) -> dict[int, JobRow]:
    """What the ledger has of the jobs that the store has no record of."""
    numbers = [summary.number for summary in batch.summaries if summary.state == "pending"]
    steps = (numbers[at : at + _ROWS_AT_ONCE] for at in range(0, len(numbers), _ROWS_AT_ONCE))
    found = (connections.ledger.jobs(batch.manifest.batch, step) for step in steps)
    return {job.number: row for some in found for job, row in some}


def _attempt(entry: TimelineEntry, names: dict[str, str]) -> Attempt:
    batch = ids.job_of(entry.run)[0]
    started, ended = (datetime.fromtimestamp(ms / 1000, UTC) for ms in (entry.started, entry.ended))
    return Attempt(
        entry.run,
        batch,
        names.get(batch),
        entry.host,
        entry.operator,
        started,
        ended,
        entry.outcome,
    )
