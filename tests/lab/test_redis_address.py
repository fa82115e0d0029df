"""Every way to name a Redis reaches it, from the ledger and from Celery, and shows no password."""

import os

import pytest

from tests.harness.fleet import Fleet
from tracefleet_shared.settings import Settings

pytestmark = pytest.mark.usefixtures("real_redis")

PASSWORD = "s3cr;et/p@ss:w#rd?&=%41+ \"'$é"


def printed(fleet):
    return "".join(p.log.read_text() + p.out.read_text() for p in fleet.started)


def test_the_password_variable_is_taken_verbatim_and_shown_nowhere(
    tmp_path, real_redis, monkeypatch
):
    real_redis.command("ACL", "SETUSER", "default", f">{PASSWORD}")
    monkeypatch.setenv("TRACEFLEET_REDIS_PASSWORD", PASSWORD)
    url = f"redis://127.0.0.1:{real_redis.port}/0"
    with Fleet(tmp_path, url, env={"TRACEFLEET_REDIS_PASSWORD": PASSWORD}) as fleet:
        fleet.host(), fleet.parser(), fleet.controller()
        batch = fleet.ready().submit(["env"])
        assert fleet.verdicts(batch)[0].good
        log = fleet.run("tracefleet", "logs", f"{batch}.1").stdout
        assert "TRACEFLEET_RUN" in log
        wrong = {"TRACEFLEET_REDIS_PASSWORD": PASSWORD + "x"}
        refusal = fleet.run("tracefleet", "hosts", env=wrong, status=69).stderr
        assert f"Redis at {url} refused us" in refusal
        assert "s3cr" not in log + refusal + printed(fleet)


@pytest.mark.parametrize(
    ("url", "used"),
    [
        ("redis://h/0", "redis://:a%2Fb@h/0"),
        ("rediss://ada@h:1?db=2", "rediss://ada:a%2Fb@h:1?db=2"),
        ("redis://ada:@h", "redis://ada:a%2Fb@h"),
        ("unix:///run/r.sock", "unix://:a%2Fb@/run/r.sock"),
        ("redis://:own@h/0", "redis://:own@h/0"),
        ("redis://h?db=1&password=own", "redis://h?db=1&password=own"),
    ],
)
def test_a_password_in_the_address_outranks_the_variable(url, used, monkeypatch):
    monkeypatch.setitem(os.environ, "TRACEFLEET_REDIS_PASSWORD", "a/b")
    assert Settings.find(redis_url=url).need_redis() == used
