"""A store that loses replies, refuses some requests, or is lost altogether."""

import json
import os
import shutil
import sys
from contextlib import closing

import pytest

from tests.harness.machine import wait_for
from tests.harness.s3_faults import FaultyS3
from tests.lab.faults.test_lab_faults import local_runs
from tests.lab.test_steering import waiting
from tracefleet_shared.errors import UnreachableError
from tracefleet_shared.store import open_store, runs
from tracefleet_shared.store.s3 import PART


@pytest.fixture
def faulty(s3):
    with FaultyS3(s3) as server:
        yield server


@pytest.fixture
def store(s3, faulty, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", faulty.env["AWS_ENDPOINT_URL"])
    with closing(open_store(s3.new_url())) as opened:
        yield opened


@pytest.mark.parametrize(("size", "request_"), [(5, "PUT /a$"), (PART + 1, r"POST /a\?uploadId")])
def test_a_create_whose_reply_was_lost_knows_its_own_write(store, faulty, size, request_):
    data, fault = os.urandom(size), faulty.lose_reply(*request_.split())
    assert store.create("a", [data])
    assert (fault.met, store.get("a")) == (1, data)
    fault.times = 2
    assert not store.create("a", [bytes(size)])


def test_a_create_that_meets_a_conflict_is_tried_again(store, faulty):
    faulty.refuse("PUT", "/a$", 409, "ConditionalRequestConflict", times=2)
    assert store.create("a", [b"ours"])
    faulty.refuse("POST", r"\?uploadId", 409, "ConditionalRequestConflict")
    assert not store.create("a", [bytes(PART)])
    with pytest.raises(UnreachableError, match="ConditionalRequestConflict"):
        store.create("b", [bytes(PART)])
    assert store.get("a") == b"ours"


def test_a_name_means_the_newest_batch_whatever_replies_were_lost(s3_fleet, faulty):
    fleet, submit = s3_fleet, ("tracefleet", "submit", s3_fleet.batch(name="nightly"))
    fleet.json(*submit)
    faulty.lose_reply("PUT", "/batches/"), faulty.lose_reply("PUT", "/jobs/")
    made = fleet.json(*submit, env=faulty.env)
    assert (made["queued"], fleet.api.status("nightly").batch) == (1, made["batch"])

    lost = faulty.lose_reply("PUT", "/batches/", times=99)
    fleet.run(*submit, "--key", "k", env=faulty.env, status=69)
    lost.times = 0
    made = fleet.json(*submit, "--key", "k", env=faulty.env)
    assert (made["queued"], fleet.api.status("nightly").batch) == (1, made["batch"])


def test_a_bundle_that_the_store_refuses_holds_up_no_other(s3_fleet, faulty):
    fleet = s3_fleet
    archived = faulty.refuse("GET", r"\.1\.\w+/bundle", 403, "InvalidObjectState")
    fleet.host(), fleet.parser(env=faulty.env)
    first, second = fleet.verdicts(batch := fleet.submit(repeats=2))
    assert (first.state, second.good) == ("abandoned", True)
    assert "InvalidObjectState" in first.reason

    archived.pattern = r"\.2\.\w+/bundle"
    said = fleet.run("tracefleet", "reparse", batch, status=1).stderr
    assert f"{batch}.2: its bundle cannot be read" in said
    assert [verdict.good for verdict in fleet.api.verdicts(batch)] == [True, True]
    status = fleet.json("tracefleet", "wait", batch)
    assert (status["good"], status["counts"]["done"], status["counts"]["abandoned"]) == (2, 2, 0)


def test_a_bundle_that_the_parsers_disk_cannot_take_holds_up_no_other(fleet):
    limited = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (4 << 20,) * 2)"
    program = f"{limited}\nfrom tracefleet_worker.cli.worker import main; main()"
    fleet.host(), fleet.start(sys.executable, "-c", program, "parser")
    large = fleet.submit(["sh", "-c", 'head -c 9000000 /dev/zero > "$0/big"', "{{ run.output }}"])
    assert fleet.verdicts(fleet.submit(name="small"))[0].good
    assert "File too large" in fleet.verdicts(large)[0].reason


def test_status_says_why_a_full_store_holds_jobs_up_and_none_is_given_up(s3_fleet, faulty):
    fleet = s3_fleet
    bundles = faulty.refuse("PUT", "/bundles/", 403, "QuotaExceeded")
    reports = faulty.refuse("PUT", "/reports/", 403, "QuotaExceeded")
    fleet.host(env=faulty.env), fleet.parser(env=faulty.env)
    batch = fleet.submit()
    wait_for(lambda: "wait on h1" in waiting(fleet, batch))
    assert "refused PutObject: QuotaExceeded" in waiting(fleet, batch)
    bundles.times = 0
    wait_for(lambda: reports.met > 5, "more tries than an unreadable bundle gets")
    assert "a parser had to put a job back" in waiting(fleet, batch)
    assert "wait on h1" not in waiting(fleet, batch)
    reports.times = 0
    assert fleet.verdicts(batch)[0].good


