import hashlib
import json
import os
import shutil
import sys
from itertools import pairwise
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.harness.machine import alive, need
from tracefleet_worker.host.engine.process.output import CappedLog, MarkerSearch

STAGE = [{"name": "pmu", "collector": "pmu", "duration": "50ms"}]
READY = {"ready": {"marker": "^warm"}, "until": "stages"}


def test_a_program_that_buffers_on_a_pipe_is_seen_to_be_ready(bench):
    template = bench.python(
        "import time; print('warm'); time.sleep(600)", workload=READY, stages=STAGE
    )
    run = bench.experiment(template)
    assert run["record"]["workload"]["ready_line"] == "warm"
    assert [sample["when"] for sample in run["record"]["identity"]] == ["before", "during", "after"]
    assert len({sample["start_time"] for sample in run["record"]["identity"]} - {None}) == 1


def test_a_marker_split_across_reads_and_with_no_newline_is_found(bench):
    script = "printf wa; sleep 0.1; printf rm; exec sleep 600"
    assert bench.experiment(bench.template(script, workload=READY, stages=STAGE))["log"] == "warm"


@given(st.lists(st.integers(0, 9030), max_size=6), st.booleans())
def test_the_marker_search_does_not_depend_on_how_output_is_cut(cuts, at_line_start):
    output = ("x" * 9000 + ("\r\n" if at_line_start else "") + "热 warm\n").encode()
    bounds = [0, *sorted(cuts), len(output)]
    search = MarkerSearch("^热 warm")
    found = [search.feed(output[start:end]) for start, end in pairwise(bounds)]
    assert any(found) == at_line_start


def test_a_flood_is_capped_and_keeps_its_start_and_its_results(bench):
    bench.configure(log_limit="64KiB")
    script = "echo first; head -c 8000000 /dev/zero | tr '\\0' x; echo; echo warm; echo rate 7"
    workload, metrics = {"ready": {"marker": "^warm"}}, {"rate": {"pattern": r"rate (\d+)"}}
    run = bench.experiment(bench.template(script, workload=workload, metrics=metrics))
    assert run["log"].startswith("first\n")
    assert len(run["log"]) < 66_000
    assert run["record"]["workload"]["dropped_bytes"] == 8_000_019 - 65_536
    assert run["metrics"]["rate"]["value"] == 7


def test_a_log_under_its_cap_is_whole(tmp_path):
    log = CappedLog(tmp_path / "log", 4096)
    for number in range(409):
        log.write(b"%9d\n" % number)
    log.close()
    assert (tmp_path / "log").read_text().split() == [str(number) for number in range(409)]


@pytest.mark.parametrize(
    ("script", "workload", "cause", "words"),
    [
        ("exec sleep 600", {"ready": {"marker": "warm", "timeout": 0.2}}, "not_ready", "'warm'"),
        ("echo no memory; exit 4", READY, "early_exit", "status 4 (it said: no memory)"),
        ("echo warm", READY | {"early_exit_hint": "raise n"}, "early_exit", "raise n"),
        ("echo warm; exec sleep 600", READY | {"timeout": 0.5}, "timeout", "timeout of 0.5s"),
        ("echo warm; kill -SEGV $$", READY, "early_exit", "signal 11"),
    ],
)
def test_a_failed_capture_says_why(bench, script, workload, cause, words):
    stages = [STAGE[0] | {"duration": 100}]
    run = bench.experiment(bench.template(script, workload=workload, stages=stages), status=1)
    assert (run["capture"], run["integrity"]) == ("failed", "valid")
    assert run["record"]["outcome"]["cause"] == cause
    assert words in run["reason"]


def test_the_whole_tree_ends_with_the_run(bench):
    daemon = "trap '' TERM; echo $$ > pid; exec sleep 600"
    script = 'env -i setsid -f sh -c "$1"; while [ ! -s pid ]; do sleep 0.01; done; cat pid'
    assert not alive(int(bench.experiment(bench.template(script, daemon))["log"]))


def test_a_name_with_brackets_and_a_zombie_child_do_not_confuse_the_engine(bench):
    code = (
        "import os, time\nopen('/proc/self/comm', 'w').write('a) Z 1 (\\nb')\n"
        "if not os.fork(): os._exit(0)\nprint('warm'); time.sleep(600)"
    )
    run = bench.experiment(bench.python(code, workload=READY, stages=STAGE))
    assert {"name": "workload_identity", "status": "pass"}.items() <= next(
        gate for gate in run["gates"] if "identity" in gate["name"]
    ).items()


@pytest.mark.parametrize(
    "value",
    ["a \"b\" 'c'", "$(touch pwned) `id` ${HOME}", "{x} {{ text }} {{ run.output }} {{", "1\n2\n"],
)
def test_values_arrive_as_plain_text(bench, value):
    code = "import json, os, sys; print(json.dumps([*sys.argv[1:], os.environ['V']]))"
    argv = [sys.executable, "-c", code, "{{ text }}", "{{ text }} run.python }}"]
    workload, params = {"env": {"V": "{{ text }}"}}, {"text": {"type": "str"}}
    run = bench.experiment(
        bench.template(argv, workload=workload, params=params), "--set", f"text={value}"
    )
    assert json.loads(run["log"]) == [value, f"{value} run.python }}}}", value]


