"""This machine: its programs and ports, and waiting for things to happen on it."""

import os
import random
import shutil
import socket
import sys
import time
from pathlib import Path

import psutil
import pytest

ROOT = Path(__file__).parents[2]
BIN = Path(sys.executable).parent


def skip_or_fail(reason):
    if os.environ.get("TRACEFLEET_NO_SKIPS"):
        pytest.fail(reason)
    pytest.skip(reason)


def need(program):
    """The program's path. If it is missing the test is skipped, or in CI fails."""
    return shutil.which(program) or skip_or_fail(f"needs {program} on PATH")


def need_root():
    if os.geteuid() != 0:
        skip_or_fail("needs root, to act as a second user")


def wait_for(condition, what=None, timeout=60):
    """The condition's first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still waiting for {what or condition}"
        time.sleep(0.01)
    return value


def _is_free(port):
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        return False
    return True


def free_port():
    """Below the range of outgoing connections; SeaweedFS also takes the port 10,000 above."""
    while True:
        port = random.SystemRandom().randrange(12000, 22000)
        if _is_free(port) and _is_free(port + 10000):
            return port


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def processes_naming(text):
    """The living processes that have `text` in their command line."""
    everyone = psutil.process_iter(["cmdline"])
    return [p for p in everyone if str(text) in " ".join(p.info["cmdline"] or ())]


def clean_env(home):
    """No setting of the person who runs the tests, and no way to a cloud's metadata address."""
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("TRACEFLEET_", "AWS_"))}
    return kept | {
        "PATH": f"{BIN}:{os.environ['PATH']}",
        # Hundreds of processes start, and each would compile the sources again.
        "PYTHONDONTWRITEBYTECODE": "",
        "XDG_STATE_HOME": f"{home}/xdg-state",
        "TRACEFLEET_CONFIG": os.devnull,
        "TRACEFLEET_OPERATOR": "ada",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }
