"""How far a batch is, how long the rest may take, and why a job waits. No I/O."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from tracefleet_shared import features
from tracefleet_shared.evidence.pair import Role
from tracefleet_shared.queue import pairing, policy
from tracefleet_shared.queue.rows import BatchRow, HostRow, Lane
from tracefleet_shared.spec.manifest import Manifest
from tracefleet_shared.text import counted, listed

_NAMED = 3


@dataclass(frozen=True)
class JobStatus:
    job: str
    state: str
    host: str | None = None
    run: str | None = None
    attempt: int | None = None
    # Why it waits, or why it ended with no run.
    reason: str | None = None
    load_host: str | None = None


@dataclass(frozen=True)
class BatchStatus:
    batch: str
    name: str
    operator: str
    jobs: int
    # Jobs by state. `lost` counts those that Redis has forgotten and the store has no record of.
    counts: dict[str, int]
    good: int
    finished: bool
    # Jobs that were not good and that a retry has taken the place of.
    replaced: int = 0
    seconds_left: float | None = None
    # Why jobs wait.
    waiting: list[str] = field(default_factory=list)
    # The job that was asked about, if one was.
    job: JobStatus | None = None
    # Of a batch that repeats until it is clear: why it goes on, or why it stopped.
    growth: str | None = None
    labels: dict[str, str] = field(default_factory=dict)

    @property
    def ended(self) -> int:
        return sum(self.counts.get(state, 0) for state in ("done", "cancelled", "abandoned"))

    @property
    def all_good(self) -> bool:
        return self.finished and self.good + self.replaced == self.jobs


@dataclass(frozen=True)
class View:
    """The lab at one moment."""

    hosts: Sequence[HostRow]
    batches: Sequence[BatchRow]
    manifests: Mapping[str, Manifest]
    parsers: int

    def eligible(self, lane: Lane) -> list[HostRow]:
        manifest = self.manifests[lane.batch]
        return [host for host in self.hosts if policy.suits(lane, manifest, host.name, host.advert)]

    def pairs(self, lane: Lane) -> list[tuple[HostRow, HostRow]]:
        return list(pairing.pairs(lane, self.manifests[lane.batch], self.hosts))


def status_of(row: BatchRow, lanes: Sequence[Lane], view: View) -> BatchStatus:
    waiting = [why_waiting(lane, view) for lane in lanes] if row.queued and not row.stop else []
    if row.parsing and not view.parsers:
        waiting.append("no parser is running; start one with `tracefleet-worker parser`")
    elif row.parsing and row.trouble:
        waiting.append(f"a parser had to put a job back: {row.trouble}")
    if row.growing and not row.unfinished:
        waiting.append("between rounds; a controller or `tracefleet wait` starts the next")
    if row.uploading:
        stuck = (host for host in view.hosts if host.uploading and host.alive and host.shipping)
        waiting += [f"sealed runs wait on {host.name}: {host.shipping}" for host in stuck]
        away = [host.name for host in view.hosts if host.uploading and not host.alive]
        waiting += [f"sealed runs wait on {_some(away)}, which went silent"] if away else []
    return BatchStatus(
        batch=row.batch,
        name=row.name,
        operator=row.operator,
        jobs=row.jobs,
        counts={state: count for state, count in row.counts.items()},  # noqa: C416 (widens the key)
        good=row.good,
        replaced=row.replaced,
        finished=not (row.unfinished or row.unrecorded or row.growing),
        seconds_left=_seconds_left(row, lanes, view),
        waiting=[*dict.fromkeys(filter(None, waiting))][:10],
        growth=row.growth
        or ("more repeats follow if these are not clear" if row.growing else None),
        labels=view.manifests[row.batch].labels if row.batch in view.manifests else {},
    )


def _seconds_left(row: BatchRow, lanes: Sequence[Lane], view: View) -> float | None:
    if not row.timed or not row.unfinished:
        return None
    hosts = {host.name for lane in lanes for host in view.eligible(lane) if host.takes_work}
    at_once = len(hosts)
    if two := [lane for lane in lanes if lane.is_pair]:
        able = [
            (a, b) for lane in two for a, b in view.pairs(lane) if a.takes_work and b.takes_work
        ]
        loads = {load.name for _, load in able}
        at_once = min(len(hosts), len(loads), len(hosts | loads) // 2)
    if row.queued and not at_once:
        return None
    each = row.busy_ms / row.timed / 1000
    ahead = max((_jobs_ahead(lane, view) for lane in lanes), default=0)
    left = ahead + row.queued + row.running / 2
    return round(each * left / max(min(at_once, row.queued), row.running, 1), 1)


def why_waiting(lane: Lane, view: View, own_ahead: int = 0) -> str | None:
    """None if the lane's next job is about to run."""
    eligible = view.eligible(lane)
    if not eligible:
        return f"no such host: {_why_none(lane, view)}"
    teams: Sequence[Sequence[HostRow]] = (
        view.pairs(lane) if lane.is_pair else [[host] for host in eligible]
    )
    if not teams:
        return f"no such host for the load: {_why_no_second(lane, view, eligible)}"
    away = [[host for host in team if host.state not in ("idle", "running")] for team in teams]
    if all(away):
        refused = f"it {_refused(lane)}; " if lane.refusers else ""
        states = dict.fromkeys(f"{host.name} is {host.detail}" for some in away for host in some)
        return refused + _some(states, "; ")
    others = sum(not (h.run or lane.batch).startswith(lane.batch) for h in eligible)
    ahead = _jobs_ahead(lane, view) + own_ahead + others
    return f"behind {counted(ahead, 'job')}" if ahead else None


