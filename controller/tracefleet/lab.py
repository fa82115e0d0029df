"""The Python API."""

import math
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from tracefleet import preview, progress, retrying, settling, submission, watching
from tracefleet.links import Links
from tracefleet.preview import Preview
from tracefleet.progress import BatchStatus
from tracefleet.results import Results
from tracefleet.submission import Submission
from tracefleet_shared.errors import InputError, UnreachableError, suggest
from tracefleet_shared.queue.rows import HostRow, HostState
from tracefleet_shared.settings import Settings
from tracefleet_shared.spec import units
from tracefleet_shared.spec.batch import BatchFile
from tracefleet_shared.store import batches

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class HostStatus:
    name: str
    state: HostState
    # The state with its reason.
    detail: str
    tags: list[str]
    # Its controls, tools and collectors, as `control:NAME` and so on.
    offers: list[str]
    session: Literal["IDLE", "BUSY"]
    run: str | None
    # Whether a measured window is open.
    lease: bool
    # Sealed runs that it has yet to upload.
    unshipped: int
    cpu: str
    simulated: bool
    versions: dict[str, str]

    @classmethod
    def of(cls, row: HostRow) -> "HostStatus":
        return cls(
            name=row.name,
            state=row.state,
            detail=progress.describe(row),
            tags=row.advert.tags,
            offers=sorted(row.advert.offers),
            session="BUSY" if row.run or row.obstacle.startswith("busy") else "IDLE",
            run=row.run,
            lease=row.lease is not None,
            unshipped=row.uploading,
            cpu=row.advert.cpu,
            simulated=row.advert.simulated,
            versions=row.advert.versions,
        )


class Lab(Results):
    """A lab, as one operator sees it. Arguments that are left out come from the settings.

    A batch is named by its id, a unique start of the id, or its name (the newest batch of that
    name), and a job by that with `.NUMBER` added. Wrong input raises `InputError`; a Redis or a
    store that does not answer raises `UnreachableError`.
    """

    def __init__(
        self,
        redis_url: str | None = None,
        store_url: str | None = None,
        *,
        operator: str | None = None,
    ) -> None:
        self._links = Links(
            Settings.find(redis_url=redis_url, store_url=store_url, operator=operator)
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._links.close()

    def plan(self, file: PathLike, params: Mapping[str, object] | None = None) -> Preview:
        """Expand a batch file, with its eligible hosts and expected time. Changes nothing."""
        return preview.preview(self._links, BatchFile(Path(file), params or {}))

    def submit(
        self, file: PathLike, params: Mapping[str, object] | None = None, *, key: str | None = None
    ) -> Submission:
        """Queue all of a batch file or none of it. `params` beat the file's values.

        The same operator's second call with the same `key` gives the first one's batch.
        """
        return submission.submit(self._links, BatchFile(Path(file), params or {}), key)

    def _resolve(self, reference: str) -> tuple[str, int | None]:
        try:
            return batches.resolve_any(self._links.store, reference)[:2]
        except UnreachableError:
            # Hosts go on while the store is down, so their batches must stay in hand.
            if found := watching.find_in_ledger(self._links, reference):
                return found
            raise

    def status(self, batch: str) -> BatchStatus:
        """A batch's progress; for a job, its batch's with `job` filled in."""
        return watching.status(self._links, *self._resolve(batch))

    def queue(self) -> list[BatchStatus]:
        """Every unfinished batch and the last ten finished ones, newest first."""
        return watching.overview(self._links, 10)

    def wait(
        self,
        batch: str,
        timeout: float | None = None,
        *,
        on_progress: Callable[[BatchStatus], object] | None = None,
    ) -> BatchStatus:
        """Wait until every job has its record in the store; after a timeout `finished` is False."""
        seconds = math.inf if timeout is None else timeout
        found, number = batches.resolve_any(self._links.store, batch)[:2]
        if number is not None:
            raise InputError(f"{batch} is a job; wait for its batch, {found}, or follow its log")
        return watching.wait(self._links, found, seconds, on_progress)

    def cancel(self, batch: str) -> BatchStatus:
        """Cancel a batch or a job. A running job stops, restores and is sealed as cancelled."""
        links, (found, number) = self._links, self._resolve(batch)
        reason = f"cancelled by {links.settings.operator}"
        if number is None:
            links.ledger.cancel_batch(found, reason)
        else:
            links.ledger.cancel_job(found, number, reason)
        while links.ledger.sweep(found):
            pass
        # The cancel holds already; the controller writes the records if this cannot.
        with suppress(UnreachableError):
            settling.settle(links, found)
        return watching.status(links, found, number)

    def retry(self, batch: str, *, missing_only: bool = False) -> Submission:
        """Add a new, linked job to the batch: for one job, or for each that gave no usable run.

        Jobs that Redis has lost are queued again as they were.
        """
        return retrying.retry(self._links, batch, missing_only)

    def rerun(self, run: PathLike, *, host: str | None = None) -> Submission:
        """Queue a run's recorded plan as a new batch. `run` is an id or a directory."""
        return retrying.rerun(self._links, os.fspath(run), host)

    def push(self, run: PathLike) -> Submission:
        """Send a run that was made by hand through the parser pool, as a batch of one."""
        return retrying.push(self._links, Path(run))

    def reparse(
        self, batch: str, *, on_progress: Callable[[int, int], object] | None = None
    ) -> int:
        """Have the pool judge a batch's bundles again, and wait; gives their number."""
        return retrying.reparse(self._links, batch, on_progress or (lambda *_: None))

    def logs(self, job: str, *, follow: bool = False) -> Iterator[bytes]:
        """A job's output so far; with `follow`, until it ends."""
        batch, number = self._resolve(job)
        if number is None and batches.read_manifest(self._links.store, batch).jobs > 1:
            raise InputError(f"{job} is a batch; name one of its jobs, as in {batch}.1")
        return watching.log(self._links, batch, 1 if number is None else number, follow)

    def hosts(self) -> list[HostStatus]:
        return [HostStatus.of(row) for row in self._links.ledger.hosts()]

    def drain(self, host: str, reason: str = "") -> None:
        """Give a host no new job until `resume`; its current run goes on."""
        by = f"by {self._links.settings.operator}"
        self._steer(host, "drain", f"{by}: {reason}" if reason else by)

    def reserve(self, host: str, duration: float | str) -> None:
        """Keep jobs off a host for work by hand; `duration` is seconds or text such as "2h"."""
        try:
            seconds = units.seconds(duration)
        except ValueError as error:
            raise InputError(str(error)) from None
        self._steer(host, "reserve", self._links.settings.operator, seconds)

    def resume(self, host: str) -> None:
        """End a drain or a reservation."""
        self._steer(host, "resume")

    def forget(self, host: str) -> None:
        """Remove a host that is gone for good. Jobs whose runs it never uploaded are abandoned."""
        self._steer(host, "forget", f"the host {host} was forgotten with the run still on it")

    def _steer(
        self,
        host: str,
        action: Literal["drain", "reserve", "resume", "forget"],
        text: str = "",
        seconds: float = 0,
    ) -> None:
        answer = self._links.ledger.steer(host, action, text, seconds)
        hosts = {found.name: found for found in self.hosts()}
        if answer == "unknown":
            raise InputError(f"the lab has no host {host!r}; {suggest(host, hosts)}")
        if answer == "in use":
            raise InputError(f"cannot {action} {host}: it is {hosts[host].detail}")
        # Others may now take its paired groups, or it may have work again.
        with suppress(UnreachableError):
            self._links.messages.wake(
                name for name, found in hosts.items() if found.state == "idle"
            )
