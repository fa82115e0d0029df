from subprocess import TimeoutExpired

import pytest

from tests.harness.machine import alive, wait_for
from tracefleet_worker.commands import run_command

WITH_A_CHILD = ["sh", "-c", "sleep 600 & echo $! > draft; mv draft pid; wait"]


def test_status_and_output_come_back_as_text():
    done = run_command(["sh", "-c", r"cat; printf '\377' >&2; exit 3"], 60, feed="é" * 100_000)
    assert (done.returncode, done.stdout, done.stderr) == (3, "é" * 100_000, "\ufffd")


def test_polling_loses_no_output():
    argv = ["sh", "-c", "echo a; sleep 0.3; echo b"]
    assert run_command(argv, 60, go_on=lambda: True).stdout == "a\nb\n"


@pytest.mark.parametrize("go_on", [None, lambda: True])
def test_a_command_ends_at_its_timeout(go_on):
    with pytest.raises(TimeoutExpired):
        run_command(["sleep", "600"], 0.2, go_on=go_on)


def test_a_command_that_is_stopped_takes_its_children_with_it(tmp_path):
    with pytest.raises(TimeoutExpired):
        run_command(WITH_A_CHILD, 600, go_on=lambda: not (tmp_path / "pid").exists(), cwd=tmp_path)
    wait_for(lambda: not alive(int((tmp_path / "pid").read_text())))
