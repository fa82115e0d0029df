"""Real benchmarks, run through a lab."""

import sys

from tests.harness.machine import ROOT, need

SUITE = "def test_sum(benchmark):\n    benchmark.pedantic(sum, (range(1000),), rounds=5)\n"


def test_real_benchmarks_give_metrics_with_no_pattern(fleet):
    for program in ("fio", "sysbench", "hyperfine", "redis-server", "redis-benchmark"):
        need(program)
    fleet.host(), fleet.parser()

    def example(name):
        file = fleet.write(f"{name}.toml", {"template": ROOT / f"examples/{name}.toml"})
        return fleet.api.submit(file).batch

    def submit(name, argv, output=None, **tables):
        return fleet.submit(argv, {"outputs": [output or {}]} | tables, name=name)

    timing = ["hyperfine", "-N", "-i", "--runs=2", "--export-json={{ run.output }}/r.json"]
    suite = [sys.executable, "-m", "pytest", fleet.write("suite/test_it.py", SUITE)]
    suite += ["--rootdir", fleet.folder / "suite", "--benchmark-json={{ run.output }}/r.json"]
    server = {
        "argv": ["redis-server", "--port", "0", "--unixsocket", "r.sock", "--save", ""],
        "ready": {"marker": "(?i)ready to accept connections"},
        "until": "load",
    }
    client = {"argv": ["redis-benchmark", "-s", "r.sock", "-t", "set", "-n", "5000"]}
    file = {"file": "r.json"}
    batches = {
        "random.read.iops": example("fio"),
        "cpu.events": example("sysbench"),
        "text.write.bandwidth": submit("text", ["fio", "--name=text", "--rw=write", "--size=4M"]),
        "sleep 0.05.time": submit("sleep", [*timing, "sleep 0.05"], file),
        "test_it.py::test_sum.time": submit("suite", suite, file),
        "SET.requests": submit("redis", [], workload=server, load=client),
    }
    failing = submit("failing", [*timing, "true", "false"], file)

    for name, batch in batches.items():
        [verdict] = fleet.verdicts(batch)
        assert verdict.good, (name, verdict.reason)
        assert verdict.metrics[name].value >= (0.05 if "sleep" in name else 1e-9)
        assert verdict.metrics[name].better == ("lower" if name.endswith("time") else "higher")
    [verdict] = fleet.verdicts(failing)
    assert verdict.result == "faulty"
    assert {"true.time", "false.time"} & verdict.metrics.keys() == {"true.time"}
