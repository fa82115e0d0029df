"""Brings a batch to its end: enforces its deadline and records the jobs that have no run."""

from collections.abc import Callable

from tracefleet.links import Links
from tracefleet.records import refresh_index
from tracefleet_shared.evidence.verdict import State, Verdict
from tracefleet_shared.queue.rows import JobRow
from tracefleet_shared.spec.manifest import Job, Manifest
from tracefleet_shared.store import layout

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
    return more


def settle(links: Links, batch: str, on_step: Callable[[], object] = lambda: None) -> None:
    while settle_step(links, batch):
        on_step()


def _record(manifest: Manifest, job: Job, row: JobRow) -> Verdict:
    state: State = "cancelled" if row.state == "cancelled" else "abandoned"
    verdict = manifest.without_run(job, state, row.reason or state)
    verdict.attempt, verdict.earlier_attempts = row.attempts or None, row.earlier_attempts
    return verdict
