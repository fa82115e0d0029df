"""A batch as it is stored and queued: its manifest, and its jobs."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache, cached_property
from typing import Literal, Self

from pydantic import Field, TypeAdapter, ValidationError

from tracefleet_shared.errors import InputError
from tracefleet_shared.features import Feature, added
from tracefleet_shared.spec.plan import Plan
from tracefleet_shared.spec.syntax.fields import Name, Scalar, Spec
from tracefleet_shared.spec.template import Planner, Template
from tracefleet_shared.stored import DamagedError, Document, Header, Part

Order = Literal["shuffled", "written"]


class HostChoice(Spec):
    """A host matches if it is one of `names`, when there are any, and has all of `tags`."""

    names: list[Name] = []
    tags: list[Name] = []
    each: bool = False

    def matches(self, name: str, tags: Iterable[str]) -> bool:
        return (not self.names or name in self.names) and set(self.tags) <= set(tags)


class Until(Part):
    """How far a batch may grow."""

    # The repeats after which its comparisons are looked at. The first were submitted.
    looks: list[int]
    # The margin, as a fraction.
    within: float


# Not a model: a batch may have a million of these.
@dataclass(frozen=True, slots=True)
class Job:
    number: int
    repeat: int
    plan: str
    params: dict[str, Scalar] = field(default_factory=dict)
    needs: tuple[str, ...] = ()
    # The one host that may run it.
    host: str | None = None
    retry_of: int | None = None
    # Which `extend` of its batch added it, counted from 1.
    extension: int = 0

    def encode(self) -> bytes:
        return _adapter().dump_json(self, exclude_defaults=True)

    @staticmethod
    def decode(line: bytes | str) -> "Job":
        try:
            return _adapter().validate_json(line)
        except ValidationError as error:
            raise DamagedError(f"a job list is damaged: {error.errors()[0]['msg']}") from error


@cache
def _adapter() -> TypeAdapter[Job]:
    return TypeAdapter(Job)


class Manifest(Document):
    """What a batch's jobs have in common. Its version covers the batch's job lists too."""

    batch: str
    name: str
    operator: str
    submitted: datetime
    # As submitted; `retry`, `extend` and growth add more.
    jobs: int
    repeats: int = 1
    seed: int = 0
    paired: bool = False
    priority: int = 0
    # Seconds from submission, and again from each retry.
    deadline: float | None = None
    max_attempts: int = 3
    hosts: HostChoice = HostChoice.model_construct()
    labels: dict[str, str] = {}
    # A batch that repeats or imports one run has its plan instead of a template.
    template: Template | None = None
    plan: Plan | None = None
    rerun_of: str | None = None
    # A digest of what was asked for, to tell a repeated submission from a reused key.
    content: str = ""
    # What its plans use that the first release lacks. Only a reader that fails looks at it.
    features: list[str] = []
    until: Until | None = added(Feature.UNTIL_CLEAR, None)
    warmup: int = added(Feature.WARMUP, 0)
    # Seconds.
    cooldown: float = added(Feature.COOLDOWN, 0.0)
    # One parameter with its value. No host needs to know this or the order.
    baseline: dict[str, Scalar] = Field(default={}, exclude_if=lambda value: not value)
    order: Order = Field(default="shuffled", exclude_if=lambda value: value == "shuffled")

    def model_post_init(self, _: object) -> None:
        if self.until:
            # The first release would take it for finished, and its intervals for a fixed batch's.
            self.schema_version = max(self.schema_version, 2)
            self.features = sorted({*self.features, Feature.UNTIL_CLEAR.value})

    def for_workers(self) -> Self:
        """Hosts and parsers of any release can serve a growing batch."""
        return self.model_copy(update={"schema_version": 1})

    @classmethod
    def _refuse_newer(cls, header: Header, what: str) -> None:
        if header.schema_version == 2 and Feature.UNTIL_CLEAR in header.features:
            header = Header(features=header.features)
        super()._refuse_newer(header, what)

    def _header(self) -> Header:
        known = [Feature.UNTIL_CLEAR.value] if self.until else []
        return Header(schema_version=self.schema_version, features=known)

    @classmethod
    def _decode_without(cls, keys: list[str], data: bytes | str, what: str) -> Self:
        # Safe: hosts get only jobs whose needs they meet, and `plan_of` checks the digest.
        return cls._decode_known(data, what)

    @cached_property
    def _planner(self) -> Planner | None:
        return Planner(self.template) if self.template else None

    @property
    def template_name(self) -> str | None:
        if self.plan:
            return self.plan.template
        return self.template.name if self.template else None

    def plan_of(self, job: Job) -> Plan:
        plan = self._planner.plan(job.params) if self._planner else self.plan
        if plan is None or plan.digest != job.plan:
            raise InputError("this release makes another plan of the job than the submitter's did")
        return plan
