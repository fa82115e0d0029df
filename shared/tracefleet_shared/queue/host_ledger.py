"""The ledger as one host uses it."""

import time
from dataclasses import dataclass
from typing import Literal

from tracefleet_shared.queue.connection import Connection
from tracefleet_shared.queue.ledger import Ledger
from tracefleet_shared.queue.rows import Advert, Lane, Obstacle, Standing
from tracefleet_shared.spec.manifest import Job

Release = Literal["free", "counted", "broken", "unfit", "lacking", "hopeless"]


@dataclass(frozen=True)
class Claim:
    run: str
    attempt: int
    job: Job


@dataclass(frozen=True)
class Beat:
    # unknown: Redis has lost this host; usurped: another machine has its name; stale: the run is
    # no longer the job's attempt.
    standing: Literal["ok", "unknown", "usurped", "stale"]
    cancel: str
    lease_renewed: bool
    work_waits: bool


def _table(flat: list[str]) -> dict[str, int]:
    return {key: int(float(value)) for key, value in zip(flat[::2], flat[1::2], strict=True)}


class HostLedger(Ledger):
    def __init__(self, connection: Connection, host: str, identity: str) -> None:
        super().__init__(connection)
        self.host, self._identity = host, identity
        self._run = connection.run

    def register(self, advert: Advert, ttl: float) -> bool:
        """False if a living worker on another disk has this name."""
        said = advert.model_dump_json()
        return bool(self._run("register", self.host, self._identity, said, round(ttl * 1000)))

    def leave(self) -> None:
        self._run("leave", self.host, self._identity)

    def beat(self, run: str | None, obstacle: Obstacle | None, shipping: str = "") -> Beat:
        wall = round(time.time() * 1000)
        said = str(obstacle or "")
        answer = self._run("beat", self.host, self._identity, said, wall, run or "", shipping)
        return Beat(answer[0], answer[1], bool(answer[2]), bool(answer[3]))

    def release_groups(self) -> None:
        self._run("release_groups", self.host)

    def standing(self) -> Standing:
        run, available, shared, own, running, served = self._run(
            "standing", self.host, self._identity
        )
        lanes = [Lane.parse(name, head) for name, head in _table([*shared, *own]).items()]
        return Standing(run or None, bool(available), lanes, _table(running), _table(served))

    def claim(self, lane: Lane, token: str) -> Claim | None:
        answer = self._run("claim", self.host, self._identity, lane.name, token)
        return Claim(answer[0], int(answer[1]), Job.decode(answer[2])) if answer else None

    def acquire(self, run: str) -> int | None:
        """The lease's fencing number; None if the run is no longer the job's attempt."""
        return int(self._run("acquire", self.host, run)) or None

    def drop_lease(self, run: str) -> bool:
        return bool(self._run("drop_lease", self.host, run))

    def accept(self, run: str, seal: str, capture: str) -> bool:
        return bool(self._run("accept", self.host, run, seal, capture))

    def release(self, run: str, kind: Release, reason: str) -> bool:
        return bool(self._run("release", self.host, run, kind, reason[:600]))

    def uploaded(self, run: str) -> bool:
        """True if the run now waits for a parser."""
        return bool(self._run("uploaded", run))

    def uploading(self) -> set[str]:
        return set(self.connection.one("SMEMBERS", f"tf:host:{self.host}:uploading"))

    def lose_upload(self, run: str, reason: str) -> None:
        self._run("lose_upload", run, reason)
