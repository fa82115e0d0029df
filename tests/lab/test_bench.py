"""Comparing commands with no file, and submitting a dict."""

import signal

import pytest

from tests.harness.machine import processes_naming, wait_for
from tests.lab.test_steering import HOLD, workload_on
from tracefleet import InputError
from tracefleet.batches.bench import bench_of


def wall_time(comparison):
    return next(change for change in comparison["changes"] if change["metric"] == "wall_time")


def test_with_no_lab_commands_are_compared_on_a_temporary_one(shell):
    shell.write("data/nap", "0.3")
    slow = "sh -c 'sleep $(cat \"$0\")' data/nap"
    found = shell.json("tracefleet", "bench", slow, "sleep 0.01", "--repeats", "3")
    change = wall_time(found)
    assert change["baseline"]["label"].startswith("command=sh -c")
    assert (change["design"], change["better"], found["gate"]) == ("paired", "lower", None)
    assert change["baseline"]["median"] > 0.3
    assert not any("binary" in warning for warning in found["warnings"])
    assert found == shell.json("tracefleet", "compare", "bench")
    assert not processes_naming(shell.folder)


def test_on_a_lab_it_takes_tags_files_and_a_shell(fleet):
    fleet.host("plain"), fleet.host("tagged", tags=["zen4"]), fleet.parser()
    fleet.ready().write("unnamed", "x")
    command = "cat unn*ed | wc -c > /dev/null && test -s unn*ed"
    options = ("--shell", "--tag", "zen4", "-f", "unnamed", "-r", "2")
    found = fleet.json("tracefleet", "bench", command, command, *options)
    assert (found["by"], wall_time(found)["observations"]) == ("copy", 2)
    assert {verdict.host for verdict in fleet.api.verdicts(found["batch"])} == {"tagged"}

    said = fleet.run("tracefleet", "bench", "true", "false", "-r", "2", status=1).stdout
    assert "command=false: failed in 2 of 2 runs" in said
    said = fleet.run("tracefleet", "bench", "true", "false", "--tag", "x", status=2).stderr
    assert "no living host" in said


def test_ctrl_c_cancels_the_batch(fleet):
    fleet.host(), fleet.parser()
    command = f"sh -c '{HOLD}' {fleet.folder}"
    running = fleet.ready().start("tracefleet", "bench", command, command)
    workload_on(fleet, "h1")
    running.send_signal(signal.SIGINT)
    assert running.wait(60) == 130
    wait_for(lambda: fleet.api.status("bench").counts["cancelled"] == 20)


@pytest.mark.parametrize(
    "command", ["a | b", "a >out", "a; b", "a && b", "a $HOME", "a `b`", "'a", ""]
)
def test_what_needs_a_shell_is_refused_without_one(command):
    with pytest.raises(InputError, match=r"--shell|cannot be split|is empty"):
        bench_of([command, "true"], (), (), 1, shell=False)


def test_only_named_files_below_the_current_folder_are_sent(tmp_path, monkeypatch):
    for name in ("here/big", "here/grep", "here/dir/inner", "here/prog", "here/other", "above"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    monkeypatch.chdir(tmp_path / "here")
    commands = [r"grep -e 'a|b' \; big . ../above dir", f"./prog --in=dir/inner {tmp_path}/above"]
    assert bench_of(commands, (), (), 1, shell=False).batch["template"]["files"] == [
        *("big", "dir", "prog")
    ]


def test_a_batch_may_be_a_dict(fleet, monkeypatch):
    fleet.host(), fleet.parser()
    monkeypatch.chdir(fleet.folder)
    template = {
        "files": [fleet.write("data", "rate 7\n")],
        "params": {"n": {"type": "int"}},
        "workload": {"argv": ("cat", "data")},
        "metrics": {"rate": {"pattern": r"rate (\d+)"}},
    }
    batch = {"name": "mine", "template": template, "matrix": {"n": range(2)}}
    assert fleet.api.plan(batch).jobs == 2
    made = fleet.api.submit(batch, key="k")
    assert [verdict.metrics["rate"].value for verdict in fleet.verdicts(made.batch)] == [7, 7]
    assert fleet.api.submit(batch, key="k").batch == made.batch
    assert fleet.api.submit({"template": "command"}, {"command": "true"}).jobs == 1
    for wrong, message in (
        (batch | {"repeat": 2}, "batch: repeat: unknown key"),
        (batch | {"template": 3}, "template: must be a name"),
        (template, "this is a template"),
    ):
        with pytest.raises(InputError, match=message):
            fleet.api.submit(wrong)


def test_without_perf_commands_are_still_timed_and_it_says_once_how_to_get_a_profile(fleet):
    fleet.host(), fleet.parser()
    found = fleet.ready().json("tracefleet", "bench", "--profile", "-r", "1", "true", "sleep 0.01")
    assert wall_time(found)["candidate"]["median"] > 0.01
    assert found["functions"] == []
    assert ["install perf" in note.lower() for note in found["profile_notes"]] == [True]
