"""The ledger as one host uses it."""

import json
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from tracefleet_shared.evidence.pair import Role
from tracefleet_shared.queue import policy
from tracefleet_shared.queue.connection import Connection
from tracefleet_shared.queue.ledger import Ledger
from tracefleet_shared.queue.rows import Advert, Lane, Obstacle, Standing
from tracefleet_shared.spec.manifest import Job

Release = Literal["free", "counted", "broken", "unfit", "lacking", "hopeless"]

_WORTH_A_WRITE = 10


@dataclass(frozen=True)
class Pairing:
    """This host's role in a job on two hosts, and the other host."""

    role: Role
    host: str
    advert: Advert


@dataclass(frozen=True)
class Claim:
    run: str
    attempt: int
    job: Job
    pairing: Pairing | None = None


@dataclass(frozen=True)
class Beat:
    # unknown: Redis has lost this host; usurped: another machine has its name; stale: the run is
    # no longer the job's attempt.
    standing: Literal["ok", "unknown", "usurped", "stale"]
    cancel: str
    lease_renewed: bool
    work_waits: bool
    # The steps that the job's other host has reached.
    heard: Mapping[str, str] = field(default_factory=dict)
    # What the load's host said as its run was accepted.
    last_word: str = ""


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

    def beat(
        self,
        run: str | None,
        obstacle: Obstacle | None,
        shipping: str = "",
        said: Mapping[str, str] | None = None,
    ) -> Beat:
        steps = json.dumps(said) if said else ""
        news = str(obstacle or ""), round(time.time() * 1000), run or "", shipping, steps
        standing, cancel, renewed, work, *pair = self._run("beat", self.host, self._identity, *news)
        heard, last_word = pair or ("", "")
        return Beat(
            standing, cancel, bool(renewed), bool(work), json.loads(heard or "{}"), last_word
        )

    def release_groups(self) -> None:
        self._run("release_groups", self.host)

    def standing(self) -> Standing:
        run, available, shared, own, offered, running, served = self._run(
            "standing", self.host, self._identity
        )
        heads = _table([*shared, *own, *offered])
        lanes = [Lane.parse(name, head) for name, head in heads.items()]
        return Standing(run or None, bool(available), lanes, _table(running), _table(served))

    def pass_over(self, lanes: Sequence[Lane]) -> None:
        """Have `standing` leave out lanes that do not suit this host, if there are many."""
        names = [lane.name for lane in lanes] if len(lanes) >= _WORTH_A_WRITE else []
        for step in policy.in_steps(names):
            self._run("pass_over", self.host, self._identity, *names[step])

    def claim(
        self, lane: Lane, token: str, partner: str = "", role: Role = "workload"
    ) -> Claim | None:
        """A job on two hosts is claimed for both, if `partner` has offered itself for the lane."""
        answer = self._run("claim", self.host, self._identity, lane.name, token, partner, role)
        if not answer:
            return None
        run, attempt, job, *pair = answer
        pairing = Pairing(pair[0], pair[1], Advert.model_validate_json(pair[2])) if pair else None
        return Claim(run, int(attempt), Job.decode(job), pairing)

    def offer(self, lane: Lane | None, token: str) -> str | None:
        """Wait for a second host for `lane`, or no longer. Gives this host's open run, if any."""
        name = lane.name if lane else ""
        return self._run("offer", self.host, self._identity, name, token) or None

    def acquire(self, run: str) -> int | None:
        """The lease's fencing number; None if the run is no longer the job's attempt."""
        return int(self._run("acquire", self.host, run)) or None

    def drop_lease(self, run: str) -> bool:
        return bool(self._run("drop_lease", self.host, run))

    def accept(self, run: str, seal: str, capture: str, last_word: str = "") -> bool:
        """`last_word` goes to the workload's host, if this is a load's run."""
        return bool(self._run("accept", self.host, run, seal, capture, last_word))

    def release(self, run: str, kind: Release, reason: str) -> bool:
        return bool(self._run("release", self.host, run, kind, reason[:600]))

    def uploaded(self, run: str) -> bool:
        """True if the run now waits for a parser."""
        return bool(self._run("uploaded", run, self.host))

    def uploading(self) -> set[str]:
        return set(self.connection.one("SMEMBERS", f"tf:host:{self.host}:uploading"))

    def lose_upload(self, run: str, reason: str) -> None:
        self._run("lose_upload", run, reason)
