"""The run record, `run.json`: all that passes from a host to the parser, besides the data files.

Every `*_ns` is CLOCK_MONOTONIC_RAW on the host, the clock that perf is told to use. A field is
None or empty when the run never got that far. Paths are relative to the run's directory.
"""

from datetime import datetime
from enum import StrEnum
from typing import Annotated, Literal, Self

from pydantic import Field

from tracefleet_shared import features
from tracefleet_shared.evidence.pair import PairRecord
from tracefleet_shared.evidence.verdict import Capture
from tracefleet_shared.spec.plan import Plan
from tracefleet_shared.stored import Document, Header, NewerFeatureError, Part

RECORD = "run.json"
EVENTS = "events.jsonl"
PREPARE_LOG = "prepare.log"
WORKLOAD_LOG = "workload.log"
LOAD_LOG = "load.log"
OUTPUT = "output"
INPUTS = "inputs"
STAGES = "stages"
ANALYSIS = "analysis"
# What `tracefleet logs` shows, one after the other.
LOGS = (PREPARE_LOG, WORKLOAD_LOG)


class JobRef(Part):
    batch: str
    number: int
    repeat: int
    attempt: int


class Cause(StrEnum):
    """Why a run did not succeed. The values are stored, so they never change."""

    SIGNAL = "signal"
    LEASE_LOST = "lease_lost"
    TOOL_BUSY = "tool_busy"
    STORE_UNREACHABLE = "store_unreachable"
    KILLED = "killed"
    HUNG = "hung"
    ENGINE_ERROR = "engine_error"
    DISK_FULL = "disk_full"
    CANCELLED = "cancelled"
    INPUT_FAILED = "input_failed"
    NOT_FOUND = "not_found"
    PROGRAM_TOO_LARGE = "program_too_large"
    PREPARE_FAILED = "prepare_failed"
    WORKLOAD_FAILED = "workload_failed"
    LOAD_FAILED = "load_failed"
    PARTNER_ENDED = "partner_ended"
    NOT_READY = "not_ready"
    MARKER_TOO_SLOW = "marker_too_slow"
    EARLY_EXIT = "early_exit"
    TIMEOUT = "timeout"
    CONTROL_FAILED = "control_failed"
    ACTION_FAILED = "action_failed"
    NOT_RESTORED = "not_restored"
    STAGE_FAILED = "stage_failed"
    FILLED_DISK = "filled_disk"
    OUTPUT_TOO_LARGE = "output_too_large"
    RUN_DAMAGED = "run_damaged"
    OUT_OF_MEMORY = "out_of_memory"


# A job that ends with one of these is tried again. Any other cause is the job's own result.
LAB_FAULTS = frozenset(
    {Cause.SIGNAL, Cause.LEASE_LOST, Cause.TOOL_BUSY, Cause.STORE_UNREACHABLE}
    | {Cause.KILLED, Cause.HUNG, Cause.ENGINE_ERROR, Cause.DISK_FULL}
)


class Outcome(Part):
    capture: Capture
    # A `Cause`, or a word that only another release knows.
    cause: str | None = None
    reason: str | None = None


class Usage(Part):
    """What a program and its children used from exec to exit, by the kernel's accounts."""

    # In seconds.
    user_time: float
    system_time: float
    # In bytes, of the largest single process.
    max_rss: Annotated[int, Field(ge=0, lt=1 << 63)]
    page_faults: int
    context_switches: int
    # In bytes, of its cgroup: all of its processes at once, with their page cache.
    peak_memory: Annotated[int, Field(ge=0, lt=1 << 63)] | None = None


class Process(Part):
    """A prepare step, the workload or the load."""

    argv: list[str]
    user: str
    executable: str
    sha256: str | None = None
    log: str
    started_ns: int
    ready_ns: int | None = None
    # The line that held the readiness marker.
    ready_line: str | None = None
    ended_ns: int | None = None
    # Negative for a signal.
    exit_status: int | None = None
    # Ended by the engine, so its exit status says nothing.
    stopped: bool = False
    # Output left out of the middle of a log that met its cap.
    dropped_bytes: int = 0
    # For the workload only. The first release did not record it.
    usage: Usage | None = None
    # For a prepare step that was taken from the cache: the run in which it ran. The times here
    # are then those of the copying.
    built_by: str | None = None
    # Why a step with `cache = true` ran and was not kept.
    not_cached: str | None = None

    @property
    def seconds(self) -> float | None:
        """From its start to its end; None if the record does not show that."""
        if self.ended_ns is None or not 0 < self.ended_ns - self.started_ns < 1 << 63:
            return None
        return (self.ended_ns - self.started_ns) / 1e9


class Identity(Part):
    """The workload's process at one moment. `during` is sampled as each stage starts and ends."""

    when: Literal["before", "during", "after"]
    at_ns: int
    pid: int
    boot_id: str
    # In clock ticks since boot; None when no such process lives (a zombie does not).
    start_time: int | None


class CountedEvent(Part):
    """An event that the template asked for, and the events of this host that stand for it."""

    name: str
    perf: list[str]
    bytes_per_count: float | None = None


