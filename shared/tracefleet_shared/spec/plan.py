"""The plan: a template with its parameters filled in. Its digest names it."""

import hashlib
from graphlib import CycleError, TopologicalSorter
from itertools import combinations
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from tracefleet_shared import features
from tracefleet_shared.errors import suggest
from tracefleet_shared.features import Feature, added
from tracefleet_shared.spec.analysis import AnalysisSpec, MetricSpec
from tracefleet_shared.spec.expectations import Expectations
from tracefleet_shared.spec.outputs import OutputSpec
from tracefleet_shared.spec.syntax.fields import (
    Argv,
    Env,
    InnerPath,
    Name,
    NumberList,
    Regex,
    Scalar,
    Spec,
    Title,
    Word,
)
from tracefleet_shared.spec.syntax.units import Duration

Digest = Annotated[str, Field(pattern=r"^sha256:[0-9a-f]{64}$")]


class Input(Spec):
    """A file or folder that travels with the job and appears at `path` in its work folder."""

    path: InnerPath
    digest: Digest
    size: int


class Command(Spec):
    argv: Argv
    env: Env = {}
    timeout: Duration = 3600.0
    cpus: NumberList = []
    numa_nodes: NumberList = []


class Ready(Spec):
    marker: Regex
    timeout: Duration = 60.0


class Load(Command):
    ready: Ready | None = None


class Workload(Load):
    until: Literal["exit", "stages", "load"] = "exit"
    lease: Literal["workload", "stages"] = "workload"
    # From SIGTERM to SIGKILL, when `until` ends the workload.
    stop_timeout: Duration = 5.0
    # Programs that the workload starts, for preflight to look for.
    requires: list[Word] = []
    early_exit_hint: str = ""


_COLLECTORS_OF = {
    "params": ("command",),
    **dict.fromkeys(("events", "source", "scope"), ("pmu", "trace")),
    **dict.fromkeys(("frequency", "call_graph"), ("trace",)),
}
# A recorded plan spells every default out.
_UNSET: tuple[object, ...] = (None, False, [], {}, "auto", "process")


class Stage(Spec):
    name: Name
    collector: Literal["pmu", "trace", "command"]
    duration: Duration
    after: list[Name] | None = None
    source: Literal["auto", "perf", "procfs"] = "auto"
    events: list[Annotated[str, Field(pattern=r"^[^\s;]+$")]] = []
    scope: Literal["process", "system"] = "process"
    frequency: Annotated[int, Field(ge=1, le=100_000)] | None = None
    call_graph: bool = False
    tool: Name | None = None
    params: dict[str, Scalar] = {}

    @model_validator(mode="after")
    def _suits_collector(self) -> Self:
        if (self.collector == "command") != (self.tool is not None):
            raise ValueError('collector = "command" and tool = "NAME" go together')
        for key in self.model_fields_set & _COLLECTORS_OF.keys():
            if (
                self.collector not in (collectors := _COLLECTORS_OF[key])
                and getattr(self, key) not in _UNSET
            ):
                raise ValueError(f"{key} is for the collector {' or '.join(collectors)}; remove it")
        if self.source == "procfs" and self.needs_perf:
            raise ValueError('procfs cannot record this stage; use source = "perf"')
        return self

    @property
    def needs_perf(self) -> bool:
        """Whether falling back on procfs would be a substitute for what was asked."""
        sampled = self.collector == "trace" and bool(self.events or self.call_graph)
        return self.source == "perf" or self.scope == "system" or sampled


def waits_for(stages: list[Stage]) -> dict[str, list[str]]:
    """Each stage's direct predecessors: those it names, or else the one before it."""
    previous = [[], *([stage.name] for stage in stages)]
    return {
        stage.name: before if stage.after is None else stage.after
        for stage, before in zip(stages, previous, strict=False)
    }


def _check_order(stages: list[Stage]) -> None:
    names = [stage.name for stage in stages]
    if len(set(names)) < len(names):
        raise ValueError(f"two stages are named {max(names, key=names.count)!r}; rename one")
    if all(stage.after is None for stage in stages):
        return
    graph = waits_for(stages)
    for name, before in graph.items():
        for unknown in set(before) - set(graph):
            raise ValueError(
                f"{name!r} is after the unknown stage {unknown!r}; {suggest(unknown, graph)}"
            )
    earlier: dict[str, set[str]] = {}
    try:
        for name in TopologicalSorter(graph).static_order():
            earlier[name] = set(graph[name]).union(*(earlier[other] for other in graph[name]))
    except CycleError as error:
        raise ValueError(f"they wait in a cycle: {' -> '.join(error.args[1])}") from None
    for one, other in combinations(stages, 2):
        ordered = one.name in earlier[other.name] or other.name in earlier[one.name]
        if (one.collector, one.tool) == (other.collector, other.tool) and not ordered:
            raise ValueError(
                f"{one.name!r} and {other.name!r} use the same collector "
                f"({one.tool or one.collector}) and could overlap; put one after the other"
            )


class Experiment(Spec):
    """The tables that a template and its plans have in common."""

    prepare: Annotated[list[Command], Field(max_length=100)] = []
    workload: Workload
    load: Load | None = None
    controls: dict[Name, Word] = {}
    stages: Annotated[list[Stage], Field(max_length=200)] = []
    metrics: dict[Title, MetricSpec] = {}
    analysis: AnalysisSpec = Field(default=AnalysisSpec.model_construct())
    outputs: Annotated[list[OutputSpec], Field(max_length=100)] = added(Feature.OUTPUTS, [])
    expect: Expectations = added(Feature.EXPECTATIONS, [])

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        workload = self.workload
        if (self.stages or self.load) and not workload.ready:
            raise ValueError(
                "workload.ready: stages and a load start when the workload is ready; "
                "add ready = { marker = '...' }"
            )
        for key, value in (("until", workload.until), ("lease", workload.lease)):
            if value in ("stages", "load") and not getattr(self, value):
                raise ValueError(f'workload.{key}: is "{value}", but the template has no {value}')
        for name, metric in self.metrics.items():
            if metric.source == "load" and not self.load:
                raise ValueError(f'metrics.{name}.source: is "load", but there is no [load]')
        try:
            _check_order(self.stages)
        except ValueError as error:
            raise ValueError(f"stages: {error}") from None
        return self


class Plan(Experiment):
    template: Title
    params: dict[str, Scalar] = {}
    inputs: list[Input] = []

    @property
    def digest(self) -> str:
        # Defaults are left out, so that a key added by a later release changes no digest.
        content = self.model_dump_json(exclude_defaults=True).encode()
        return f"sha256:{hashlib.sha256(content).hexdigest()}"

    @property
    def needs(self) -> frozenset[str]:
        """What a host must offer to run this plan; see `HostConfig.offers`."""
        needs = {f"control:{name}" for name in self.controls}
        for stage in self.stages:
            if stage.tool:
                needs.add(f"tool:{stage.tool}")
            elif stage.needs_perf:
                needs.add("collector:perf-system" if stage.scope == "system" else "collector:perf")
        return features.as_needs(features.used_in(self)) | needs
