"""Runs the installed commands in a folder, as a user would."""

import getpass
import json
import signal
import subprocess
from contextlib import suppress
from textwrap import dedent

import psutil

from tests.harness.machine import alive, clean_env, wait_for


def toml(table):
    """Inline tables and JSON's strings, numbers and lists are all valid TOML."""

    def spell(value):
        if isinstance(value, dict):
            return "{" + ", ".join(f"{json.dumps(k)} = {spell(v)}" for k, v in value.items()) + "}"
        if isinstance(value, list | tuple):
            return "[" + ", ".join(map(spell, value)) + "]"
        return json.dumps(
            value if isinstance(value, int | float) else str(value), ensure_ascii=False
        )

    return "".join(f"{key} = {spell(value)}\n" for key, value in table.items() if value is not None)


class Shell:
    def __init__(self, folder):
        self.folder = folder
        self.env = clean_env(folder)
        self.started = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        trees = []
        for process in self.started:
            with suppress(psutil.NoSuchProcess):
                if process.poll() is None:
                    root = psutil.Process(process.pid)
                    trees += [root, *root.children(recursive=True)]
        for member in trees:
            with suppress(psutil.NoSuchProcess):
                member.send_signal(signal.SIGKILL)
        for process in self.started:
            process.wait()
        wait_for(lambda: not any(alive(member.pid) for member in trees), "the processes to end")

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(toml(content) if isinstance(content, dict) else dedent(content))
        return path

    def host_file(self, name, **keys):
        state = self.folder / f"state-{name}"
        usual = {
            "name": name,
            "state_dir": state,
            "run_as": getpass.getuser(),
            "min_free_disk": "1MB",
        }
        return self.write(f"host-{name}.toml", usual | keys)

    def run(self, *argv, status=0, env=None, timeout=150, **options):
        """`status=None` accepts any. No command may ever show a traceback."""
        done = subprocess.run(
            list(map(str, argv)),
            cwd=self.folder,
            env=self.env | (env or {}),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=timeout,
            check=False,
            **options,
        )
        assert "Traceback" not in done.stderr, done.stderr
        assert status in (None, done.returncode), (done.returncode, done.stdout, done.stderr)
        return done

    def json(self, *argv, **options):
        return json.loads(self.run(*argv, "--json", **options).stdout)

    def start(self, *argv, log="process", env=None, **options):
        """The process has its stderr's path as `.log`, and its stdout's as `.out`."""
        path = self.folder / f"{log}-{len(self.started)}.log"
        with path.open("wb") as errors, path.with_suffix(".out").open("wb") as output:
            process = subprocess.Popen(
                list(map(str, argv)),
                cwd=self.folder,
                env=self.env | (env or {}),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=errors,
                start_new_session=True,
                **options,
            )
        process.log, process.out = path, path.with_suffix(".out")
        self.started.append(process)
        return process


def engine_of(guardian):
    def child():
        children = psutil.Process(guardian.pid).children()
        return next(
            (c for c in children if alive(c.pid) and c.cmdline() == c.parent().cmdline()), None
        )

    return wait_for(child, "the engine")
