"""Every way to name a Redis reaches it, from the ledger and from Celery, and shows no password."""

import subprocess
from contextlib import closing
from urllib.parse import quote

import pytest
import redis

from tests.harness.fleet import Fleet
from tests.harness.machine import free_port, need, skip_or_fail, wait_for
from tests.harness.servers import RedisServer
from tracefleet_shared.errors import InputError
from tracefleet_shared.queue.connection import Connection
from tracefleet_shared.settings import Settings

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
    monkeypatch.setenv("TRACEFLEET_REDIS_PASSWORD", "a/b")
    assert Settings.find(redis_url=url).need_redis() == used


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """One Redis on TCP, TLS and a socket; `fields` fill the addresses below."""
    folder, tls = tmp_path_factory.mktemp("tls"), free_port()
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=lab -keyout key -out ca -addext"
    argv = [need("openssl"), *request.split(), "subjectAltName=IP:127.0.0.1"]
    subprocess.run(argv, cwd=folder, check=True, capture_output=True)
    lines = [f"tls-port {tls}", f"tls-cert-file {folder}/ca", f"tls-key-file {folder}/key"]
    with RedisServer(*lines, "tls-auth-clients no", 'unixsocket "r; 1.sock"') as made:
        if not made.real:
            skip_or_fail("needs redis-server or valkey-server on PATH")
        made.command("ACL", "SETUSER", "default", f">{PASSWORD}", ">s3cr;et")
        made.command("ACL", "SETUSER", "a;da", "on", "~tf:*", "+@all", ">s3cr-ada", b">s3cr\xff")
        made.fields = {
            "tcp": f"127.0.0.1:{made.port}",
            "tls": f"127.0.0.1:{tls}",
            "socket": f"{made.folder}/r;%201.sock",
            "ca": folder / "ca",
            "password": quote(PASSWORD, safe=""),
        }
        yield made


@pytest.mark.parametrize(
    ("form", "variable"),
    [
        ("redis://:s3cr;et@{tcp}/3", ""),
        ("redis://{tcp}/0?db=3&password={password}", ""),
        ("redis://{tcp}?db=3&username=a;da&password=s3cr-ada&protocol=3", ""),
        ("rediss://{tls}?username=a;da&password=s3cr-ada&db=3&ssl_ca_certs={ca}", ""),
        ("rediss://:s3cr;et@{tls}/3?ssl_cert_reqs=none&ssl_min_version=771", ""),
        ("unix://:{password}@{socket}?db=3", ""),
        ("unix://{socket}?db=3&username=a;da&password=s3cr-ada", ""),
        ("unix://a;da@{socket}?db=3", "s3cr\udcff"),
    ],
)
def test_a_job_runs_with_each_form_of_address(form, variable, server, tmp_path, monkeypatch):
    server.command("FLUSHALL")
    env = {"TRACEFLEET_REDIS_PASSWORD": variable}
    # Another project's, which Celery would prefer to what it is told.
    for name in ("CELERY_BROKER_URL", "CELERY_BROKER_READ_URL", "CELERY_BROKER_WRITE_URL"):
        env[name] = "memory://"
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    with Fleet(tmp_path, form.format(**server.fields), env=env) as fleet:
        # With these, and no controller, only a message starts the job and its parse.
        fleet.host(lease_ttl="1h"), fleet.parser()
        fleet.ready()

        def listening():
            with closing(redis.Redis.from_url(server.url)) as client:
                return [c["db"] for c in client.client_list() if c["cmd"] == "brpop"]

        wait_for(lambda: listening() == ["3", "3"], "both workers to wait for a message", 30)
        assert fleet.verdicts(fleet.submit(), 30)[0].good
        assert server.command("INFO", "keyspace").keys() == {"db3"}
        assert "s3cr" not in printed(fleet)
        assert "Traceback" not in printed(fleet)


@pytest.mark.parametrize(
    "url",
    [
        "redis://:s3cr/et@127.0.0.1:1/0",
        "redis://:54321/s3cr@127.0.0.1:1/0",
        "redis://:54321#s3cr@127.0.0.1:1/0",
        "redis://:54321?s3cr@127.0.0.1:1/0",
        "redis://:[s3cr@127.0.0.1:1/0",
        "redis://:s3crpassword=x/y@127.0.0.1:1/0",
        "redis://127.0.0.1:1/0?password=a&s3cr",
        "redis://127.0.0.1:1/0?password=a&s3cr=b",
        "redis://127.0.0.1:1/0?password=a#s3cr",
        "redis://:s3cr@127.0.0.1:1/zero",
        "redis://:s3cr@127.0.0.1:1/0?virtual_host=1",
        "redis+socket://:s3cr@/r.sock",
        "127.0.0.1:1,password=s3cr",
        "unix://:s3cr@",
    ],
)
def test_an_address_that_would_be_misread_is_refused_without_its_password(url):
    with pytest.raises(InputError, match="is not a Redis address") as caught:
        Connection(url)
    assert "s3cr" not in str(caught.value)
    assert "54321" not in str(caught.value)


def test_the_password_variable_leaves_a_local_lab_alone(shell):
    shell.env["TRACEFLEET_REDIS_PASSWORD"] = PASSWORD
    try:
        assert "warning" not in shell.run("tracefleet", "local", "up", "-d", "--hosts=1").stderr
        assert [host["name"] for host in shell.json("tracefleet", "hosts")] == ["local-1"]
    finally:
        shell.run("tracefleet", "local", "down")
