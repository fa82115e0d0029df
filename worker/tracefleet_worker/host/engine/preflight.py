"""Everything that can be checked before a run starts. It changes nothing."""

import json
import os
import shutil
import sys
from dataclasses import dataclass, field
from pathlib import Path

from tracefleet_shared.errors import suggest
from tracefleet_shared.evidence.pair import Role
from tracefleet_shared.evidence.record import CountedEvent, ToolRecord
from tracefleet_shared.evidence.seal import hash_file
from tracefleet_shared.spec import params
from tracefleet_shared.spec.host import HostConfig
from tracefleet_shared.spec.plan import Command, Plan, Stage
from tracefleet_shared.spec.syntax import placeholders
from tracefleet_shared.spec.syntax.fields import as_text
from tracefleet_shared.spec.syntax.units import show_size
from tracefleet_worker.host.engine import controls
from tracefleet_worker.host.engine.failure import MissingProgramError, PreflightError, UnfitError
from tracefleet_worker.host.engine.process.binding import bound_as
from tracefleet_worker.host.engine.process.cgroups import Delegation
from tracefleet_worker.host.engine.secrets.reading import read_secret
from tracefleet_worker.host.engine.system import perf_probe
from tracefleet_worker.host.engine.system.disk import Room
from tracefleet_worker.host.engine.system.environment import (
    User,
    closed_to_others,
    host_values,
    tool_environment,
    workload_environment,
    workload_user,
)
from tracefleet_worker.host.engine.system.facts import host_facts
from tracefleet_worker.host.engine.system.state import State

_STATE_BYTES = 1 << 20
_DEFAULT_EVENTS = {
    "pmu": ["task-clock", "page-faults", "context-switches", "cycles", "instructions"],
    "trace": ["cpu-clock"],
}


@dataclass(frozen=True)
class Source:
    """Where a stage's data will come from."""

    name: str
    events: list[CountedEvent] = field(default_factory=list)
    params: dict[str, str] = field(default_factory=dict)
    # perf can record the build id of each file as it is mapped.
    build_ids: bool = False


@dataclass(frozen=True)
class Cleared:
    """What preflight found out."""

    user: User
    sources: dict[str, Source]
    tools: dict[str, ToolRecord]
    simulated: bool
    secrets: dict[str, str] = field(default_factory=dict, repr=False)


def preflight(
    config: HostConfig, state: State, cgroups: Delegation, plan: Plan, role: Role | None
) -> Cleared:
    """`role` is this host's in a job on two hosts."""
    _check_role(config, plan, role)
    user = workload_user(config)
    if problem := disk_problem(config, state):
        raise PreflightError(problem)
    if plan.inputs and (
        problem := disk_problem(config, state, 2 * sum(f.size for f in plan.inputs))
    ):
        raise UnfitError(f"with its inputs, {problem}")
    _check_programs(plan, role, user, workload_environment(config, user))
    # The other host's program may send its secret here, so mask that too if this host has it.
    known = plan.secrets(role) | (plan.secrets() & config.secrets.keys())
    secrets = {name: read_secret(config, name) for name in sorted(known)}
    if role == "load":
        return Cleared(user, {}, {}, simulated=False, secrets=secrets)
    if plan.workload.memory:
        _check_memory(plan.workload.memory, cgroups)
    for name, word in plan.controls.items():
        controls.expected(config, name, word)
        try:
            controls.control_of(config, name).check()
        except controls.ControlError as error:
            raise PreflightError(f"the control {name} cannot be set: {error}") from error
    if (action := plan.before_run) and action not in config.actions:
        hint = suggest(action, config.actions)
        raise UnfitError(f"this host's file has no action {action!r}; {hint}")
    sources = _sources(config, plan.stages)
    names = sorted({stage.tool for stage in plan.stages if stage.tool})
    tools = {name: checked_tool(config, name) for name in names}
    if any(sources[stage.name].name == "perf" for stage in plan.stages if not stage.tool):
        tools["perf"] = perf_probe.identify(config)
    used = [config.tools[name].simulated for name in names]
    used += [config.controls[name].simulated for name in plan.controls]
    return Cleared(user, sources, tools, any(used), secrets)


def disk_problem(config: HostConfig, state: State, extra: int = 0) -> str | None:
    """Why the disk cannot take a run that brings `extra` bytes: too few bytes, or inodes."""
    runs, work = Room.of(state.runs), Room.of(state.work)
    # With runs_dir elsewhere, the state folder may be small, but it has to take a journal.
    wanted = (runs, config.min_free_disk + extra), (work, min(config.min_free_disk, _STATE_BYTES))
    for room, size in wanted:
        if room.bytes < size:
            lack = f"{show_size(room.bytes)} free and needs {show_size(size)}"
        elif room.inodes < (inodes := room.inodes_needed(config)):
            lack = f"{room.inodes:,} inodes free and needs {inodes:,}"
        else:
            continue
        return f"the disk of {room.path} has {lack}; free some, or lower min_free_disk"
    return None


def _check_memory(limit: int, cgroups: Delegation) -> None:
    if problem := cgroups.memory_problem:
        raise UnfitError(
            f"memory: this host cannot enforce it, as {problem}; a run by hand needs cgroup v2 "
            "and `systemd-run --scope -p Delegate=memory experiment run ...`"
        )
    # The workload would run under a lower limit than the one that its plan states.
    if limit > (present := host_facts().memory_bytes):
        raise UnfitError(f"memory: is {show_size(limit)}; this host has only {show_size(present)}")


