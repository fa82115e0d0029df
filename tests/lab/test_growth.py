"""Batches that repeat until their answer is clear, and `extend`."""

from collections import Counter

import pytest

from tests.harness.machine import wait_for
from tests.harness.releases import first_release
from tracefleet import InputError
from tracefleet_shared.store.batches import read_manifest

UNTIL = {"min": 4, "max": 9, "within": "2%"}
# Each build's nth run prints the nth of its values, so that the answer is known.
VALUES = {
    "main": "1000 1002 1001 1003 1000 1002 1001 1003 1000 1002 1001 1003",
    "same": "1001 1002 1000 1003 1001 1001 1001 1004 1000 1002 1002 1003",
    "slow": "500 502 501 501 500 502 501 501 500 502 501 501",
    "wild": "1100 900 1090 910 1080 920 1070 930 1000 1100 900 1000",
}
SCRIPT = (
    'echo >> "$0/$1"; n=$(wc -l < "$0/$1"); while [ -e "$0/hold-$n" ]; do sleep 0.05; done; '
    'echo rate $(cut -d " " -f $n "$0/$1.values")'
)


def file(fleet, builds=tuple(VALUES), **keys):
    for build, values in VALUES.items():
        (fleet.folder / f"{build}.values").write_text(values)
    template = {
        "params": {"build": {"type": "str"}},
        "metrics": {"rate": {"pattern": r"rate (\d+)", "better": "higher"}},
    }
    argv = ["sh", "-c", SCRIPT, str(fleet.folder), "{{ build }}"]
    usual = {"matrix": {"build": [*builds]}, "paired": True, "repeats": UNTIL}
    return fleet.batch(argv, template, **usual | keys)


def runs(fleet, batch):
    return Counter(v.params["build"] for v in fleet.api.verdicts(batch) if v.good)


def outcomes(comparison):
    return {c.candidate.label: c.outcome for c in comparison.changes if c.metric == "rate"}


@pytest.mark.parametrize("controllers", [0, 2])
def test_only_what_is_not_settled_goes_on(fleet, controllers):
    fleet.host(), fleet.parser(), [fleet.controller() for _ in range(controllers)]
    batch = fleet.ready().api.submit(file(fleet)).batch
    if controllers:
        wait_for(lambda: fleet.api.status(batch).finished)
    else:
        said = fleet.run("tracefleet", "wait", batch)
        assert "stopped at the limit" in said.stderr
    assert runs(fleet, batch) == {"main": 9, "wild": 9, "same": 4, "slow": 4}
    growth = fleet.api.status(batch).growth
    assert growth.startswith("stopped at the limit of 9 repeats: 1 of 3 not settled to 2%")
    assert "build=wild" in growth
    assert growth in fleet.run("tracefleet", "status", batch).stdout

    comparison = fleet.api.compare(batch)
    assert (comparison.looks, comparison.within) == (3, 0.02)
    assert outcomes(comparison)["build=slow"] == "worse"
    assert fleet.json("tracefleet", "compare", batch, "--fail-on-regression", "60%")["gate"][
        "passed"
    ]
    gate = fleet.json("tracefleet", "compare", batch, "--require-clear", status=1)["gate"]
    assert [("slow" in text, text.startswith("not ruled out")) for text in gate["failures"]] == [
        (True, False),
        (False, True),
    ]


def test_it_is_unfinished_between_rounds_and_outlives_redis(fleet, real_redis):
    fleet.host(), fleet.parser()
    batch = fleet.ready().api.submit(file(fleet, ["main", "wild"])).batch
    wait_for(lambda: fleet.api.status(batch).good == 8)
    status = fleet.api.status(batch)
    assert not status.finished
    assert "between rounds" in status.waiting[0]
    assert "is still growing" in fleet.api.compare(batch).gate(0.9).undecided[-1]
    assert not fleet.api.compare(batch).gate(0.9, require_clear=True).passed

    real_redis.command("FLUSHALL")
    assert not fleet.api.status(batch).finished
    fleet.api.retry(batch)
    assert len(fleet.verdicts(batch)) == 18
    real_redis.command("FLUSHALL")
    status = fleet.api.status(batch)
    assert (status.finished, status.growth[:20]) == (True, "stopped at the limit")


@pytest.mark.parametrize("between_rounds", [True, False])
def test_a_cancel_ends_the_growth(fleet, between_rounds):
    (fleet.folder / "hold-5").touch()
    fleet.host(), fleet.parser()
    batch = fleet.ready().api.submit(file(fleet, ["main", "wild"])).batch
    wait_for(lambda: fleet.api.status(batch).good == 8)
    if not between_rounds:
        fleet.controller()
        wait_for(lambda: fleet.api.status(batch).counts["running"])
        assert fleet.api.status(batch).growth.startswith("growing to 6 repeats: 1 of 1 not")
    fleet.api.cancel(batch)
    status = fleet.api.wait(batch, 60)
    assert (status.finished, status.good, status.jobs) == (True, 8, 8 if between_rounds else 12)
    assert status.growth.startswith("stopped growing: cancelled")


