"""The real containers, through work and faults. Not named test_*, so `make test` leaves it out."""

import json
import urllib.request
from contextlib import closing

import pytest

from tests.compose.engine import run
from tests.harness.machine import ROOT, wait_for
from tracefleet_shared.store import layout, open_store

pytestmark = pytest.mark.timeout(300, func_only=True)

# Prints which of the HOST:PORT arguments take a connection.
PROBE = """
import socket, sys
from concurrent.futures import ThreadPoolExecutor
def is_open(target):
    host, port = target.split(":")
    with socket.socket() as probe:
        probe.settimeout(2)
        return probe.connect_ex((host, int(port))) == 0
targets = sys.argv[1:]
print("open:", *(t for t, o in zip(targets, ThreadPoolExecutor(64).map(is_open, targets)) if o))
"""


def sources(verdicts):
    return {source for verdict in verdicts for source in verdict["sources"].values()}


def wait_for_a_bundle(lab, batch):
    wait_for(lambda: lab.api.status(batch).counts.get("parsing"), "a bundle to wait for a parser")


def addresses(lab, service):
    networks = lab.containers(service)[0]["NetworkSettings"]["Networks"]
    return {name.rpartition("_")[2]: found["IPAddress"] for name, found in networks.items()}


def assert_nothing_lost(lab, batch, host):
    """Every job has a good verdict, and the run that the fault ended is in the bucket too."""
    verdicts = lab.good_verdicts(batch)
    assert len(verdicts) == 4
    [ended] = [attempt for verdict in verdicts for attempt in verdict.earlier_attempts]
    assert ended.host == host

    with closing(open_store(lab.env["TRACEFLEET_STORE_URL"])) as store:
        wait_for(lambda: store.exists(layout.commit(ended.run)), "the ended run to be shipped")
    [again] = lab.good_verdicts(lab.submit("again", ["true"], hosts={"names": [host]}))
    assert again.host == host


def test_stream_from_inside_gives_verdicts_outside(lab):
    submit = ("tracefleet", "submit", "/examples/quick.toml", "--wait", "--json")
    verdicts = lab.pulled(json.loads(lab.inside("controller", *submit))["batch"])
    assert [verdict["metrics"]["bandwidth"]["value"] > 0 for verdict in verdicts] == [True] * 6
    assert sources(verdicts) == {"procfs"}
    assert all(verdict["environment"]["binary"] for verdict in verdicts)
    checks = lab.json("tracefleet", "doctor")
    assert [check for check in checks if check["status"] != "ok"] == []


def test_pto_kernels_are_compiled_and_judged(lab):
    kernels = [ROOT / "examples/pto" / name for name in ("vector_add.cpp", "faults/wrong_pipe.pto")]
    batch = {"template": "pto-sync", "params": {"arch": "a2a3"}, "matrix": {"kernel": kernels}}
    verdicts = lab.pulled(lab.api.submit(lab.write("pto.toml", batch)).batch, status=1)
    assert {v["params"]["kernel"].rpartition(".")[2]: v["result"] for v in verdicts} == {
        "cpp": "clean",
        "pto": "faulty",
    }


def test_a_client_in_one_container_measures_a_server_in_the_other(lab):
    at = "{{ workload.address }}"
    redis = {
        "workload": {
            "argv": ["redis-server", "--bind", at, "--protected-mode", "no"],
            "ready": {"marker": "Ready to accept"},
            "until": "load",
        },
        "load": {"argv": ["redis-benchmark", "-h", at, "-t", "set", "-n", "2000"], "hosts": {}},
        "outputs": [{"format": "redis-benchmark"}],
    }
    batches = (
        lab.api.submit(ROOT / "examples/iperf3.toml", {"seconds": 1}, repeats=1),
        lab.api.submit({"template": redis}),
    )
    for submitted in batches:
        [verdict] = lab.good_verdicts(submitted.batch)
        assert {verdict.host, verdict.load_host} == {"host-1", "host-2"}
        rates = {n: m.value for n, m in verdict.metrics.items() if m.better == "higher"}
        assert min(rates.values()) > 0
        print(rates)


def test_what_a_command_writes_belongs_to_the_folders_owner(lab):
    lab.inside("controller", "tracefleet", "init", "mine")
    assert {path.stat().st_uid for path in lab.work.rglob("*")} == {lab.work.stat().st_uid}


def test_a_job_is_bound_to_its_numa_node_and_has_no_rights(lab):
    script = "head -1 /proc/self/numa_maps; grep CapEff /proc/self/status; id -un; env"
    [verdict] = lab.good_verdicts(lab.submit("numa", ["sh", "-c", script], {"numa_nodes": "0"}))
    output = lab.output_of(verdict)
    assert {"bind:0", "0" * 16, "bench"} <= set(output.split())
    assert "PASSWORD" not in output


