"""Removes what a job left, however deep, locked or plentiful it is."""

import os
import secrets
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, TimeoutExpired

from tracefleet_worker.commands import run_command
from tracefleet_worker.host.engine.sealing.deadline import Check, SealingDeadline
from tracefleet_worker.host.engine.system.state import State

_LEFT = ".left-over"
_LONGEST_SECONDS = 3600


def is_folder(path: Path) -> bool:
    """Whether `path` is a folder, and not a link to one."""
    return os.path.isdir(path) and not os.path.islink(path)  # noqa: PTH112, PTH114 (never raise)


def is_file(path: Path) -> bool:
    return os.path.isfile(path) and not os.path.islink(path)  # noqa: PTH113, PTH114


def remove_tree(path: Path) -> None:
    """Remove whatever is at `path`, following no link."""
    try:
        if is_folder(path):
            shutil.rmtree(path)
        else:
            path.unlink()
    except (FileNotFoundError, NotADirectoryError):
        pass
    except (OSError, RecursionError):
        _remove_while(path, lambda: True)


def discard(path: Path, aside: Path, deadline: SealingDeadline) -> None:
    """Like `remove_tree`. What remains at the deadline moves into `aside`, for `sweep`."""
    with suppress(OSError):
        path.rmdir()  # Most work folders are empty.
    if is_folder(path) and not _remove_while(path, deadline.ahead):
        with suppress(OSError):
            path.rename(left_over_in(aside))
    remove_tree(path)


def left_over_in(folder: Path) -> Path:
    """A new name in `folder`, for something that `sweep` is to remove if it is still there."""
    return folder / f".{secrets.token_hex(8)}{_LEFT}"


def sweep(state: State, check: Check) -> None:
    """Finish what `discard` had no time for. `check` stops that by raising."""

    def go_on() -> bool:
        check()
        return True

    for folder in (state.work, state.runs):
        for path in folder.glob(f".*{_LEFT}"):
            _remove_while(path, go_on)


def _remove_while(path: Path, go_on: Callable[[], bool]) -> bool:
    """Return False if it was stopped. rm manages any depth, and chmod opens locked folders."""
    for argv in (["rm", "-rf"], ["chmod", "-R", "u+rwX"], ["rm", "-rf"]):
        try:
            if os.path.lexists(path):
                run_command([*argv, "--", path], _LONGEST_SECONDS, go_on=go_on, stderr=DEVNULL)
        except TimeoutExpired:
            return False
        except OSError:  # With no rm, `discard` falls back on shutil.
            break
    return True
