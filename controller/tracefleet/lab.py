"""The Python API."""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from tracefleet.answers.bisect.bisection import Bisection, Step
from tracefleet.answers.compare.comparison import Comparison
from tracefleet.answers.profile_diff.changes import ProfiledComparison
from tracefleet.batches import closing, following, preview, retry, status, submission
from tracefleet.batches.bench import NO_PERF, bench_of
from tracefleet.batches.drivers.bisect import Search, bisect
from tracefleet.batches.preview import Preview
from tracefleet.batches.progress import BatchStatus
from tracefleet.batches.stored import deletion, reparse, single_runs
from tracefleet.batches.stored.deletion import Deletion
from tracefleet.batches.submission import Submission
from tracefleet.connections import Connections
from tracefleet.hosts import HostStatus, steer
from tracefleet.results.api import Results
from tracefleet_shared.errors import InputError, UnreachableError
from tracefleet_shared.settings import Settings
from tracefleet_shared.spec.batch import BatchFile
from tracefleet_shared.spec.syntax import units
from tracefleet_shared.store import batches

PathLike = str | os.PathLike[str]
Batch = PathLike | Mapping[str, Any]


def _batch_file(batch: Batch, params: Mapping[str, object] | None, **keys: Any) -> BatchFile:
    return BatchFile(batch if isinstance(batch, Mapping) else Path(batch), params or {}, **keys)


def _seconds(duration: float | str) -> float:
    try:
        return units.seconds(duration)
    except ValueError as error:
        raise InputError(str(error)) from None