def _jobs_ahead(lane: Lane, view: View) -> int:
    """The queued jobs that the policy always puts first. Other operators' take turns with these."""
    mine, eligible, ahead = view.manifests[lane.batch], view.eligible(lane), 0
    for row in view.batches:
        if other := view.manifests.get(row.batch):
            older = other.operator == mine.operator and other.submitted < mine.submitted
            first = other.priority > mine.priority or (other.priority == mine.priority and older)
            if first and policy.eligible(other.hosts, (), eligible):
                ahead += row.queued
    return ahead


def _why_none(lane: Lane, view: View) -> str:
    choice = view.manifests[lane.batch].hosts
    hosts = [h for h in policy.eligible(choice, (), view.hosts) if lane.host in ("", h.name)]
    if not hosts:
        names = [lane.host] if lane.host else choice.names
        wanted = [f"is named {' or '.join(names)}"] if names else []
        wanted += [f"has the tag {tag}" for tag in choice.tags]
        return f"none {' and '.join(wanted) or 'has joined the lab'}"
    if all(host.name in lane.avoid for host in hosts):
        return f"the job {_refused(lane)}"
    return _some((_lacks(h, lane, "workload") for h in hosts if h.name not in lane.avoid), "; ")


def _refused(lane: Lane) -> str:
    cause = f" ({lane.refusal})" if lane.refusal else ""
    return f"failed preflight on {_some(lane.refusers)}{cause}"


def _why_no_second(lane: Lane, view: View, first: Sequence[HostRow]) -> str:
    def why(host: HostRow) -> str:
        if f"!{host.name}" in lane.avoid:
            return f"it {_refused(lane)}"
        if policy.suits_load(lane, host.name, host.advert):
            return f"{host.name} shares its session_lock with the workload's host"
        return _lacks(host, lane, "load")

    others = [h for h in view.hosts if [h] != list(first) and lane.load in (None, h.name)]
    return _some(dict.fromkeys(map(why, others)), "; ") or "the lab has no second host"


def _lacks(host: HostRow, lane: Lane, role: Role) -> str:
    missing = policy.lacks(lane.needs, role, host.name, host.advert)
    text = f"{host.name} lacks {', '.join(sorted(missing))}"
    if features.among(missing):
        text += f" (it runs tracefleet {host.advert.versions.get('release', '?')}; upgrade it)"
    return text


def _some(texts: Iterable[str], separator: str = ", ") -> str:
    return listed([*texts], _NAMED, separator)
