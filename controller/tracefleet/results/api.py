"""The methods of `Lab` that read results. None needs Redis or writes to the store."""

import os
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypedDict, Unpack, overload

from tracefleet.answers.compare import sides
from tracefleet.answers.compare.comparison import Comparison
from tracefleet.answers.history.model import History
from tracefleet.answers.profile_diff.changes import ProfiledComparison
from tracefleet.answers.snapshot import Snapshot
from tracefleet.answers.summary import Summary
from tracefleet.connections import Connections
from tracefleet.results import bundles, catalogue, history, records, snapshots
from tracefleet.results.bundles import Checked
from tracefleet.results.catalogue import StoredBatch
from tracefleet.results.export import rows_of
from tracefleet.results.profiles import MergedProfile, merged
from tracefleet.results.selection import Filters, Selection
from tracefleet_shared.errors import InputError
from tracefleet_shared.evidence.verdict import Verdict
from tracefleet_shared.spec.manifest import Job, Manifest
from tracefleet_shared.store import batches as stored


class _Listing(NamedTuple):
    manifest: Manifest
    # All of the batch's, whatever the filters.
    jobs: Sequence[Job]
    verdicts: Iterator[Verdict]


class _Compared(TypedDict, total=False):
    by: str | None
    baseline: str | None
    metrics: Collection[str]
    confidence: float


class Results:
    """The part of `Lab` that needs no Redis."""

    _connections: Connections

    def batches(self, limit: int | None = None) -> list[StoredBatch]:
        """The store's batches, newest first: all of them, or the newest `limit`."""
        store = self._connections.store
        return catalogue.described(store, catalogue.newest_first(store)[:limit])

    def verdicts(self, batch: str, **filters: Unpack[Filters]) -> list[Verdict]:
        """One entry for each job of a batch, in order; a job that has no record is `pending`.

        The filters are `host`, `state` and `warning` (each a word or several), `params` (names
        with a value or several) and `latest=True`, which hides the jobs that a retry replaced.
        """
        return list(self.iter_verdicts(batch, **filters))

    def iter_verdicts(self, batch: str, **filters: Unpack[Filters]) -> Iterator[Verdict]:
        """`verdicts` one at a time, for a batch that is too large to hold."""
        return self._listing(batch, **filters).verdicts

    def rows(self, *batches: str, **filters: Unpack[Filters]) -> list[dict[str, Any]]:
        """The verdicts of some batches as flat rows, which `pandas.DataFrame` takes as they are.

        The keys are the CSV's columns, after `batch`, `name`, `submitted` and `label.KEY`.
        """
        rows: list[dict[str, Any]] = []
        for batch in batches:
            manifest, _, verdicts = self._listing(batch, **filters)
            about = manifest.model_dump(include={"batch", "name", "submitted"})
            about |= {f"label.{key}": value for key, value in manifest.labels.items()}
            rows += [about | row for row in rows_of(verdicts)]
        blank = dict.fromkeys(key for row in rows for key in row)
        return [blank | row for row in rows]

    def _listing(self, batch: str, **filters: Unpack[Filters]) -> _Listing:
        store = self._connections.store
        found, number, _ = stored.resolve_any(store, batch)
        manifest, jobs = stored.read_manifest(store, found), stored.read_jobs(store, found)
        selection = Selection(found, jobs, **filters)
        if number is None:
            verdicts = records.each_verdict(store, manifest, jobs)
        else:
            verdicts = iter([records.read_verdict(store, found, number)])
        kept = (v for v in verdicts if not selection.narrows or selection.matches(Summary.of(v)))
        return _Listing(manifest, jobs, kept)

    def profile(self, what: str, **filters: Unpack[Filters]) -> MergedProfile:
        """The merged profiles of a batch's usable runs, of a job's or of one run.

        The filters are those of `verdicts`. With no profile, `samples` is 0 and `notes` says why.
        """
        store = self._connections.store
        batch, number, run = stored.resolve_any(store, what)
        if run and number and run != (accepted := records.read_verdict(store, batch, number).run):
            raise InputError(
                f"{run} is not the accepted run of its job, which has {accepted or 'none'}; "
                "`pattern-trace profile` reads any run that was fetched"
            )
        # By its id, since a name may stand for a newer batch by now.
        name = f"{batch}.{number}" if number else batch
        return merged(store, name, self.iter_verdicts(name, **filters))

    def fetch(
        self,
        what: str,
        folder: str | os.PathLike[str],
        *,
        all_attempts: bool = False,
        on_progress: Callable[[int, int], object] | None = None,
    ) -> list[Checked]:
        """Download and verify a batch's, a job's or one run, each into `folder/RUN`.

        A run appears whole or not at all, and nothing is overwritten. `all_attempts` adds the
        runs that were sealed but not accepted.
        """
        store, signers = self._connections.store, self._connections.signers()
        return bundles.fetch(store, signers, what, Path(folder), all_attempts, on_progress)

    def audit(
        self, what: str | None = None, *, on_progress: Callable[[int, int], object] | None = None
    ) -> list[Checked]:
        """Hash the bundles of a batch, a job, a run or the whole store again."""
        return bundles.audit(
            self._connections.store, self._connections.signers(), what, on_progress
        )

    @overload
    def compare(
        self, batch: str, *, profile: Literal[True], **how: Unpack[_Compared]
    ) -> ProfiledComparison: ...

    @overload
    def compare(
        self, batch: str, *, profile: bool = False, **how: Unpack[_Compared]
    ) -> Comparison: ...

    def compare(
        self,
        batch: str,
        *,
        by: str | None = None,
        baseline: str | None = None,
        metrics: Collection[str] = (),
        confidence: float = 0.95,
        profile: bool = False,
    ) -> Comparison:
        """The change in each metric between a parameter's values, or since another batch.

        `by` is `"NAME"`, or `"NAME=VALUE"` to choose the value that the others are set against.
        `profile` adds `functions`, ranked by the time they gained or lost, and `profile_notes`.
        """
        # The other commands need not load SciPy.
        from tracefleet.answers.compare.measure import compare
        from tracefleet.results import blame

        if by and baseline:
            raise InputError("compare either by a parameter or with a baseline batch, not both")
        ours = self._snapshot(batch)
        if baseline:
            found = sides.by_batch(ours, self._snapshot(baseline))
        else:
            found = sides.by_parameter(ours, by)
        names = [metrics] if isinstance(metrics, str) else metrics
        comparison = compare(ours.manifest.batch, found, names, confidence)
        if not profile:
            return comparison
        ranking = blame.ranking(self._connections.store, found, confidence)
        return blame.with_functions(comparison, ranking)

    def history(self, name: str, *, metrics: Collection[str] = ()) -> History:
        """Each metric and case over the batches called `name`, and where it changed."""
        names = [metrics] if isinstance(metrics, str) else metrics
        return history.read(self._connections.store, name, names)

    def _snapshot(self, batch: str) -> Snapshot:
        store = self._connections.store
        return snapshots.take(store, stored.resolve(store, batch))
