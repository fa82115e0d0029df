"""Runs a command as if systemd had delegated a cgroup to it. The cgroups are plain folders.

They enforce and count nothing, so a test writes the counts itself; `make vm-check` uses real ones.
"""

import os
import shutil
import sys
from importlib.metadata import entry_points
from pathlib import Path

FILES = {
    **dict.fromkeys(("cgroup.procs", "cgroup.kill", "cgroup.subtree_control"), ""),
    "cgroup.controllers": "cpu memory\n",
    "cgroup.events": "populated 0\nfrozen 0\n",
    "cpu.stat": "usage_usec 3000000\nuser_usec 2000000\nsystem_usec 1000000\n",
    "memory.events": "max 0\noom 0\noom_kill 0\n",
    "memory.max": "max\n",
    "memory.swap.max": "max\n",
    "memory.oom.group": "0\n",
    "memory.peak": "0\n",
}


def fill(cgroup, without=()):
    for name in FILES.keys() - set(without):
        (cgroup / name).write_text(FILES[name])


def stand_in(patch, mount, *, inside="/unit", marked=True, sharers=(), without=()):
    """Make `mount` this process's /sys/fs/cgroup. What is removed is kept in ../removed."""
    from tracefleet_worker.host.engine.process import cgroups
    from tracefleet_worker.host.engine.system import procfs

    unit = mount / inside.lstrip("/")
    shutil.rmtree(unit / "worker", ignore_errors=True)
    unit.mkdir(parents=True, exist_ok=True)
    fill(mount, without)
    fill(unit, without)
    (unit / "cgroup.procs").write_text("".join(f"{pid}\n" for pid in (os.getpid(), *sharers)))
    read, mkdir, rmdir = procfs.read, Path.mkdir, Path.rmdir

    def make(path, *arguments, **options):
        mkdir(path, *arguments, **options)
        if path.is_relative_to(mount):
            fill(path, without)

    def remove(path):
        if path.is_relative_to(mount):
            kept = mount.with_name("removed") / path.relative_to(unit)
            shutil.copytree(path, kept, dirs_exist_ok=True)
            for file in path.iterdir():
                file.unlink()
        rmdir(path)

    patch(cgroups, "MOUNT", mount)
    patch(
        procfs, "read", lambda path: f"0::{inside}" if path == "/proc/self/cgroup" else read(path)
    )
    patch(Path, "mkdir", make)
    patch(Path, "rmdir", remove)
    if marked:
        patch(cgroups, "_is_marked", lambda path, _: path == unit)
    return unit


def delegated(mount, command):
    """The argv that runs one of tracefleet's commands under `stand_in`."""
    return [sys.executable, "-P", __file__, mount, command]


if __name__ == "__main__":
    stand_in(setattr, Path(sys.argv[1]))
    del sys.argv[:2]
    entry_points(group="console_scripts")[sys.argv[0]].load()()
