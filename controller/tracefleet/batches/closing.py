"""Enforces a batch's deadline, records its jobs that had no run, and grows or closes it.

Safe to race.
"""

from tracefleet.batches.growth import grow
from tracefleet.batches.restore import restore_lost
from tracefleet.batches.submission import replaced
from tracefleet.connections import Connections
from tracefleet.results.records import read_records, refresh_index
from tracefleet_shared.evidence.verdict import State, Verdict
from tracefleet_shared.queue.rows import BatchRow, JobRow
from tracefleet_shared.spec.manifest import Job, Manifest
from tracefleet_shared.store import batches, layout

_STEP = 500


def settle_step(connections: Connections, batch: str) -> bool:
    """Expire overdue jobs and record one step of ended ones. Return True if more remain."""
    ledger = connections.ledger
    more = ledger.sweep(batch)
    if numbers := ledger.unrecorded(batch, _STEP):
        store, manifest = connections.store, ledger.manifest(batch)
        records = [_record(manifest, job, row) for job, row in ledger.jobs(batch, numbers)]
        for _ in store.each(
            lambda r: store.create(layout.verdict(r.job or ""), [r.encode()]), records
        ):
            pass
        ledger.recorded(batch, numbers)
        return True
    if more:
        return True
    if ledger.close(batch):
        refresh_index(connections.store, batch)
        if (row := ledger.batch(batch)) and row.rejudged:
            _after_rejudging(connections, row)
    elif (row := ledger.batch(batch)) and row.growing and not (row.unfinished or row.unrecorded):
        grow(connections, row)
        return True
    return False


def _after_rejudging(connections: Connections, row: BatchRow) -> None:
    # Hosts reopen a batch when they ship again what the store has lost.
    if not connections.store.exists(layout.manifest(row.batch)):
        restore_lost(connections)
    recounted(connections, row)


def recounted(connections: Connections, row: BatchRow) -> BatchRow:
    """The row with its good jobs counted again from the store, if verdicts were replaced."""
    if not row.rejudged or row.parsing:
        return row
    records = read_records(connections.store, row.batch)
    good = sum(record.good for record in records.values())
    retried = len(replaced(batches.read_jobs(connections.store, row.batch)[: row.jobs], records))
    connections.ledger.recount(row, good, retried)
    return row.model_copy(update={"good": good, "replaced": retried})


def settle(connections: Connections, batch: str) -> None:
    while settle_step(connections, batch):
        pass


def _record(manifest: Manifest, job: Job, row: JobRow) -> Verdict:
    state: State = "cancelled" if row.state == "cancelled" else "abandoned"
    verdict = Verdict.without_run(manifest, job, state, row.reason or state)
    verdict.attempt, verdict.earlier_attempts = row.attempts or None, row.earlier_attempts
    return verdict