def test_the_environment_is_clean_and_no_lock_is_inherited(bench):
    template = bench.template("env; ls -l /proc/$$/fd", workload={"env": {"MINE": 1}})
    log = bench.experiment(template, env={"AWS_SECRET_ACCESS_KEY": "hush"})["log"]
    assert "MINE=1" in log
    assert "hush" not in log
    assert ".lock" not in log
    assert "socket" not in log


def test_cpu_and_numa_binding(bench):
    cpu = max(os.sched_getaffinity(0))
    numa = Path("/proc/self/numa_maps").exists()
    workload = {"cpus": f"{cpu}", "numa_nodes": [0] * numa}
    script = "grep Cpus_allowed_list /proc/self/status; head -1 /proc/self/numa_maps; true"
    log = bench.experiment(bench.template(script, workload=workload))["log"]
    assert log.split()[1] == str(cpu)
    assert ("bind:0" in log) == numa
    for key in ("cpus", "numa_nodes"):
        template = bench.template("true", workload={key: "0,8000"})
        assert "8000" in bench.run("experiment", "run", template, status=2).stderr


def test_prepare_builds_the_workload_and_its_digest_is_recorded(bench):
    source = bench.write("main.sh", "#!/bin/sh\necho built\n")
    prepare = [{"argv": ["install", "-m", "755", "main.sh", "built"]}]
    run = bench.experiment(bench.template(["./built"], prepare=prepare, files=["main.sh"]))
    assert run["log"] == "built\n"
    assert run["record"]["workload"]["sha256"] == hashlib.sha256(source.read_bytes()).hexdigest()
    assert not list((bench.state / "work").iterdir())


def test_a_failed_prepare_step_stops_the_run(bench):
    prepare = [{"argv": ["sh", "-c", "echo syntax error; exit 1"]}]
    run = bench.experiment(bench.template("true", prepare=prepare), status=1)
    assert "prepare step 1 exited with status 1 (it said: syntax error)" in run["reason"]
    assert run["record"]["workload"] is None


def test_a_load_starts_once_the_workload_is_ready_supplies_metrics_and_ends_the_run(bench):
    template = bench.template(
        "sleep 0.1; echo 42 > served; echo warm; exec sleep 600",
        workload=READY | {"until": "load"},
        load={"argv": ["sh", "-c", "echo $(cat served) requests"]},
        metrics={"requests": {"pattern": r"(\d+) requests"}},
    )
    run = bench.experiment(template)
    assert run["metrics"]["requests"]["value"] == 42
    assert run["record"]["workload"]["stopped"]


def test_a_load_that_fails_fails_the_capture(bench):
    template = bench.template(
        "echo warm; exec sleep 600", workload=READY | {"until": "exit"}, load={"argv": ["false"]}
    )
    assert bench.experiment(template, status=1)["record"]["outcome"]["cause"] == "load_failed"


def test_only_plain_files_are_sealed(bench):
    script = 'cd "$1"; echo kept > "odd\\\\ name\n"; ln -s /etc/passwd link; mkfifo pipe; '
    script += 'echo x > "$2/outside"; ln "$2/outside" two; '
    script += "mkdir locked; echo y > locked/file; chmod 0 locked"
    run = bench.experiment(bench.template(script, "{{ run.output }}", bench.folder))
    assert run["record"]["dropped"] == [f"output/{name}" for name in ("link", "pipe", "two")]
    assert (run["path"] / "output/locked/file").read_text() == "y\n"
    bench.run("sh", "-c", 'cd "$0" && sha256sum --strict -c SHA256SUMS', run["path"])


def test_the_record_holds_the_hosts_facts_events_and_noise(bench):
    run = bench.experiment(bench.template("sleep 0.1", controls={"knob": "off"}))
    facts, noise = run["record"]["facts"], run["record"]["noise"]
    assert (facts["kernel"], facts["cpus"]) == (os.uname().release, os.cpu_count())
    assert facts["cmdline"] == Path("/proc/cmdline").read_text().strip()
    assert noise["seconds"] >= 0.1
    events = [json.loads(line) for line in (run["path"] / "events.jsonl").read_text().splitlines()]
    assert [event["event"] for event in events] == [
        *("started", "lease_acquired", "control_set", "launched", "exited", "controls_restored"),
        *("lease_released", "sealing"),
    ]
    assert sorted(events, key=lambda event: event["monotonic_ns"]) == events


def test_the_sysbench_template(bench):
    need("sysbench")
    times = ("--set", "seconds=4", "--set", "pmu_seconds=0.2", "--set", "trace_seconds=0.5")
    assert bench.experiment("sysbench-trace", *times)["metrics"]["bandwidth"]["value"] > 0


def test_the_reference_stream_template_builds_its_source_and_says_what_to_raise(bench):
    need("gcc")
    source = Path(__file__).with_name("stream_stand_in.c")
    shutil.copy(source, bench.folder)
    options = ("--set", f"source={source.name}", "--set", "ntimes=2", "--set", "array_size=1234")
    run = bench.experiment("stream-reference-trace", *options, status=1)
    assert "Array size = 1234, 2 times" in run["log"]
    assert "raise array_size, or ntimes" in run["reason"]
