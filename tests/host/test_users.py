"""A second Unix user. The rival is forked and then drops its rights, since the interpreter and the
checkout may lie where only root can read."""

import os
import pwd
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

from tests.harness.machine import need, need_root, skip_or_fail
from tests.harness.shell import engine_of
from tests.host.conftest import Bench

AS_NOBODY = """
import os, pwd, sys
from tracefleet_worker.cli import experiment, trace_run
for warm in (["run", "command", "--set", "command=true", "--dry-run"], ["templates"]):
    experiment.experiment.main(warm, standalone_mode=False)
import tracefleet_worker.host.interactive, tracefleet_worker.host.engine.recovery.guardian
import tracefleet_worker.cli.verdict_text, tracefleet_worker.parser.qualify
import tracefleet_worker.parser.report.html as report
report.render("warm", [])
nobody = pwd.getpwnam("nobody")
os.setgroups([]); os.setgid(nobody.pw_gid); os.setuid(nobody.pw_uid)
{"experiment": experiment, "trace-run": trace_run}[sys.argv.pop(1)].main()
"""


@pytest.fixture
def bench():
    need_root()
    folder = Path(tempfile.mkdtemp(prefix="tf-"))
    folder.chmod(0o755)
    with Bench(folder) as made:
        made.as_nobody = lambda *argv, status: made.run(
            sys.executable, "-c", AS_NOBODY, *argv, status=status
        )
        yield made
    shutil.rmtree(folder)


def test_the_session_holds_between_users(bench):
    held = bench.hold()
    assert "ada (as root)" in bench.as_nobody("trace-run", "--", "true", status=75).stderr
    bench.finish(held)
    assert bench.as_nobody("trace-run", "--", "id", "-un", status=0).stdout.endswith("nobody\n")


def test_a_user_who_may_only_read_the_lock_file_still_takes_the_session(bench):
    (lock := bench.write("site.lock", "")).chmod(0o644)
    bench.configure(session_lock=lock)
    held = bench.hold()
    bench.as_nobody("trace-run", "--", "true", status=75)
    bench.finish(held)
    bench.as_nobody("trace-run", "--", "sh", "-c", '! flock -n "$0" true', lock, status=0)


def test_programs_are_found_with_the_rights_of_run_as(bench):
    for name in ("private/tool", "private/other", "open/tool"):
        bench.write(name, f"#!/bin/sh\necho {name}\n").chmod(0o755)
    private = bench.folder / "private"
    private.chmod(0o700), (bench.folder / "open").chmod(0o755)
    bench.configure(run_as="nobody", env={"PATH": f"{private}:{bench.folder}/open"})
    assert bench.experiment(bench.template(["tool"]))["log"] == "open/tool\n"

    other = bench.template(["other"])
    assert f"as {private} is closed" in bench.run("experiment", "run", other, status=2).stderr
    shutil.chown(private, "nobody")
    assert bench.experiment(other)["log"] == "private/other\n"


def test_preflight_says_when_a_control_needs_rights(bench):
    template = bench.template("true", controls={"knob": "off"})
    bench.experiment(template)
    assert "lacks the rights" in bench.as_nobody("experiment", "run", template, status=2).stderr


def test_another_users_journal_is_left_to_them_or_root(bench):
    held = bench.hold()
    engine = engine_of(held)
    engine.suspend(), held.kill(), engine.kill(), held.wait()
    assert (bench.state / "journal").stat().st_mode & 0o777 == 0o600
    assert "root must run" in bench.as_nobody("trace-run", "--", "true", status=75).stderr
    assert bench.knob.read_text() == "off\n"
    bench.run("experiment", "recover")
    assert bench.knob.read_text() == "on\n"


def test_root_never_replays_another_users_journal_with_its_own_rights(bench):
    held = bench.hold()
    engine = engine_of(held)
    engine.suspend(), held.kill(), engine.kill(), held.wait()
    os.chown(bench.state / "journal", pwd.getpwnam("nobody").pw_uid, -1)
    assert "nobody or root" in bench.run("trace-run", "--", "true", status=75).stderr
    assert bench.knob.read_text() == "off\n"
    os.chown(bench.state / "journal", 0, -1)
    bench.run("experiment", "recover")


