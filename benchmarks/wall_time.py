"""`wall_time` against `hyperfine -N`, and `max_rss` against GNU time, on the same commands."""

import json
import shutil
import sys
from statistics import median

from benchmarks.rig import scratch, show
from tests.harness.shell import Shell

# Each with its rounds. A round runs the command once in each way, so drift hits all alike.
COMMANDS = {"true": 15, "sleep 0.05": 15, "sleep 1": 15}
WHOLE_RUN = [{"name": name, "collector": name, "duration": "workload"} for name in ("pmu", "trace")]


def ours(shell, command, stages=()):
    tables = {"name": "timed", "workload": {"argv": command.split()}, "stages": list(stages)}
    verdict = shell.json("experiment", "run", shell.write("timed.toml", tables))
    return {name: metric["value"] for name, metric in verdict["metrics"].items()}


def hyperfine(shell, command):
    report = shell.folder / "hyperfine.json"
    shell.run("hyperfine", "-N", "--runs=1", "--export-json", report, command)
    return json.loads(report.read_text())["results"][0]["times"][0]


def compare(shell, command, rounds):
    times = [
        (
            hyperfine(shell, command),
            ours(shell, command)["wall_time"],
            ours(shell, command, WHOLE_RUN)["wall_time"],
        )
        for _ in range(rounds)
    ]
    theirs, plain, staged = (median(column) * 1000 for column in zip(*times, strict=True))
    figures = f"{plain:.2f} ms; hyperfine {theirs:.2f} ms; {plain - theirs:+.2f} ms"
    show(command, figures, "within 1 ms", abs(plain - theirs) <= 1)
    show(f"{command}, counted and traced", f"{staged:.2f} ms")


if __name__ == "__main__":
    if not (shutil.which("hyperfine") and shutil.which("time")):
        sys.exit("needs hyperfine and GNU time on PATH")
    with scratch() as folder, Shell(folder) as shell:
        shell.env["TRACEFLEET_HOST_CONFIG"] = str(shell.host_file("h", perf="perf"))
        for command, rounds in COMMANDS.items():
            compare(shell, command, rounds)
        size = int(shell.run("time", "-f", "%M", "true").stderr)
        show(
            "max_rss of true",
            f"{ours(shell, 'true')['max_rss'] / 1024:.0f} KiB; GNU time {size} KiB",
        )
