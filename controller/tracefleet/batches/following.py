"""Waits for a batch, and follows a job's log."""

import time
from collections.abc import Callable, Iterator

from tracefleet.batches.closing import settle_step
from tracefleet.batches.progress import BatchStatus
from tracefleet.batches.status import status
from tracefleet.connections import Connections
from tracefleet.results.records import read_record
from tracefleet_shared import ids
from tracefleet_shared.deadline import Deadline
from tracefleet_shared.errors import InputError
from tracefleet_shared.queue import signals
from tracefleet_shared.retry import persist
from tracefleet_shared.store import layout

# How long a wait sits an outage out: at its start, and once it has had an answer.
_FIRST_SECONDS, _OUTAGE_SECONDS = 5.0, 60.0
_REPORT_SECONDS = 0.25


def wait(
    connections: Connections,
    batch: str,
    timeout: float,
    on_progress: Callable[[BatchStatus], object] | None,
) -> BatchStatus:
    end, report, patience, pause = Deadline(timeout), Deadline(0), _FIRST_SECONDS, 0.01

    def look() -> BatchStatus | None:
        nonlocal report
        row = connections.ledger.batch(batch)
        over = row is None or not row.unfinished
        # With no controller running, deadlines and records are still seen to.
        growing = bool(row and row.growing)
        due = row and (growing or not row.closed) and (over or report.passed())
        if due and settle_step(connections, batch) and not (growing and end.passed()):
            return None
        if (over and not growing) or end.passed():
            return status(connections, batch)
        if report.passed():
            report = Deadline(_REPORT_SECONDS)
            if on_progress:
                on_progress(status(connections, batch))
        time.sleep(pause)
        return None

    while not (found := persist(look, until=Deadline(patience).passed, longest=0.5)):
        patience = max(min(_OUTAGE_SECONDS, end.left), _FIRST_SECONDS)
        pause = min(pause * 1.005, 0.5)
    return found


def log(connections: Connections, batch: str, number: int, follow: bool) -> Iterator[bytes]:
    """The log so far. A running job's comes from its host, except during a measured window."""
    name, offset, run = ids.job(batch, number), 0, None
    while not (stored := read_record(connections.store, batch, number)):
        found = connections.ledger.jobs(batch, [number])
        if not found:
            raise InputError(f"the job {name} has no log: the lab does not know it")
        row, data = found[0][1], b""
        if row.state in ("cancelled", "abandoned") and not row.seal:
            return
        if (
            row.state == "running"
            and row.run
            and row.host
            and not connections.ledger.leased(row.host)
        ):
            offset, run = (offset if row.run == run else 0), row.run
            data = signals.ask_for_log(connections.ledger.connection, row.host, run, offset)
            offset += len(data)
            yield data
        if not data and not follow:
            return
        time.sleep(0 if data else 0.3)
    record = stored.verdict
    tail = (connections.store.get(layout.log(record.run)) if record.run else None) or b""
    unseen = (record.log_bytes or 0) - (offset if record.run == run else 0)
    if unseen > len(tail):
        yield f"[{unseen - len(tail):,} bytes are left out; `tracefleet fetch` gets all]\n".encode()
    yield tail[max(len(tail) - unseen, 0) :]
