"""A program's user and environment. It never inherits the worker's, which holds secrets."""

import os
import pwd
import shutil
import stat
import sys
from dataclasses import dataclass
from pathlib import Path
from subprocess import TimeoutExpired
from typing import Any

from tracefleet_shared.spec.host import HostConfig
from tracefleet_worker.commands import run_command
from tracefleet_worker.host.engine.failure import PreflightError
from tracefleet_worker.host.engine.system.state import user_name


@dataclass(frozen=True)
class User:
    name: str
    uid: int
    gid: int
    home: str

    @property
    def separate(self) -> bool:
        return self.uid != os.geteuid()

    def spawn_options(self) -> dict[str, Any]:
        if not self.separate:
            return {}
        groups = os.getgrouplist(self.name, self.gid)
        return {"user": self.uid, "group": self.gid, "extra_groups": groups}

    def which(self, program: str, search: str) -> str | None:
        """Find a program on `search`, skipping those that this user may not run."""
        folders = ["."] if "/" in program else search.split(":")
        found = (shutil.which(program, path=folder or ".") for folder in folders)
        return next((path for path in found if path and self._may_run(Path(path))), None)

    def _may_run(self, path: Path) -> bool:
        if not self.separate or not closed_to_others(path):
            return True
        # Groups and ACLs may still allow it, which only the kernel knows.
        test = ["/bin/sh", "-c", 'test -x "$0"', str(path)]
        try:
            return not run_command(test, 20, env={}, **self.spawn_options()).returncode
        except TimeoutExpired:
            raise PreflightError(f"checking that {self.name} may run {path} timed out") from None

    def give(self, path: os.PathLike[str] | str | int) -> None:
        if self.separate:
            os.chown(path, self.uid, self.gid)


def closed_to_others(program: Path) -> Path | None:
    """The first folder or file in a program's path that not every user may enter or run."""
    steps = (step for end in (program, program.resolve()) for step in (*reversed(end.parents), end))
    return next((step for step in steps if not step.stat().st_mode & stat.S_IXOTH), None)


def workload_user(config: HostConfig) -> User:
    """The `run_as` user if this process is root, and otherwise the current user."""
    uid = os.geteuid()
    if config.run_as is None or uid != 0:
        return User(user_name(uid), uid, os.getegid(), os.environ.get("HOME", "/"))
    try:
        entry = pwd.getpwnam(config.run_as)
    except (KeyError, ValueError):
        raise PreflightError(f"run_as: this host has no user {config.run_as!r}") from None
    return User(entry.pw_name, entry.pw_uid, entry.pw_gid, entry.pw_dir)


def _base() -> dict[str, str]:
    # A relative entry would find programs in whatever folder a job filled.
    folders = os.environ.get("PATH", os.defpath).split(":")
    return {"PATH": ":".join(folder for folder in folders if folder.startswith("/"))}


def workload_environment(config: HostConfig, user: User) -> dict[str, str]:
    login = {"HOME": user.home, "USER": user.name, "LOGNAME": user.name}
    # Output goes to a pty, where programs would otherwise colour their readiness marker, and
    # git would start a pager that waits for a key.
    plain = {"LANG": "C.UTF-8", "TERM": "dumb", "NO_COLOR": "1", "PAGER": "cat"}
    return _base() | login | plain | config.env


def tool_environment(config: HostConfig) -> dict[str, str]:
    return _base() | {"LC_ALL": "C"} | config.env


def host_values(config: HostConfig) -> dict[str, str]:
    """The placeholders that controls and tools share."""
    return {"run.python": sys.executable, "host.state_dir": str(config.state_dir)}
