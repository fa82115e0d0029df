"""Stages that last from exec to exit, and timed stages whose collectors are slow to arm."""

import sys

import pytest

from tests.harness.machine import skip_or_fail
from tests.host.test_attaching import bench_with_perf, slow_perf  # noqa: F401 (a fixture)
from tests.host.test_stages import BUSY, READY, perf  # noqa: F401 (a fixture)
from tests.host.test_times import values

PMU = {"name": "pmu", "collector": "pmu", "duration": "workload"}
TRACE = {"name": "trace", "collector": "trace", "duration": "workload"}
SPIN = "import time\nwhile time.process_time() < 0.15: pass"
TWO_CHILDREN = ('"$1" -c "$2" & "$1" -c "$2"; wait', sys.executable, SPIN)


@pytest.fixture(params=["perf", "procfs"])
def either(request, bench):
    return request.getfixturevalue("perf") if request.param == "perf" else bench


def warnings(run):
    return {warning["code"] for warning in run["warnings"]}


def test_all_of_the_childrens_work_is_counted_and_traced(either):
    run = either.experiment(either.template(*TWO_CHILDREN, stages=[PMU, TRACE]))
    found = values(run)
    used = found["user_time"] + found["system_time"]
    assert used > 0.3
    # perf's clock runs on while a hypervisor has taken the CPU away.
    assert 0.9 * used < found["task-clock_total"] < 2 * used
    assert found["page-faults_total"] > 1000
    for total, rate in (("task-clock", "cpus_utilized"), ("page-faults", "page-faults_rate")):
        assert found[f"{total}_total"] / found["wall_time"] == pytest.approx(found[rate])
    assert not warnings(run) & {"few_samples", "work_not_counted"}
    assert run["record"]["features"] == ["whole-run-stages"]


def test_a_command_too_brief_to_sample_is_a_good_run(either):
    run = either.experiment(either.template(["true"], stages=[PMU, TRACE | {"frequency": 10}]))
    assert "few_samples" in warnings(run)
    assert 0 < values(run)["page-faults_total"] < 200


def test_the_trace_has_the_exec_and_stacks_and_none_of_the_launcher(bench_with_perf):  # noqa: F811
    bench = bench_with_perf
    run = bench.experiment(bench.python(SPIN, stages=[TRACE | {"call_graph": True}]))
    script = ("perf", "script", "-i", run["path"] / "stages/trace/perf.data")
    events = bench.run(*script, "-G", "--show-task-events", "--show-mmap-events").stdout
    _, found, after = events.partition("PERF_RECORD_COMM exec: python")
    assert found
    assert any("PERF_RECORD_MMAP" in line and "python" in line for line in after.splitlines())
    modules = bench.run(*script, "-F", "ip,dso").stdout
    assert modules.count("python") > 20
    assert "dash" not in modules


def test_the_whole_system_can_be_measured(bench_with_perf):  # noqa: F811
    bench = bench_with_perf
    if not bench.json("trace-status")["collectors"]["perf-system"]["works"]:
        skip_or_fail("this user may not measure the whole system")
    stages = [PMU | {"scope": "system"}, TRACE | {"scope": "system"}]
    found = values(bench.experiment(bench.template(*TWO_CHILDREN, stages=stages)))
    assert found["task-clock_total"] >= found["wall_time"]


def test_a_timed_stage_may_end_a_workload_that_is_counted_whole(either):
    stages = [PMU, TRACE | {"duration": 0.3}]
    workload = READY | {"stop_timeout": 0.1}
    run = either.experiment(
        either.template(f"trap '' TERM; {BUSY}", workload=workload, stages=stages)
    )
    assert run["record"]["workload"]["exit_status"] == -9
    assert values(run)["task-clock_total"] > 0.9 * values(run)["user_time"] > 0


def test_what_a_prepare_step_left_running_is_not_counted(either):
    prepare = [{"argv": ["sh", "-c", "trap '' HUP; (while :; do :; done) &"]}]
    run = either.experiment(either.template(["sleep", "0.5"], prepare=prepare, stages=[PMU]))
    assert values(run)["task-clock_total"] < 0.05


def test_perf_has_started_before_the_workload_does(bench_with_perf):  # noqa: F811
    bench = bench_with_perf
    slow_perf(bench, f"sleep 1; touch {bench.folder}/armed")
    stages = [PMU | {"duration": 0.05}, TRACE]
    script = f"test -e {bench.folder}/armed && {{ timeout 0.9 sh -c '{BUSY}'; true; }}"
    run = bench.experiment(
        bench.template(script, workload=READY | {"until": "exit"}, stages=stages)
    )
    assert run["record"]["workload"]["started_ns"] > run["record"]["lease"]["acquired_ns"] + 1e9


def test_a_late_start_is_not_blamed_on_the_workload(bench_with_perf):  # noqa: F811
    bench = bench_with_perf
    if not bench.json("trace-status")["collectors"]["perf-system"]["works"]:
        skip_or_fail("this user may not measure the whole system")
    slow_perf(bench, "sleep 30")
    stages = [TRACE | {"duration": 0.05, "scope": "system"}]
    template = bench.template("echo warm; sleep 1", workload=READY, stages=stages)
    run = bench.experiment(template, status=1)
    assert run["record"]["outcome"]["cause"] == "stage_failed"
    assert "arming the collectors took" in run["reason"]
    assert 'duration = "workload"' in run["reason"]


def test_perf_that_ends_early_fails_the_stage(bench_with_perf):  # noqa: F811
    bench = bench_with_perf
    slow_perf(bench, f"echo $$ > {bench.folder}/perf.pid")
    script = f"kill -INT $(cat {bench.folder}/perf.pid); exec sleep 600"
    run = bench.experiment(bench.template(script, stages=[PMU]), status=1)
    assert "the stage pmu failed: before the workload ended, perf" in run["reason"]


def test_a_timed_trace_knows_what_was_mapped_before_its_stage(bench_with_perf):  # noqa: F811
    bench = bench_with_perf
    script = '"$1" -c "print(\'warm\')\nwhile True: pass"; true'
    stages = [TRACE | {"duration": 0.3}]
    run = bench.experiment(bench.template(script, sys.executable, workload=READY, stages=stages))
    trace = run["path"] / "stages/trace/perf.data"
    modules = bench.run("perf", "script", "-i", trace, "-F", "ip,dso").stdout.splitlines()
    assert sum("python" in line for line in modules) > len(modules) / 2
