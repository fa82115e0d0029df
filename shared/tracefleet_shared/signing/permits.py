"""An operator's signature of a batch: which plans may run in it, where, and until when.

It names plans and not jobs, so whoever adds a retry or a further round needs no key.
"""

from pydantic import AwareDatetime, field_serializer

from tracefleet_shared.signing.keys import SigningKey, UntrustedError, key_of
from tracefleet_shared.spec.manifest import HostChoice, Manifest
from tracefleet_shared.stored import Document

NAMESPACE = "tracefleet-batch"


def short_digest(digest: str) -> str:
    """128 bits of a plan's digest, since a batch may have a million plans."""
    return digest.removeprefix("sha256:")[:32]


class Terms(Document):
    """What is signed: all that a host takes from a batch to make a run."""

    batch: str
    operator: str
    hosts: HostChoice
    warmup: int
    cooldown: float
    expires: AwareDatetime
    # A plan's digest covers its commands, its parameters and the digests of its inputs.
    plans: frozenset[str]

    @field_serializer("plans")
    def _in_order(self, plans: frozenset[str]) -> list[str]:
        return sorted(plans)

    def covers(self, plan: str) -> bool:
        return short_digest(plan) in self.plans

    def check(self, manifest: Manifest, plan: str) -> None:
        """Raise UntrustedError unless this plan and this manifest are what was signed."""
        if not self.covers(plan):
            raise UntrustedError("its plan is not one of those that were signed")
        for name in ("batch", "operator", "warmup", "cooldown"):
            if getattr(manifest, name) != getattr(self, name):
                raise UntrustedError(f"the batch's {name} is not what was signed")

    def signed(self, key: SigningKey) -> "Permit":
        text = self.model_dump_json()
        return Permit(terms=text, signature=key.sign(text.encode(), NAMESPACE))


class Permit(Document):
    # As text, so that the signed bytes do not depend on the reader's release.
    terms: str
    signature: str

    def opened(self, batch: str) -> tuple[Terms, bytes]:
        """The terms of this batch, and the public key that signed them, whoever it belongs to."""
        key = key_of(self.signature, self.terms.encode(), NAMESPACE)
        terms = Terms.decode(self.terms, "what was signed")
        if terms.batch != batch:
            raise UntrustedError(f"the signature is that of another batch, {terms.batch}")
        return terms, key
