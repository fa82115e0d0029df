"""Starts and stops a whole lab on this machine, which a supervisor process runs."""

import json
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tracefleet_shared.errors import InputError, TracefleetError
from tracefleet_shared.stored import Part

_STOP_SECONDS = 60


class Recipe(Part):
    folder: Path
    store: Path
    hosts: int = 2
    # The dashboard's address; None for a free port.
    listen: str | None = None
    # Whether the user's other commands should find it.
    announce: bool = False
    # An attached lab stops when its starter's end of a pipe closes, however the starter ends.
    attached: bool = True


class Running(Part):
    redis_url: str
    store_url: str
    dashboard: str
    in_memory: bool


def _spawn(recipe: Recipe) -> subprocess.Popen[bytes]:
    if sys.platform != "linux":
        raise InputError("hosts run on Linux only; elsewhere use docker compose")
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "tracefleet.local.supervisor", recipe.model_dump_json()],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=None if recipe.attached else subprocess.DEVNULL,
        start_new_session=True,
    )


def _when_ready(supervisor: subprocess.Popen[bytes]) -> Running:
    assert supervisor.stdout
    said = json.loads(supervisor.stdout.readline() or '{"error": "the supervisor died"}')
    if "error" in said:
        error = TracefleetError(said["error"])
        error.exit_status = said.get("status", 1)
        raise error
    return Running.model_validate(said)


@contextmanager
def attached(recipe: Recipe) -> Iterator[tuple[Running, subprocess.Popen[bytes]]]:
    supervisor = _spawn(recipe)
    try:
        yield _when_ready(supervisor), supervisor
    finally:
        supervisor.terminate()
        while supervisor.returncode is None:
            # A second Ctrl-C must not leave before the lab has.
            with suppress(KeyboardInterrupt):
                supervisor.communicate()


def detached(recipe: Recipe) -> Running:
    return _when_ready(_spawn(recipe.model_copy(update={"attached": False})))


def processes_path(folder: Path) -> Path:
    """Lists the lab's processes with their start times, in the order in which to stop them."""
    return folder / "processes.json"


def stop(folder: Path) -> bool:
    """Stop the lab in `folder`, or what a killed supervisor left of it; False if nothing ran."""
    try:
        recorded = json.loads(processes_path(folder).read_bytes())
    except (OSError, ValueError):
        return False
    stopped = False
    for pid, started in recorded:
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(pid)
            if process.create_time() == started and process.status() != psutil.STATUS_ZOMBIE:
                stopped = True
                process.terminate()
                _outlive(process)
    processes_path(folder).unlink(missing_ok=True)
    return stopped


def _outlive(process: psutil.Process) -> None:
    # Where nothing reaps orphans, as in a container, a zombie is as gone as it will get.
    for _ in range(_STOP_SECONDS * 20):
        if not psutil.wait_procs([process], 0.05)[1] or process.status() == psutil.STATUS_ZOMBIE:
            return
    process.kill()
