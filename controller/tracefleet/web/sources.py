"""Everything that the pages and the API show, each behind its cache."""

import copy
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from tracefleet.answers.history.model import History
from tracefleet.answers.snapshot import Snapshot, retries_of
from tracefleet.batches import status
from tracefleet.batches.progress import JobStatus
from tracefleet.connections import Connections
from tracefleet.report.study import Study, study
from tracefleet.results import catalogue, history, records, snapshots
from tracefleet.results.catalogue import StoredBatch
from tracefleet.results.selection import Filters, Selection
from tracefleet.web.cache import PAGE, PROGRAM, Answer, Kept, Shelf
from tracefleet.web.live import Live, read_live, read_rows
from tracefleet.web.narrowing import narrowed
from tracefleet.web.profiles import Blamed, Profiles, Runs, Shown, Summed, Versus
from tracefleet_shared import ids
from tracefleet_shared.errors import InputError, TracefleetError, UnreachableError
from tracefleet_shared.evidence.verdict import Verdict
from tracefleet_shared.queue.rows import JobRow
from tracefleet_shared.spec.manifest import Manifest
from tracefleet_shared.store import MissingError, Store, batches, layout

BATCHES_A_PAGE = 20
_NAMES = 100
_REDIS, _STORE = "Redis", "the store"
_FILE_LIMIT = 32 << 20


@dataclass(frozen=True)
class Listing:
    total: int
    batches: list[StoredBatch]


@dataclass(frozen=True)
class JobDetails:
    verdict: Verdict
    # The tail that the store keeps.
    log: bytes | None
    has_report: bool
    # Of its whole batch, and the tags of the lists that they were read from.
    retries: Mapping[int, list[int]]
    job_lists: Mapping[str, str]


class Question(NamedTuple):
    """Which runs of a batch to compare with which."""

    by: str | None
    baseline: str | None
    metrics: Sequence[str]
    filters: Filters


@dataclass(frozen=True)
class _Studied:
    study: Study
    # Weak, so that a study does not keep a large batch in memory.
    of: list["weakref.ref[Snapshot]"]


