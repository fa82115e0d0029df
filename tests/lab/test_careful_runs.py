"""Warm-ups, cooldowns, actions and cached builds in a lab."""

import json

import pytest

from tests.harness.machine import wait_for
from tests.harness.shell import engine_of
from tracefleet_shared.errors import InputError
from tracefleet_shared.spec.batch import BatchFile
from tracefleet_worker.host.agent.warmups import Warmups


def fetched(fleet, batch):
    """Every stored run's folder and record, oldest first."""
    fleet.run("tracefleet", "fetch", batch, "all", "--all-attempts")
    found = [(p.parent, json.loads(p.read_text())) for p in fleet.folder.glob("all/*/run.json")]
    return sorted(found, key=lambda one: one[1]["started_ns"])


def noting(file, word):
    return ["sh", "-c", f'echo {word} >> "$0"', str(file)]


def test_each_case_is_warmed_once_and_every_run_rests_and_then_acts(fleet):
    notes = fleet.folder / "notes"
    fleet.host(actions={"drop": {"argv": noting(notes, "drop")}}), fleet.parser()
    template = {"params": {"n": {"type": "int"}}}
    keys = {"warmup": 2, "cooldown": "50ms", "before_run": "drop", "order": "written"}
    batch = fleet.ready().submit(
        noting(notes, "{{ n }}"), template, matrix={"n": [1, 2]}, repeats=2, **keys
    )
    verdicts = fleet.verdicts(batch)

    assert notes.read_text().split() == [word for n in "11122212" for word in ("drop", n)]
    assert [(v.good, v.attempt, v.earlier_attempts) for v in verdicts] == [(True, 1, [])] * 4
    paths, records = zip(*fetched(fleet, batch), strict=True)
    assert [r["warmup"] for r in records] == [1, 2, None, 1, 2, None, None, None]
    assert {v.run for v in verdicts} == {r["run"] for r in records if not r["warmup"]}
    assert records[6]["warmed_by"] == [records[0]["run"], records[1]["run"]]
    for record in records:
        action = record["action"]
        assert (record["cooldown"], action["exit_status"]) == (0.05, 0)
        assert record["started_ns"] + 50e6 <= action["started_ns"]
        assert action["ended_ns"] <= record["lease"]["acquired_ns"]
    with pytest.raises(InputError, match="is a warm-up"):
        fleet.api.push(paths[0])


def test_a_job_whose_warm_up_fails_is_not_measured_cold(fleet):
    fleet.host(), fleet.parser()
    once = ["sh", "-c", '! mkdir "$0"', str(fleet.folder / "made")]
    batch = fleet.ready().submit(once, warmup=1, repeats=2)
    first, second = fleet.verdicts(batch)
    assert (first.good, second.good) == (False, True)
    assert "in the warm-up" in first.reason
    runs = [(r["warmup"], bool(r["workload"])) for _, r in fetched(fleet, batch)]
    assert runs == [(1, True), (None, False), (1, True), (None, True)]


def test_an_action_needs_a_host_that_has_it_and_its_failure_stops_the_run(fleet):
    fleet.host("plain"), fleet.parser()
    ran = fleet.folder / "ran"
    batch = fleet.ready().submit(["touch", str(ran)], {"before_run": "drop"})
    assert "plain lacks action:drop" in fleet.api.status(batch).waiting[0]

    refuses = {"argv": ["sh", "-c", "echo not allowed >&2; exit 3"]}
    fleet.host(
        "able", actions={"drop": refuses, "slow": {"argv": ["sleep", "600"], "timeout": 0.1}}
    )
    [verdict] = fleet.verdicts(batch)
    assert (verdict.host, verdict.good) == ("able", False)
    assert "action drop exited with status 3: not allowed" in verdict.reason
    batch = fleet.submit(["touch", str(ran)], {"before_run": "drop"}, before_run="slow")
    assert "action slow took over 0.1s" in fleet.verdicts(batch)[0].reason
    assert not ran.exists()
    batch = fleet.submit(["true"], {"before_run": "drop"}, before_run="")
    assert fleet.verdicts(batch)[0].good


def test_sixty_repeats_build_once(fleet):
    builds = fleet.folder / "builds"
    fleet.host(), fleet.parser()
    build = {"argv": ["sh", "-c", 'echo built >> "$0"; touch made', str(builds)], "cache": True}
    batch = fleet.ready().submit(["cat", "made"], {"prepare": [build]}, repeats=60)
    assert [verdict.good for verdict in fleet.verdicts(batch, 300)] == [True] * 60
    assert builds.read_text() == "built\n"


@pytest.mark.parametrize(("seconds", "remembered"), [(600, {"plan": ["run"]}), (0, {})])
def test_a_host_that_has_left_a_batch_for_long_is_cold(seconds, remembered):
    warmups = Warmups(seconds)
    warmups.keep("batch", {"plan": ["run"]})
    assert (warmups.of("batch"), warmups.of("another")) == (remembered, {})


def test_a_cancel_ends_a_warm_ups_cooldown(fleet):
    fleet.host(), fleet.parser()
    batch = fleet.ready().submit(warmup=1, cooldown="1h")
    wait_for(lambda: list(fleet.folder.glob("**/events.jsonl")), "the warm-up to begin")
    fleet.api.cancel(batch)
    assert [verdict.state for verdict in fleet.verdicts(batch)] == ["cancelled"]


def test_a_warm_up_whose_engine_dies_is_kept_and_made_again(fleet):
    worker, _ = fleet.host(), fleet.parser()
    started = fleet.folder / "started"
    argv = ["sh", "-c", 'if mkdir "$0"; then sleep 600; fi', str(started)]
    batch = fleet.ready().submit(argv, warmup=1)
    wait_for(started.exists)
    engine_of(worker).kill()
    [verdict] = fleet.verdicts(batch)
    assert (verdict.good, verdict.attempt) == (True, 2)
    runs = [(r["warmup"], r["outcome"]["cause"]) for _, r in fetched(fleet, batch)]
    assert runs == [(1, "killed"), (1, None), (None, None)]


def test_cases_may_differ_in_their_action(fleet):
    template = {"params": {"cache": {"type": "str"}}}
    keys = {"before_run": "{{ cache }}", "matrix": {"cache": ["", "drop"]}}
    warm, cold = BatchFile(fleet.batch(template=template, **keys), {}).cases
    assert set(cold.needs) - set(warm.needs) == {"action:drop"}
