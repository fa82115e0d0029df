"""The plan: a template with its parameters filled in. Its digest names it."""

import hashlib
import math
from collections.abc import Callable, Collection
from graphlib import CycleError, TopologicalSorter
from itertools import combinations
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, WithJsonSchema, WrapValidator, model_validator

from tracefleet_shared import features
from tracefleet_shared.errors import suggest
from tracefleet_shared.features import Feature, added
from tracefleet_shared.spec.analysis import AnalysisSpec, MetricSpec
from tracefleet_shared.spec.expectations import Expectations
from tracefleet_shared.spec.outputs import OutputSpec
from tracefleet_shared.spec.syntax import placeholders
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
from tracefleet_shared.spec.syntax.units import Duration, seconds, size

Digest = Annotated[str, Field(pattern=r"^sha256:[0-9a-f]{64}$")]
# A need that begins with OF_LOAD is one of the load's host, and LOAD_HOST asks for such a host.
OF_LOAD, LOAD_HOST = "load:", "load:host"
# What a host offers if its file gives it an address.
ADDRESS = "address"
# What a host offers if it gives each run a cgroup, and if it can limit that cgroup's memory.
CGROUP, CGROUP_MEMORY = "cgroup", "cgroup:memory"


class Input(Spec):
    """A file or folder that travels with the job and appears at `path` in its work folder."""

    path: InnerPath
    digest: Digest
    size: int


def _name_or_none(text: object, validate: Callable[[object], object]) -> object:
    return text if text == "" else validate(text)


ActionName = Annotated[Name, WrapValidator(_name_or_none)]


class Command(Spec):
    argv: Argv
    env: Env = {}
    timeout: Duration = 3600.0
    cpus: NumberList = []
    numa_nodes: NumberList = []

    @model_validator(mode="after")
    def _secrets_unseen(self) -> Self:
        if placeholders.secrets([*self.argv, self.env.get("PATH", "")]):
            raise ValueError("a secret cannot be in argv or PATH, which are recorded; use env")
        return self


class PrepareStep(Command):
    cache: bool = added(Feature.BUILD_CACHE, False)

    @model_validator(mode="after")
    def _same_in_every_run(self) -> Self:
        texts = (*self.argv, *self.env.values()) if self.cache else ()
        if any("run.output" in placeholders.names(text) for text in texts):
            raise ValueError(
                "a cached step cannot use {{ run.output }}, which is another folder in each run; "
                "write to the work folder, and copy from there in a later step"
            )
        return self


class Ready(Spec):
    marker: Regex
    timeout: Duration = 60.0


class Announced(Command):
    """A command that may say when it is ready."""

    ready: Ready | None = None


class LoadHosts(Spec):
    """The hosts that may run a load. Never the workload's own."""

    names: Annotated[list[Name], Field(max_length=100)] = []
    tags: Annotated[list[Name], Field(max_length=100)] = []

    @property
    def needs(self) -> frozenset[str]:
        named = [f"name:{'/'.join(sorted(set(self.names)))}"] if self.names else []
        own = (*named, *(f"tag:{tag}" for tag in self.tags))
        return frozenset((LOAD_HOST, *(OF_LOAD + need for need in own)))

    def matches(self, host: str, tags: Collection[str]) -> bool:
        return (not self.names or host in self.names) and set(self.tags) <= set(tags)

    @staticmethod
    def admits(need: str, host: str, tags: Collection[str]) -> bool:
        """Whether a host's name or tags meet one of `needs`, given without its prefix."""
        kind, _, wanted = need.partition(":")
        return wanted in tags if kind == "tag" else kind == "name" and host in wanted.split("/")


class Load(Announced):
    hosts: LoadHosts | None = added(Feature.LOAD_HOST, None)


def _memory_limit(value: object) -> int:
    if not 1 << 20 <= (amount := size(value)) <= 1 << 50:
        raise ValueError(f"{value!r} must be at least 1 MiB and at most 1024 TiB, as in 8GiB")
    return amount


