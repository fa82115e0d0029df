"""The verdict: three separate facts about a run, or the reason why a job has none."""

from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Literal, Self

from pydantic import ConfigDict

from tracefleet_shared import ids
from tracefleet_shared.spec.syntax.fields import Scalar
from tracefleet_shared.stored import Document, Part

if TYPE_CHECKING:
    from tracefleet_shared.spec.definitions import Definitions
    from tracefleet_shared.spec.manifest import Job, Manifest

Capture = Literal["succeeded", "failed", "interrupted", "cancelled"]
Integrity = Literal["valid", "invalid", "unsealed"]
Analysis = Literal["usable", "unusable", "not_run"]
Result = Literal["clean", "faulty", "incomplete"]
# "pending" is all that the store alone can tell of a job that has not finished.
State = Literal["done", "cancelled", "abandoned", "pending"]


class Gate(Part):
    """One check on the evidence. Any failed gate makes the analysis unusable."""

    name: str
    status: Literal["pass", "fail", "not_applicable"]
    detail: str


class VerdictWarning(Part):
    """A limit on what the run shows. It changes none of the three facts."""

    code: str
    value: float | None = None
    message: str


class Metric(Part):
    value: float | None
    unit: str = ""
    better: Literal["higher", "lower"] | None = None
    # False when part of it was measured while the run's controls were not in force.
    controlled: bool = True
    # One of the times and sizes that every run has, which no template asked for.
    automatic: bool = False


class Finding(Part):
    """Something about the subject of the run. Each subject adds fields of its own."""

    model_config = ConfigDict(extra="allow")

    kind: str
    severity: Literal["fault", "incomplete", "advice"]
    message: str
    fix: str = ""


@dataclass(frozen=True)
class Judgement:
    """What the checker of a subject hands to the parser. The two texts are already escaped."""

    result: Result
    findings: list[Finding]
    markdown: str
    html: str


class FileCheck(Part):
    """The run's files against its seal."""

    listed: int = 0
    verified: int = 0
    changed: list[str] = []
    missing: list[str] = []
    added: list[str] = []
    # A fault of the seal or the bundle as a whole.
    problem: str | None = None


class EarlierAttempt(Part):
    """A try that a fault of the lab ended. Its run, if one was sealed, is in the store too."""

    run: str
    host: str
    reason: str


class DefinedBy(Part):
    """The template whose outputs, metrics and expectations replaced those of a run's plan."""

    file: str
    digest: str

    @classmethod
    def of(cls, definitions: "Definitions") -> Self | None:
        return cls(file=definitions.file, digest=definitions.digest) if definitions.tables else None


class Verdict(Document):
    batch: str | None = None
    job: str | None = None
    state: State = "done"
    repeat: int | None = None
    attempt: int | None = None
    run: str | None = None
    host: str | None = None
    # For a load on another host: that host, and the run and seal that `run` names there.
    load_host: str | None = None
    load_run: str | None = None
    load_seal: str | None = None
    operator: str | None = None
    template: str | None = None
    plan: str | None = None
    # None when it was judged by its plan's own definitions.
    definitions: DefinedBy | None = None
    params: dict[str, Scalar] = {}
    started: datetime | None = None
    ended: datetime | None = None

    capture: Capture | None = None
    integrity: Integrity | None = None
    analysis: Analysis | None = None
    # Why the verdict is not good, or why the job has no run.
    reason: str | None = None
    simulated: bool = False

    files: FileCheck | None = None
    gates: list[Gate] = []
    warnings: list[VerdictWarning] = []
    metrics: dict[str, Metric] = {}
    result: Result | None = None
    findings: list[Finding] = []

    # Stage name to where its data came from: perf, procfs, or a tool's name.
    sources: dict[str, str] = {}
    # What two runs must share to be comparable: kernel, microcode, cpu, binary, tool:NAME.
    environment: dict[str, str] = {}
    versions: dict[str, str] = {}

    seal: str | None = None
    # The host whose signature of the seal the parser checked. None if it checked none.
    signed_by: str | None = None
    bundle: str | None = None
    # The length of the run's log, of which the store keeps the tail.
    log_bytes: int | None = None
    retry_of: str | None = None
    earlier_attempts: list[EarlierAttempt] = []

    @classmethod
    def without_run(cls, manifest: "Manifest", job: "Job", state: State, reason: str) -> Self:
        """A job's record with only what its batch tells of it."""
        return cls(
            batch=manifest.batch,
            job=ids.job(manifest.batch, job.number),
            state=state,
            reason=reason,
            repeat=job.repeat,
            operator=manifest.operator,
            template=manifest.template_name,
            plan=job.plan,
            params=job.params,
            retry_of=ids.job(manifest.batch, job.retry_of) if job.retry_of else None,
        )

    @property
    def usable(self) -> bool:
        """Whether the evidence holds, whatever it says of its subject."""
        return (self.capture, self.integrity, self.analysis) == ("succeeded", "valid", "usable")

    @property
    def good(self) -> bool:
        return self.usable and self.result in ("clean", None)
