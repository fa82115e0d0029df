import json
import signal

import pytest

from tests.harness.machine import alive, need, wait_for


def test_a_rival_exits_75_and_names_the_holder(bench):
    held = bench.hold()
    status = bench.json("trace-status")
    assert (status["session"], status["holder"]["operator"]) == ("BUSY", "ada")
    assert status["lease"]["what"] == "experiment run test"
    assert status["controls"]["knob"]["value"] == "off"
    for rival in (("experiment", "run", bench.template("true")), ("trace-run", "--", "true")):
        assert (
            "held by ada" in bench.run(*rival, status=75, env={"TRACEFLEET_OPERATOR": "bo"}).stderr
        )
    assert bench.finish(held)["analysis"] == "usable"
    status = bench.json("trace-status")
    assert (status["session"], status["holder"], status["lease"]) == ("IDLE", None, None)


def test_of_20_rivals_exactly_one_gets_the_session(bench):
    script = "echo $$ >> winners; while [ ! -e go ]; do sleep 0.05; done"
    rivals = [bench.start("trace-run", "--", "sh", "-c", script) for _ in range(20)]
    wait_for(lambda: [rival.poll() for rival in rivals].count(75) == 19, "19 to lose", timeout=120)
    (bench.folder / "go").touch()
    assert sorted(rival.wait(60) for rival in rivals) == [0] + [75] * 19
    assert len((bench.folder / "winners").read_text().split()) == 1


@pytest.mark.parametrize(
    ("command", "status"),
    [
        (["sh", "-c", "exit 7"], 7),
        (["sh", "-c", "exit 70"], 70),
        (["sh", "-c", "kill -9 $$"], 137),
        (["no-such"], 127),
    ],
)
def test_trace_run_passes_the_exit_status_on(bench, command, status):
    assert "engine" not in bench.run("trace-run", "--", *command, status=status).stderr


def test_nested_commands_inherit_the_session(bench):
    script = f"trace-run -- experiment run {bench.template('true')} && trace-status --json"
    output = bench.run("trace-run", "--", "sh", "-c", script).stdout
    assert json.loads(output[output.index("{") :])["holder"]["what"].startswith("trace-run sh")


def test_a_sites_own_lock_is_honoured_and_inherited(bench):
    need("flock")
    lock, template = bench.folder / "site.lock", bench.template("true")
    bench.configure(session_lock=lock)
    bench.run("flock", lock, "experiment", "run", template)
    bench.start("flock", lock, "sh", "-c", "touch held; exec sleep 600")
    wait_for((bench.folder / "held").exists)
    assert bench.json("trace-status")["session"] == "BUSY"
    assert "flock" in bench.run("experiment", "run", template, status=75).stderr


def test_wait_takes_the_session_when_it_comes_free(bench):
    held = bench.hold()
    waiting = bench.start("trace-run", "--wait", "--", "cat", bench.knob)
    bench.run("trace-run", "--", "true", status=75)
    bench.finish(held)
    assert (waiting.wait(60), waiting.out.read_text()) == (0, "on\n")


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGINT, signal.SIGTERM])
def test_a_signal_sent_twice_cleans_up_seals_and_releases(bench, number):
    held = bench.hold()
    held.send_signal(number)
    held.send_signal(number)
    assert held.wait(60) == 1
    run = bench.finish(held)
    assert (run["capture"], run["integrity"]) == ("interrupted", "valid")
    assert number.name in run["reason"]
    assert not alive(held.workload)
    assert bench.knob.read_text() == "on\n"
    bench.run("trace-run", "--", "true")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_ending_trace_run_ends_the_run_inside_it(bench, number):
    template = bench.template(
        f"echo $$ > {bench.folder}/pid; exec sleep 600", controls={"knob": "off"}
    )
    outer = bench.start("trace-run", "--", "experiment", "run", template)
    pid = bench.folder / "pid"
    workload = int(wait_for(lambda: pid.exists() and pid.read_text().strip()))
    outer.send_signal(number)
    wait_for(lambda: bench.json("trace-status")["session"] == "IDLE")
    assert not alive(workload)
    assert bench.knob.read_text() == "on\n"
    assert bench.json("experiment", "show", *bench.runs(), status=1)["capture"] == "interrupted"


def test_a_stopped_guardian_does_not_keep_the_host(bench):
    held = bench.hold()
    held.send_signal(signal.SIGSTOP)
    assert bench.finish(held)["analysis"] == "usable"


def test_a_dry_run_and_the_status_write_lock_and_launch_nothing(bench):
    template = bench.template(
        f"touch {bench.folder}/ran", params={"n": {"type": "int", "default": 1}}
    )
    plan = bench.json("experiment", "run", template, "--dry-run")
    bench.run("trace-status")
    assert not bench.state.exists()
    assert plan["params"] == {"n": 1}
    approved = ("--expect-digest", plan["digest"])
    assert (
        "digest"
        in bench.run("experiment", "run", template, "--set", "n=2", *approved, status=2).stderr
    )
    assert not (bench.folder / "ran").exists()
    assert bench.experiment(template, *approved)["plan"] == plan["digest"]


def test_preflight_checks_the_disk_and_the_workload(bench):
    assert "no-such" in bench.run("experiment", "run", bench.template(["no-such"]), status=2).stderr
    assert "`files`" in bench.run("experiment", "run", bench.template(["./mine"]), status=2).stderr
    bench.configure(min_free_disk="900000TB")
    assert (
        "min_free_disk" in bench.run("experiment", "run", bench.template("true"), status=2).stderr
    )
    assert not bench.runs()


def test_show_names_each_changed_missing_and_added_file(bench):
    path = bench.experiment(bench.template('echo 1 > "$1/a"', "{{ run.output }}"))["path"]
    assert "Integrity: valid (4/4 files verified)" in bench.run("experiment", "show", path).stdout
    (path / "workload.log").write_text("forged")
    (path / "output/a").rename(path / "output/b")
    shown = bench.run("experiment", "show", path, status=1).stdout
    assert all(name in shown for name in ("workload.log", "output/a", "output/b", "invalid"))
    bench.run("experiment", "show", bench.folder, status=2)
