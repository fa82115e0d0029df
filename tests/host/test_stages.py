import hashlib
import shutil
from pathlib import Path

import pytest

from tests.harness.machine import need, skip_or_fail

BUSY = "echo warm; while :; do :; done"
READY = {"ready": {"marker": "warm"}, "until": "stages"}


def tool(script, **keys):
    return {"argv": ["sh", "-c", script, "sh", "{{ stage.output }}", "{{ stage.seconds }}"]} | keys


def stage(name, tool=None, **keys):
    return {"name": name, "collector": "command", "tool": tool or name, "duration": 0.1} | keys


def three_stages(**trace):
    return [
        {"name": "pmu_pre", "collector": "pmu", "duration": 0.2},
        {"name": "trace", "collector": "trace", "duration": 0.5} | trace,
        {"name": "pmu_post", "collector": "pmu", "duration": 0.2},
    ]


@pytest.fixture
def perf(bench):
    need("perf")
    bench.configure(perf="perf", events={"time": {"perf": "task-clock", "bytes_per_count": 64}})
    if not (found := bench.json("trace-status")["collectors"]["perf"])["works"]:
        skip_or_fail(f"perf does not work here: {found['reason']}")
    return bench


def test_perf_records_a_workload_that_works_in_a_child(perf):
    script = "(while :; do :; done) & echo warm; wait"
    run = perf.experiment(perf.template(script, workload=READY, stages=three_stages()))
    assert set(run["sources"].values()) == {"perf"}
    trace = perf.json("pattern-trace", "inspect", run["path"] / "stages/trace/perf.data")
    assert trace["complete"]
    assert trace["samples"] > 20


def test_a_portable_event_name_is_the_hosts_own_events(perf):
    stages = [{"name": "pmu", "collector": "pmu", "duration": 0.1, "events": ["time"]}]
    run = perf.experiment(perf.template(BUSY, workload=READY, stages=stages))
    expected = {"name": "time", "perf": ["task-clock"], "bytes_per_count": 64}
    assert run["record"]["stages"][0]["events"] == [expected]
    assert "task-clock" in (run["path"] / "stages/pmu/counters.csv").read_text()


def test_an_event_that_the_host_cannot_count_is_never_substituted(perf):
    template = perf.template(BUSY, workload=READY, stages=three_stages(events=["no-such-event"]))
    assert "no-such-event" in perf.run("experiment", "run", template, status=2).stderr
    if "<not supported>" in perf.run("perf", "stat", "-e", "cycles", "true").stderr:
        template = perf.template(BUSY, workload=READY, stages=three_stages(events=["cycles"]))
        assert "cannot count cycles" in perf.run("experiment", "run", template, status=2).stderr
    assert not perf.runs()


def test_without_perf_procfs_is_used_and_gaps_are_stated(bench):
    run = bench.experiment(bench.template(BUSY, workload=READY, stages=three_stages()))
    assert set(run["sources"].values()) == {"procfs"}
    counters = bench.json("pattern-trace", "inspect", run["path"] / "stages/pmu_pre/counters.csv")
    assert counters["events"]["task-clock"]["total"] > 0
    assert any("cycles" in warning["message"] for warning in run["warnings"])
    template = bench.template(BUSY, workload=READY, stages=three_stages(scope="system"))
    assert "needs perf" in bench.run("experiment", "run", template, status=2).stderr


def test_independent_stages_overlap_with_no_barrier(bench):
    # `long` can only end once `second`, which waits for `first`, has run.
    flag = bench.folder / "flag"
    bench.configure(
        tools={
            "long": tool(f'while [ ! -e {flag} ]; do sleep 0.01; done; echo > "$1/data"'),
            "first": tool('echo > "$1/data"'),
            "second": tool(f'echo "$2" > "$1/data"; touch {flag}'),
        }
    )
    stages = [stage("long"), stage("first", after=[]), stage("second", after=["first"])]
    run = bench.experiment(bench.template(BUSY, workload=READY, stages=stages))
    long, first, second = run["record"]["stages"]
    assert first["ended_ns"] <= second["started_ns"] < long["ended_ns"]
    assert (run["path"] / "stages/second/data").read_text() == "0.1\n"


def test_a_pinned_tool_is_checked_before_every_run(bench):
    program = bench.write("capture", '#!/bin/sh\necho data > "$1/raw"\n')
    program.chmod(0o755)
    pin = hashlib.sha256(program.read_bytes()).hexdigest()
    bench.configure(tools={"t": {"argv": [program, "{{ stage.output }}"], "sha256": pin}})
    template = bench.template(BUSY, workload=READY, stages=[stage("t")])
    assert bench.experiment(template)["record"]["tools"]["t"]["sha256"] == pin
    program.write_text(program.read_text() + "# changed\n")
    assert pin in bench.run("experiment", "run", template, status=2).stderr
    assert len(bench.runs()) == 1
    assert not bench.json("trace-status")["tools"]["t"]["works"]


@pytest.mark.parametrize(
    ("script", "status", "words"),
    [
        ("echo no device; exit 3", 1, "exited with status 3: no device"),
        ("exit 75", 75, "the hardware is busy"),
        ("exec sleep 600", 1, "still running"),
    ],
)
def test_a_tool_that_fails_or_hangs_fails_the_capture(bench, script, status, words):
    bench.configure(tools={"t": tool(script, busy_exit=75, grace=2 if "exit" in script else 0.1)})
    template = bench.template(BUSY, workload=READY, stages=[stage("t")], controls={"knob": "off"})
    assert words in bench.experiment(template, status=status)["reason"]
    assert bench.knob.read_text() == "on\n"


def test_a_template_passes_a_tool_only_what_the_host_declares(bench):
    argv = [shutil.which("sh"), "-c", 'echo "$1" > "$0/data"', "{{ stage.output }}", "{{ mode }}"]
    params = {"mode": {"type": "str", "choices": ["ccm", "umc"], "default": "ccm"}}
    bench.configure(tools={"t": {"argv": argv, "params": params}})

    def template(**given):
        return bench.template(BUSY, workload=READY, stages=[stage("t", params=given)])

    assert (
        Path(bench.experiment(template(mode="umc"))["path"], "stages/t/data").read_text() == "umc\n"
    )
    for given in ({"mode": "--output=/etc/x"}, {"other": 1}):
        assert "params." in bench.run("experiment", "run", template(**given), status=2).stderr


def test_with_a_lease_around_the_stages_the_workload_starts_under_the_baseline(bench):
    bench.configure(tools={"t": tool(f'cat {bench.knob} > "$1/data"')})
    template = bench.template(
        f"cat {bench.knob}; {BUSY}",
        workload=READY | {"lease": "stages"},
        stages=[stage("t")],
        controls={"knob": "off"},
    )
    run = bench.experiment(template)
    assert run["log"].startswith("on\n")
    assert (run["path"] / "stages/t/data").read_text() == "off\n"
    assert run["record"]["lease"]["acquired_ns"] > run["record"]["workload"]["ready_ns"]
