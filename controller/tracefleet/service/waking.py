"""Finds the idle hosts that work waits for, in case their message was lost."""

from collections.abc import Sequence

from cachetools import LRUCache

from tracefleet_shared.errors import InputError
from tracefleet_shared.queue import policy
from tracefleet_shared.queue.connection import LedgerError
from tracefleet_shared.queue.ledger import Ledger
from tracefleet_shared.queue.rows import Advert, HostRow, Lane

_LANES_A_PASS = 200


class Waking:
    """Each call goes on through the lanes, so that its cost does not grow with their number."""

    def __init__(self) -> None:
        self._cursor = 0
        self._adverts: dict[str, Advert] = {}
        # By lane, the hosts that it suits. That changes only with `_adverts`.
        self._suited: LRUCache[str, frozenset[str]] = LRUCache(20_000)

    def wanted(self, ledger: Ledger, hosts: Sequence[HostRow]) -> set[str]:
        if not (idle := {host.name: host for host in hosts if host.state == "idle"}):
            return set()
        if (adverts := {host.name: host.advert for host in hosts}) != self._adverts:
            self._adverts = adverts
            self._suited.clear()
        self._cursor, lanes = ledger.open_lanes(self._cursor, _LANES_A_PASS)
        return {
            name
            for lane in (*lanes, *ledger.own_lanes([*idle]))
            for name in self._hosts_for(ledger, lane)
            # One that waits for a partner knows of the lane.
            if name in idle and idle[name].offer != lane
        }

    def _hosts_for(self, ledger: Ledger, name: str) -> frozenset[str]:
        if (known := self._suited.get(name)) is None:
            lane = Lane.parse(name)
            try:
                manifest = ledger.manifest(lane.batch)
            except (InputError, LedgerError):  # Hosts pass it over too, and say why.
                return frozenset()
            known = self._suited[name] = frozenset(
                host
                for host, advert in self._adverts.items()
                if policy.has_role(lane, manifest, host, advert)
            )
        return known
