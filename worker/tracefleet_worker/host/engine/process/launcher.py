"""Starts a program in two steps: its process is made and held, and later told to exec.

Whatever must precede the program, such as attaching perf, is done while it is held, and so is not
in its times. The process is forked from a small one, since the kernel's figure for peak memory
includes what a process had before exec. That parent exits, and the engine adopts the process.

A launcher's stdin is a socket. It writes its pid there, waits for a line, and calls exec, which
closes the socket. It writes again only if exec fails.
"""

import errno
import marshal
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tracefleet_worker.host.engine.process.child import Child
from tracefleet_worker.host.engine.process.loop import Loop
from tracefleet_worker.host.engine.system import procfs
from tracefleet_worker.host.engine.system.environment import User

_SYSTEM_PATH = "/usr/bin:/bin"
# dash drops other names, and gives these a meaning of its own.
_DASH_VARIABLE = re.compile(r"(?!(?:OPTIND|LINENO|_)$)[A-Za-z_][A-Za-z0-9_]*")
# One line, so that all of it is parsed before the wait.
_DASH_GATE = (
    "trap 'echo failed >&0' EXIT; echo $$ >&0; read -r _ && { exec \"$@\"; } <>/dev/null; exit\n"
)


@dataclass(frozen=True)
class Launch:
    executable: str
    argv: list[str]
    env: dict[str, str]
    folder: Path
    user: User
    # For stdout and stderr.
    terminal: int

    def options(self) -> dict[str, Any]:
        streams = {"stdout": self.terminal, "stderr": self.terminal}
        return streams | {"cwd": self.folder, "start_new_session": True}

    def directly(self, loop: Loop) -> Child:
        """Start the program at once. Its peak memory will include the engine's."""
        return loop.spawn(
            self.argv,
            executable=self.executable,
            stdin=subprocess.DEVNULL,
            env=self.env,
            **self.options(),
            **self.user.spawn_options(),
        )


class Held:
    """A process that has the program's user, session and binding, and waits for `release`."""

    def __init__(self, loop: Loop, launch: Launch, *, timed: bool) -> None:
        self._loop, self._launch = loop, launch
        self._line, theirs = socket.socketpair()
        try:
            with theirs:
                argv, orders, rights = _by_dash(launch) or _by_python(launch)
                options = launch.options() | rights
                parent = subprocess.Popen(argv, stdin=theirs.fileno(), env={}, **options)
            try:
                self._line.sendall(orders)
                pid = self._line.recv(32)
            finally:
                parent.wait()
            if not pid:
                raise OSError(errno.ECHILD, f"its launcher, {argv[0]}, failed")
        except OSError:
            self.close()
            raise
        self.child = loop.adopt(int(pid), timed=timed)

    def release(self) -> int:
        """Let it exec, and return the time at which it was told to. Raises as exec would."""
        self.child.start_counting()
        started = procfs.now_ns()
        self._line.sendall(b"\n")
        if not (failure := self._line.recv(32).strip()):
            return started
        if failure.isdigit():
            raise OSError(int(failure), os.strerror(int(failure)))
        # dash does not pass the error on, so meet it again.
        self._launch.directly(self._loop)
        raise OSError(errno.EAGAIN, "exec failed, though a second try did not")

    def close(self) -> None:
        self._line.close()


# A launcher's argv, what it reads from stdin, and the options that set its user.
_Launcher = tuple[list[str], bytes, dict[str, Any]]


def _by_dash(launch: Launch) -> _Launcher | None:
    """The smallest and quickest launcher. None if it is missing, or would change the program."""
    setsid, dash = (shutil.which(name, path=_SYSTEM_PATH) for name in ("setsid", "dash"))
    words = _dash_words(launch)
    if not (setsid and dash and words and all(map(_DASH_VARIABLE.fullmatch, launch.env))):
        return None
    # The variables go through the socket: LD_PRELOAD is not for the launcher, and argv is public.
    exports = shlex.join(f"{name}={value}" for name, value in launch.env.items())
    script = f"unset PWD; export {exports}; set -- {shlex.join(words)}; {_DASH_GATE}"
    # setsid forks, since it leads a process group.
    return [setsid, dash, "-s"], os.fsencode(script), launch.user.spawn_options()


def _dash_words(launch: Launch) -> list[str] | None:
    """What dash must exec for the program to get its argv, given that it cannot set argv[0]."""
    with suppress(OSError), Path(launch.executable).open("rb") as file:
        start = file.read(256)
        # The kernel gives a script its path, whatever argv[0] was.
        if re.match(rb"#![ \t]*/", start):
            return [launch.executable, *launch.argv[1:]]
        # dash would run any other file as a script. A % in PATH starts an option.
        if start.startswith(b"\x7fELF") and "%" not in launch.env["PATH"]:
            return launch.argv
    return None


def _by_python(launch: Launch) -> _Launcher:
    argv = [sys.executable, "-I", "-S", str(Path(__file__).with_name("launcher_script.py"))]
    env = {os.fsencode(name): os.fsencode(value) for name, value in launch.env.items()}
    program = os.fsencode(launch.executable), [*map(os.fsencode, launch.argv)], env
    # It changes its user itself, as the new one may not be able to read this Python.
    return argv, marshal.dumps((program, launch.user.spawn_options())), {}
