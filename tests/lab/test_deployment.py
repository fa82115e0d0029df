"""The ways to run a lab: the demo, `local up`, compose, and a hardened Redis."""

import json
import re
import signal
import sys
from itertools import pairwise
from pathlib import Path

import psutil
import pytest
import redis

from tests.compose.engine import find_compose
from tests.harness.fleet import Fleet
from tests.harness.machine import (
    BIN,
    ROOT,
    alive,
    free_port,
    need,
    processes_naming,
    skip_or_fail,
    wait_for,
)
from tests.harness.servers import RedisServer, S3Server


def test_the_demo_runs_with_no_redis_installed_and_leaves_no_process(shell):
    done = shell.run("tracefleet", "demo", env={"PATH": str(BIN)})
    assert "in memory only" in done.stderr
    assert re.search(r"bandwidth.* -[\d.]+% +\S+% to \S+% +6\+6 paired", done.stdout)
    assert done.stdout.count("There is no profile") == 1
    assert "12 of 12 runs" in done.stdout
    assert "walk=columns" in Path(re.search("Report: (.*)", done.stdout)[1]).read_text()
    assert not processes_naming(shell.folder)
    verdicts = shell.json("tracefleet", "verdicts", "demo")
    assert {source for verdict in verdicts for source in verdict["sources"].values()} == {"procfs"}

    records = (json.loads(p.read_text()) for p in fetched(shell, "demo").glob("**/run.json"))
    windows = sorted(
        (r["lease"]["acquired_ns"], r["lease"]["released_ns"], r["host"]) for r in records
    )
    assert {host for _, _, host in windows} == {"local-1", "local-2"}
    assert all(one[1] < other[0] for one, other in pairwise(windows))


def test_the_demo_names_a_function_where_perf_is_allowed(shell):
    need("perf")
    found = shell.json("tracefleet", "demo")
    assert (found["finished"], found["good"]) == (True, 12)
    assert "strided" in found["comparison"]["functions"][0]["name"]


def test_a_wrong_dashboard_address_is_bad_usage_and_leaves_no_process(shell):
    assert "HOST:PORT" in shell.run("tracefleet", "local", "up", "--listen", "x", status=2).stderr
    assert not processes_naming(shell.folder)


def test_a_local_lab_starts_although_a_rival_takes_the_port_that_it_chose(shell):
    # The first server finds a listener on its port.
    script = f"""\
        #!{sys.executable}
        import os, re, runpy, socket, sys
        if not os.path.exists("rivalled"):
            os.mkdir("rivalled")
            port = int(re.search(r"port (\\d+)", open(sys.argv[1]).read())[1])
            rival = socket.create_server(("127.0.0.1", port))
        runpy.run_module("tracefleet.local.memory_redis", run_name="__main__")
    """
    shell.write("bin/redis-server", script).chmod(0o755)
    lab = shell.start("tracefleet", "local", "up", env={"PATH": f"{shell.folder}/bin:{BIN}"})
    wait_for(lambda: "Dashboard" in lab.log.read_text() + lab.out.read_text() or lab.poll())
    assert len(shell.json("tracefleet", "hosts")) == 2
    assert [*shell.folder.glob("**/rivalled")]


def fetched(shell, batch):
    shell.run("tracefleet", "fetch", batch, "fetched")
    return shell.folder / "fetched"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_demo_leaves_no_process(shell, number):
    demo = shell.start("tracefleet", "demo")
    wait_for(lambda: [*shell.folder.glob("**/workload.log")], "a run to start")
    family = psutil.Process(demo.pid).children(recursive=True)
    demo.send_signal(number)
    demo.wait(60)
    if number == signal.SIGKILL:
        wait_for(lambda: not any(alive(member.pid) for member in family))
    assert not any(alive(member.pid) for member in family)
    assert "Traceback" not in demo.log.read_text()


