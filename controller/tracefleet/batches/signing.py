"""Signs batches with the operator's key.

Others can write to Redis and the store, so nothing is signed on their word: only the operator's
own files, what the same key has signed before, and a run that a listed host vouches for.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from tracefleet.connections import Connections
from tracefleet_shared import ids
from tracefleet_shared.errors import InputError
from tracefleet_shared.evidence.record import RunRecord
from tracefleet_shared.evidence.verdict import Verdict
from tracefleet_shared.queue import policy
from tracefleet_shared.signing import seals
from tracefleet_shared.signing.keys import SigningKey, UntrustedError, key_of
from tracefleet_shared.signing.permits import NAMESPACE, Permit, Terms, short_digest
from tracefleet_shared.spec.manifest import HostChoice, Job, Manifest
from tracefleet_shared.store import batches
from tracefleet_shared.stored import DamagedError


def _key(connections: Connections) -> SigningKey | None:
    path = connections.settings.signing_key
    return SigningKey(path, attended=True) if path else None


def _expiry(connections: Connections) -> datetime:
    return datetime.now(UTC) + timedelta(seconds=connections.settings.signature_ttl)


def permit_for(
    connections: Connections,
    batch: str,
    plans: Iterable[str],
    hosts: HostChoice,
    warmup: int = 0,
    cooldown: float | None = None,
) -> Permit | None:
    """Sign a batch of these plans. None if the operator has no key."""
    if not (key := _key(connections)):
        return None
    return Terms(
        batch=batch,
        operator=connections.settings.operator,
        hosts=hosts,
        warmup=warmup,
        cooldown=cooldown or 0.0,
        expires=_expiry(connections),
        plans=frozenset(map(short_digest, plans)),
    ).signed(key)


def publish(connections: Connections, batch: str, permit: Permit | None) -> None:
    """Put a permit in the store, and in the ledger if that has the batch."""
    if permit:
        batches.write_permit(connections.store, batch, permit)
        connections.ledger.replace_permit(batch, permit)


def _stored(connections: Connections, batch: str) -> tuple[Terms, bytes]:
    if not (permit := batches.read_permit(connections.store, batch)):
        raise UntrustedError("it is not signed")
    return permit.opened(batch)


def _signed_again(connections: Connections, terms: Terms, signer: bytes) -> Permit | None:
    """The terms with a new expiry, if the operator's key is the one that signed them."""
    if not (key := _key(connections)):
        return None
    permit = terms.model_copy(update={"expires": _expiry(connections)}).signed(key)
    # Only a signature shows which key an agent uses.
    return permit if key_of(permit.signature, permit.terms.encode(), NAMESPACE) == signer else None


def renew(connections: Connections, manifest: Manifest, more: Sequence[Job]) -> None:
    """Renew a batch's signature if it is this operator's. Refuse `more` jobs that none will run."""
    try:
        terms, signer = _stored(connections, manifest.batch)
    except InputError as error:
        problem = f"{error}; submit it again with TRACEFLEET_SIGNING_KEY set"
    else:
        permit = _signed_again(connections, terms, signer)
        publish(connections, manifest.batch, permit)
        if permit or datetime.now(UTC) < terms.expires:
            return
        problem = "its signature has expired; use the key that signed it, or submit it again"
    hosts = policy.eligible(manifest.hosts, (), connections.ledger.hosts()) if more else []
    if hosts and all(host.advert.checks_operators for host in hosts):
        raise InputError(f"no host would run more of the batch {manifest.batch}: {problem}")


def check_origin(
    connections: Connections, run: str, path: Path, record: RunRecord, signature: str | None
) -> None:
    """Refuse to sign the plan of a downloaded run, unless it is known to be that run's."""
    if not _key(connections):
        return
    with suppress(UntrustedError, DamagedError):
        terms, signer = _stored(connections, ids.job_of(run)[0])
        if terms.covers(record.plan.digest) and _signed_again(connections, terms, signer):
            return
    if signers := connections.signers():
        with suppress(UntrustedError):
            seals.check(signers, signature, path, record, Verdict(run=run))
            return
    raise InputError(
        f"neither your key nor a host in TRACEFLEET_SIGNERS signed {run}, so you would sign "
        "whatever the store holds; `fetch` it, read the plan in its run.json, and rerun its folder"
    )
