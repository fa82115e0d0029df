"""A batch as it is stored and queued: its manifest, and its jobs."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache, cached_property
from typing import Self

from pydantic import TypeAdapter, ValidationError

from tracefleet_shared.errors import InputError
from tracefleet_shared.spec.plan import Plan
from tracefleet_shared.spec.syntax.fields import Name, Scalar, Spec
from tracefleet_shared.spec.template import Planner, Template
from tracefleet_shared.stored import DamagedError, Document


class HostChoice(Spec):
    """A host matches if it is one of `names`, when there are any, and has all of `tags`."""

    names: list[Name] = []
    tags: list[Name] = []
    each: bool = False

    def matches(self, name: str, tags: Iterable[str]) -> bool:
        return (not self.names or name in self.names) and set(self.tags) <= set(tags)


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
    # As submitted; `retry` adds more.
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
