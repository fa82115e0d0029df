"""What was read from a run. Gates, warnings and reports are pure functions of it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from tracefleet_shared.errors import InputError
from tracefleet_shared.evidence.profile import Profile
from tracefleet_shared.evidence.record import OUTPUT, STAGES, Process, RunRecord, StageRecord
from tracefleet_shared.evidence.verdict import Finding, Judgement, VerdictWarning
from tracefleet_shared.spec.analysis import AnalysisSpec
from tracefleet_shared.spec.plan import Stage
from tracefleet_worker.parser import subjects
from tracefleet_worker.parser.budget import CpuBudget, OverBudgetError
from tracefleet_worker.parser.decoders import OPAQUE, PERF_STAT, find_decoder
from tracefleet_worker.parser.decoders.decoded import Counters, Trace
from tracefleet_worker.parser.evidence.counts import Counts, collected_counts, tool_counts
from tracefleet_worker.parser.evidence.launch import workload_pid
from tracefleet_worker.parser.evidence.load_run import LoadRun
from tracefleet_worker.parser.evidence.output import Output, read_output
from tracefleet_worker.parser.evidence.pauses import paused_seconds
from tracefleet_worker.parser.files import files_below
from tracefleet_worker.parser.profile.request import ProfileRequest

# Files, channels and events that a run's decoders may give between them; it bounds the memory.
SUMMARY_LIMIT = 32_768


@dataclass
class StageData:
    spec: Stage
    # None when the run never got to the stage.
    record: StageRecord | None
    files: int = 0
    bytes: int = 0
    # By their paths in the run. A damaged trace is among the faults instead.
    traces: dict[str, Trace] = field(default_factory=dict)
    counts: Counts | None = None
    faults: list[str] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def decoder(self) -> str | None:
        return self.record.decoder if self.record else None

    @property
    def window(self) -> tuple[int, int] | None:
        if self.record and self.record.started_ns is not None and self.record.ended_ns is not None:
            return self.record.started_ns, self.record.ended_ns
        return None

    @property
    def samples(self) -> int:
        return sum(trace.samples for trace in self.traces.values())

    @property
    def is_counting(self) -> bool:
        return self.spec.collector == "pmu" or self.decoder == PERF_STAT or self.counts is not None

    @property
    def is_tracing(self) -> bool:
        """Whether the stage should have written a trace that can be decoded."""
        if self.spec.collector == "trace" or self.traces:
            return True
        return not self.is_counting and self.decoder not in (None, OPAQUE)


@dataclass
class Reading:
    """One metric, as its source found it."""

    name: str
    value: float | None
    unit: str = ""
    better: Literal["higher", "lower"] | None = None
    # False if the controls were in force for only a part of what it measures.
    controlled: bool = True
    # The plan asks for it, so a `fault`, which says why it has no value, fails `metrics_found`.
    declared: bool = False
    automatic: bool = False
    fault: str | None = None
    # What had to be assumed, by the code of its warning.
    doubts: dict[str, str] = field(default_factory=dict)


@dataclass
class Evidence:
    path: Path
    record: RunRecord
    stages: list[StageData]
    output: Output
    # The run of a load on another host.
    load_run: LoadRun | None = None
    judgement: Judgement | None = None
    subject_fault: str | None = None
    paused_seconds: float = 0.0
    readings: dict[str, Reading] = field(default_factory=dict)
    # What sources of metrics found wrong with the subject. A fault makes the result `faulty`.
    findings: list[Finding] = field(default_factory=list)
    # None unless perf sampled the run.
    profile: Profile | None = None
    profile_warnings: list[VerdictWarning] = field(default_factory=list)

    @property
    def is_controlled(self) -> bool:
        """Whether the controls, if any, were in force for the workload's whole life."""
        return self.record.plan.workload.lease == "workload" or not self.record.plan.controls

    @property
    def runs(self) -> list[Path]:
        """Its folder, and that of a load on another host."""
        return [self.path, *([self.load_run.path] if self.load_run else [])]

    @property
    def thresholds(self) -> AnalysisSpec:
        return self.record.plan.analysis

    @property
    def traces(self) -> list[tuple[StageData, str, Trace]]:
        return [(stage, *item) for stage in self.stages for item in stage.traces.items()]

    @property
    def counts(self) -> dict[str, Counts]:
        return {stage.name: stage.counts for stage in self.stages if stage.counts}


