"""The shipped bucket policies, enforced by a real server."""

import json
from contextlib import closing, suppress
from http.client import HTTPConnection

import pytest

from tests.harness.machine import ROOT, wait_for
from tests.harness.servers import S3Server
from tracefleet_shared.errors import UnreachableError
from tracefleet_shared.store import layout, open_store

ROLES = sorted(path.stem for path in (ROOT / "deploy/policies").glob("*.json"))


def policy(role, store_url):
    bucket, prefix = store_url.removeprefix("s3://").split("/")
    text = (ROOT / f"deploy/policies/{role}.json").read_text()
    return text.replace("BUCKET", bucket).replace("PREFIX", prefix)


@pytest.fixture
def key_for(s3_fleet, real_s3):
    return lambda role: real_s3.key_with(policy(role, s3_fleet.store_url))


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

    other = fleet.json("tracefleet", "submit", file, "--repeats", "1")["batch"]
    fleet.run("tracefleet", "wait", other)
    assert "AccessDenied" in fleet.run("tracefleet", "delete", other, "--yes", status=69).stderr
    fleet.run("tracefleet", "delete", other, "--yes", env=key_for("deleter"))
    assert not [key for key in fleet.store.list("") if other in key]

    redis_server.kill()
    fleet.env |= key_for("reader")
    assert len(fleet.json("tracefleet", "verdicts", batch)) == 5
    for command in (("audit",), ("fetch", batch, "out"), ("report", batch, "-o", "report.html")):
        fleet.run("tracefleet", *command)


def test_only_the_controller_can_create_the_bucket():
    """On moto, since SeaweedFS up to 4.44 lets nothing but `s3:*` create one."""
    with S3Server(real=False) as moto, pytest.MonkeyPatch.context() as patch:
        keys = {role: moto.key_with(policy(role, "s3://new/lab")) for role in ROLES}
        # From here on moto enforces policies.
        with closing(HTTPConnection("127.0.0.1", moto.port)) as line:
            line.request("POST", "/moto-api/reset-auth", b"0")
            assert line.getresponse().status == 200
        made = set()
        for role in ROLES:
            for name, value in (moto.env | keys[role]).items():
                patch.setenv(name, value)
            with closing(open_store("s3://new/lab")) as store, suppress(UnreachableError):
                store.make()
                made.add(role)
    assert made == {"controller"}


@pytest.mark.parametrize("role", ROLES)
def test_a_role_may_use_the_buckets_kms_key_as_it_reads_and_writes(role):
    """No server here enforces these; the S3 API's reference names them."""
    statements = json.loads(policy(role, "s3://bucket/lab"))["Statement"]
    actions = {action for statement in statements for action in statement["Action"]}
    assert "kms:Decrypt" in actions
    assert ("kms:GenerateDataKey" in actions) == ("s3:PutObject" in actions)


def test_each_role_can_write_what_it_must_and_no_more(s3_fleet, key_for, monkeypatch):
    run = "0123456789ab.1.00000000"
    job, batch = run.rpartition(".")[0], run[:12]
    judged = {layout.report(run), layout.log(run), layout.earlier_verdict(job, b"")}
    listed = {layout.manifest(batch), layout.job_list(batch, 1), layout.named("x") + batch}
    wanted = {
        "host": {layout.bundle(run), layout.commit(run)},
        "parser": {layout.verdict(job), *judged},
        "controller": {layout.verdict(job), layout.index(batch), *listed},
        "reader": set(),
        "deleter": {layout.deleted(batch)},
    }
    wanted["operator"] = {
        layout.input_archive("a"),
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
                if role != "deleter":
                    with pytest.raises(UnreachableError, match="AccessDenied"):
                        store.delete(key)
        assert {key for key in every if s3_fleet.store.get(key) == role.encode()} == allowed
