"""Has the parser pool judge stored runs again."""

import secrets
import time
from collections.abc import Callable

from tracefleet.batches.closing import recounted
from tracefleet.connections import Connections
from tracefleet.results.records import read_records, refresh_index
from tracefleet_shared import ids
from tracefleet_shared.deadline import Deadline
from tracefleet_shared.errors import InputError, TracefleetError
from tracefleet_shared.queue.messages import PARSER_QUEUE
from tracefleet_shared.queue.parser_ledger import HOLD_SECONDS
from tracefleet_shared.store import batches
from tracefleet_shared.text import counted


def reparse(
    connections: Connections, reference: str, on_progress: Callable[[int, int], object]
) -> int:
    """Wait for the pool, and return the number of runs that it judged."""
    store, ledger = connections.store, connections.ledger
    batch, number, _ = batches.resolve_any(store, reference)
    records = sorted(read_records(store, batch).items())
    jobs = [ids.job(batch, n) for n, record in records if record.bundle and number in (None, n)]
    request = secrets.token_hex(8)
    ledger.mark_rejudged(batch)
    ledger.request_reparse(request, jobs)
    _send(connections, request, jobs)
    stalled, before = Deadline(HOLD_SECONDS), len(jobs)
    while left := ledger.reparses_left(request, 1)[0]:
        if left < before or stalled.passed():
            # With no progress and no message waiting, a dying parser has dropped one.
            if left == before:
                idle = not connections.messages.waiting([PARSER_QUEUE])[0]
                _send(connections, request, ledger.reparses_left(request, left * idle)[1])
            stalled, before = Deadline(HOLD_SECONDS), left
        on_progress(len(jobs) - left, len(jobs))
        time.sleep(0.05)
    refresh_index(store, batch)
    # Again, since a parser of the first release leaves no mark of its own.
    ledger.mark_rejudged(batch)
    if row := ledger.batch(batch):
        recounted(connections, row)
    if failed := sorted(ledger.reparse_failures(request).items()):
        lines = [f"{counted(len(failed), 'job')} could not be judged again, and kept the verdict:"]
        raise TracefleetError("\n".join(lines + [f"{job}: {cause}" for job, cause in failed[:10]]))
    return len(jobs)


def _send(connections: Connections, request: str, jobs: list[str]) -> None:
    if connections.ledger.reparses_left(request, 0)[0] and not connections.ledger.parsers():
        raise InputError("no parser is running; start one with `tracefleet-worker parser`")
    for job in jobs:
        connections.messages.reparse(request, job)