class StageRecord(Part):
    name: str
    # "perf", "procfs" or the tool's name.
    source: str
    # How to read every file in `stages/<name>/`: perf-stat, perf-data, packets, opaque, a plug-in.
    decoder: str
    events: list[CountedEvent] = []
    argv: list[str] = []
    started_ns: int | None = None
    ended_ns: int | None = None
    # The collector finished without error. Its messages are in `stages/<name>.log`.
    completed: bool = False


class ControlRecord(Part):
    """A control's readings, each by target: a file's path, `cpu3`, or `value` for a command."""

    name: str
    kind: str
    # The template's word for the value, and what every target should read as once it is set.
    requested: str
    expected: str
    before: dict[str, str]
    read_back: dict[str, str] | None = None
    at_end: dict[str, str] | None = None
    restored: dict[str, str] | None = None
    error: str | None = None


class ActionRecord(Part):
    """The host's action that ran before the launch."""

    name: str
    argv: list[str]
    started_ns: int
    ended_ns: int | None = None
    exit_status: int | None = None
    # The end of what it printed.
    output: str = ""


class LeaseRecord(Part):
    """The measured window."""

    # "redis" is the lab's lock together with the flock.
    kind: Literal["flock", "redis"]
    fence: int | None = None
    acquired_ns: int
    released_ns: int | None = None
    # It had not lapsed or been taken away when it was released.
    held_throughout: bool = False


class Noise(Part):
    """What else went on in the measured window. CPU times are in seconds, summed over CPUs."""

    seconds: float
    cpus: int
    # Processes outside the run. The kernel counts in ticks, usually of 10 ms.
    other_cpu: float
    steal: float
    swapped_pages: int
    # Thermal events, and time held back by the cgroup's CPU limit; None where the host has none.
    thermal_throttles: int | None = None
    cgroup_throttled: float | None = None
    # The engine's own process, which includes sampling by procfs.
    harness_cpu: float
    harness_wakeups: int


class HostFacts(Part):
    hostname: str = ""
    cpu: str = ""
    cpu_vendor: str = ""
    cpu_family: int | None = None
    cpu_model: int | None = None
    cpus: int = 0
    microcode: str | None = None
    kernel: str = ""
    cmdline: str = ""
    memory_bytes: int = 0
    # Node to its CPUs, such as {"0": "0-15"}.
    numa: dict[str, str] = {}
    governor: str | None = None
    thp: str | None = None
    boot_id: str = ""


class ToolRecord(Part):
    path: str
    sha256: str | None = None
    version: str | None = None


class RunRecord(Document):
    run: str
    host: str
    # The host's; None from a release that did not record them.
    tags: list[str] | None = None
    operator: str
    # The name in the host's `operators` of the key that signed the job.
    permitted_by: str | None = None
    # None for a run that was started with `experiment run`.
    job: JobRef | None = None
    # Which warm-up of its case this is, from 1. Such a run is never a job's result.
    warmup: int | None = None
    # The warm-ups that this host made for the case of a counted run.
    warmed_by: list[str] = []
    plan_digest: str
    plan: Plan
    # A simulated tool or control took part.
    simulated: bool = False
    # It had a cgroup of its own, so the workload's CPU times include its daemons.
    contained: bool = False
    started: datetime
    started_ns: int
    ended: datetime | None = None
    outcome: Outcome

    facts: HostFacts
    # release, engine, python and, from a checkout, git.
    versions: dict[str, str] = {}
    # The template's tools by name, and perf.
    tools: dict[str, ToolRecord] = {}

    prepare: list[Process] = []
    # Seconds of rest after the prepare steps.
    cooldown: float = 0.0
    action: ActionRecord | None = None
    workload: Process | None = None
    load: Process | None = None
    # For a job on two hosts, each of which makes a run.
    pair: PairRecord | None = None
    identity: list[Identity] = []
    lease: LeaseRecord | None = None
    controls: list[ControlRecord] = []
    stages: list[StageRecord] = []
    noise: Noise | None = None
    # Links, devices and files past a limit, which were removed before sealing.
    dropped: list[str] = []
    # The files in which a secret was masked as the run was sealed; None if none was searched.
    masked: list[str] | None = None
    # What the plan uses that the first release lacks; with any, the version is 2.
    features: list[str] = []

    def model_post_init(self, _: object) -> None:
        if used := features.among(self.plan.needs):
            # The first release knows no features, but refuses a higher version by name.
            self.schema_version = max(self.schema_version, 2)
            self.features = sorted({*self.features, *used})

    def _header(self) -> Header:
        return Header(schema_version=self.schema_version, features=self.features)

    @classmethod
    def _refuse_newer(cls, header: Header, what: str) -> None:
        if header.schema_version == 2 and header.features:
            header = Header(features=header.features)
        super()._refuse_newer(header, what)

    @classmethod
    def _decode_without(cls, keys: list[str], data: bytes | str, what: str) -> Self:
        record = cls._decode_known(data, what)
        # The digest leaves defaults out, so it holds only if the unknown keys asked for nothing.
        if record.plan.digest != record.plan_digest:
            raise NewerFeatureError(what, keys)
        return record
