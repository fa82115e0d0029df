"""What the ledger holds, typed. Times are milliseconds on Redis's clock."""

from dataclasses import dataclass, field, replace
from typing import Annotated, Literal

from pydantic import BeforeValidator

from tracefleet_shared.evidence.pair import Role
from tracefleet_shared.evidence.verdict import EarlierAttempt
from tracefleet_shared.spec.plan import LOAD_HOST
from tracefleet_shared.spec.syntax.units import show_seconds
from tracefleet_shared.stored import Part

JobState = Literal["queued", "running", "uploading", "parsing", "done", "cancelled", "abandoned"]
OPEN_STATES: tuple[JobState, ...] = ("queued", "running", "uploading", "parsing")
FINAL_STATES: tuple[JobState, ...] = ("done", "cancelled", "abandoned")

_BUSY = "busy: "
_REBOOT_MS = 15 * 60_000


class JobRow(Part):
    state: JobState = "queued"
    attempts: int = 0
    run: str | None = None
    host: str | None = None
    load_host: str | None = None
    since: int | None = None
    seal: str | None = None
    reason: str | None = None
    cancel: str | None = None
    # Where its latest attempt was claimed from.
    lane: str | None = None
    parses: int = 0
    # What last kept a parser from reading its bundle.
    trouble: str | None = None
    # The store lost its run, which was then asked for again.
    shipped_again: bool = False
    earlier: str = ""

    @property
    def earlier_attempts(self) -> list[EarlierAttempt]:
        lines = filter(None, self.earlier.split("\n"))
        return [EarlierAttempt.model_validate_json(line) for line in lines]


class BatchRow(Part):
    batch: str
    name: str
    operator: str
    # The URL of the store that it was submitted to. The first release records none.
    store: str = ""
    priority: int = 0
    queued: int = 0
    running: int = 0
    uploading: int = 0
    parsing: int = 0
    done: int = 0
    cancelled: int = 0
    abandoned: int = 0
    good: int = 0
    # Jobs that were not good and that a retry has taken the place of.
    replaced: int = 0
    # Not 0 while `good` and `replaced` may be out of date, as verdicts were replaced.
    rejudged: int = 0
    # Why a parser last put one of its jobs back.
    trouble: str | None = None
    # Finished jobs whose record is not yet in the store.
    unrecorded: int = 0
    opened: int = 0
    deadline: int | None = None
    closed: int | None = None
    stop: str | None = None
    reason: str | None = None
    # Whether it may get another round, and why it got the last one or stopped.
    growing: bool = False
    growth: str | None = None
    # The time that hosts spent on `timed` accepted attempts.
    busy_ms: int = 0
    timed: int = 0

    @property
    def counts(self) -> dict[JobState, int]:
        return {state: getattr(self, state) for state in (*OPEN_STATES, *FINAL_STATES)}

    @property
    def jobs(self) -> int:
        return sum(self.counts.values())

    @property
    def unfinished(self) -> int:
        return self.queued + self.running + self.uploading + self.parsing


class Advert(Part):
    """What a host tells the lab about itself."""

    tags: list[str] = []
    offers: frozenset[str] = frozenset()
    versions: dict[str, str] = {}
    hostname: str = ""
    cpu: str = ""
    # Workloads run as a user of their own, who cannot read the worker's keys.
    separate_user: bool = False
    # It has `operators`, and it has a `signing_key`.
    checks_operators: bool = False
    signs: bool = False
    # Why it does not offer `cgroup` or `cgroup:memory`.
    cgroup_problem: str | None = None
    simulated: bool = False
    # Where a load on another host reaches this one.
    address: str | None = None
    # The same for hosts that share a `lease_lock`, and for those that share a `session_lock`.
    window: str = ""
    session: str = ""


HostState = Literal[
    "idle", "running", "busy", "blocked", "drained", "reserved", "silent", "stopped"
]


@dataclass(frozen=True)
class Obstacle:
    """Why a host takes no work just now. If `busy`, it will go on by itself."""

    reason: str
    busy: bool = False

    def __str__(self) -> str:
        """As the ledger stores it."""
        return _BUSY + self.reason if self.busy else self.reason

    @classmethod
    def parse(cls, text: str) -> "Obstacle | None":
        return cls(reason := text.removeprefix(_BUSY), reason != text) if text else None


