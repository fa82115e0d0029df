"""Removes what a job left, however deep, locked or plentiful it is."""

import os
import secrets
import shutil
import stat
import subprocess
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from tracefleet_worker.host.engine.sealing.deadline import Check, Deadline
from tracefleet_worker.host.engine.system.state import State

_LEFT = ".left-over"
# More entries than this are left to `rm`, which can be stopped.
_FEW = 50


def is_folder(path: Path) -> bool:
    """A folder itself, and no link to one."""
    return os.path.isdir(path) and not os.path.islink(path)  # noqa: PTH112, PTH114 (never raise)


def is_file(path: Path) -> bool:
    return os.path.isfile(path) and not os.path.islink(path)  # noqa: PTH113, PTH114


def remove_tree(path: Path) -> None:
    """Remove whatever is at `path`, following no link."""
    try:
        if stat.S_ISDIR(path.lstat().st_mode):
            shutil.rmtree(path)
        else:
            path.unlink()
    except (FileNotFoundError, NotADirectoryError):
        pass
    except (OSError, RecursionError):
        _remove_while(path, lambda: True)


def discard(path: Path, aside: Path, deadline: Deadline) -> None:
    """Like `remove_tree`. What remains at the deadline moves into `aside`, for `sweep`."""
    if is_folder(path) and not _is_small(path) and not _remove_while(path, deadline.ahead):
        with suppress(OSError):
            path.rename(aside / f".{secrets.token_hex(8)}{_LEFT}")
    remove_tree(path)


def sweep(state: State, check: Check) -> None:
    """Finish what `discard` had no time for. `check` stops that by raising."""

    def go_on() -> bool:
        check()
        return True

    for folder in (state.work, state.runs):
        for path in folder.glob(f".*{_LEFT}"):
            _remove_while(path, go_on)


def _is_small(folder: Path) -> bool:
    folders, seen = [str(folder)], 0
    with suppress(OSError):
        while folders:
            with os.scandir(folders.pop()) as listing:
                for entry in listing:
                    if (seen := seen + 1) > _FEW:
                        return False
                    if entry.is_dir(follow_symlinks=False):
                        folders.append(entry.path)
        return True
    return False


def _remove_while(path: Path, go_on: Callable[[], bool]) -> bool:
    """False if it was stopped. These programs manage any depth, and chmod opens locked folders."""
    for argv in (["rm", "-rf"], ["chmod", "-R", "u+rwX"], ["rm", "-rf"]):
        if not os.path.lexists(path):
            break
        with subprocess.Popen([*argv, "--", path], stderr=subprocess.DEVNULL) as process:
            try:
                while process.returncode is None:
                    with suppress(subprocess.TimeoutExpired):
                        process.wait(0.1)
                    if process.returncode is None and not go_on():
                        return False
            finally:
                process.kill()
    return True
