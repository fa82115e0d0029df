"""Refuses a job unless a key in the host's `operators` signed its plan for its batch."""

from datetime import UTC, datetime

from cachetools import LRUCache

from tracefleet_shared import ids
from tracefleet_shared.errors import InputError
from tracefleet_shared.queue.host_ledger import Claim, HostLedger
from tracefleet_shared.signing.keys import UntrustedError
from tracefleet_shared.signing.permits import NAMESPACE, Terms
from tracefleet_shared.signing.signers import Signers
from tracefleet_shared.spec.host import HostConfig
from tracefleet_shared.spec.manifest import Manifest
from tracefleet_worker.host.engine.failure import UnfitError


class Operators:
    def __init__(self, config: HostConfig, ledger: HostLedger) -> None:
        self._config, self._ledger = config, ledger
        self._signers = Signers(config.operators) if config.operators else None
        # By batch and signature, since the terms of a large batch are long.
        self._opened: LRUCache[tuple[str, str], tuple[Terms, bytes]] = LRUCache(16)

    def read_again(self) -> str | None:
        """Take in any edit of the list. Return the problem if it cannot be read."""
        try:
            self._signers = Signers(path) if (path := self._config.operators) else None
        except InputError as error:
            return f"operators: {error}"
        return None

    def check(self, claim: Claim, manifest: Manifest) -> str | None:
        """Return who signed the job, or None on a host that runs anyone's."""
        if not self._signers:
            return None
        try:
            return self._signer(self._signers, claim, manifest)
        except InputError as error:
            raise UnfitError(f"only jobs that an operator signed run here, and {error}") from error

    def _signer(self, signers: Signers, claim: Claim, manifest: Manifest) -> str:
        # The id comes from Redis too, and becomes a part of paths.
        if not ids.is_run(claim.run):
            raise UntrustedError("this one's id is damaged")
        (terms, key), now = self._terms(ids.job_of(claim.run)[0]), datetime.now(UTC)
        signer = signers.owner(key, NAMESPACE, now)
        if now >= terms.expires:
            raise UntrustedError(
                f"the signature expired at {terms.expires.astimezone(UTC):%F %T} UTC; "
                "`tracefleet retry` with the same key renews it"
            )
        terms.check(manifest, claim.job.plan)
        # The signed plan itself names the load's hosts, and preflight holds to that.
        is_load = claim.pairing and claim.pairing.role == "load"
        if not (is_load or terms.hosts.matches(self._config.name, self._config.tags)):
            raise UntrustedError("this one was signed for other hosts")
        return signer

    def _terms(self, batch: str) -> tuple[Terms, bytes]:
        if known := self._opened.get((batch, self._ledger.signature(batch))):
            return known
        if not (permit := self._ledger.permit(batch)):
            raise UntrustedError(
                "the batch is not signed; submit it again with TRACEFLEET_SIGNING_KEY set"
            )
        self._opened[batch, permit.signature] = found = permit.opened(batch)
        return found
