"""Versions by layer. A layer's number rises when what it produces may differ."""

import platform
import subprocess
from functools import cache
from pathlib import Path

from tracefleet_shared import __version__
from tracefleet_worker.commands import run_command

ENGINE = "2"
PARSER = "2"


@cache
def host_versions() -> dict[str, str]:
    versions = {"release": __version__, "engine": ENGINE, "python": platform.python_version()}
    return versions | _checkout()


def _checkout() -> dict[str, str]:
    root = Path(__file__).parents[2]
    if not (root / ".git").exists():
        return {}
    argv = ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "-uno"]
    try:
        answer = run_command(argv, 5, cwd=root)
        answer.check_returncode()
    except (OSError, subprocess.SubprocessError):
        return {}
    lines = answer.stdout.splitlines()
    dirty = any(not line.startswith("#") for line in lines)
    return {"git": lines[0].split()[-1] + ("-dirty" if dirty else "")}
