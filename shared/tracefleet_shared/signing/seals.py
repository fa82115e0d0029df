"""A host's signature of a run's `SHA256SUMS`. It lies in the commit marker, or beside the run."""

import os
from collections.abc import Iterator
from datetime import UTC
from pathlib import Path

from tracefleet_shared import ids
from tracefleet_shared.evidence import seal
from tracefleet_shared.evidence.record import RunRecord
from tracefleet_shared.evidence.verdict import Verdict
from tracefleet_shared.signing.keys import SigningKey, UntrustedError, key_of
from tracefleet_shared.signing.signers import Signers
from tracefleet_shared.text import one_line, read_text

NAMESPACE = "tracefleet"
_MOST_PUSHES = 100


def sign(key: SigningKey, run: Path, digest: str) -> str | None:
    """Sign the run's seal. Return None if that is no longer the one with this digest."""
    listing = _listing(run)
    return key.sign(listing, NAMESPACE) if seal.digest_of(listing) == digest else None


def _listing(run: Path) -> bytes:
    try:
        return seal.read_seal(run) or b""
    except ValueError:  # `seal.verify` names the damage.
        return b""


def path_beside(run: Path) -> Path:
    """`RUN.sig`. Inside the run it would be a file that the seal does not list."""
    whole = Path(os.path.abspath(run))  # noqa: PTH100 (resolve would follow a link)
    return whole.with_name(f"{whole.name}.sig")


def read_beside(run: Path) -> str | None:
    """The signature beside a run, if there is one. It must be of this run's seal."""
    if not (path := path_beside(run)).exists():
        return None
    try:
        key_of(signature := read_text(path, 1 << 20), _listing(run), NAMESPACE)
    except UntrustedError as error:
        raise UntrustedError(f"{path}: {error}") from error
    return signature


def check(
    signers: Signers, signature: str | None, run: Path, record: RunRecord, claim: Verdict
) -> None:
    """Raise UntrustedError unless the run's own host signed it, and it is what `claim` says.

    The run's files must pass `seal.verify` too, or its record proves nothing.
    """
    if not signature:
        raise UntrustedError(
            f"the run is not signed; its host {one_line(record.host)} needs a signing_key"
        )
    key = key_of(signature, _listing(run), NAMESPACE)
    when = record.ended or record.started
    signers.owner(key, NAMESPACE, when if when.tzinfo else when.replace(tzinfo=UTC), record.host)
    if difference := _difference(record, claim):
        raise UntrustedError(f"the signed run has another {difference} than it is filed under")


def _pushed_as(run: str) -> Iterator[str]:
    """Each time that a pushed run's batch is deleted, the next push takes the next of these ids."""
    for _ in range(_MOST_PUSHES):
        yield (run := ids.run_alone(run))


def _difference(record: RunRecord, claim: Verdict) -> str | None:
    """Without this, a signed run could stand in for any other."""
    own = claim.run == record.run
    if not (own or (claim.run or "") in _pushed_as(record.run)):
        return "id"
    if claim.job and ids.job(*ids.job_of(claim.run or "")) != claim.job:
        return "job"
    if record.warmup and claim.job:
        return "role (it is a warm-up)"
    signed = {"host": record.host, "operator": record.operator}
    for name, value in (signed | {"plan": record.plan_digest}).items():
        if getattr(claim, name) not in (None, value):
            return name
    if claim.plan and claim.params != record.plan.params:
        return "set of parameters"
    if own and record.job and claim.repeat not in (None, record.job.repeat):
        return "repeat"
    return None