def gather(run: Path, record: RunRecord, load_run: LoadRun | None = None) -> Evidence:
    """Read a run whose integrity is valid, and which therefore holds regular files only."""
    recorded = {stage.name: stage for stage in record.stages}
    # Paths are built from the plan's stage names, which are validated; the record's are not.
    stages = [StageData(spec, recorded.get(spec.name)) for spec in record.plan.stages]
    room, budget = SUMMARY_LIMIT, CpuBudget()
    for stage in stages:
        room = _decode_stage(run, stage, room, budget, record.workload)
    evidence = Evidence(run, record, stages, read_output(run, record, load_run), load_run)
    evidence.paused_seconds = paused_seconds(run)
    if subject := record.plan.analysis.subject:
        try:
            evidence.judgement = subjects.judge(subject, run / OUTPUT)
        except InputError as error:
            evidence.subject_fault = str(error).replace(f"{run}/", "")
    return evidence


def add_profile(evidence: Evidence, request: ProfileRequest) -> None:
    """Make the profile of the run's perf.data files, if any has samples."""
    traced = [s for s in evidence.stages if s.decoder == "perf-data" and s.samples]
    if traced:
        # It brings NumPy, which most runs do without.
        from tracefleet_worker.parser.profile.making import Sampled, make_profile

        # Until its exec, the workload's process is still tracefleet's launcher.
        pid = workload_pid(evidence.path)
        stages = [Sampled(s.spec, s.traces, pid if s.spec.is_whole_run else None) for s in traced]
        made = make_profile(evidence.path, evidence.record, stages, request)
        evidence.profile, evidence.profile_warnings = made.profile, made.warnings


def _decode_stage(
    run: Path, stage: StageData, room: int, budget: CpuBudget, workload: Process | None
) -> int:
    """Fill `stage` from its files. Return what is left of `room`, a part of SUMMARY_LIMIT."""
    paths = files_below(run / STAGES / stage.name)
    stage.files, stage.bytes = len(paths), sum(path.stat().st_size for path in paths)
    if not stage.record or stage.decoder == OPAQUE:
        return room
    try:
        decode = find_decoder(stage.record.decoder)
    except InputError as error:
        stage.faults.append(f"{stage.name}: {error}")
        return room
    counters = []
    for path in paths:
        name = str(path.relative_to(run))
        try:
            decoded = decode(path)
        except InputError as error:
            stage.faults.append(f"{name}: {error}")
            continue
        room -= _size_of(decoded)
        if room < 0:
            stage.faults.append(f"{name}: the run has over {SUMMARY_LIMIT:,} channels and events")
            break
        match decoded:
            case Trace(damage=str(fault)) | Counters(problem=str(fault)):
                stage.faults.append(f"{name}: {fault}")
            case Trace():
                stage.traces[name] = decoded
            case Counters():
                counters.append(decoded)
    if counters:
        try:
            # The record's names of events may be patterns.
            with budget.spend():
                stage.counts = _counts_of(stage, stage.record, counters, workload)
        except OverBudgetError as error:
            stage.faults.append(f"{stage.name}: its events cannot be matched; {error}")
    return room


def _counts_of(
    stage: StageData, record: StageRecord, files: list[Counters], workload: Process | None
) -> Counts:
    start, end = stage.window or (0, 0)
    window = (end - start) / 1e9 if end > start else None
    # Prefer a file's own duration: the stage's includes the tool's start-up.
    seconds = max(file.seconds or 0 for file in files) or window
    if stage.spec.collector != "pmu":
        return tool_counts(files, record.events, seconds)
    if record.source == "perf":
        # perf was started ahead and switched on later, and its duration_time ignores that.
        seconds = window
    per_process = stage.spec.scope == "process"
    if stage.spec.is_whole_run and per_process and workload:
        # It was switched on a little earlier and off a little later, with nothing to count.
        seconds = workload.seconds
    return collected_counts(files, record.events, seconds, per_process=per_process)


def _size_of(decoded: Trace | Counters | None) -> int:
    if decoded is None:
        return 0
    if isinstance(decoded, Trace):
        return 1 + len(decoded.channels)
    return 1 + sum(1 + len(name + event.unit) // 128 for name, event in decoded.events.items())
