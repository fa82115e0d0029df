"""Reports this host's state. It takes no lock, writes nothing and probes no busy hardware."""

import socket
from typing import Any

from tracefleet_shared.spec.host import HostConfig
from tracefleet_worker.flock import locker
from tracefleet_worker.host.engine import controls
from tracefleet_worker.host.engine.failure import PreflightError
from tracefleet_worker.host.engine.locks import holder
from tracefleet_worker.host.engine.locks.holder import Holder
from tracefleet_worker.host.engine.preflight import checked_tool
from tracefleet_worker.host.engine.recovery import quarantine
from tracefleet_worker.host.engine.system import perf_probe, procfs
from tracefleet_worker.host.engine.system.disk import Room
from tracefleet_worker.host.engine.system.facts import reserved_memory
from tracefleet_worker.host.engine.system.state import State
from tracefleet_worker.versions import PARSER, host_versions

Report = dict[str, Any]

_NOT_NOW = "not probed while a measured window is open"


def host_status(config: HostConfig) -> Report:
    state = State(config)
    run = holder.recorded(state.run_holder)
    session = holder.current(state.session_holder, state.session_lock) or run
    lease = holder.recorded(state.lease_holder)
    # The window may also be another host's on this machine.
    measuring = bool(lease) or locker(state.window.path) is not None
    held = quarantine.current(state)
    return {
        "host": config.name,
        "hostname": socket.gethostname(),
        "session": "BUSY" if session else "IDLE",
        "holder": _holder(session),
        "run": _holder(run),
        "lease": _holder(lease),
        "quarantine": held.model_dump(mode="json", exclude={"schema_version"}) if held else None,
        "needs_recovery": state.journal.exists() and not run,
        "controls": {name: _control(config, name, session, lease) for name in config.controls},
        "memmap": reserved_memory(procfs.read("/proc/cmdline") or ""),
        "disk": {"path": str(state.runs), "free_bytes": Room.of(state.runs).bytes},
        "collectors": _collectors(config, measuring),
        "tools": {name: _tool(config, name, measuring) for name in config.tools},
        "versions": host_versions() | {"parser": PARSER},
    }


def _holder(found: Holder | None) -> Report | None:
    keys = {"operator", "user", "what", "since", "pid", "fence"}
    return found.model_dump(mode="json", include=keys) if found else None


def _control(config: HostConfig, name: str, session: Holder | None, lease: Holder | None) -> Report:
    spec = config.controls[name]
    report: Report = {"kind": spec.kind, "simulated": spec.simulated, "value": None, "note": None}
    # Reading an MSR interrupts each CPU, and a vendor's tool may not allow two callers at once.
    if spec.kind != "file" and (lease or (session and spec.kind == "command")):
        if lease and name in lease.controls:
            return report | {"value": lease.controls[name], "note": "as set by the run"}
        return report | {"note": "not read while the host is busy"}
    try:
        readings = controls.control_of(config, name).read()
    except controls.ControlError as error:
        return report | {"note": str(error)}
    words = {reading: word for word, reading in controls.words(spec).items()}
    values = {words.get(reading, reading) for reading in readings.values()}
    return report | {"value": " / ".join(sorted(values)), "readings": readings}


def _collectors(config: HostConfig, measuring: bool) -> Report:
    def entry(problem: str | None) -> Report:
        return {"works": None if measuring else problem is None, "reason": problem}

    own, system = (_NOT_NOW, _NOT_NOW) if measuring else perf_probe.problems(config)
    return {
        "perf": entry(own),
        "perf-system": entry(system),
        "procfs": {"works": procfs.stat(procfs.lineage()[0]) is not None, "reason": None},
    }


def _tool(config: HostConfig, name: str, measuring: bool) -> Report:
    tool = config.tools[name]
    report: Report = {"version": tool.version, "simulated": tool.simulated, "sha256": None}
    if measuring:
        return report | {"works": None, "reason": _NOT_NOW}
    try:
        found = checked_tool(config, name)
    except PreflightError as error:
        return report | {"works": False, "reason": str(error)}
    return report | {"works": True, "reason": None, "path": found.path, "sha256": found.sha256}
