"""The times and peak memory of every run, and the launch that they rest on."""

import sys

import pytest

from tests.harness.machine import need

MB = 1 << 20
# No shell can pass on a variable with this name, so the other launcher starts the workload.
LAUNCHERS = pytest.mark.parametrize("env", [{}, {"odd.name": "1"}], ids=["dash", "python"])
SPIN = "import time\nwhile time.process_time() < 0.2: pass\n"


def values(run):
    return {name: metric["value"] for name, metric in run["metrics"].items()}


def test_a_small_command_has_its_own_size_and_is_judged_by_wall_time(bench):
    need("dash"), need("setsid")
    run = bench.experiment(bench.template(["true"]))
    assert {name: (m["unit"], m["better"]) for name, m in run["metrics"].items()} == {
        "wall_time": ("s", "lower"),
        "user_time": ("s", None),
        "system_time": ("s", None),
        "max_rss": ("bytes", None),
    }
    found = values(run)
    assert MB / 4 < found["max_rss"] < 2 * MB
    assert 0 < found["user_time"] + found["system_time"] <= found["wall_time"]


@LAUNCHERS
def test_times_and_memory_include_children(bench, env):
    code = f"kept = b'x' * {100 * MB}\n{SPIN}"
    template = bench.template(
        '"$1" -c "$2"; sleep 0.1', sys.executable, code, workload={"env": env}
    )
    found = values(bench.experiment(template))
    assert 100 * MB < found["max_rss"] < 130 * MB
    assert 0.19 < found["user_time"] + found["system_time"] < found["wall_time"] - 0.09


def test_a_stopped_workload_counts_children_that_it_never_waited_for(bench):
    code = f"{SPIN}print('warm'); time.sleep(600)"
    template = bench.template(
        '"$1" -c "$2" & exec sleep 600',
        *(sys.executable, code),
        workload={"ready": {"marker": "warm"}, "until": "load"},
        load={"argv": ["true"]},
    )
    run = bench.experiment(template)
    assert values(run)["user_time"] + values(run)["system_time"] > 0.19
    assert run["metrics"]["wall_time"]["better"] is None


@LAUNCHERS
def test_the_launcher_leaves_no_trace_in_the_workload(bench, env):
    env = env | {"IFS": "x", "PS1": "'$(a)\n热", "OLDPWD": "/none", "EMPTY": "", "PPID": "7"}

    def printed(*argv):
        return bench.experiment(bench.template(list(argv), workload={"env": env}))["log"]

    files = (f"/proc/self/{name}" for name in ("cmdline", "environ", "status"))
    words, _, rest = printed("cat", *files).partition("/proc/self/status\0")
    assert words.startswith("cat\0")
    *variables, status = rest.split("\0")
    found = dict(variable.split("=", 1) for variable in variables)
    given = "PATH HOME USER LOGNAME LANG TERM NO_COLOR PAGER TRACEFLEET_RUN TRACEFLEET_HOST"
    assert {name: found[name] for name in found.keys() - given.split()} == env
    fields = {name: text.strip() for name, text in (s.split(":", 1) for s in status.splitlines())}
    assert fields["NSpid"] == fields["NSpgid"] == fields["NSsid"]
    # A prepare step is started with no launcher.
    # The shell blocks signals while it starts a child, so it becomes grep instead.
    signals = "exec grep -E '^(Sig[BI]|Umask)' /proc/self/status"
    look = ["sh", "-c", f"echo $PPID; ls /proc/$$/fd; {signals}"]
    run = bench.experiment(bench.template(look, workload={"env": env}, prepare=[{"argv": look}]))
    assert run["log"] == (run["path"] / "prepare.log").read_text()


@LAUNCHERS
def test_a_script_is_given_its_whole_path(bench, env):
    bench.write("tool", '#!/bin/sh\necho "$0"\n').chmod(0o755)
    run = bench.experiment(bench.template(["./tool"], workload={"env": env}, files=["tool"]))
    assert run["log"] == run["record"]["workload"]["executable"] + "\n"


@LAUNCHERS
@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("#!/no/such/shell\n", "No such file or directory"),
        ("echo no first line\n", "Exec format error"),
        ("\x7fELF\0\0", "Exec format error"),
    ],
)
def test_a_failed_exec_is_reported_in_the_kernels_words(bench, env, content, words):
    (program := bench.write("program", content)).chmod(0o755)
    run = bench.experiment(bench.template([program], workload={"env": env}), status=1)
    assert f"the workload cannot start: {program}: {words} (as " in run["reason"]
    assert (run["record"]["outcome"]["cause"], run["metrics"]) == ("not_found", {})


def test_the_exit_is_timed_even_while_the_engine_is_busy(bench):
    # The workload is gone long before the search for this marker gives up.
    ready = {"ready": {"marker": "(a+)+b"}}
    run = bench.experiment(bench.template(["echo", "a" * 60], workload=ready), status=1)
    assert run["record"]["outcome"]["cause"] == "marker_too_slow"
    workload, lease = run["record"]["workload"], run["record"]["lease"]
    assert workload["ended_ns"] < (workload["started_ns"] + lease["released_ns"]) / 2