def test_a_separate_user_can_write_only_its_output_and_smuggles_no_link(bench):
    bench.configure(run_as="nobody")
    bench.write("data", "given\n")
    script = """id -un; cat data; echo mine > "$1/mine"; ln -s /etc/shadow "$1/link"
        for target in ../run.json ../workload.log ../extra ../../../../../journal; do
            (echo forged >> "$1/$target") 2>/dev/null && echo "wrote $target"
        done
        mv "$1" "$1.moved" 2>/dev/null && echo moved
        mv "${1%/*}" "${1%/*}.moved" 2>/dev/null && echo moved
        cat /proc/$PPID/environ 2>/dev/null; echo done > /dev/stdout"""
    run = bench.experiment(bench.template(script, "{{ run.output }}", files=["data"]))
    assert run["log"] == "nobody\ngiven\ndone\n"
    assert run["record"]["dropped"] == ["output/link"]
    assert (run["path"] / "output/mine").stat().st_uid == 0


def test_a_workload_that_locks_its_own_users_folders_is_still_sealed(bench):
    bench.run("trace-run", "--", "true")
    script = 'mkdir -p in/side "$1/in"; echo 7 > "$1/in/result"; chmod 0 in "$1/in" . "${1%/*}"'
    template = bench.template(["/bin/sh", "-c", script, "sh", "{{ run.output }}"])
    bench.as_nobody("experiment", "run", template, status=None)
    verdict = bench.json("experiment", "show", *bench.runs(), status=1)
    assert (verdict["capture"], verdict["integrity"]) == ("failed", "valid")
    assert (bench.runs()[0] / "output/in/result").read_text() == "7\n"
    assert not list((bench.state / "work").iterdir())


def test_a_root_worker_must_be_told_whom_jobs_run_as(bench):
    bench.configure(run_as=None)
    urls = ("--redis", "redis://127.0.0.1:1/0", "--store", bench.folder.as_uri())
    assert "run_as" in bench.run("tracefleet-worker", "host", *urls, status=2).stderr


WHOLE_RUN = [{"name": name, "collector": name, "duration": "workload"} for name in ("pmu", "trace")]
COUNT = "i=0; while [ $i -lt 100000 ]; do i=$((i + 1)); done"


def with_perf(bench, **keys):
    need("perf")
    bench.configure(perf="perf", **keys)
    if not bench.json("trace-status")["collectors"]["perf"]["works"]:
        skip_or_fail("perf does not work here")


def assert_counted_whole(verdict):
    found = {name: metric["value"] for name, metric in verdict["metrics"].items()}
    assert found["task-clock_total"] > 0.9 * found["user_time"] > 0.02
    assert "few_samples" not in {warning["code"] for warning in verdict["warnings"]}


@pytest.mark.parametrize("env", [{}, {"odd.name": "1"}], ids=["dash", "python"])
def test_whole_run_stages_follow_a_separate_user(bench, env):
    with_perf(bench, run_as="nobody")
    run = bench.experiment(bench.template(f"id; {COUNT}", workload={"env": env}, stages=WHOLE_RUN))
    assert run["log"] == bench.run("id", "nobody").stdout
    assert_counted_whole(run)


def test_whole_run_stages_need_no_rights(bench):
    with_perf(bench)
    bench.run("trace-run", "--", "true")
    template = bench.template(["/bin/sh", "-c", COUNT], stages=WHOLE_RUN)
    bench.as_nobody("experiment", "run", template, status=None)
    verdict = bench.json("experiment", "show", *bench.runs())
    assert_counted_whole(verdict)
    if int(Path("/proc/sys/kernel/perf_event_paranoid").read_text()) <= 2:
        assert set(verdict["sources"].values()) == {"perf"}


def test_a_program_that_gains_rights_is_never_counted_as_idle(bench):
    with_perf(bench, run_as="nobody")
    if os.statvfs(bench.folder).f_flag & os.ST_NOSUID:
        skip_or_fail("the temporary folder is mounted nosuid")
    # Its group is one that owns nothing.
    program = Path(shutil.copy(shutil.which("sha256sum"), bench.folder))
    os.chown(program, 0, 54321), program.chmod(0o2755)
    refused = bench.experiment(bench.template([program, "/dev/null"], stages=WHOLE_RUN), status=1)
    assert "setuid or setgid" in refused["reason"]

    child = bench.template('truncate -s 300M f; "$1" f; true', program, stages=WHOLE_RUN[:1])
    assert "work_not_counted" in {w["code"] for w in bench.experiment(child)["warnings"]}

    script = '"$1" /dev/zero & until grep -q sha256 /proc/$!/comm; do :; done; echo warm; wait'
    workload = {"ready": {"marker": "warm"}, "until": "stages"}
    stages = [WHOLE_RUN[0] | {"duration": 0.3}]
    timed = bench.experiment(bench.template(script, program, workload=workload, stages=stages))
    assert timed["metrics"]["cpus_utilized"]["value"] > 0.02
