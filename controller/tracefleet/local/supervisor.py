"""Starts a local lab's processes, restarts those that die, and stops them all. Run as a process."""

import errno
import fcntl
import getpass
import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from tracefleet import local
from tracefleet.local import Recipe, Running
from tracefleet_shared.console import stop_on
from tracefleet_shared.deadline import Deadline
from tracefleet_shared.errors import BusyError, InputError, TracefleetError, UnreachableError
from tracefleet_shared.queue.connection import Connection
from tracefleet_shared.queue.ledger import Ledger
from tracefleet_shared.settings import local_home, local_settings_path

_LOOPBACK = "127.0.0.1"
_DASHBOARD_PORT = 8787
_RESTARTS = 2
_START_SECONDS = 60
_STOP_SECONDS = 30


@dataclass
class Member:
    name: str
    argv: list[str]
    process: subprocess.Popen[bytes]


def _free_port(preferred: int = 0) -> int:
    try:
        with socket.create_server((_LOOPBACK, preferred)) as probe:
            return int(probe.getsockname()[1])
    except OSError:
        return _free_port()


def _write_private(path: Path, text: str) -> None:
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as file:
        file.write(text)


def _module(name: str, *arguments: str | Path) -> list[str]:
    return [sys.executable, "-P", "-m", name, *map(str, arguments)]


