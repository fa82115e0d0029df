"""Puts back into the store the batches that it has lost and that Redis still knows."""

from itertools import pairwise

from tracefleet.connections import Connections
from tracefleet_shared.queue import policy
from tracefleet_shared.queue.rows import FINAL_STATES, BatchRow
from tracefleet_shared.store import batches, layout

_STEP = 1000


def restore_lost(connections: Connections) -> list[str]:
    """All at once, so that a name means its newest batch. Gives those that were put back."""
    ledger, store = connections.ledger, connections.store
    stored = set(batches.batch_ids(store))
    lost = {*ledger.open_batches(), *ledger.closed_batches(0)} - stored
    rows = sorted(ledger.batches(sorted(lost)), key=lambda row: -row.opened)
    # A mistyped address looks like a lost store too.
    ours = (
        row for row in rows if row.store == store.url and not batches.is_deleted(store, row.batch)
    )
    return [row.batch for row in ours if _restore(connections, row)]


def _restore(connections: Connections, row: BatchRow) -> bool:
    ledger, store, batch = connections.ledger, connections.store, row.batch
    numbers = range(1, row.jobs + 1)
    found = [
        pair
        for start in range(0, len(numbers), _STEP)
        for pair in ledger.jobs(batch, numbers[start : start + _STEP])
    ]
    # Redis lacks the finished jobs of a batch that was queued again after Redis lost its data.
    if len(found) < row.jobs:
        return False
    for first, end in pairwise([*sorted(ledger.parts(batch)), row.jobs + 1]):
        lines = [job.encode() for job, _ in found[first - 1 : end - 1]]
        batches.write_jobs(store, batch, first, lines)
    if row.growth and not row.growing:
        batches.write_stop(store, batch, row.growth)
    if permit := ledger.permit(batch):
        batches.write_permit(store, batch, permit)
    recorded = store.list(layout.verdicts(batch))
    jobs = (f"{batch}.{job.number}" for job, state in found if state.state in FINAL_STATES)
    missing = [job for job in jobs if layout.verdict(job) not in recorded]
    for step in policy.in_steps(missing):
        ledger.record_again(missing[step])
    # Last, so that an interrupted restore is done again.
    batches.write_manifest(store, ledger.manifest(batch))
    return True