def test_a_job_reaches_nothing_of_seaweedfs_but_s3(lab):
    tables = lab.inside("seaweedfs", "cat", "/proc/net/tcp", "/proc/net/tcp6").splitlines()
    listening = (row.split()[1] for row in tables if row.split()[3] == "0A")
    ports = {int(local.partition(":")[2], 16) for local in listening}
    store, gateway = addresses(lab, "seaweedfs"), addresses(lab, "s3")
    targets = [f"{ip}:{port}" for ip in (*store.values(), *gateway.values()) for port in ports]
    # The gateway does reach gRPC, so the probe can see an open port.
    assert f"{store['store']}:18333" in lab.inside("s3", "python", "-c", PROBE, *targets).split()

    argv = ["{{ run.python }}", "-c", PROBE, *targets]
    verdicts = lab.good_verdicts(lab.submit("probe", argv, hosts={"each": True}))
    assert len(verdicts) == 2
    for verdict in verdicts:
        reached = lab.output_of(verdict).rpartition("open:")[2].split()
        assert reached == [f"{gateway['default']}:8333"]


def test_health_checks_rest_once_they_have_passed(lab):
    for container in lab.containers():
        exits = [check["ExitCode"] for check in container["State"]["Health"]["Log"]]
        assert exits[-1] == 0
        assert exits.count(0) == 1, container["Name"]


def test_the_image_holds_none_of_this_machines_package_settings(lab, images):
    def settings_in(image):
        files = ("/etc/pip.conf", "/etc/apt/apt.conf.d/90machine", "/etc/apt/sources.list")
        script = 'for file; do [ ! -s "$file" ] || echo "$file"; done'
        return run("docker", "run", "--rm", image, "sh", "-c", script, "sh", *files).split()

    assert settings_in(images.chosen["fetch"])
    assert not settings_in(lab.image)
    assert "proxy=" not in run("docker", "history", "--no-trunc", lab.image).lower()


def test_a_killed_host_loses_nothing(lab):
    batch = lab.hold_a_run_on("host-1", other="host-2")
    lab.compose("kill", "host-1")
    assert {verdict.host for verdict in lab.good_verdicts(batch)} == {"host-2"}
    lab.up("--no-deps", "host-1")
    assert_nothing_lost(lab, batch, "host-1")


def test_a_host_that_is_killed_and_made_again_at_once_loses_nothing(lab):
    batch = lab.hold_a_run_on("host-1", other="host-2")
    lab.compose("kill", "host-1")
    lab.up("--force-recreate", "--no-deps", "host-1")
    assert_nothing_lost(lab, batch, "host-1")


def test_a_host_that_is_cut_off_loses_nothing(lab):
    line = (f"{lab.project}_default", lab.containers("host-2")[0]["Id"])
    batch = lab.hold_a_run_on("host-2", other="host-1")
    run("docker", "network", "disconnect", *line)
    try:
        # The hosts share one window, so these can run only once host-2 has stopped its own run.
        assert {verdict.host for verdict in lab.good_verdicts(batch)} == {"host-1"}
    finally:
        run("docker", "network", "connect", *line)
    assert_nothing_lost(lab, batch, "host-2")


def test_parsers_scale_in_mid_batch(lab):
    def parsers():
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://127.0.0.1:{lab.dashboard}/metrics") as answer:
            return float(answer.read().decode().partition("\ntracefleet_parsers ")[2].split()[0])

    lab.compose("stop", "parser")
    batch = lab.submit("scaled", ["true"], repeats=12)
    wait_for_a_bundle(lab, batch)
    lab.up("--no-deps", "--scale", "parser=3", "parser")
    wait_for(lambda: parsers() == 3, "three parsers")
    lab.up("--no-deps", "--scale", "parser=1", "parser")
    assert len(lab.good_verdicts(batch)) == 12
    wait_for(lambda: parsers() == 1, "one parser")


def test_down_and_up_lose_nothing_and_the_override_gives_perf(lab):
    earlier = lab.good_verdicts(lab.submit("earlier", ["true"], repeats=2))
    lab.compose("stop", "parser")
    batch = lab.submit("across", ["sleep", "1"], repeats=6)
    wait_for_a_bundle(lab, batch)
    running = {c["Name"]: c["Id"] for c in lab.containers() if c["State"]["Running"]}
    waits = {name: lab.start("docker", "wait", id) for name, id in running.items()}
    lab.compose("down")
    exits = {name: wait.wait(60) or int(wait.out.read_text()) for name, wait in waits.items()}
    # 137 is a container that did not stop in time; socat ends with SIGTERM's own number.
    assert set(exits.values()) <= {0, 143}, exits

    lab.up(perf=True)
    assert [verdict.attempt for verdict in lab.good_verdicts(batch)] == [1] * 6
    assert lab.good_verdicts(earlier[0].batch) == earlier
    lab.run("tracefleet", "audit")

    stream = {"template": "stream-copy-trace", "params": {"array_size": 2_000_000}}
    assert sources(lab.pulled(lab.api.submit(lab.write("perf.toml", stream)).batch)) == {"perf"}