def test_a_killed_parsers_scratch_is_removed_and_a_living_ones_is_not(fleet):
    (scratch := fleet.folder / "scratch").mkdir()
    env = {"TMPDIR": str(scratch)}
    hold = (
        "import time; from tracefleet_worker.parser.pool.scratch import scratch_folder\n"
        "with scratch_folder() as folder: (folder / 'big').touch(); time.sleep(600)"
    )
    living, killed = (fleet.start(sys.executable, "-c", hold, env=env) for _ in range(2))
    wait_for(lambda: len([*scratch.glob("*/big")]) == 2)
    killed.kill(), killed.wait()
    fleet.parser(env=env), fleet.host()
    assert len([*fleet.ready().folder.glob("scratch/*/big")]) == 1
    living.kill(), living.wait()
    assert fleet.verdicts(fleet.submit())[0].good
    assert not [*scratch.iterdir()]


def finished_and_lost(fleet):
    """A batch of two good jobs and a cancelled one, and then an empty store."""
    batch = fleet.submit(name="nightly", repeats=3)
    fleet.api.cancel(f"{batch}.2")
    host = fleet.host()
    fleet.parser()
    before = fleet.verdicts(batch)
    shutil.rmtree(fleet.folder / "store")
    return batch, host, before


def test_after_the_store_is_lost_retry_has_hosts_ship_their_runs_again(fleet):
    batch, _, before = finished_and_lost(fleet)
    fleet.run("tracefleet", "retry", "nightly", "--missing")
    assert fleet.verdicts("nightly") == before
    assert fleet.api.status(batch).good == 2
    fleet.run("tracefleet", "audit")


def test_a_host_that_finds_the_store_empty_ships_its_runs_again_by_itself(fleet):
    batch, host, before = finished_and_lost(fleet)
    host.terminate(), host.wait()
    shutil.rmtree(next(run for run in local_runs(fleet) if run.name.endswith(before[2].run[-8:])))
    fleet.host(), fleet.controller()
    wait_for(
        lambda: len(fleet.store.list(f"verdicts/{batch}/")) == 3 and fleet.store.list("names/")
    )
    after = fleet.verdicts("nightly")
    assert (after[:2], after[2].state) == (before[:2], "abandoned")
    assert "gone from h1's disk" in after[2].reason
    assert fleet.api.status(batch).good == 1


@pytest.mark.parametrize("redis_too", [False, True])
def test_after_the_store_is_lost_a_jobs_run_can_be_pushed(fleet, redis_server, redis_too):
    batch, host, before = finished_and_lost(fleet)
    host.terminate(), host.wait()
    if redis_too:
        redis_server.command("FLUSHALL")
    path = next(run for run in local_runs(fleet) if run.name.endswith(before[0].run[-8:]))
    pushed = fleet.json("tracefleet", "push", path)
    assert (pushed["queued"], pushed["batch"] == batch) == (1, not redis_too)
    verdict = wait_for(lambda: next((v for v in fleet.api.verdicts(pushed["batch"]) if v.good), 0))
    assert verdict.seal == before[0].seal
    assert verdict.run in runs.committed(fleet.store, "bundles/")
    assert fleet.api.push(path).queued == 0


@pytest.mark.parametrize("retried", [False, True])
def test_wait_follows_what_reparse_found_both_ways(fleet, retried):
    fleet.host(), fleet.parser()
    [first] = fleet.verdicts(batch := fleet.submit())
    bundle = fleet.store.get(first.bundle)
    fleet.store.replace(first.bundle, bundle[:-9])
    fleet.run("tracefleet", "reparse", batch, status=1)
    assert fleet.json("tracefleet", "wait", batch, status=1)["good"] == 0
    if retried:
        fleet.run("tracefleet", "retry", batch, "--wait")
    fleet.store.replace(first.bundle, bundle)
    fleet.run("tracefleet", "reparse", batch)
    [status] = json.loads(fleet.run("tracefleet", "status", "--json").stdout)
    assert (status["good"], status["replaced"]) == (1 + retried, 0)
    fleet.run("tracefleet", "wait", batch)


@pytest.mark.parametrize(
    "command", ["logs", "status", "cancel", "retry", "rerun", "reparse", "fetch"]
)
def test_there_is_no_job_0(fleet, command):
    said = fleet.run("tracefleet", command, f"{fleet.submit()}.0", status=2)
    assert "no job 0" in said.stderr


def test_a_mistyped_store_is_not_taken_for_a_lost_one(fleet):
    fleet.host(), fleet.parser()
    fleet.verdicts(batch := fleet.submit())
    typo = ("--store", (fleet.folder / "stroe").as_uri())
    fleet.run("tracefleet", "retry", batch, "--missing", *typo, status=2)
    assert fleet.api.status(batch).all_good
    assert not (fleet.folder / "stroe").exists()


def test_a_store_that_throttles_gives_no_job_up(s3_fleet, faulty):
    throttle = faulty.refuse("GET", "/bundles/", 503, "SlowDown")
    s3_fleet.host(), s3_fleet.parser(env=faulty.env)
    batch = s3_fleet.submit()
    wait_for(lambda: throttle.met > 18, "more tries than an unreadable bundle gets")
    throttle.times = 0
    assert s3_fleet.verdicts(batch)[0].good