class Supervisor:
    def __init__(self, recipe: Recipe, stop: threading.Event) -> None:
        self._recipe, self._folder, self._stop = recipe, recipe.folder, stop
        self._members: list[Member] = []
        self._env = {k: v for k, v in os.environ.items() if not k.startswith("TRACEFLEET_")}
        # The user's file is for another lab, whose signers would refuse this one's runs.
        self._env["TRACEFLEET_CONFIG"] = os.devnull
        # One for all of this user's local labs, so that no two of their windows overlap.
        self._lease_lock = local_home() / "lease.lock"

    def start(self) -> Running:
        # Another program may take a port between its choice here and its server's start.
        for _ in range(_RESTARTS):
            try:
                return self._start()
            except TracefleetError as error:
                if os.strerror(errno.EADDRINUSE) not in str(error) or self._recipe.listen:
                    raise
            self.shut_down()
            self._members.clear()
        return self._start()

    def _start(self) -> Running:
        server = shutil.which("redis-server") or shutil.which("valkey-server")
        redis_url, store_url = self._start_redis(server), self._recipe.store.as_uri()
        ledger = Ledger(Connection(redis_url))
        self._until(ledger.connection.now)
        began = ledger.connection.now()

        self._recipe.store.mkdir(parents=True, exist_ok=True)
        self._env |= {"TRACEFLEET_REDIS_URL": redis_url, "TRACEFLEET_STORE_URL": store_url}
        preferred = _DASHBOARD_PORT if self._recipe.announce else 0
        listen = self._recipe.listen or f"{_LOOPBACK}:{_free_port(preferred)}"
        self._add("controller", _module("tracefleet", "controller", "--listen", listen))
        worker = "tracefleet_worker.cli.worker"
        self._add("parser", _module(worker, "parser", "--lease-lock", self._lease_lock))
        names = [f"local-{number}" for number in range(1, self._recipe.hosts + 1)]
        files = [self._host_file(name) for name in names]
        for name, file in zip(names, files, strict=True):
            self._add(name, _module(worker, "host", "--host-config", file))
        self._until(lambda: {h.name for h in ledger.hosts() if h.seen >= began} >= set(names))
        self._until(ledger.parsers)
        self._until(lambda: '"ready"' in self._log("controller").read_text(errors="replace"))
        if self._recipe.announce:
            found = {"redis_url": redis_url, "store_url": store_url, "host_config": str(files[0])}
            _write_private(local_settings_path(), json.dumps(found))
        return Running(
            redis_url=redis_url,
            store_url=store_url,
            dashboard=f"http://{listen}",
            in_memory=not server,
        )

    def _start_redis(self, server: str | None) -> str:
        # Whoever can reach Redis can run commands as this user, so even loopback gets a password.
        port, password, config = _free_port(), secrets.token_hex(16), self._folder / "redis.conf"
        lines = [f"bind {_LOOPBACK}", f"port {port}", f"requirepass {password}", 'save ""']
        lines += ["appendonly yes", "appendfsync always", "maxmemory-policy noeviction"]
        _write_private(config, "\n".join(lines) + "\n")
        argv = [server] if server else _module("tracefleet.local.memory_redis")
        self._add("redis", [*argv, str(config)])
        return f"redis://:{password}@{_LOOPBACK}:{port}/0"

    def _host_file(self, name: str) -> Path:
        folder = self._folder / name
        folder.mkdir(mode=0o700, exist_ok=True)
        keys = {
            "name": name,
            "tags": ["local"],
            "state_dir": str(folder),
            "lease_lock": str(self._lease_lock),
            "simulate": "hygon",
            "min_free_disk": "100MB",
            "stop_grace": "1ms",
        } | ({"run_as": getpass.getuser()} if os.geteuid() == 0 else {})
        lines = (
            f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in keys.items()
        )
        (folder / "host.toml").write_text("".join(lines), encoding="utf-8")
        return folder / "host.toml"

    def _log(self, name: str) -> Path:
        return self._folder / f"{name}.log"

    def _launch(self, name: str, argv: list[str]) -> subprocess.Popen[bytes]:
        with self._log(name).open("ab") as log:
            return subprocess.Popen(
                argv,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self._folder,
                env=self._env,
            )

    def _add(self, name: str, argv: list[str]) -> None:
        self._log(name).unlink(missing_ok=True)
        self._members.append(Member(name, argv, self._launch(name, argv)))
        self._record()

    def _record(self) -> None:
        living = (m.process.pid for m in reversed(self._members) if m.process.returncode is None)
        started = [(pid, psutil.Process(pid).create_time()) for pid in (os.getpid(), *living)]
        local.processes_path(self._folder).write_text(json.dumps(started))

    def _until(self, ready: Callable[[], object]) -> None:
        deadline = Deadline(_START_SECONDS)
        while not deadline.passed() and not self._stop.is_set():
            for member in self._members:
                if member.process.poll() is not None:
                    said = self._log(member.name).read_text(errors="replace").strip()[-600:]
                    kind = InputError if member.process.returncode == 2 else TracefleetError
                    raise kind(f"the local lab's {member.name} did not start: {said}")
            with suppress(UnreachableError):
                if ready():
                    return
            self._stop.wait(0.05)
        raise TracefleetError(f"the local lab did not come up; its logs are in {self._folder}")

    def keep_running(self) -> None:
        while not self._stop.wait(1):
            for member in self._members:
                if member.process.poll() is not None:
                    member.process = self._launch(member.name, member.argv)
                    self._record()

    def shut_down(self) -> None:
        if self._recipe.announce:
            local_settings_path().unlink(missing_ok=True)
        # Redis last, so that hosts can give their jobs back.
        for group in (self._members[1:], self._members[:1]):
            for member in group:
                member.process.terminate()
            for member in group:
                try:
                    member.process.wait(_STOP_SECONDS)
                except subprocess.TimeoutExpired:
                    member.process.kill()
                    member.process.wait()
        local.processes_path(self._folder).unlink(missing_ok=True)


def _tell(message: str) -> None:
    with suppress(OSError):
        os.write(1, f"{message}\n".encode())


def _stop_with_starter(stop: threading.Event) -> None:
    os.read(0, 1)
    stop.set()


def main() -> None:
    recipe = Recipe.model_validate_json(sys.argv[1])
    stop = stop_on(signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
    if recipe.attached:
        threading.Thread(target=_stop_with_starter, args=(stop,), daemon=True).start()
    supervisor = Supervisor(recipe, stop)
    with ExitStack() as stack:
        try:
            recipe.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            lock = stack.enter_context((recipe.folder / "supervisor.lock").open("a"))
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise BusyError(
                    "a local lab is running; `tracefleet local down` stops it"
                ) from None
            local.stop(recipe.folder)
            stack.callback(supervisor.shut_down)
            _tell(supervisor.start().model_dump_json())
        except (TracefleetError, OSError) as error:
            _tell(json.dumps({"error": str(error), "status": getattr(error, "exit_status", 2)}))
        else:
            supervisor.keep_running()


if __name__ == "__main__":
    main()