def test_a_deadline_that_passes_between_rounds_ends_the_growth(fleet, redis_server):
    fleet.host(), fleet.parser()
    batch = fleet.ready().api.submit(file(fleet, ["main", "wild"], deadline="1h")).batch
    wait_for(lambda: fleet.api.status(batch).good == 8)
    redis_server.command("HSET", f"tf:batch:{batch}", "deadline", 1)
    status = fleet.api.wait(batch, 60)
    assert (status.finished, status.jobs) == (True, 8)
    assert "deadline" in status.growth


def test_a_single_case_grows_until_its_own_interval_is_narrow(fleet):
    fleet.host(), fleet.parser()
    steady, wild = (
        fleet.ready().api.submit(file(fleet, [build])).batch for build in ("main", "wild")
    )
    assert [len(fleet.verdicts(batch)) for batch in (steady, wild)] == [4, 9]
    assert fleet.api.status(steady).growth == "stopped at 4 repeats: 1 within 2%"


def test_extend_adds_whole_rounds_and_counts_as_a_look(fleet):
    fleet.host(), fleet.parser()
    keys = {"baseline": {"build": "slow"}, "order": "written", "labels": {"a": "1"}}
    path = file(fleet, ["main", "slow"], **keys)
    argv = ("tracefleet", "submit", path, "--repeats", "3", "--label", "commit=a=b", "--wait")
    batch = fleet.ready().json(*argv)["batch"]
    assert fleet.json("tracefleet", "extend", batch, "--repeats", "2", "--wait")["good"] == 10
    verdicts = fleet.api.verdicts(batch)
    assert [(v.repeat, v.params["build"]) for v in verdicts] == [
        (repeat, build) for repeat in range(1, 6) for build in ("main", "slow")
    ]
    assert read_manifest(fleet.store, batch).labels == {"a": "1", "commit": "a=b"}
    comparison = fleet.api.compare(batch)
    assert (outcomes(comparison), comparison.looks) == ({"build=main": "better"}, 2)
    refused = fleet.run("tracefleet", "compare", batch, "--require-clear", status=2)
    assert "needs a margin" in refused.stderr
    with pytest.raises(InputError, match="is a job; extend its batch"):
        fleet.api.extend(f"{batch}.1", 2)


def test_a_name_with_a_tilde_counts_back(fleet):
    first, second = (fleet.submit(name="nightly") for _ in range(2))
    assert [fleet.api.status(name).batch for name in ("nightly~0", "nightly~1")] == [second, first]
    with pytest.raises(InputError, match="the oldest batch of that name is ~1"):
        fleet.api.status("nightly~2")


@pytest.mark.parametrize(
    ("repeats", "complaint"),
    [
        ({"min": 5, "max": 4, "within": "2%"}, "max is 4, which is less than min, 5"),
        ({"max": 9, "within": 0.02}, "not a percentage"),
        ({"max": 9, "within": "0%"}, "more than 0%"),
        ({"max": 9}, "within"),
        ({"max": 900_000, "within": "1%"}, "1,000,000"),
        (0, "repeats"),
    ],
)
def test_bad_repeats_are_named(fleet, repeats, complaint):
    with pytest.raises(InputError, match=complaint):
        fleet.api.plan(file(fleet, repeats=repeats))


def test_released_workers_serve_it_and_a_released_client_declines_it(fleet, tmp_path_factory):
    first = first_release(tmp_path_factory.mktemp("first"))
    worker = first.command("tracefleet-worker")
    fleet.host(program=worker)
    fleet.start(*worker, "parser")
    batch = fleet.ready().api.submit(file(fleet, ["main", "wild"])).batch
    assert [verdict.good for verdict in fleet.verdicts(batch)] == [True] * 18
    refused = fleet.run(*first.command("tracefleet"), "compare", batch, status=2)
    assert "upgrade" in refused.stderr


def test_warm_ups_are_never_counted_and_are_not_made_again_for_later_rounds(fleet):
    fleet.host(), fleet.parser()
    path = file(fleet, ("main", "wild"), warmup=1)
    for build in ("main", "wild"):
        (fleet.folder / f"{build}.values").write_text(f"7 {VALUES[build]}")
    batch = fleet.ready().api.submit(path).batch
    fleet.run("tracefleet", "wait", batch)
    assert runs(fleet, batch) == {"main": 9, "wild": 9}
    assert min(v.metrics["rate"].value for v in fleet.api.verdicts(batch)) == 900
    [change] = [c for c in fleet.api.compare(batch).changes if c.metric == "rate"]
    assert (change.baseline.runs, change.candidate.runs) == (9, 9)
    assert (fleet.folder / "main").read_text() == "\n" * 10
