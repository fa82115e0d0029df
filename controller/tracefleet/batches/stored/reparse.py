"""Has the parser pool judge stored runs again."""

import secrets
import time
from collections.abc import Callable
from pathlib import Path

from tracefleet.batches.closing import recounted
from tracefleet.connections import Connections
from tracefleet.results.records import read_records, refresh_index
from tracefleet_shared import ids
from tracefleet_shared.deadline import Deadline
from tracefleet_shared.errors import InputError, TracefleetError
from tracefleet_shared.evidence.verdict import DefinedBy
from tracefleet_shared.queue.messages import PARSER_QUEUE
from tracefleet_shared.queue.parser_ledger import HOLD_SECONDS
from tracefleet_shared.spec.definitions import Definitions
from tracefleet_shared.spec.syntax.fields import as_text
from tracefleet_shared.store import Store, batches
from tracefleet_shared.store.definitions import read_definitions, write_definitions
from tracefleet_shared.text import counted

# Its parsers know only a run's own definitions.
_FIRST_RELEASE = "0.1.0"


def reparse(
    connections: Connections,
    reference: str,
    on_progress: Callable[[int, int], object],
    template: Path | None = None,
    original: bool = False,
) -> int:
    """Wait for the pool, and return the number of runs that it judged."""
    store = connections.store
    if template and original:
        raise InputError("read the runs either with a template or by their original definitions")
    batch, number, _ = batches.resolve_any(store, reference)
    if template or original:
        if number is not None:
            raise InputError(f"a batch's jobs share their definitions; name the batch, {batch}")
        definitions = Definitions.load(template) if template else Definitions()
        _check_fit(store, batch, definitions)
        check_parsers(connections, definitions)
        _need_parser(connections)
        write_definitions(store, batch, definitions)
    else:
        check_parsers(connections, definitions := read_definitions(store, batch))
    records = sorted(read_records(store, batch).items())
    jobs = [ids.job(batch, n) for n, record in records if record.bundle and number in (None, n)]
    failures = _judge(connections, batch, jobs, on_progress)
    if failed := sorted(failures.items()):
        lines = [f"{counted(len(failed), 'job')} could not be judged again, and kept the verdict:"]
        raise TracefleetError("\n".join(lines + [f"{job}: {cause}" for job, cause in failed[:10]]))
    _check_applied(store, batch, set(jobs), definitions)
    return len(jobs)


def _check_fit(store: Store, batch: str, definitions: Definitions) -> None:
    """Refuse definitions that any of the batch's cases cannot take."""
    if not definitions.tables:
        return
    manifest = batches.read_manifest(store, batch)
    for job in {job.plan: job for job in batches.read_jobs(store, batch)}.values():
        plan = manifest.plan_of(job)
        try:
            definitions.applied_to(plan)
        except InputError as error:
            shown = ", ".join(f"{name}={as_text(value)}" for name, value in job.params.items())
            raise InputError(
                f"{error}\n(for the job {ids.job(batch, job.number)}, with "
                f"{shown or 'no parameters'}; any other parameter needs a default)"
            ) from error


def check_parsers(connections: Connections, definitions: Definitions) -> None:
    """Refuse to have runs judged while a parser in the pool would ignore `definitions`."""
    parsers = connections.ledger.parsers() if definitions.tables else {}
    if old := sorted(name for name, release in parsers.items() if release == _FIRST_RELEASE):
        raise InputError(
            f"the parser {old[0]} runs tracefleet {_FIRST_RELEASE}, and would ignore "
            f"{definitions.file}; upgrade it or stop it"
        )


def _check_applied(store: Store, batch: str, jobs: set[str], definitions: Definitions) -> None:
    wanted = DefinedBy.of(definitions)
    verdicts = (verdict for verdict in read_records(store, batch).values() if verdict.job in jobs)
    if others := [verdict.job for verdict in verdicts if verdict.definitions != wanted]:
        raise TracefleetError(
            f"other definitions were applied to {counted(len(others), 'job')}, such as "
            f"{others[0]}: a parser of tracefleet {_FIRST_RELEASE} took part, or another "
            "`reparse` did; upgrade the parsers, and reparse the batch again"
        )


def _judge(
    connections: Connections, batch: str, jobs: list[str], on_progress: Callable[[int, int], object]
) -> dict[str, str]:
    """Wait until the pool has judged the jobs. Return those that it could not, with the causes."""
    store, ledger = connections.store, connections.ledger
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
    return ledger.reparse_failures(request)


def _need_parser(connections: Connections) -> None:
    if not connections.ledger.parsers():
        raise InputError("no parser is running; start one with `tracefleet-worker parser`")


def _send(connections: Connections, request: str, jobs: list[str]) -> None:
    if connections.ledger.reparses_left(request, 0)[0]:
        _need_parser(connections)
    for job in jobs:
        connections.messages.reparse(request, job)
