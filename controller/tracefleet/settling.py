"""Brings a batch to its end: enforces its deadline and records the jobs that have no run."""

from collections.abc import Callable

from tracefleet.links import Links
from tracefleet.records import read_records, refresh_index
from tracefleet.restoring import restore_lost
from tracefleet.submission import replaced
from tracefleet_shared.evidence.verdict import State, Verdict
from tracefleet_shared.queue.rows import BatchRow, JobRow
from tracefleet_shared.spec.manifest import Job, Manifest
from tracefleet_shared.store import batches, layout

_STEP = 500


def settle_step(links: Links, batch: str) -> bool:
    """Do a bounded amount of it; True if there may be more. Any number of callers may at once."""
    ledger = links.ledger
    more = ledger.sweep(batch)
    if numbers := ledger.unrecorded(batch, _STEP):
        store, manifest = links.store, ledger.manifest(batch)
        records = [_record(manifest, job, row) for job, row in ledger.jobs(batch, numbers)]
        for _ in store.each(
            lambda r: store.create(layout.verdict(r.job or ""), [r.encode()]), records
        ):
            pass
        ledger.recorded(batch, numbers)
        return True
    if not more and ledger.close(batch):
        refresh_index(links.store, batch)
        if (row := ledger.batch(batch)) and row.rejudged:
            _after_rejudging(links, row)
    return more


def _after_rejudging(links: Links, row: BatchRow) -> None:
    # Hosts reopen a batch when they ship again what the store has lost.
    if not links.store.exists(layout.manifest(row.batch)):
        restore_lost(links)
    recounted(links, row)


def recounted(links: Links, row: BatchRow) -> BatchRow:
    """The row with its good jobs counted again from the store, if verdicts were replaced."""
    if not row.rejudged or row.parsing:
        return row
    records = read_records(links.store, row.batch)
    good = sum(record.good for record in records.values())
    retried = len(replaced(batches.read_jobs(links.store, row.batch)[: row.jobs], records))
    links.ledger.recount(row, good, retried)
    return row.model_copy(update={"good": good, "replaced": retried})


def settle(links: Links, batch: str, on_step: Callable[[], object] = lambda: None) -> None:
    while settle_step(links, batch):
        on_step()


def _record(manifest: Manifest, job: Job, row: JobRow) -> Verdict:
    state: State = "cancelled" if row.state == "cancelled" else "abandoned"
    verdict = manifest.without_run(job, state, row.reason or state)
    verdict.attempt, verdict.earlier_attempts = row.attempts or None, row.earlier_attempts
    return verdict
