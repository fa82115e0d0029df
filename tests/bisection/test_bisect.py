"""`tracefleet bisect` on a real lab. The workloads print their cost, so the answers are known."""

import signal
from collections import Counter

import pytest

from tests.bisection.repository import Repository, state_of
from tests.harness.machine import wait_for
from tracefleet import InputError

METRICS = {"cost": {"pattern": r"cost (\d+)", "better": "lower"}}
# It notes each run, and waits while a file says so. 3 fails, and from 5 on it costs more.
SCRIPT = (
    'echo $1 >> "$0/runs"; while [ -e "$0/hold-$1" ]; do sleep 0.05; done; '
    "[ $1 != 3 ] && echo cost $(($1 < 5 ? 100 : 150))"
)
FEW = {"min": 3, "max": 8, "within": "2%"}


def file(fleet, script=SCRIPT, **keys):
    params = {"n": {"type": "int"}, "size": {"type": "int", "default": 1}}
    argv = ["sh", "-c", script, str(fleet.folder), "{{ n }}"]
    return fleet.batch(argv, {"params": params, "metrics": METRICS}, **{"repeats": FEW} | keys)


def command(path, values="0,1,2,3,4,5,6"):
    return "tracefleet", "bisect", path, "--param", "n", "--metric", "cost", "--values", values


def runs(fleet):
    path = fleet.folder / "runs"
    return Counter(path.read_text().split() if path.exists() else ())


@pytest.fixture
def lab(fleet):
    fleet.host(), fleet.parser()
    return fleet.ready()


def test_it_is_interrupted_and_cancelled_and_goes_on(lab):
    argv = command(file(lab, matrix={"n": [7, 8], "size": [1, 2]}), "0, 1,2,3,4,5,6")
    argv += ("--set", "size=2")
    (hold := lab.folder / "hold-4").touch()
    first = lab.start(*argv)
    wait_for(lambda: runs(lab)["4"])
    first.send_signal(signal.SIGINT)
    assert first.wait() == 130
    assert "The same command goes on" in first.log.read_text()
    lab.api.cancel("batch-bisect")
    hold.unlink()

    found = lab.json(*argv)
    assert (found["last_unchanged"], found["first_changed"], found["change"]) == (4, 5, 0.5)
    assert [(step["before"], step["after"], step["outcome"]) for step in found["steps"]] == [
        (0, 6, "changed"),
        (0, 3, "skipped"),
        (0, 1, "unchanged"),
        (0, 4, "unchanged"),
        (0, 5, "changed"),
        (4, 5, "changed"),
    ]
    ran = runs(lab)
    assert (ran["6"], ran["3"], ran["5"]) == (3, 3, 6)
    again = lab.run(*argv).stdout
    assert "First changed:  5\nLast unchanged: 4\ncost: +50.0%" in again
    assert "6 of 6 steps came from an earlier search" in again
    assert runs(lab) == ran


def test_a_step_grows_until_it_is_clear_and_outlives_redis(lab, real_redis):
    # The first pairs disagree about the direction of the change.
    script = (
        'echo $1 >> "$0/runs"; n=$(grep -c $1 "$0/runs"); '
        "echo cost $(($1 == 0 ? 100 : n == 2 ? 90 : 150))"
    )
    path = file(lab, script, repeats=FEW | {"max": 20})

    def forget(status):
        if status.jobs > 6 and not forgotten:
            forgotten.append(real_redis.command("FLUSHALL"))

    forgotten = []
    found = lab.api.bisect(path, param="n", metric="cost", values=[0, 1], on_progress=forget)
    assert forgotten
    assert found.first_changed == 1
    assert found.steps[0].repeats > found.steps[1].repeats == 3


def test_it_says_why_it_names_none_and_a_new_key_measures_anew(lab):
    path = file(lab)
    same = lab.run(*command(path, "0,1"), status=1)
    assert "No culprit: the ends do not differ: +0.0%" in same.stdout
    found = lab.api.bisect(path, param="n", metric="cost", values=[0, 1], key="again")
    assert (found.first_changed, found.change, runs(lab)["1"]) == (None, None, 6)
    lab.api.delete(found.steps[0].batch)
    found = lab.api.bisect(path, param="n", metric="cost", values=[0, 1], key="again")
    assert (found.notes, runs(lab)["1"]) == ([], 9)
    broken = lab.api.bisect(path, param="n", metric="cost", values=[0, 3])
    assert "n=3 gave no cost" in broken.reason
    with pytest.raises(InputError, match="did you mean 'cost'"):
        lab.api.bisect(path, param="n", metric="cots", values=[0, 5])


@pytest.mark.parametrize("kind", ["file", "str"])
def test_a_commit_is_sent_as_files_or_by_its_id(lab, kind):
    repo = Repository(lab)
    good = repo.commit("good", {"cost": "cost 100"})
    repo.git("switch", "-c", "topic")
    repo.commit("dear", {"cost": "cost 200"})
    repo.git("switch", "main")
    repo.git("merge", "--no-ff", "topic", "-m", "take it")
    argv = {
        "file": ["cat", "{{ at }}/cost"],
        "str": ["git", "-C", str(repo.path), "show", "{{ at }}:cost"],
    }[kind]
    # A template alone will do.
    tables = {"params": {"at": {"type": kind}}, "workload": {"argv": argv}, "metrics": METRICS}
    path, before = lab.write("deep/cost.toml", tables), state_of(repo.path)
    found = lab.api.bisect(path, param="at", metric="cost", git=(repo.path, f"{good}..main"))
    assert state_of(repo.path) == before
    assert (found.last_unchanged, found.subjects[found.first_changed]) == (good, "take it")
    assert "is a merge" in found.notes[-1]


@pytest.mark.parametrize(
    ("asked", "complaint"),
    [
        ({"values": None}, "either --values"),
        ({"git": (".", "a..b")}, "either --values"),
        ({"values": None, "git": (".", "a..b")}, 'must have the type "file"'),
        ({"values": [1]}, "two or more"),
        ({"values": [1, 2, 1]}, "1 is there twice"),
        ({"values": [1, "x", 3]}, "'x': must be a whole number"),
        ({"param": "sise"}, "did you mean 'size'"),
        ({"params": {"n": 1}}, "the parameter to search"),
        ({"params": {}}, "only n may vary; choose one case, as by --set size=1"),
    ],
)
def test_bad_input_is_named_before_anything_runs(fleet, asked, complaint):
    usual = {"params": {"size": 1}, "param": "n", "metric": "cost", "values": [1, 2]}
    with pytest.raises(InputError, match=complaint):
        fleet.api.bisect(file(fleet, matrix={"size": [1, 2]}), **usual | asked)
    assert not fleet.api.batches()