class Lab(Results):
    """A lab, as one operator sees it. Arguments that are left out come from the settings.

    A batch is named by its id, a unique start of the id, or its name (the newest batch of that
    name; `NAME~1` is the one before), and a job by that with `.NUMBER` added. Wrong input raises
    `InputError`; a Redis or a store that does not answer raises `UnreachableError`.
    """

    def __init__(
        self,
        redis_url: str | None = None,
        store_url: str | None = None,
        *,
        operator: str | None = None,
    ) -> None:
        self._connections = Connections(
            Settings.find(redis_url=redis_url, store_url=store_url, operator=operator)
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._connections.close()

    def plan(self, file: Batch, params: Mapping[str, object] | None = None) -> Preview:
        """Expand a batch file, with its eligible hosts and expected time. Changes nothing."""
        return preview.preview(self._connections, _batch_file(file, params))

    def submit(
        self,
        file: Batch,
        params: Mapping[str, object] | None = None,
        *,
        key: str | None = None,
        labels: Mapping[str, str] | None = None,
        repeats: int | None = None,
    ) -> Submission:
        """Queue all of a batch or none of it: a file, or a dict of its keys. `params` beat both.

        `labels` are added to the file's, and `repeats` replaces its own. The same operator's second
        call with the same `key` gives the first one's batch.
        """
        planned = _batch_file(file, params, labels=labels, repeats=repeats)
        return submission.submit(self._connections, planned, key)

    def bench(
        self,
        *commands: str,
        files: Iterable[PathLike] = (),
        tags: Iterable[str] = (),
        repeats: int = 10,
        shell: bool = False,
        profile: bool = False,
        on_progress: Callable[[BatchStatus], object] | None = None,
    ) -> Comparison:
        """Run commands in pairs, wait, and compare each with the first.

        `files` travel with the jobs, as do those below the current folder that a command names.
        `profile` traces them, if a host has perf, and adds what it adds to `compare`. If the wait
        is interrupted, the batch is cancelled.
        """
        files, tags, hosts = [*files], [*tags], self._connections.ledger.hosts()
        for traced in (True, False) if profile else (False,):
            asked = bench_of(commands, files, tags, repeats, shell=shell, profile=traced)
            if submission.each_hosts(file := BatchFile(asked.batch, {}), hosts):
                break
        else:
            raise InputError("no living host can run this; `tracefleet hosts` lists them")
        batch = submission.submit(self._connections, file, None).batch
        try:
            self.wait(batch, on_progress=on_progress)
        except KeyboardInterrupt:
            self.cancel(batch)
            raise
        comparison = self.compare(batch, by=asked.by, profile=traced)
        if profile and not traced:
            return ProfiledComparison(**vars(comparison), profile_notes=[NO_PERF])
        return comparison

    def bisect(
        self,
        file: Batch,
        params: Mapping[str, object] | None = None,
        *,
        param: str,
        metric: str,
        values: Iterable[object] | None = None,
        git: tuple[PathLike, str] | None = None,
        key: str | None = None,
        on_step: Callable[[Step], object] | None = None,
        on_progress: Callable[[BatchStatus], object] | None = None,
    ) -> Bisection:
        """Find where `metric` changed: among `values` of `param`, or in `git=(DIR, "GOOD..BAD")`.

        The same call goes on from the steps that are in the store; a new `key` measures anew.
        """
        if isinstance(values, str):
            raise InputError(f"values: give a list, not the text {values!r}")
        search = Search(
            file if isinstance(file, Mapping) else Path(file),
            params or {},
            param,
            None if values is None else [*values],
            None if git is None else (Path(git[0]), git[1]),
        )
        return bisect(self._connections, search, metric, key, on_step, on_progress)

    def _resolve(self, reference: str) -> tuple[str, int | None]:
        try:
            return batches.resolve_any(self._connections.store, reference)[:2]
        except UnreachableError:
            # Hosts go on while the store is down, so their batches must stay in hand.
            if found := status.find_in_ledger(self._connections, reference):
                return found
            raise

    def status(self, batch: str) -> BatchStatus:
        """A batch's progress; for a job, its batch's with `job` filled in."""
        return status.status(self._connections, *self._resolve(batch))

    def queue(self) -> list[BatchStatus]:
        """Every unfinished batch and the last ten finished ones, newest first."""
        return status.overview(self._connections, 10)

    def wait(
        self,
        batch: str,
        timeout: float | None = None,
        *,
        on_progress: Callable[[BatchStatus], object] | None = None,
    ) -> BatchStatus:
        """Wait until every job has its record in the store; after a timeout `finished` is False."""
        seconds = math.inf if timeout is None else timeout
        found, number = batches.resolve_any(self._connections.store, batch)[:2]
        if number is not None:
            raise InputError(f"{batch} is a job; wait for its batch, {found}, or follow its log")
        return following.wait(self._connections, found, seconds, on_progress)

    def cancel(self, batch: str) -> BatchStatus:
        """Cancel a batch or a job. A running job stops, restores and is sealed as cancelled."""
        connections, (found, number) = self._connections, self._resolve(batch)
        reason = f"cancelled by {connections.settings.operator}"
        if number is None:
            connections.ledger.cancel_batch(found, reason)
        else:
            connections.ledger.cancel_job(found, number, reason)
        while connections.ledger.sweep(found):
            pass
        # The cancel holds already; the controller writes the records if this cannot.
        with suppress(UnreachableError):
            closing.settle(connections, found)
        return status.status(connections, found, number)

    def retry(self, batch: str, *, missing_only: bool = False) -> Submission:
        """Add a new, linked job to the batch: for one job, or for each that gave no usable run.

        Jobs that Redis has lost are queued again as they were.
        """
        return retry.retry(self._connections, batch, missing_only)

    def extend(self, batch: str, repeats: int) -> Submission:
        """Add this many repeats of every case to a batch, finished or not."""
        return retry.extend(self._connections, batch, repeats)

    def rerun(self, run: PathLike, *, host: str | None = None) -> Submission:
        """Queue a run's recorded plan as a new batch. `run` is an id or a directory."""
        return single_runs.rerun(self._connections, os.fspath(run), host)

    def push(self, run: PathLike) -> Submission:
        """Send a run that was made by hand through the parser pool, as a batch of one."""
        return single_runs.push(self._connections, Path(run))

    def reparse(
        self,
        batch: str,
        *,
        template: PathLike | None = None,
        original: bool = False,
        on_progress: Callable[[int, int], object] | None = None,
    ) -> int:
        """Have the pool judge a batch's bundles again, and wait; gives their number.

        The outputs, metrics and expectations of `template` replace the batch's from now on; its
        `[analysis]` is not applied. `original` goes back to those that the runs were planned with.
        """
        path = None if template is None else Path(template)
        progress = on_progress or (lambda *_: None)
        return reparse.reparse(self._connections, batch, progress, path, original)

    def delete(
        self,
        *batches: str,
        older_than: float | str | None = None,
        confirm: Callable[[Deletion], bool] | None = None,
    ) -> Deletion:
        """Remove finished batches for good, with the inputs that no other batch uses.

        With `older_than` (seconds, or text such as "90d") it takes every finished batch of that
        age, or those that have one of these names. `confirm` sees what will go, and may refuse.
        """
        age = None if older_than is None else _seconds(older_than)
        return deletion.delete(self._connections, batches, age, confirm or (lambda _: True))

    def logs(self, job: str, *, follow: bool = False) -> Iterator[bytes]:
        """A job's output so far; with `follow`, until it ends."""
        batch, number = self._resolve(job)
        if number is None and batches.read_manifest(self._connections.store, batch).jobs > 1:
            raise InputError(f"{job} is a batch; name one of its jobs, as in {batch}.1")
        return following.log(self._connections, batch, number or 1, follow)

    def report(self, batch: str, *, by: str | None = None, baseline: str | None = None) -> str:
        """The dashboard's page of a batch, as HTML that needs no other file."""
        from tracefleet.report.page import report

        if by and baseline:
            raise InputError("compare either by a parameter or with a baseline batch, not both")
        ours, theirs = self._snapshot(batch), self._snapshot(baseline) if baseline else None
        return report(self._connections.store, ours, by, theirs)

    def hosts(self) -> list[HostStatus]:
        return [HostStatus.of(row) for row in self._connections.ledger.hosts()]

    def drain(self, host: str, reason: str = "") -> None:
        """Give a host no new job until `resume`; its current run goes on."""
        by = f"by {self._connections.settings.operator}"
        steer(self._connections, host, "drain", f"{by}: {reason}" if reason else by)

    def reserve(self, host: str, duration: float | str) -> None:
        """Keep jobs off a host for work by hand; `duration` is seconds or text such as "2h"."""
        seconds = _seconds(duration)
        steer(self._connections, host, "reserve", self._connections.settings.operator, seconds)

    def resume(self, host: str) -> None:
        """End a drain or a reservation."""
        steer(self._connections, host, "resume")

    def forget(self, host: str) -> None:
        """Remove a host that is gone for good. Jobs whose runs it never uploaded are abandoned."""
        steer(
            self._connections,
            host,
            "forget",
            f"the host {host} was forgotten with the run still on it",
        )
