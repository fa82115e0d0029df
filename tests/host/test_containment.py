"""Cgroups, on stand-in files. tests/vm checks what the kernel then does."""

import json
import signal

import pytest

from tests.harness.cgroups import delegated, stand_in
from tests.harness.machine import alive, wait_for
from tests.harness.shell import engine_of
from tracefleet_worker.host.engine.process import cgroups
from tracefleet_worker.host.engine.system import procfs

# Makes $run the run's cgroup.
FIND = 'run="$1/cgroup/unit/run-$TRACEFLEET_RUN"; '


def contents(folder):
    return {path: path.is_file() and path.read_text() for path in folder.rglob("*")}


def contained(bench, template, status=0):
    argv = delegated(bench.folder / "cgroup", "experiment")
    run = bench.outcome(bench.json(*argv, "run", template, status=status))
    assert not list(bench.folder.glob("cgroup/unit/run-*"))
    return run, bench.folder / f"removed/run-{run['run']}"


@pytest.mark.parametrize(
    ("setting", "reason"),
    [
        ({"without": ["cgroup.controllers"]}, "is not cgroup v2"),
        ({"marked": False}, "Delegate=memory"),
        ({"inside": "/"}, "Delegate=memory"),
        ({"sharers": [1]}, "shares its cgroup"),
        ({"without": ["cgroup.kill"]}, "older than 5.14"),
    ],
)
def test_a_cgroup_that_is_not_the_workers_own_is_never_written(
    tmp_path, monkeypatch, setting, reason
):
    stand_in(monkeypatch.setattr, tmp_path / "cgroup", **setting)
    before = contents(tmp_path)
    found = cgroups.take_over()
    found.kill_runs()
    assert reason in found.problem
    assert (found.offers, found.for_run("1"), contents(tmp_path)) == (set(), None, before)


@pytest.mark.parametrize(
    ("without", "swaps", "offers"),
    [
        ([], "Filename\n/dev/vdb", {"cgroup", "cgroup:memory"}),
        (["memory.max"], "Filename", {"cgroup"}),
        (["memory.swap.max"], "Filename", {"cgroup", "cgroup:memory"}),
        (["memory.swap.max"], "Filename\n/dev/vdb", {"cgroup"}),
    ],
)
def test_memory_is_offered_only_where_it_can_be_enforced(
    tmp_path, monkeypatch, without, swaps, offers
):
    stand_in(monkeypatch.setattr, tmp_path / "cgroup", without=without)
    read = procfs.read
    monkeypatch.setattr(procfs, "read", lambda path: swaps if path == "/proc/swaps" else read(path))
    assert cgroups.take_over().offers == offers


def test_each_program_starts_in_its_own_cgroup_and_the_workloads_is_limited_and_counted(bench):
    def inside(name):
        return FIND + f'[ "$(cat "$run/{name}/cgroup.procs")" = $$ ] || exit 9; '

    def command(script):
        return {"argv": ["sh", "-c", script, "sh", bench.folder]}

    counts = r'printf "user_usec 9500000\nsystem_usec 1250000\n" > "$run/workload/cpu.stat"; '
    counts += 'echo 123456789 > "$run/workload/memory.peak"; '
    template = bench.template(
        inside("workload") + counts + "echo ready; exec sleep 100",
        bench.folder,
        workload={"memory": "64MiB", "ready": {"marker": "ready"}, "until": "load"},
        prepare=[command(inside("prepare-step-1"))],
        load=command(inside("load")),
    )
    run, cgroup = contained(bench, template)
    found = {name: metric["value"] for name, metric in run["metrics"].items()}
    assert (found["user_time"], found["system_time"]) == (7.5, 0.25)
    assert (found["peak_memory"], run["record"]["contained"]) == (123456789, True)
    assert found["max_rss"] > 0
    assert run["environment"]["containment"] == "cgroup"
    assert run["record"]["load"]["usage"] is None
    limits = ("memory.max", "memory.swap.max", "memory.oom.group")
    assert [(cgroup / "workload" / name).read_text() for name in limits] == ["67108864", "0", "1"]
    assert (cgroup / "load/memory.max").read_text() == "max\n"
    assert (cgroup / "cgroup.kill").read_text() == "1"


@pytest.mark.parametrize(
    ("oom", "ending", "why"),
    [(1, "kill -9 $$", "its limit of 64 MiB"), (1, "true", "its limit"), (0, "exit 1", "the host")],
)
def test_an_out_of_memory_kill_is_named_however_the_workload_ends(bench, oom, ending, why):
    script = FIND + rf'printf "oom {oom}\noom_kill 1\n" > "$run/workload/memory.events"; {ending}'
    template = bench.template(script, bench.folder, workload={"memory": "64MiB"})
    outcome = contained(bench, template, status=1)[0]["record"]["outcome"]
    assert (outcome["capture"], outcome["cause"]) == ("failed", "out_of_memory")
    assert why in outcome["reason"]


@pytest.mark.parametrize("both", [False, True])
def test_the_cgroup_of_a_killed_engine_is_killed_and_removed(bench, both):
    argv = delegated(bench.folder / "cgroup", "experiment")
    template = bench.template('touch "$1/up"; exec sleep 100', bench.folder)
    guardian = bench.start(*argv, "run", template)
    wait_for((bench.folder / "up").exists)
    engine = engine_of(guardian)
    if both:
        guardian.send_signal(signal.SIGSTOP)
    engine.kill()
    if both:
        guardian.kill()
    guardian.wait(60)
    if both:
        wait_for(lambda: not alive(engine.pid))
        bench.run(*argv, "recover")
    assert not list(bench.folder.glob("cgroup/unit/run-*"))
    assert [path.read_text() for path in bench.folder.glob("removed/*/cgroup.kill")] == ["1"]
    assert json.loads((bench.runs()[0] / "run.json").read_text())["outcome"]["cause"] == "killed"


def test_with_no_cgroup_a_run_goes_on_as_before_and_memory_is_refused(bench):
    run = bench.experiment(bench.template("true"))
    assert (run["record"]["contained"], run["environment"]["containment"]) == (False, "none")
    assert "peak_memory" not in run["metrics"]
    limited = bench.template("true", workload={"memory": "64MiB"})
    said = bench.run("experiment", "run", limited, status=2).stderr
    assert "memory: this host cannot enforce it" in said
    assert "Delegate=memory" in said


@pytest.mark.parametrize(
    ("memory", "reason"), [(8, "at least 1 MiB"), ("8G", "not a size"), ("900TiB", "has only")]
)
def test_a_limit_that_cannot_be_meant_is_refused(bench, memory, reason):
    argv = delegated(bench.folder / "cgroup", "experiment")
    template = bench.template("true", workload={"memory": memory})
    assert reason in bench.run(*argv, "run", template, status=2).stderr
    assert not bench.runs()
