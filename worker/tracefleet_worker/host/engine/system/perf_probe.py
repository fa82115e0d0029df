"""Runs perf to see if it works here, which depends on its version, the kernel and seccomp."""

import os
import shutil
import subprocess

from tracefleet_shared.evidence.record import CountedEvent, ToolRecord
from tracefleet_shared.spec.host import HostConfig
from tracefleet_shared.spec.plan import Stage
from tracefleet_worker.commands import run_command
from tracefleet_worker.host.engine.system.environment import tool_environment
from tracefleet_worker.host.engine.system.procfs import read


def _path(config: HostConfig) -> str | None:
    return shutil.which(config.perf, path=tool_environment(config)["PATH"])


def _ask(config: HostConfig, *arguments: str, keep: tuple[int, ...] = ()) -> tuple[bool, str]:
    argv, env = [_path(config) or config.perf, *arguments], tool_environment(config)
    try:
        answer = run_command(argv, 20, stderr=subprocess.STDOUT, env=env, cwd="/", pass_fds=keep)
    except (OSError, subprocess.TimeoutExpired) as error:
        return False, str(error)
    return answer.returncode == 0, answer.stdout


def _gist(output: str) -> str:
    lines = (line.strip() for line in output.partition("Usage:")[0].splitlines())
    return " ".join([line for line in lines if line not in ("", "Error:")][:2])[:300]


def problem(config: HostConfig, *, system: bool = False) -> str | None:
    """Why perf cannot count here, or None."""
    if not config.perf:
        return "the host's file turns perf off"
    if not _path(config):
        return f"{config.perf} is not installed"
    ends = os.pipe()
    try:
        scope = ["-a"] if system else []
        counting = ["-e", "cpu-clock", "--control", f"fd:{ends[0]}", "true"]
        works, output = _ask(config, "stat", "-x;", *scope, *counting, keep=ends[:1])
    finally:
        for end in ends:
            os.close(end)
    if works and "<not supported>" not in output:
        return None
    if "control" in output.partition("Usage:")[0]:
        return "this perf is older than 5.10, and cannot be armed ahead"
    if "perf_event_paranoid" in output:
        level = read("/proc/sys/kernel/perf_event_paranoid")
        return (
            f"this user is not allowed to (perf_event_paranoid is {level}, or seccomp forbids it)"
        )
    return f"perf says: {_gist(output)}"


def problems(config: HostConfig) -> tuple[str | None, str | None]:
    """`problem` for one process, and system-wide. If the second works, so does the first."""
    system = problem(config, system=True)
    return system and problem(config), system


def event_options(events: list[CountedEvent]) -> list[str]:
    names = dict.fromkeys(name for event in events for name in event.perf)
    return [word for name in names for word in ("-e", name)]


def events_problem(config: HostConfig, stage: Stage, events: list[CountedEvent]) -> str | None:
    scope = ["-a"] if stage.scope == "system" else []
    works, output = _ask(config, "stat", "-x;", *scope, *event_options(events), "true")
    if not works:
        return f"perf says: {_gist(output)}"
    # perf stat reports an unsupported event, but perf record would quietly sample another.
    lacking = [line.split(";")[2] for line in output.splitlines() if "<not supported>;" in line]
    if lacking and stage.collector == "trace":
        return f"this host cannot count {', '.join(lacking)}"
    return None


def records_build_ids(config: HostConfig) -> bool:
    """Whether --buildid-mmap works. It needs 5.12 of both perf and Linux, and perf checks both."""
    return _ask(config, "record", "--buildid-mmap", "--dry-run")[0]


def identify(config: HostConfig) -> ToolRecord:
    works, output = _ask(config, "version")
    version = output.strip().removeprefix("perf version ") if works else None
    return ToolRecord(path=_path(config) or config.perf, version=version)