def _check_role(config: HostConfig, plan: Plan, role: Role | None) -> None:
    wanted = plan.load.hosts if plan.load else None
    if wanted and not role:
        raise UnfitError(
            "load.hosts: the load needs a second host, so this runs only in a lab; "
            "use `tracefleet submit`, or remove hosts"
        )
    if role and not (wanted and (role == "workload" or wanted.matches(config.name, config.tags))):
        raise UnfitError(f"the plan does not give its {role} to this host as one of two")


def _check_programs(plan: Plan, role: Role | None, user: User, env: dict[str, str]) -> None:
    sides = {"workload": plan.workload, "load": plan.load}
    commands: list[Command] = [*plan.prepare]
    commands += [command for side, command in sides.items() if command and role in (None, side)]
    for index, command in enumerate(commands):
        with bound_as(command):
            pass
        search = command.env.get("PATH", env["PATH"])
        # A prepare step may build it, and an input may bring it.
        built = bool(plan.prepare) and index > 0
        required = plan.workload.requires if command is plan.workload else []
        for word in (command.argv[0], *required):
            if set(placeholders.names(word) + placeholders.names(search)) - {"run.python"}:
                continue
            program = placeholders.fill(word, {"run.python": sys.executable})
            if "/" in program and not program.startswith("/"):
                if not (built or plan.inputs):
                    raise UnfitError(
                        f"{program}: a run starts in an empty folder; name the program by its "
                        "absolute path, or list it in the template's `files`"
                    )
            elif not user.which(program, search) and not (built and "/" in program):
                raise MissingProgramError(_lack(program, user, search))


def _lack(program: str, user: User, search: str) -> str:
    if (path := shutil.which(program, path=search)) and (closed := closed_to_others(Path(path))):
        return (
            f"run_as: {user.name} may not run {path}, as {closed} is closed to that user; "
            "install it elsewhere, such as under /opt"
        )
    if len(words := program.split()) > 1:
        return (
            f"{program!r} is not a program on this host; no shell splits `argv`, so give each "
            f"word apart, as in {json.dumps(words, ensure_ascii=False)}"
        )
    return f"{program!r} is not a program on this host; install it"


def _sources(config: HostConfig, stages: list[Stage]) -> dict[str, Source]:
    sources: dict[str, Source] = {}
    probed: dict[str, Source] = {}
    for stage in stages:
        key = stage.model_dump_json(exclude={"name", "duration", "after"})
        if key not in probed:
            probed[key] = _tool_source(config, stage) if stage.tool else _source(config, stage)
        sources[stage.name] = probed[key]
    return sources


def _source(config: HostConfig, stage: Stage) -> Source:
    events = [_event(config, name) for name in stage.events or _DEFAULT_EVENTS[stage.collector]]
    if stage.source == "procfs":
        return Source("procfs", events)
    if problem := perf_probe.problem(config, system=stage.scope == "system"):
        if stage.needs_perf:
            raise UnfitError(f"the stage {stage.name} needs perf, but {problem}")
        return Source("procfs", events)
    if stage.events and (problem := perf_probe.events_problem(config, stage, events)):
        raise UnfitError(f"the stage {stage.name} cannot be recorded: {problem}")
    build_ids = stage.collector == "trace" and perf_probe.records_build_ids(config)
    return Source("perf", events, build_ids=build_ids)


def _event(config: HostConfig, name: str) -> CountedEvent:
    if known := config.events.get(name):
        return CountedEvent(name=name, perf=known.perf, bytes_per_count=known.bytes_per_count)
    return CountedEvent(name=name, perf=[name])


def _tool_source(config: HostConfig, stage: Stage) -> Source:
    name = stage.tool or ""
    if (tool := config.tools.get(name)) is None:
        raise UnfitError(f"this host's file has no tool {name!r}; {suggest(name, config.tools)}")
    defaults = {key: param.default for key, param in tool.params.items()}
    values = {}
    for key, given in (defaults | stage.params).items():
        try:
            values[key] = str(as_text(params.accept(tool.params, key, given)))
        except ValueError as error:
            raise UnfitError(f"the tool {name}: params.{key} {error}") from error
    # A tool that writes counters uses the host's own names for them.
    events = [_event(config, event) for event in config.events if tool.decoder == "perf-stat"]
    return Source(name, events, values)


def checked_tool(config: HostConfig, name: str) -> ToolRecord:
    tool = config.tools[name]
    values = host_values(config)
    known = set(placeholders.names(tool.argv[0])) <= values.keys()
    search = (tool_environment(config) | tool.env)["PATH"]
    if not (path := known and shutil.which(placeholders.fill(tool.argv[0], values), path=search)):
        raise PreflightError(f"the tool {name}: {tool.argv[0]} is missing or cannot be run")
    pinned = tool.file or Path(path)
    digest = hash_file(pinned) if os.access(pinned, os.R_OK) else None
    if tool.sha256 and digest != tool.sha256.lower():
        raise PreflightError(
            f"the tool {name}: the SHA-256 of {pinned} is {digest or 'unreadable'}, not the pinned "
            f"{tool.sha256}; put the approved build back, or change sha256 in the host's file"
        )
    return ToolRecord(path=path, sha256=digest, version=tool.version)
