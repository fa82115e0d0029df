"""The ledger's operations for operators and the reconciler. Subclasses add those of workers."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import lru_cache
from itertools import chain
from typing import Literal

from tracefleet_shared.errors import InputError, TracefleetError, UnreachableError
from tracefleet_shared.queue import policy
from tracefleet_shared.queue.connection import Connection
from tracefleet_shared.queue.rows import (
    Advert,
    BatchRow,
    HostRow,
    JobRow,
    JobState,
    Lane,
    TimelineEntry,
)
from tracefleet_shared.signing.permits import Permit
from tracefleet_shared.spec.manifest import Job, Manifest

_UNSTAGED = 1000
_BATCH_FIELDS = [name for name in BatchRow.model_fields if name not in ("batch", "unrecorded")]

_REFUSALS_READ = 20


class Ledger:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.manifest = lru_cache(maxsize=1024)(self._read_manifest)

    # Batches

    def stage(
        self, manifest: Manifest, part: int, jobs: Sequence[Job], lines: Sequence[bytes]
    ) -> list[Lane]:
        """Write a part's jobs, whose encodings are `lines`, where no host sees them yet."""
        run, batch = self.connection.run, manifest.batch
        for step in policy.in_steps(lines):
            pairs = zip((b"%d" % job.number for job in jobs[step]), lines[step], strict=True)
            run("stage_jobs", batch, part, *chain.from_iterable(pairs))
        lanes = policy.lanes_of(manifest, part, jobs)
        for lane, ranges in lanes.items():
            texts = [f"{numbers.start}:{numbers[-1]}" for numbers in ranges]
            for step in policy.in_steps(texts):
                run("stage_ranges", batch, part, lane.name, ",".join(texts[step]))
        return list(lanes)

    @contextmanager
    def unstaging(self, manifest: Manifest, part: int, jobs: Sequence[Job]) -> Iterator[None]:
        """If the body fails, free the memory of what it staged and did not admit."""
        try:
            yield
        except BaseException:
            lanes = [lane.name for lane in policy.lanes_of(manifest, part, jobs)]
            with suppress(TracefleetError):
                for start in range(0, len(jobs), _UNSTAGED):
                    some = jobs[start : start + _UNSTAGED]
                    numbers = some[0].number, some[-1].number
                    if not self.connection.run("unstage", manifest.batch, part, *numbers, *lanes):
                        break
            raise

    def admit(
        self,
        manifest: Manifest,
        part: int,
        jobs: Sequence[Job],
        lanes: Iterable[Lane],
        finished: Mapping[str, int] | None = None,
        store: str = "",
        *,
        growth: bool = False,
        permit: Permit | None = None,
    ) -> bool:
        """Queue a staged part in one step; False if it already was.

        A part that is `growth` lifts no cancel, and starts no new deadline.
        """
        fields = {
            "manifest": manifest.for_workers().encode().decode(),
            "name": manifest.name,
            "store": store,
            "operator": manifest.operator,
            "priority": str(manifest.priority),
            "paired": str(int(manifest.paired)),
            "max_attempts": str(manifest.max_attempts),
        }
        # The store knows whether it has stopped, and the next step of its growth asks there.
        fields |= {"growing": "1"} if manifest.until else {}
        fields |= {"terms": permit.terms, "signature": permit.signature} if permit else {}
        answer = self.connection.run(
            "grow" if growth else "admit",
            manifest.batch,
            part,
            json.dumps(fields),
            json.dumps({"queued": len(jobs), **(finished or {})}),
            manifest.deadline or "",
            jobs[0].number if jobs else "",
            jobs[-1].number if jobs else "",
            *(lane.name for lane in lanes),
        )
        if answer == "unstaged":
            raise UnreachableError("Redis lost the jobs while they were being queued; try again")
        if answer == "stopping":
            raise InputError(f"the batch {manifest.batch} is still stopping; try again in a moment")
        return bool(answer == "admitted")

    def replace_permit(self, batch: str, permit: Permit) -> None:
        self.connection.run("replace_permit", batch, permit.terms, permit.signature)

    def permit(self, batch: str) -> Permit | None:
        terms, signature = self.connection.one("HMGET", f"tf:batch:{batch}", "terms", "signature")
        return Permit(terms=terms, signature=signature) if terms and signature else None

    def signature(self, batch: str) -> str:
        return self.connection.one("HGET", f"tf:batch:{batch}", "signature") or ""

    def explain_growth(self, batch: str, reason: str) -> None:
        self.connection.run("set_growth", batch, 1, reason)

    def end_growth(self, batch: str, reason: str) -> None:
        self.connection.run("set_growth", batch, 0, reason)

    def parts(self, batch: str) -> set[int]:
        return {int(part) for part in self.connection.one("SMEMBERS", f"tf:batch:{batch}:parts")}

    def _read_manifest(self, batch: str) -> Manifest:
        if (stored := self.connection.one("HGET", f"tf:batch:{batch}", "manifest")) is None:
            raise InputError(f"the ledger has no batch {batch}")
        return Manifest.decode(stored, f"the batch {batch}")

    def open_batches(self) -> list[str]:
        return sorted(self.connection.one("SMEMBERS", "tf:open"))

    def survey(self, cursor: int, count: int, many: int) -> tuple[int, list[str], list[str]]:
        """Look at about `count` open batches. A cursor of 0 begins a round of all, and ends it.

        Return the next cursor, the batches that need settling, and those with `many` ended jobs.
        """
        after, due, large = self.connection.run("survey", cursor, count, many)
        return int(after), due, large

    def open_lanes(self, cursor: int, count: int) -> tuple[int, list[str]]:
        """The next cursor, and the names of about `count` of the lanes that are open to all."""
        after, found = self.connection.one("ZSCAN", "tf:lanes", cursor, "COUNT", count)
        return after, [name for name, _ in found]

    def own_lanes(self, hosts: Sequence[str]) -> list[str]:
        """The names of the lanes that are kept for these hosts."""
        found = self.connection.read(*(("ZRANGE", f"tf:host:{h}:lanes", 0, -1) for h in hosts))
        return [name for names in found for name in names]

    def closed_batches(self, most: int) -> list[str]:
        """The newest first; all of them if `most` is 0."""
        return list(self.connection.one("ZREVRANGE", "tf:closed", 0, most - 1))

    def batches(self, batches: Sequence[str]) -> list[BatchRow]:
        """The rows of `batches`, leaving out any that the ledger does not know."""
        # Counts first: a job that ends in between then shows as unfinished, or as unrecorded.
        answers = self.connection.read(
            *(("HMGET", f"tf:batch:{batch}", *_BATCH_FIELDS) for batch in batches),
            *(("SCARD", f"tf:batch:{batch}:unrecorded") for batch in batches),
        )
        rows = []
        for batch, values, unrecorded in zip(
            batches, answers, answers[len(batches) :], strict=False
        ):
            if fields := {
                k: v for k, v in zip(_BATCH_FIELDS, values, strict=True) if v is not None
            }:
                rows.append(
                    BatchRow.model_validate(fields | {"batch": batch, "unrecorded": unrecorded})
                )
        return rows

    def batch(self, batch: str) -> BatchRow | None:
        return next(iter(self.batches([batch])), None)

    def jobs(self, batch: str, numbers: Sequence[int]) -> list[tuple[Job, JobRow]]:
        if not numbers:
            return []
        jobs, rows = self.connection.read(
            *(("HMGET", f"tf:batch:{batch}:{table}", *numbers) for table in ("jobs", "rows"))
        )
        pairs = ((job, row or "{}") for job, row in zip(jobs, rows, strict=True) if job)
        return [(Job.decode(job), JobRow.model_validate_json(row)) for job, row in pairs]

    def lanes(self, *batches: str) -> list[Lane]:
        """The lanes in which these batches have jobs waiting."""
        names = self.connection.read(*(("SMEMBERS", f"tf:batch:{b}:lanes") for b in batches))
        lanes = (Lane.parse(name) for some in names for name in sorted(some))
        return [
            replace(lane, refusal=self._refusal(lane)) if lane.refusers else lane for lane in lanes
        ]

    def _refusal(self, lane: Lane) -> str:
        """The reason on record of one of the lane's first jobs; the rest may just have followed."""
        [ranges] = self.connection.read(("ZRANGE", f"tf:lane:{lane.name}", 0, _REFUSALS_READ))
        rows = self.jobs(lane.batch, [int(span.split(":")[0]) for span in ranges])
        # An attempt on two hosts is on record under the workload's, whichever refused it.
        attempts = (attempt for _, row in rows for attempt in reversed(row.earlier_attempts))
        return next((a.reason for a in attempts if lane.is_pair or a.host in lane.avoid), "")

    def lane_of(self, batch: str, number: int) -> Lane | None:
        """The lane in which a queued job waits."""
        for lane in self.lanes(batch):
            key = f"tf:lane:{lane.name}"
            before = ("ZREVRANGEBYSCORE", key, number, "-inf", "LIMIT", 0, 1)
            head, around = self.connection.read(("ZRANGE", key, 0, 0), before)
            if head and around and int(around[0].split(":")[1]) >= number:
                return replace(lane, head=int(head[0].split(":")[0]))
        return None

    def cancel_job(self, batch: str, number: int, reason: str) -> JobState | Literal["unknown"]:
        """Cancel a job, and return the state that it was in."""
        state: JobState = self.connection.run("cancel_job", batch, number, reason)
        return state

    def cancel_batch(self, batch: str, reason: str) -> bool:
        return bool(self.connection.run("cancel_batch", batch, reason))

    def sweep(self, batch: str) -> bool:
        """Enforce the deadline, and end some jobs of a stopped batch; True if more may be left."""
        return bool(self.connection.run("sweep", batch, 500))

    def unrecorded(self, batch: str, most: int) -> list[int]:
        numbers = self.connection.one("SRANDMEMBER", f"tf:batch:{batch}:unrecorded", most)
        return [int(number) for number in numbers]

    def recorded(self, batch: str, numbers: Sequence[int]) -> None:
        self.connection.one("SREM", f"tf:batch:{batch}:unrecorded", *numbers)

    def record_again(self, references: Sequence[str]) -> None:
        """Reopen finished jobs, named by their ids or their runs', that the store has lost."""
        self.connection.run("record_again", *references)

    def recount(self, before: BatchRow, good: int, replaced: int) -> bool:
        """Set counts that were taken from the store; False if the batch has moved on meanwhile."""
        was = before.rejudged, before.done, before.replaced
        return bool(self.connection.run("recount", before.batch, *was, good, replaced))

    def close(self, batch: str) -> bool:
        """Close the batch if every job is finished and recorded. True if this call did."""
        return bool(self.connection.run("close", batch))

    def expire(self, seconds: float) -> list[str]:
        return list(self.connection.run("expire", seconds))

    def drop(self, batch: str) -> bool:
        """Forget a batch; False, with nothing changed, if it has not finished."""
        return bool(self.connection.run("drop", batch))

    def import_run(self, run: str, host: str, seal: str) -> bool:
        return bool(self.connection.run("import_run", run, host, seal))

    def pushed(self, run: str) -> bool:
        """True if the run is its job's result, and now waits for a parser."""
        return bool(self.connection.run("pushed", run))

    # Hosts and parsers

    def hosts(self) -> list[HostRow]:
        now = self.connection.now()
        names = sorted(self.connection.one("SMEMBERS", "tf:hosts"))
        reads = (("HGETALL", ""), ("GET", ":lease"), ("SCARD", ":uploading"))
        answers = self.connection.read(
            *((command, f"tf:host:{name}{key}") for name in names for command, key in reads)
        )
        hosts = []
        for index, name in enumerate(names):
            fields, lease, uploading = answers[3 * index : 3 * index + 3]
            if "advert" in fields:
                fields["advert"] = Advert.model_validate_json(fields["advert"])
                more = {"name": name, "now": now, "lease": lease, "uploading": uploading}
                hosts.append(HostRow.model_validate(fields | more))
        return hosts

    def leased(self, host: str) -> bool:
        return bool(self.connection.one("EXISTS", f"tf:host:{host}:lease"))

    def steer(
        self,
        host: str,
        action: Literal["drain", "reserve", "resume", "forget"],
        text: str = "",
        seconds: float = 0,
    ) -> Literal["done", "unknown", "in use"]:
        answer: Literal["done"] = self.connection.run("steer", host, action, text, seconds)
        return answer

    def fail_over(self, host: str) -> str | None:
        """Take a silent host's job from it; gives the run that was given up."""
        return self.connection.run("fail_over", host) or None

    def timeline(self, most: int) -> list[TimelineEntry]:
        """The latest attempts that ended, newest first."""
        entries = self.connection.one("LRANGE", "tf:timeline", 0, most - 1)
        return [TimelineEntry.model_validate_json(entry) for entry in entries]

    def overdue_parses(self, seconds: float) -> list[str]:
        """Jobs that wait for a parser and that none holds. Each is listed once in `seconds`."""
        return list(self.connection.run("overdue_parses", seconds))

    def parsers(self) -> dict[str, str]:
        """The living parsers, each with its release."""
        seen = self.connection.one("ZRANGEBYSCORE", "tf:parsers", self.connection.now(), "+inf")
        return dict(entry.rsplit(" ", 1) for entry in seen)
