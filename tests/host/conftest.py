import json
import sys
from pathlib import Path

import pytest

from tests.harness.machine import wait_for
from tests.harness.shell import Shell


class Bench(Shell):
    """One host with no lab. Its control `knob` is a stand-in file that holds `on`."""

    def __init__(self, folder):
        super().__init__(folder)
        self.knob = self.write("knob", "on\n")
        self.state = folder / "state-h"
        self.configure()

    def configure(self, controls=None, **keys):
        controls = {"knob": {"kind": "file", "path": self.knob}} | (controls or {})
        keys = {"perf": "", "controls": controls} | keys
        self.env["TRACEFLEET_HOST_CONFIG"] = str(self.host_file("h", **keys))

    def template(self, script, *arguments, workload=None, **tables):
        argv = ["sh", "-c", script, "sh", *arguments] if isinstance(script, str) else script
        tables = {"name": "test", "workload": {"argv": argv} | (workload or {})} | tables
        return self.write(f"template-{len(list(self.folder.iterdir()))}.toml", tables)

    def python(self, code, **keys):
        return self.template([sys.executable, "-c", code], **keys)

    def experiment(self, template, *options, status=0, **keys):
        return self.outcome(
            self.json("experiment", "run", template, *options, status=status, **keys)
        )

    def outcome(self, verdict):
        path = Path(verdict["path"])
        record = json.loads((path / "run.json").read_text())
        log = (path / "workload.log").read_text(errors="replace") if record["workload"] else None
        return verdict | {"path": path, "record": record, "log": log}

    def hold(self, **tables):
        """Start a run that has `knob` set and lasts until the file `go` exists."""
        script = 'echo $$ > "$1/pid.tmp"; mv "$1/pid.tmp" "$1/pid"; '
        script += 'while [ ! -e "$1/go" ]; do sleep 0.02; done'
        template = self.template(script, self.folder, **{"controls": {"knob": "off"}} | tables)
        process = self.start("experiment", "run", template, "--json")
        wait_for(lambda: (self.folder / "pid").exists() or process.poll(), "the workload")
        assert process.poll() is None, process.log.read_text()
        process.workload = int((self.folder / "pid").read_text())
        (self.folder / "pid").unlink()
        return process

    def finish(self, process):
        (self.folder / "go").touch()
        process.wait(60)
        (self.folder / "go").unlink()
        return self.outcome(json.loads(process.out.read_text()))

    def runs(self):
        return sorted(self.state.glob("runs/*/*/*"))


@pytest.fixture
def bench(tmp_path):
    with Bench(tmp_path) as made:
        yield made