MemoryLimit = Annotated[
    int, BeforeValidator(_memory_limit), WithJsonSchema({"type": ["number", "string"]})
]


class Workload(Announced):
    until: Literal["exit", "stages", "load"] = "exit"
    lease: Literal["workload", "stages"] = "workload"
    # From SIGTERM to SIGKILL, when `until` ends the workload.
    stop_timeout: Duration = 5.0
    # Programs that the workload starts, for preflight to look for.
    requires: list[Word] = []
    early_exit_hint: str = ""
    # In bytes, for it and all that it starts.
    memory: MemoryLimit | None = added(Feature.MEMORY_LIMIT, None)


_COLLECTORS_OF = {
    "params": ("command",),
    **dict.fromkeys(("events", "source", "scope"), ("pmu", "trace")),
    **dict.fromkeys(("frequency", "call_graph"), ("trace",)),
}
# A recorded plan spells every default out.
_UNSET: tuple[object, ...] = (None, False, [], {}, "auto", "process")


def _stage_duration(value: object) -> object:
    try:
        return value if value == "workload" else seconds(value)
    except ValueError as error:
        raise ValueError(f'{error}; "workload" lasts from exec to exit') from None


class Stage(Spec):
    name: Name
    collector: Literal["pmu", "trace", "command"]
    duration: Annotated[
        float | Literal["workload"],
        BeforeValidator(_stage_duration),
        WithJsonSchema({"type": ["number", "string"]}),
    ]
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
        if self.is_whole_run and self.tool:
            raise ValueError(
                'a tool is told how long to capture, so its duration cannot be "workload"'
            )
        if self.is_whole_run and self.after:
            raise ValueError('duration = "workload" starts with the workload; remove after')
        return self

    @property
    def is_whole_run(self) -> bool:
        """Whether it lasts from the workload's exec to its exit. Any other stage is timed."""
        return self.duration == "workload"

    @property
    def seconds(self) -> float:
        """How long it lasts at most."""
        return math.inf if self.duration == "workload" else self.duration

    @property
    def needs_perf(self) -> bool:
        """Whether falling back on procfs would be a substitute for what was asked."""
        sampled = self.collector == "trace" and bool(self.events or self.call_graph)
        return self.source == "perf" or self.scope == "system" or sampled


def waits_for(stages: list[Stage]) -> dict[str, list[str]]:
    """Each timed stage's direct predecessors: those it names, or else the timed one before it."""
    timed = [stage for stage in stages if not stage.is_whole_run]
    previous = [[], *([stage.name] for stage in timed)]
    return {
        stage.name: before if stage.after is None else stage.after
        for stage, before in zip(timed, previous, strict=False)
    }


def timed_seconds(stages: list[Stage]) -> float:
    """The longest path through the timed stages."""
    graph, durations = waits_for(stages), {stage.name: stage.seconds for stage in stages}
    ends: dict[str, float] = {}
    for name in TopologicalSorter(graph).static_order():
        ends[name] = max((ends[other] for other in graph[name]), default=0) + durations[name]
    return max(ends.values(), default=0)


def _check_whole_run(stages: list[Stage]) -> None:
    for whole in (stage for stage in stages if stage.is_whole_run):
        lasts = f"{whole.name!r} lasts until the workload exits"
        for other in stages:
            if whole.name in (other.after or ()):
                raise ValueError(f"{lasts}, so {other.name!r} cannot come after it")
            if other is not whole and other.collector == whole.collector:
                raise ValueError(
                    f"{lasts}, so {other.name!r} cannot use the same collector "
                    f"({whole.collector}); keep one of them"
                )


def _check_order(stages: list[Stage]) -> None:
    names = [stage.name for stage in stages]
    if len(set(names)) < len(names):
        raise ValueError(f"two stages are named {max(names, key=names.count)!r}; rename one")
    _check_whole_run(stages)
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
    for one, other in combinations((stage for stage in stages if stage.name in graph), 2):
        ordered = one.name in earlier[other.name] or other.name in earlier[one.name]
        if (one.collector, one.tool) == (other.collector, other.tool) and not ordered:
            raise ValueError(
                f"{one.name!r} and {other.name!r} use the same collector "
                f"({one.tool or one.collector}) and could overlap; put one after the other"
            )


