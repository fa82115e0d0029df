"""Kills the engine, the guardian or both at a chosen step of a real run.

A step is a call of one of the engine's own functions. Run as a script, this file imports the engine
once and forks a guardian for each line on stdin, which makes hundreds of runs affordable.
"""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

from tests.harness.machine import ROOT, processes_naming, wait_for
from tests.harness.shell import Shell
from tracefleet_shared import ids
from tracefleet_shared.evidence.seal import verify
from tracefleet_shared.spec import inputs
from tracefleet_shared.spec.host import load_host
from tracefleet_shared.spec.template_file import TemplateFile
from tracefleet_worker.flock import lock_file, try_lock
from tracefleet_worker.host.engine.recovery.guardian import guard
from tracefleet_worker.host.engine.request import Request
from tracefleet_worker.host.interactive import run_experiment

# Polling and parsing repeat, and would crowd the steps that change something out of the sweep.
_NO_STEP = ("procfs.py", "loop.py", "signals.py", "facts.py", "noise.py")


def _engine(host, file, victim, step):
    steps = 0

    def count(frame, event, _):
        nonlocal steps
        name = frame.f_code.co_filename
        ours = "tracefleet_worker" in name or name.endswith(("seal.py", "durable.py"))
        if event != "call" or not ours or name.endswith(_NO_STEP):
            return
        if (steps := steps + 1) == step:
            print(json.dumps({"killed_at": time.monotonic()}), flush=True)
            victims = {"guardian": [os.getppid()], "engine": [os.getpid()]}
            for pid in victims.get(victim, [os.getppid(), os.getpid()]):
                os.kill(pid, signal.SIGKILL)

    request = Request(
        file.plan({}),
        ids.new_run(ids.new_batch(), 1),
        "ada",
        lambda i: inputs.archive(file.paths[i.digest]),
    )
    sys.setprofile(count)
    try:
        run_experiment(host, request, wait=True)
    finally:
        sys.setprofile(None)
        if steps < step:
            print(json.dumps({"steps": steps}), flush=True)


def _serve(host_file, template):
    config, file = load_host(Path(host_file)), TemplateFile(Path(template))
    file.plan({})
    for line in sys.stdin:
        victim, step = json.loads(line)
        if not (guardian := os.fork()):
            os._exit(guard(config, lambda host: _engine(host, file, victim, step)))  # noqa: B023
        os.waitpid(guardian, 0)
        print("over", flush=True)


class Sweep(Shell):
    """A run with an input, a prepare step, two controls, a daemon, a load and two stages."""

    def __init__(self, folder):
        super().__init__(folder)
        self.state = folder / "state-h"
        self.knobs = [self.write(name, "on\n") for name in ("knob", "smn")]
        self.tag = f"{folder}/tree"
        write = ["sh", "-c", 'echo "$1" > "$0.new"; mv "$0.new" "$0"', self.knobs[1], "{{ value }}"]
        capture = ["sh", "-c", 'echo data > "$1/raw"; sleep 0.01', self.tag, "{{ stage.output }}"]
        self.host = self.host_file(
            "h",
            perf="",
            controls={
                "knob": {"kind": "file", "path": self.knobs[0]},
                "smn": {"kind": "command", "read": ["cat", self.knobs[1]], "write": write},
            },
            tools={"capture": {"argv": capture}},
        )
        linger = "while :; do sleep 60; done"
        workload = f"env -i setsid -f sh -c '{linger}' \"$0\"; echo warm; {linger}"
        self.template = self.write(
            "template.toml",
            {
                "files": ["input"],
                "prepare": [{"argv": ["true"]}],
                "workload": {
                    "argv": ["sh", "-c", workload, self.tag],
                    "ready": {"marker": "warm"},
                    "until": "stages",
                },
                "load": {"argv": ["sh", "-c", linger, self.tag]},
                "controls": {"knob": "off", "smn": "off"},
                "stages": [
                    {"name": "pmu", "collector": "pmu", "duration": 0.005},
                    {"name": "trace", "collector": "command", "tool": "capture", "duration": 0.01},
                ],
            },
        )
        self.write("input", "x")

    @contextmanager
    def serving(self):
        argv = [sys.executable, "-m", __name__, self.host, self.template]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
        with (
            (self.folder / "errors").open("w") as errors,
            subprocess.Popen(argv, cwd=ROOT, env=self.env, stderr=errors, **pipes) as self._server,
        ):
            yield self

    def run_until(self, victim, step):
        """Gives `killed_at`, or `steps` if the run had fewer."""
        self._server.stdin.write(json.dumps([victim, step]) + "\n")
        lines = [self._server.stdout.readline().strip() for _ in range(2)]
        lines.remove("over")
        return json.loads(lines[0])

    def restored(self):
        knobs = all(knob.read_text() == "on\n" for knob in self.knobs)
        return knobs and not processes_naming(self.tag)

    def released(self):
        with lock_file(self.state / "session.lock") as lock:
            return try_lock(lock)

    def kill_at(self, victim, step):
        """Gives the seconds until the session was free, or None if the run had fewer steps."""
        killed_at = self.run_until(victim, step).get("killed_at")
        wait_for(self.released, f"the session, after killing the {victim} at step {step}")
        return killed_at and time.monotonic() - killed_at

    def outcomes(self):
        """Of every run so far; each must be sealed and intact."""
        found = []
        for run in sorted(self.state.glob("runs/*/*/*")):
            assert verify(run).integrity == "valid", run
            found.append(json.loads((run / "run.json").read_text())["outcome"]["capture"])
        return found


if __name__ == "__main__":
    _serve(*sys.argv[1:])
