"""perf against workloads whose processes and threads come and go as it attaches."""

import shutil
import sys

import pytest

from tests.host.test_stages import READY, perf  # noqa: F401 (a fixture)

STAGES = [
    {"name": "pmu", "collector": "pmu", "duration": 0.3},
    {"name": "trace", "collector": "trace", "duration": 0.3},
]
BRIEF_THREADS = """
import threading, time
print("warm", flush=True)
while True:
    threads = [threading.Thread(target=time.sleep, args=(0.001,)) for _ in range(8)]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
"""
LATE = """
import os, threading, time
def spin():
    while True: pass
print("warm", flush=True)
while not os.path.exists({flag!r}): time.sleep(0.005)
{start}
time.sleep(600)
"""


@pytest.fixture
def bench_with_perf(perf):  # noqa: F811
    return perf


def slow_perf(bench, before):
    """A perf that runs `before` between being told its targets and attaching to them."""
    real = shutil.which("perf")
    script = f'#!/bin/sh\ncase "$*" in *"-D -1"*) {before};; esac\nexec {real} "$@"\n'
    (path := bench.write("slow-perf", script)).chmod(0o755)
    bench.configure(perf=str(path))


def captured(bench, argv):
    """perf attaches to a workload before its exec, so a prepare step starts the running tasks."""
    argv = ["sh", "-c", argv] if isinstance(argv, str) else argv
    start = 'trap "" HUP; "$@" > said & until grep -q warm said; do sleep 0.01; done'
    prepare = [{"argv": ["sh", "-c", start, "sh", *argv]}]
    run = bench.experiment(
        bench.template("echo warm; exec sleep 600", workload=READY, stages=STAGES, prepare=prepare)
    )
    assert [path.name for path in (run["path"] / "stages/trace").iterdir()] == ["perf.data"]
    assert run["metrics"]["cpus_utilized"]["value"] > 0
    return {warning["code"] for warning in run["warnings"]}


@pytest.mark.parametrize(
    "argv",
    [
        "(while :; do :; done) & echo warm; while :; do sleep 0.04; done",
        "for n in 1 2; do (while :; do gzip -c /bin/bash; done) >/dev/null& done; echo warm; wait",
        [sys.executable, "-c", BRIEF_THREADS],
    ],
    ids=["children", "grandchildren", "threads"],
)
def test_tasks_that_end_as_perf_attaches_do_not_fail_the_capture(bench_with_perf, argv):
    slow_perf(bench_with_perf, "sleep 0.05")
    captured(bench_with_perf, argv)


@pytest.mark.parametrize(
    "start",
    ["os.fork() or spin()", "threading.Thread(target=spin).start()"],
    ids=["child", "thread"],
)
def test_task_that_starts_as_perf_attaches_is_measured(bench_with_perf, start):
    flag = bench_with_perf.folder / "flag"
    slow_perf(bench_with_perf, f"touch {flag}; sleep 0.2")
    code = LATE.format(flag=str(flag), start=start)
    assert "workload_paused" not in captured(bench_with_perf, [sys.executable, "-c", code])


def test_workload_that_never_settles_is_paused_and_the_verdict_says_so(bench_with_perf):
    slow_perf(bench_with_perf, "sleep 0.1")
    script = "(while :; do :; done) & echo warm; while :; do sleep 5 & sleep 0.03; done"
    assert "workload_paused" in captured(bench_with_perf, script)


def test_perf_that_fails_by_itself_fails_the_stage_in_its_own_words(bench_with_perf):
    slow_perf(bench_with_perf, "echo out of counters; exit 9")
    template = bench_with_perf.template("echo warm; exec sleep 600", workload=READY, stages=STAGES)
    assert "status 9: out of counters" in bench_with_perf.experiment(template, status=1)["reason"]
