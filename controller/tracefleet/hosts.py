"""The lab's hosts as an operator sees and steers them."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from tracefleet.connections import Connections
from tracefleet_shared.errors import InputError, UnreachableError, suggest
from tracefleet_shared.queue.rows import HostRow, HostState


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
            detail=row.detail,
            tags=row.advert.tags,
            offers=sorted(row.advert.offers),
            session="BUSY" if row.run or (row.obstacle and row.obstacle.busy) else "IDLE",
            run=row.run,
            lease=row.lease is not None,
            unshipped=row.uploading,
            cpu=row.advert.cpu,
            simulated=row.advert.simulated,
            versions=row.advert.versions,
        )


def steer(
    connections: Connections,
    host: str,
    action: Literal["drain", "reserve", "resume", "forget"],
    text: str = "",
    seconds: float = 0,
) -> None:
    answer = connections.ledger.steer(host, action, text, seconds)
    hosts = {row.name: row for row in connections.ledger.hosts()}
    if answer == "unknown":
        raise InputError(f"the lab has no host {host!r}; {suggest(host, hosts)}")
    if answer == "in use":
        raise InputError(f"cannot {action} {host}: it is {hosts[host].detail}")
    # Others may now take its paired groups, or it may have work again.
    with suppress(UnreachableError):
        connections.messages.wake(name for name, row in hosts.items() if row.state == "idle")
