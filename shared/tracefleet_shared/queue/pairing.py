"""The policy for jobs on two hosts, as pure functions.

The first free host offers itself and takes no other job, so single jobs cannot starve the pair.
The second claims for both. A host waits only for the best lane that it has, and all hosts rank
lanes alike, so waiting never goes round in a circle.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from tracefleet_shared.evidence.pair import Role
from tracefleet_shared.queue import policy
from tracefleet_shared.queue.rows import HostRow, Lane
from tracefleet_shared.spec.manifest import Manifest


@dataclass(frozen=True)
class Move:
    """A free host's next step: to claim from a lane, or to offer itself for it."""

    lane: Lane
    partner: str = ""
    role: Role = "workload"

    @property
    def is_offer(self) -> bool:
        return self.lane.is_pair and not self.partner


def pairs(
    lane: Lane, manifest: Manifest, hosts: Sequence[HostRow]
) -> Iterator[tuple[HostRow, HostRow]]:
    """Every choice of a workload's host and a load's, in the order of `hosts`."""
    loads = [host for host in hosts if policy.suits_load(lane, host.name, host.advert)]
    for host in hosts:
        if policy.suits(lane, manifest, host.name, host.advert):
            yield from ((host, load) for load in loads if _can_work_together(host, load))


def has_partner(host: HostRow, lane: Lane, hosts: Sequence[HostRow]) -> bool:
    """Whether any of `hosts` could run the load of this host's workload."""
    loads = (other for other in hosts if policy.suits_load(lane, other.name, other.advert))
    return any(_can_work_together(host, load) for load in loads)


def _can_work_together(one: HostRow, other: HostRow) -> bool:
    shares_session = one.advert.session and one.advert.session == other.advert.session
    return one is not other and not shares_session


def _moves(lane: Lane, manifest: Manifest, me: str, hosts: Sequence[HostRow]) -> Iterator[Move]:
    """Each partner that this host could have, with its own role."""
    for own in (host for host in hosts if host.name == me):
        others = [host for host in hosts if _can_work_together(own, host)]
        if policy.suits(lane, manifest, me, own.advert):
            loads = (host for host in others if policy.suits_load(lane, host.name, host.advert))
            yield from (Move(lane, host.name, "workload") for host in loads)
        if policy.suits_load(lane, me, own.advert):
            firsts = (
                host for host in others if policy.suits(lane, manifest, host.name, host.advert)
            )
            yield from (Move(lane, host.name, "load") for host in firsts)


def move_for(lane: Lane, manifest: Manifest, me: str, hosts: Sequence[HostRow]) -> Move | None:
    """What a free host does about a lane; None if it should leave the lane to others."""
    if not lane.is_pair:
        return Move(lane)
    working = [host for host in hosts if host.name == me or host.state in ("idle", "running")]
    waiting = {host.name for host in working if host.offer == lane.name}
    # By name, so that two hosts take the same roles whichever of them comes second.
    moves = sorted(
        _moves(lane, manifest, me, working),
        key=lambda move: (me, move.partner) if move.role == "workload" else (move.partner, me),
    )
    if ready := [move for move in moves if move.partner in waiting]:
        return ready[0]
    # One host that waits is enough; of two that offered at once, the first by name stays.
    stays = not waiting or min(waiting) == me
    return Move(lane) if moves and stays else None


def choose(
    ranked: Sequence[Lane], manifests: Mapping[str, Manifest], me: str, hosts: Sequence[HostRow]
) -> Move | None:
    """A free host's best move. Once it waits, a single job needs a higher priority to get it."""
    offer = next((host.offer for host in hosts if host.name == me), None)
    moves = (move_for(lane, manifests[lane.batch], me, hosts) for lane in ranked)
    if not offer:
        return next(filter(None, moves), None)
    possible = list(filter(None, moves))
    if kept := next((move for move in possible if move.lane.name == offer), None):
        priority = manifests[kept.lane.batch].priority
        possible = [
            move
            for move in possible
            if move.lane.is_pair or manifests[move.lane.batch].priority > priority
        ]
    return next(iter(possible), None)
