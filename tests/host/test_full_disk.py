import json

import pytest

from tests.harness.disks import on_small_disk
from tracefleet_worker.host.agent.outcomes import RETRIED

BYTES = "cat /dev/zero > ballast"
INODES = "n=0; while true > $((n += 1)); do :; done"
FOLDERS = "n=0; while mkdir $((n += 1)); do :; done"
CHATTER = "while :; do echo more output; done"


def two_runs(bench, script, disk=None):
    """The verdict and record of a run on a small disk, and what a sound run says after it."""
    template = bench.template(script, "{{ run.output }}", bench.state, controls={"knob": "off"})
    inside = 'experiment run "$0" --json > verdict; cp "$2"/runs/*/*/*/run.json .; '
    inside += 'ls "$2" > listing; experiment run "$1"'
    argv = ["sh", "-c", inside, template, bench.template("true"), bench.state]
    after = bench.run(*on_small_disk(disk or bench.state), *argv, status=None)
    verdict, record = (json.loads((bench.folder / n).read_text()) for n in ("verdict", "run.json"))
    assert (verdict["capture"], verdict["integrity"]) == ("failed", "valid")
    assert "disk is full" in verdict["reason"]
    assert "journal" not in (bench.folder / "listing").read_text()
    assert bench.knob.read_text() == "on\n"
    return verdict, record, after


@pytest.mark.parametrize(
    "script",
    [
        f'cd "$1"; {BYTES}; {CHATTER}',
        f'cd "$1"; {BYTES} 2> /dev/null',
        f'cd "$1"; {BYTES} 2> /dev/null; true',
        f"{BYTES}; {CHATTER}",
        f"exec 3> gone; rm gone; cat /dev/zero >&3; {CHATTER}",
        "yes",
        f'cd "$1"; {INODES}',
        f'cd "$1"; {FOLDERS}',
        INODES,
    ],
)
def test_a_run_that_fills_the_disk_fails_and_gives_the_room_back(bench, script):
    verdict, record, after = two_runs(bench, script)
    assert record["outcome"]["cause"] == "filled_disk"
    assert record["outcome"]["cause"] not in RETRIED
    assert "this run used up" in verdict["reason"]
    assert ("inodes" in verdict["reason"]) == ("n += 1" in script)
    assert after.returncode == 0, after.stderr


def test_a_work_folder_on_a_disk_of_its_own_is_watched_too(bench):
    _, record, after = two_runs(bench, f"{BYTES}; true", disk=bench.state / "work")
    assert (record["outcome"]["cause"], after.returncode) == ("filled_disk", 0)


@pytest.mark.parametrize(
    ("fill", "lack"), [(f"{BYTES}; {CHATTER}", "B free"), (INODES, "inodes free")]
)
def test_a_disk_that_fills_elsewhere_is_the_labs_fault_and_takes_no_more_runs(bench, fill, lack):
    _, record, after = two_runs(bench, f'echo mine > "$1/mine"; cd "$2"; {fill}')
    assert RETRIED[record["outcome"]["cause"]] == "counted"
    assert after.returncode == 2
    assert f"{lack} and needs" in after.stderr


def test_a_disk_that_fills_elsewhere_for_a_moment_is_the_labs_fault_too(bench):
    # The room comes back as the run is ended, as if its own files had been freed.
    _, record, after = two_runs(bench, f"cd \"$2\"; trap 'rm ballast' TERM; {BYTES}; {CHATTER}")
    assert (record["outcome"]["cause"], after.returncode) == ("disk_full", 0)


def test_a_large_output_that_fits_is_kept(bench):
    template = bench.template('head -c 7500000 /dev/zero > "$1/large"', "{{ run.output }}")
    verdict = bench.json(*on_small_disk(bench.state), "experiment", "run", template)
    assert (verdict["capture"], verdict["files"]["verified"]) == ("succeeded", 4)