class Sources:
    def __init__(self, connections: Connections) -> None:
        self._connections, self._patience = connections, PAGE
        self._live = Kept[Live](_REDIS, lambda _: read_live(connections), 1)
        self._clock = Kept[object](_REDIS, lambda _: connections.ledger.connection.now(), 2)
        self._rows = Shelf[Mapping[int, JobRow]](_REDIS, 6, 1)
        self._statuses = Shelf[list[JobStatus]](_REDIS, 64, 1)
        self._store_was_made = threading.Event()
        self._reachable = Kept[object](_STORE, lambda _: self._store.list("check/"), 2)
        self._listings = Shelf[Listing](_STORE, 16, 2)
        self._ids = Shelf[str](_STORE, 256, 2)
        self._snapshots = Shelf[Snapshot](_STORE, 6, 1)
        self._narrowings = Shelf[tuple[Snapshot, Snapshot]](_STORE, 6, 0)
        self._studies = Shelf[_Studied](_STORE, 16, 1)
        self._jobs = Shelf[JobDetails](_STORE, 64, 1)
        self._names = Kept[list[tuple[int, Manifest]]](
            _STORE, lambda _: history.names(self._store, _NAMES), 5
        )
        self._histories = Shelf[History](_STORE, 6, 5)
        self._profiles = Profiles(_STORE)

    def for_programs(self) -> "Sources":
        """The same caches, waited for longer."""
        patient = copy.copy(self)
        patient._patience = PROGRAM
        return patient

    @property
    def _store(self) -> Store:
        store = self._connections.store
        if store.is_made():
            self._store_was_made.set()
        elif self._store_was_made.is_set() or self._has_had_batches():
            raise UnreachableError(f"the folder of the store {store.url} has gone")
        return store

    def _has_had_batches(self) -> bool:
        with suppress(TracefleetError):
            ledger = self._connections.ledger
            return bool(ledger.closed_batches(1) or ledger.open_batches())
        return False

    def trouble(self) -> str:
        """In a few words, why pages may not be current; empty if they are."""
        answers = {_REDIS: self._clock.get(self._patience), _STORE: self.store_reachable()}
        if not self._connections.settings.redis_url:
            del answers[_REDIS]
        down = [name for name, answer in answers.items() if answer.error or answer.value is None]
        return f"no answer from {' or '.join(down)}" if down else ""

    def rows(self, batch: Snapshot) -> Answer[Mapping[int, JobRow]]:
        if not batch.counts["pending"]:
            return Answer({})
        name = batch.manifest.batch
        kept = self._rows.at(
            name, lambda _: read_rows(self._connections, self._snapshot(name).wait())
        )
        return kept.get(self._patience)

    def job_status(self, job: str) -> JobStatus | None:
        """Where an unfinished job is now, if Redis tells."""

        def read(_: object) -> list[JobStatus]:
            batch, number = job.split(".")
            return [*filter(None, [status.status(self._connections, batch, int(number)).job])]

        answer = self._statuses.at(job, read).get(self._patience)
        return answer.value[0] if answer.value and not answer.error else None

    def live(self) -> Answer[Live]:
        return self._live.get(self._patience)

    def store_reachable(self) -> Answer[object]:
        return self._reachable.get(self._patience)

    def listing(self, page: int) -> Answer[Listing]:
        def read(_: object) -> Listing:
            every = catalogue.newest_first(self._store)
            shown = every[(page - 1) * BATCHES_A_PAGE : page * BATCHES_A_PAGE]
            return Listing(len(every), catalogue.described(self._store, shown))

        return self._listings.at(page, read).get(self._patience)

    def _id(self, reference: str) -> Kept[str]:
        return self._ids.at(reference, lambda _: batches.resolve(self._store, reference))

    def _snapshot(self, batch: str) -> Kept[Snapshot]:
        return self._snapshots.at(
            batch, lambda earlier: snapshots.take(self._store, batch, earlier)
        )

    def batch(self, reference: str) -> Answer[Snapshot]:
        found = self._id(reference).get(self._patience)
        return (
            self._snapshot(found.value).get(self._patience)
            if found.value
            else Answer(None, found.error)
        )

    def verdicts(self, batch: Snapshot, numbers: Iterable[int]) -> Iterator[Verdict]:
        jobs = [batch.jobs[number - 1] for number in numbers]
        return records.each_verdict(self._store, batch.manifest, jobs, batch.tags)

    def study(self, batch: str, question: Question) -> Answer[Study]:
        by, baseline, metrics, _ = question
        if by and baseline:
            raise InputError("compare either by a parameter or with a baseline batch, not both")

        def read(earlier: _Studied | None) -> _Studied:
            ours, theirs = self._both(batch, question)
            of = [weakref.ref(one) for one in (ours, theirs) if one]
            if earlier and earlier.of == of:
                return earlier
            return _Studied(study(ours, by, theirs, metrics), of)

        answer = self._studies.at((batch, repr(question)), read).get(self._patience)
        return Answer(answer.value.study if answer.value else None, answer.error)

    def names(self) -> Answer[list[tuple[int, Manifest]]]:
        return self._names.get(self._patience)

    def history(self, name: str, metrics: Sequence[str]) -> Answer[History]:
        kept = self._histories.at(
            (name, *metrics), lambda _: history.read(self._store, name, metrics)
        )
        return kept.get(self._patience)

    def _narrowed(self, batch: str, filters: Filters) -> Snapshot:
        def read(earlier: tuple[Snapshot, Snapshot] | None) -> tuple[Snapshot, Snapshot]:
            whole = self._snapshot(batch).wait()
            return earlier if earlier and earlier[0] is whole else (whole, narrowed(whole, filters))

        if not any(filters.values()):
            return self._snapshot(batch).wait()
        kept = self._narrowings.at((batch, repr(filters)), read).wait()[1]
        if not kept.summaries:
            raise InputError(f"no job of the batch {batch} passes these filters")
        return kept

    def _both(self, batch: str, question: Question) -> tuple[Snapshot, Snapshot | None]:
        ours, other = self._narrowed(batch, question.filters), question.baseline
        return ours, self._narrowed(self._id(other).wait(), question.filters) if other else None

    def blamed(
        self, batch: str, question: Question, case: str = "", zoom: str = "", search: str = ""
    ) -> Answer[Blamed]:
        versus = Versus(
            f"{batch} {question._replace(metrics=())}",
            question.by,
            case,
            lambda: (self._store, *self._both(batch, question)),
        )
        return self._profiles.blamed(versus, zoom, search).get(self._patience)

    def job(self, reference: str) -> Answer[JobDetails]:
        return self._job(reference).get(self._patience)

    def _job(self, reference: str) -> Kept[JobDetails]:
        return self._jobs.at(reference, lambda earlier: self._read_job(reference, earlier))

    def _read_job(self, reference: str, earlier: JobDetails | None) -> JobDetails:
        store = self._store
        batch, number, _ = batches.resolve_any(store, reference)
        if number is None:
            raise MissingError(f"{reference} is a batch; its first job is {batch}.1")
        verdict = records.read_verdict(store, batch, number)
        lists = store.list(layout.job_lists(batch))
        known = earlier if earlier and earlier.job_lists == lists else None
        retries = known.retries if known else retries_of(batches.read_jobs(store, batch))
        if not verdict.run:
            return JobDetails(verdict, None, False, retries, lists)
        log = store.get(layout.log(verdict.run), _FILE_LIMIT)
        return JobDetails(verdict, log, store.exists(layout.report(verdict.run)), retries, lists)

    def runs_of_batch(self, batch: str, filters: Filters) -> Runs:
        def read() -> tuple[Store, object, Callable[[], Iterable[Verdict]]]:
            now, store = self._snapshot(batch).wait(), self._store
            selection = Selection(batch, now.jobs, **filters)
            jobs = [now.jobs[s.number - 1] for s in now.summaries if selection.matches(s)]
            version = [(job.number, now.tags.get(job.number)) for job in jobs]
            return store, version, lambda: records.each_verdict(store, now.manifest, jobs, now.tags)

        return Runs(f"{batch} {filters}", batch, read)

    def runs_of_job(self, reference: str) -> Runs:
        def read() -> tuple[Store, object, Callable[[], Iterable[Verdict]]]:
            verdict = self._job(reference).wait().verdict
            return self._store, verdict, lambda: [verdict]

        return Runs(reference, reference, read)

    def profile(self, runs: Runs) -> Answer[Summed]:
        return self._profiles.summed(runs).get(self._patience)

    def flame(self, runs: Runs, zoom: str, search: str) -> Answer[Shown]:
        return self._profiles.shown(runs, zoom, search).get(self._patience)

    def run_file(self, run: str, what: str) -> bytes:
        """A run's `report` or `log`."""
        key = layout.report if what == "report" else layout.log
        if not ids.is_run(run) or (data := self._store.get(key(run), _FILE_LIMIT)) is None:
            raise MissingError(f"the store has no {what} of the run {run}")
        return data
