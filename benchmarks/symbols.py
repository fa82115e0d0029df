"""What sealing symbols adds to a traced run, in time and bytes, with an empty and a full cache."""

import json
import shutil
import sys
from pathlib import Path
from statistics import median

from benchmarks.rig import scratch, show
from tests.harness.shell import Shell

ROUNDS = 3
TRACE = {"name": "trace", "collector": "trace", "duration": "workload", "call_graph": True}
PYTHON = "import json, os, time\nwhile time.process_time() < 1: json.dumps(os.listdir('/usr/bin'))"
NODE = "while (process.cpuUsage().user < 1e6) JSON.stringify([...Array(1e4).keys()].map(String))"
WORKLOADS = {
    "Python": [sys.executable, "-c", PYTHON],
    "node": ["node", "--perf-basic-prof", "-e", NODE],
}


def cost(shell, template):
    """The wall and CPU seconds that symbols took, and their size."""
    run = Path(shell.json("experiment", "run", template)["path"])
    events = map(json.loads, (run / "events.jsonl").read_text().splitlines())
    (event,) = [event for event in events if event["event"] == "symbols_read"]
    if event["problem"]:
        sys.exit(event["problem"])
    return event["seconds"], event["cpu_seconds"], (run / "symbols/trace.json.zst").stat().st_size


if __name__ == "__main__":
    if not (shutil.which("perf") and shutil.which("node")):
        sys.exit("needs perf and node on PATH")
    for name, argv in WORKLOADS.items():
        with scratch() as folder, Shell(folder) as shell:
            shell.env["TRACEFLEET_HOST_CONFIG"] = str(shell.host_file("h", perf="perf"))
            tables = {"name": "symbols", "workload": {"argv": argv}, "stages": [TRACE]}
            template = shell.write("symbols.toml", tables)
            wall, cpu, _ = cost(shell, template)
            show(f"{name}, first run", f"{wall:.2f} s ({cpu:.2f} s of CPU)")
            walls, cpus, sizes = zip(*(cost(shell, template) for _ in range(ROUNDS)), strict=True)
            figures = f"{median(walls):.2f} s ({median(cpus):.2f} s of CPU)"
            show(f"{name}, later runs", figures, "0.3 s", median(walls) <= 0.3)
            show(f"{name}, sealed", f"{max(sizes) / 1000:.1f} kB", "1 MB", max(sizes) <= 1e6)