class Experiment(Spec):
    """The tables that a template and its plans have in common."""

    prepare: Annotated[list[PrepareStep], Field(max_length=100)] = []
    workload: Workload
    load: Load | None = None
    controls: dict[Name, Word] = {}
    # An action of the host's file; "" for none.
    before_run: ActionName = added(Feature.ACTIONS, "")
    stages: Annotated[list[Stage], Field(max_length=200)] = []
    metrics: dict[Title, MetricSpec] = {}
    analysis: AnalysisSpec = Field(default=AnalysisSpec.model_construct())
    outputs: Annotated[list[OutputSpec], Field(max_length=100)] = added(Feature.OUTPUTS, [])
    expect: Expectations = added(Feature.EXPECTATIONS, [])

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        workload = self.workload
        whole = [stage.name for stage in self.stages if stage.is_whole_run]
        timed = len(self.stages) - len(whole)
        if (timed or self.load) and not workload.ready:
            raise ValueError(
                "workload.ready: stages and a load start when the workload is ready; "
                "add ready = { marker = '...' }"
                + ("" if self.load else ', or give the stages duration = "workload"')
            )
        if whole and workload.lease == "stages":
            raise ValueError(
                f'workload.lease: is "stages", but {whole[0]!r} measures the whole workload; '
                "remove lease"
            )
        if whole and not timed and workload.until == "stages":
            raise ValueError(
                f'workload.until: is "stages", but {whole[0]!r} waits for the workload to exit; '
                "remove until, or add a timed stage"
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

    def secrets(self, role: str | None = None) -> set[str]:
        """The names of the secrets that its programs get: all, or those on one of two hosts."""
        sides = {"workload": self.workload, "load": self.load}
        commands: list[Command] = [*self.prepare]
        commands += [command for side, command in sides.items() if command and role in (None, side)]
        return placeholders.secrets(text for command in commands for text in command.env.values())

    @property
    def needs(self) -> frozenset[str]:
        """What a host must offer to run this plan; see `HostConfig.offers`."""
        needs = {f"control:{name}" for name in self.controls}
        if self.workload.memory:
            needs.add(CGROUP_MEMORY)
        if self.analysis.subject and self.workload.env.get("PTO_SYNC_LAUNCH", "auto") != "auto":
            needs |= features.as_needs([Feature.PTO_LAUNCH])
        if self.load and self.load.hosts:
            needs |= self.load.hosts.needs | ({ADDRESS} if self._uses_address() else set())
        elif self._uses_address():
            needs |= features.as_needs([Feature.LOAD_HOST])
        needs |= self._secret_needs()
        if self.before_run:
            needs.add(f"action:{self.before_run}")
        for stage in self.stages:
            if stage.is_whole_run:
                needs |= features.as_needs([Feature.WHOLE_RUN_STAGES])
            if stage.tool:
                needs.add(f"tool:{stage.tool}")
            elif stage.needs_perf:
                needs.add("collector:perf-system" if stage.scope == "system" else "collector:perf")
        return features.as_needs(features.used_in(self)) | needs

    def _secret_needs(self) -> frozenset[str]:
        if not self.secrets():
            return frozenset()
        roles: dict[str, str | None] = (
            {"": "workload", OF_LOAD: "load"} if self.load and self.load.hosts else {"": None}
        )
        named = (f"{of}secret:{name}" for of, role in roles.items() for name in self.secrets(role))
        return features.as_needs([Feature.SECRETS]).union(named)

    def _uses_address(self) -> bool:
        commands: list[Command] = [*self.prepare, self.workload, *filter(None, [self.load])]
        texts = [text for command in commands for text in (*command.argv, *command.env.values())]
        return any(
            placeholders.WORKLOAD_ADDRESS in placeholders.names(text)
            for text in (*texts, *self.workload.requires)
            if "{{" in text
        )