def test_compose_is_valid_and_publishes_on_loopback_only(shell):
    """What holds with no engine; `make compose-check` runs the containers."""
    compose = find_compose() or skip_or_fail("needs Docker Compose 2 or later")
    files = ("-f", ROOT / "docker-compose.yml", "-f", ROOT / "docker-compose.perf.yml")
    config = shell.run(*compose, *files, "config", "--format", "json")
    services = json.loads(config.stdout)["services"]
    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}
    # Engine 20.10 refuses it.
    assert not any("start_interval" in service["healthcheck"] for service in services.values())
    assert {name for name in services if "store" in services[name]["networks"]} == {
        "s3",
        "seaweedfs",
    }
    assert [*services["seaweedfs"]["networks"]] == ["store"]
    assert {"SYS_NICE", "SYS_ADMIN"} <= set(services["host-1"]["cap_add"])
    assert Path(services["controller"]["volumes"][0]["source"]).is_dir()


@pytest.mark.parametrize("role", ["controller", "parser"])
def test_a_unit_with_a_dynamic_user_keeps_its_scratch_on_disk(role):
    lines = (ROOT / f"deploy/systemd/tracefleet-{role}.service").read_text().splitlines()
    assert {"DynamicUser=yes", "PrivateTmp=yes"} <= set(lines)


def test_the_shipped_acl_user_cannot_read_the_servers_secrets():
    need("redis-server")
    user = (ROOT / "deploy/redis.acl").read_text().splitlines()[1]
    with (
        RedisServer(user, "masterauth replica-secret") as server,
        redis.Redis(
            "127.0.0.1", server.port, username="tracefleet", password="CHANGE-ME"
        ) as client,
    ):
        assert "replica-secret" not in str(client.info("everything"))
        for pattern in ("masterauth", "requirepass", "*"):
            with pytest.raises(redis.exceptions.NoPermissionError):
                client.config_get(pattern)


def test_a_lab_works_over_tls_as_the_shipped_acl_user(shell):
    need("redis-server"), need("openssl")
    key, certificate, port = shell.folder / "key.pem", shell.folder / "cert.pem", free_port()
    shell.run(
        *(
            "openssl",
            "req",
            "-x509",
            "-newkey",
            "rsa:2048",
            "-nodes",
            "-keyout",
            key,
            "-out",
            certificate,
        ),
        *("-subj", "/CN=lab", "-addext", "subjectAltName=IP:127.0.0.1"),
    )
    user = (ROOT / "deploy/redis.acl").read_text().splitlines()[1].replace("CHANGE-ME", "p@ss/word")
    tls = [
        f"tls-port {port}",
        f"tls-cert-file {certificate}",
        f"tls-key-file {key}",
        "tls-auth-clients no",
    ]
    url = f"rediss://tracefleet:p%40ss%2Fword@127.0.0.1:{port}/0"
    with RedisServer(user, *tls), Fleet(shell.folder, f"{url}?ssl_ca_certs={certificate}") as fleet:
        fleet.host(), fleet.parser()
        assert fleet.verdicts(fleet.ready().submit())[0].good
        checks = {check["name"]: check["status"] for check in fleet.json("tracefleet", "doctor")}
        assert (checks["redis version"], checks["redis fsync"]) == ("ok", "warn")
        assert "CERTIFICATE" in fleet.run("tracefleet", "hosts", "--redis", url, status=69).stderr


def test_doctor_passes_a_sound_lab_and_names_what_is_unsafe(s3_fleet, real_redis, real_s3):
    fleet = s3_fleet
    fleet.host(lease_ttl="1h"), fleet.parser()

    def checks(status):
        found = fleet.ready().json("tracefleet", "doctor", status=status)
        return {check["name"]: check["status"] for check in found if check["status"] != "ok"}

    assert checks(0) == {"run_as": "warn"}
    assert fleet.store.list("doctor/") == {}
    real_redis.command(
        "CONFIG", "SET", "appendfsync", "everysec", "maxmemory-policy", "allkeys-lru"
    )
    real_redis.command("HSET", "tf:host:h1", "skew", 9000, "advert", '{"separate_user": true}')
    assert checks(1) == {
        "redis fsync": "fail",
        "redis eviction": "fail",
        "version skew": "warn",
        "clock skew": "warn",
    }


def test_doctor_fails_a_store_that_takes_a_damaged_upload(shell, redis_server):
    with S3Server(real=False) as moto:
        urls = ("--redis", redis_server.url, "--store", moto.new_url())
        found = shell.json("tracefleet", "doctor", *urls, env=moto.env, status=1)
    assert {"name": "store digest check", "status": "fail"}.items() <= next(
        check for check in found if "digest" in check["name"]
    ).items()
