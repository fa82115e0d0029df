"""The scheduling policy: pure functions, and the only place that decides who goes first."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from tracefleet_shared import features
from tracefleet_shared.evidence.pair import Role
from tracefleet_shared.queue.rows import Advert, HostRow, Lane, Standing
from tracefleet_shared.spec.manifest import HostChoice, Job, Manifest
from tracefleet_shared.spec.plan import LOAD_HOST, OF_LOAD, LoadHosts


def can_run(choice: HostChoice, needs: Iterable[str], host: str, advert: Advert) -> bool:
    """Whether a batch wants this host, and the host has all that a job's workload needs."""
    return choice.matches(host, advert.tags) and not lacks(needs, "workload", host, advert)


def lacks(needs: Iterable[str], role: Role, host: str, advert: Advert) -> set[str]:
    """What keeps a host from this role in a job."""
    if role == "workload":
        return {need for need in needs if not need.startswith(OF_LOAD)} - advert.offers
    # It reads the whole plan, so it needs every feature.
    own = (
        need.removeprefix(OF_LOAD)
        for need in needs
        if (need.startswith(OF_LOAD) and need != LOAD_HOST) or features.among([need])
    )
    return {n for n in own if not (n in advert.offers or LoadHosts.admits(n, host, advert.tags))}


def suits(lane: Lane, manifest: Manifest, host: str, advert: Advert) -> bool:
    """Whether the host may run the workloads of the lane."""
    allowed = lane.host in ("", host) and host not in lane.avoid
    return allowed and can_run(manifest.hosts, lane.needs, host, advert)


def suits_load(lane: Lane, host: str, advert: Advert) -> bool:
    """Whether the host may run the loads of the lane, for another host."""
    allowed = lane.is_pair and lane.load in (None, host) and f"!{host}" not in lane.avoid
    return allowed and host != lane.host and not lacks(lane.needs, "load", host, advert)


def has_role(lane: Lane, manifest: Manifest, host: str, advert: Advert) -> bool:
    return suits(lane, manifest, host, advert) or suits_load(lane, host, advert)


def eligible(choice: HostChoice, needs: Sequence[str], hosts: Iterable[HostRow]) -> list[HostRow]:
    return [host for host in hosts if can_run(choice, needs, host.name, host.advert)]


def rank(
    standing: Standing, manifests: Mapping[str, Manifest], host: str, advert: Advert
) -> list[Lane]:
    """The lanes that this host may claim from, in either role, best first.

    Priority comes first. Then the operator with the fewest jobs running, then the one served
    longest ago. Then that operator's oldest batch, a group already begun, and the batch's order.
    All hosts order lanes alike, so no two of them wait for each other on different jobs.
    """

    def precedence(lane: Lane) -> tuple[object, ...]:
        manifest = manifests[lane.batch]
        return (
            -manifest.priority,
            standing.running.get(manifest.operator, 0),
            standing.served.get(manifest.operator, 0),
            manifest.submitted,
            not (lane.held or lane.load),
            lane.head,
            lane.batch,
        )

    known = (lane for lane in standing.lanes if lane.batch in manifests)
    mine = (lane for lane in known if has_role(lane, manifests[lane.batch], host, advert))
    return sorted(mine, key=precedence) if standing.available else []


def unsuited(
    standing: Standing, manifests: Mapping[str, Manifest], host: str, advert: Advert
) -> list[Lane]:
    """The lanes that are open to all hosts, and that this one can never claim from."""
    known = (lane for lane in standing.lanes if not lane.host and lane.batch in manifests)
    return [lane for lane in known if not has_role(lane, manifests[lane.batch], host, advert)]


def lanes_of(manifest: Manifest, part: int, jobs: Iterable[Job]) -> dict[Lane, list[range]]:
    """Jobs, in order, as ranges of numbers in lanes. In a paired batch a range is a group."""
    lanes: dict[tuple[tuple[str, ...], str | None], list[range]] = {}
    previous = None
    for job in jobs:
        ranges = lanes.setdefault((job.needs, job.host), [])
        new_group = manifest.paired and job.repeat != previous
        if ranges and ranges[-1].stop == job.number and not new_group:
            ranges[-1] = range(ranges[-1].start, job.number + 1)
        else:
            ranges.append(range(job.number, job.number + 1))
        previous = job.repeat
    return {
        Lane(manifest.batch, str(part), needs, host or ""): ranges
        for (needs, host), ranges in lanes.items()
    }


def in_steps(items: Sequence[str] | Sequence[bytes], most: int = 1000) -> Iterator[slice]:
    """Cut `items` into slices small enough, in number and bytes, not to hold Redis up."""
    start = size = 0
    for index, item in enumerate(items):
        size += len(item)
        if index + 1 - start >= most or size >= 1 << 19 or index + 1 == len(items):
            yield slice(start, index + 1)
            start, size = index + 1, 0
