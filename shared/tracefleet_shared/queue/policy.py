"""The scheduling policy: pure functions, and the only place that decides who goes first."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from tracefleet_shared.queue.rows import Advert, HostRow, Lane, Standing
from tracefleet_shared.spec.manifest import HostChoice, Job, Manifest


def can_run(choice: HostChoice, needs: Iterable[str], host: str, advert: Advert) -> bool:
    """Whether a batch wants this host, and the host has all that a job needs."""
    return choice.matches(host, advert.tags) and advert.offers.issuperset(needs)


def suits(lane: Lane, manifest: Manifest, host: str, advert: Advert) -> bool:
    """Whether the host may claim from the lane."""
    allowed = lane.host in ("", host) and host not in lane.avoid
    return allowed and can_run(manifest.hosts, lane.needs, host, advert)


def eligible(choice: HostChoice, needs: Sequence[str], hosts: Iterable[HostRow]) -> list[HostRow]:
    return [host for host in hosts if can_run(choice, needs, host.name, host.advert)]


def rank(
    standing: Standing, manifests: Mapping[str, Manifest], host: str, advert: Advert
) -> list[Lane]:
    """The lanes that this host may claim from, best first.

    Priority comes first. Then the operator with the fewest jobs running, then the one served
    longest ago. Then that operator's oldest batch, a group already begun, and the batch's order.
    """

    def precedence(lane: Lane) -> tuple[object, ...]:
        manifest = manifests[lane.batch]
        return (
            -manifest.priority,
            standing.running.get(manifest.operator, 0),
            standing.served.get(manifest.operator, 0),
            manifest.submitted,
            not lane.held,
            lane.head,
        )

    known = (lane for lane in standing.lanes if lane.batch in manifests)
    mine = (lane for lane in known if suits(lane, manifests[lane.batch], host, advert))
    return sorted(mine, key=precedence) if standing.available else []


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
