"""Chooses a host's next move, and keeps its offer for a job on two hosts."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from tracefleet_shared.errors import UnreachableError
from tracefleet_shared.queue import pairing, policy
from tracefleet_shared.queue.host_ledger import Claim, HostLedger
from tracefleet_shared.queue.messages import Messages
from tracefleet_shared.queue.pairing import Move
from tracefleet_shared.queue.rows import HostRow, Lane
from tracefleet_shared.spec.manifest import Manifest


class Offers:
    def __init__(self, ledger: HostLedger, messages: Messages) -> None:
        self._ledger, self._messages = ledger, messages
        # As they were when the last move was chosen.
        self._hosts: list[HostRow] = []
        self._may_stand = False

    def choose(self, ranked: Sequence[Lane], manifests: Mapping[str, Manifest]) -> Move | None:
        # Only jobs on two hosts pay for a look at the others.
        self._hosts = self._ledger.hosts() if any(lane.is_pair for lane in ranked) else []
        return pairing.choose(ranked, manifests, self._ledger.host, self._hosts)

    def make(self, lane: Lane, token: str) -> str | None:
        """Offer this host for the lane. Return its open run, if it was claimed meanwhile."""
        me, self._may_stand = self._ledger.host, True
        is_new = not any(host.name == me and host.offer == lane.name for host in self._hosts)
        run = self._ledger.offer(lane, token)
        if is_new and not run:
            self._wake(lane)
        return run

    def withdraw(self) -> str | None:
        """Return this host's open run, if its offer was taken up first."""
        run = self._ledger.offer(None, "") if self._may_stand else None
        self._may_stand = bool(run)
        return run

    def claimed(self, move: Move, claim: Claim | None) -> None:
        """Tell the partner of its job, and others that the lane's next job has no host yet."""
        # Any claim withdraws the offer.
        self._may_stand = False
        if claim and claim.pairing and move.partner:
            # If this fails, their heartbeats wake them.
            with suppress(UnreachableError):
                self._messages.wake([claim.pairing.host])
                self._wake(move.lane, but=claim.pairing.host)

    def _wake(self, lane: Lane, but: str = "") -> None:
        manifest = self._ledger.manifest(lane.batch)
        self._messages.wake(
            host.name
            for host in self._ledger.hosts()
            if host.state == "idle" and host.name not in (self._ledger.host, but)
            if policy.has_role(lane, manifest, host.name, host.advert)
        )