class HostRow(Part):
    name: str
    advert: Advert
    now: int
    identity: str = ""
    seen: int = 0
    ttl: int = 0
    left: int | None = None
    run: str | None = None
    lease: str | None = None
    fence: int | None = None
    obstacle: Annotated[Obstacle | None, BeforeValidator(Obstacle.parse)] = None
    drained: str | None = None
    reserved_by: str | None = None
    reserved_until: int = 0
    skew: int = 0
    uploading: int = 0
    # Why it cannot ship its runs just now.
    shipping: str = ""
    # The lane for whose next job it waits for a second host.
    offer: str | None = None

    @property
    def alive(self) -> bool:
        return self.now - self.seen <= self.ttl

    @property
    def state(self) -> HostState:
        if not self.alive:
            return "stopped" if self.left else "silent"
        if self.drained:
            return "drained"
        if self.reserved_until > self.now:
            return "reserved"
        if self.obstacle and not self.run:
            return "busy" if self.obstacle.busy else "blocked"
        return "running" if self.run else "idle"

    @property
    def detail(self) -> str:
        """The state with its reason."""
        match self.state:
            case "drained":
                return f"drained ({self.drained})"
            case "reserved":
                left = show_seconds((self.reserved_until - self.now) / 1000)
                return f"reserved by {self.reserved_by} for another {left}"
            case "silent":
                return f"silent for {show_seconds((self.now - self.seen) / 1000)}"
            case "busy":
                return str(self.obstacle)
            case "blocked":
                return f"blocked: {self.obstacle}"
            case "idle" if self.offer:
                return f"idle, kept for a job of {Lane.parse(self.offer).batch} on two hosts"
        return self.state

    @property
    def may_return(self) -> bool:
        """It is alive, or has been away for no longer than a reboot takes."""
        return self.alive or self.now - (self.left or self.seen) < _REBOOT_MS

    @property
    def takes_work(self) -> bool:
        """Whether it takes a job now, or will once its present run or session ends."""
        return self.state in ("idle", "running", "busy")


class TimelineEntry(Part):
    run: str
    host: str
    operator: str
    started: int
    ended: int
    # The run's capture, or `interrupted`, or `lost` when its host went silent.
    outcome: str


@dataclass(frozen=True)
class Lane:
    """Queued jobs of one batch that suit the same hosts."""

    batch: str
    part: str
    needs: tuple[str, ...] = ()
    host: str = ""
    # Hosts that refused the workload. `!H` refused the load, and `=H` must run it.
    avoid: tuple[str, ...] = ()
    # The rest of a paired group that `host` began.
    held: bool = False
    # The number of its next job.
    head: int = field(default=0, compare=False)
    # Why a host in `avoid` gave it back.
    refusal: str = field(default="", compare=False)

    @property
    def is_pair(self) -> bool:
        """Whether its jobs take a second host, for their load."""
        return LOAD_HOST in self.needs

    @property
    def load(self) -> str | None:
        """The load's host in the paired group that was begun."""
        return next((entry[1:] for entry in self.avoid if entry.startswith("=")), None)

    @property
    def refusers(self) -> list[str]:
        return [] if self.load else sorted({entry.removeprefix("!") for entry in self.avoid})

    def refused_by(self, host: str, role: Role) -> "Lane":
        """The lane in which its job waits once `host` has refused that role."""
        avoid = (*(() if self.load else self.avoid), f"!{host}" if role == "load" else host)
        return replace(self, host="" if self.held else self.host, avoid=avoid, held=False)

    @property
    def name(self) -> str:
        fields = (self.batch, self.part, ",".join(self.needs), self.host, ",".join(self.avoid))
        return "|".join((*fields, "held" if self.held else ""))

    @classmethod
    def parse(cls, name: str, head: int = 0) -> "Lane":
        batch, part, needs, host, avoid, held = name.split("|")
        return cls(batch, part, _listed(needs), host, _listed(avoid), bool(held), head)


def _listed(text: str) -> tuple[str, ...]:
    return tuple(text.split(",")) if text else ()


@dataclass(frozen=True)
class Standing:
    """The queue as one host sees it."""

    # A run that this host claimed and has not yet shown to be over.
    open_run: str | None
    available: bool
    lanes: list[Lane]
    # By operator: jobs running now, and the ordinal of the last claim.
    running: dict[str, int]
    served: dict[str, int]
