"""Runs a short command to its end. A job's own programs run on the engine's Loop instead."""

import os
import signal
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE, CompletedProcess, Popen, TimeoutExpired
from typing import Any

from tracefleet_shared.deadline import Deadline


def run_command(
    argv: Sequence[str | Path],
    timeout: float,
    *,
    feed: str = "",
    go_on: Callable[[], bool] | None = None,
    **options: Any,
) -> CompletedProcess[str]:
    """Run `argv` and capture its output as text. `options` are those of Popen.

    At the timeout, or once `go_on` returns False, its process group is killed and TimeoutExpired
    is raised. `go_on` is polled ten times a second, and cannot be combined with `feed`.
    """
    deadline = Deadline(timeout)
    options = {"stdin": PIPE if feed else DEVNULL, "stdout": PIPE, "stderr": PIPE} | options
    with Popen(argv, start_new_session=True, encoding="utf-8", errors="replace", **options) as run:
        try:
            while True:
                try:
                    output, errors = run.communicate(feed, 0.1 if go_on else timeout)
                    return CompletedProcess(argv, run.returncode, output, errors)
                except TimeoutExpired:
                    if not go_on or deadline.passed() or not go_on():
                        raise
        except BaseException:
            with suppress(ProcessLookupError):
                os.killpg(run.pid, signal.SIGKILL)
            raise
