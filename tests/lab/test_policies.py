"""The shipped bucket policies, enforced by a real server."""

from contextlib import closing, suppress

import pytest

from tests.harness.machine import ROOT, wait_for
from tracefleet_shared.errors import UnreachableError
from tracefleet_shared.store import layout, open_store


@pytest.fixture
def key_for(s3_fleet, real_s3):
    bucket, prefix = s3_fleet.store_url.removeprefix("s3://").split("/")

    def key(role):
        policy = (ROOT / f"deploy/policies/{role}.json").read_text()
        return real_s3.key_with(policy.replace("BUCKET", bucket).replace("PREFIX", prefix))

    return key


def test_a_lab_works_with_each_role_on_its_own_key(s3_fleet, key_for, redis_server):
    fleet = s3_fleet
    fleet.host(env=key_for("host")), fleet.parser(env=key_for("parser"))
    fleet.controller(env=key_for("controller"))
    fleet.ready().write("input", "x")
    fleet.env |= key_for("operator")
    # The first bundle is large enough to be uploaded in parts.
    script = 'echo "$1"; [ "$1" != 1 ] || head -c 9000000 /dev/urandom > "$0/large"'
    template = {"files": ["input"], "params": {"n": {"type": "int"}}}
    argv = ["sh", "-c", script, "{{ run.output }}", "{{ n }}"]
    file = fleet.batch(argv, template, matrix={"n": [1, 2, 3, 4, 5]})
    batch = fleet.json("tracefleet", "submit", file)["batch"]
    wait_for(lambda: fleet.store.exists(layout.index(batch)), "the controller's index")
    fleet.run("tracefleet", "wait", batch), fleet.run("tracefleet", "reparse", batch)
    checks = fleet.json("tracefleet", "doctor", status=None)
    assert {check["status"] for check in checks if check["name"].startswith("store")} == {"ok"}

    redis_server.kill()
    fleet.env |= key_for("reader")
    assert len(fleet.json("tracefleet", "verdicts", batch)) == 5
    for command in (("audit",), ("fetch", batch, "out"), ("report", batch, "-o", "report.html")):
        fleet.run("tracefleet", *command)


def test_each_role_can_write_what_it_must_and_no_more(s3_fleet, key_for, monkeypatch):
    run = "0123456789ab.1.00000000"
    job, batch = run.rpartition(".")[0], run[:12]
    judged = {layout.report(run), layout.log(run), layout.earlier_verdict(job, b"")}
    listed = {layout.manifest(batch), layout.job_list(batch, 1), layout.named("x") + batch}
    wanted = {
        "host": {layout.bundle(run), layout.commit(run)},
        "parser": {layout.verdict(job), *judged},
        "controller": {layout.verdict(job), layout.index(batch)},
        "reader": set(),
    }
    wanted["operator"] = {
        layout.input_archive("a"),
        *listed,
        *wanted["host"],
        *wanted["controller"],
    }
    every = set().union(*wanted.values())
    for role, allowed in wanted.items():
        for name, value in key_for(role).items():
            monkeypatch.setenv(name, value)
        with closing(open_store(s3_fleet.store_url)) as store:
            for key in every:
                with suppress(UnreachableError):
                    store.replace(key, role.encode())
                with pytest.raises(UnreachableError, match="AccessDenied"):
                    store.delete(key)
        assert {key for key in every if s3_fleet.store.get(key) == role.encode()} == allowed
