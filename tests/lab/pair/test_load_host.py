"""A load on another host, with real workers."""

import json
import shutil
import signal

import pytest

from tests.harness.fleet import Fleet
from tests.harness.machine import alive, free_port, need, wait_for
from tests.harness.releases import first_release
from tests.harness.servers import Proxy, RedisServer
from tests.harness.shell import engine_of
from tracefleet_shared.store import layout
from tracefleet_worker.parser.qualify import assess

SERVER = {
    "argv": ["sh", "-c", "echo ready; exec sleep 600"],
    "ready": {"marker": "ready"},
    "until": "load",
}
STAGE = {"name": "trace", "collector": "trace", "duration": "0.3s"}


def start_lab(fleet, server=None, client=None):
    knob = {"knob": {"kind": "file", "path": fleet.write("knob", "before\n")}}
    fleet.workers = {
        "server": fleet.host("server", address="127.0.0.2", controls=knob, **server or {}),
        "client": fleet.host("client", tags=["client"], **client or {}),
    }
    fleet.parser()
    return fleet.ready()


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with RedisServer() as redis, Fleet(tmp_path_factory.mktemp("lab"), redis.url) as fleet:
        yield start_lab(fleet)


def submit(fleet, script, tables=None, load=None, **keys):
    load = {"argv": ["sh", "-c", script], "hosts": {"tags": ["client"]}} | (load or {})
    usual = {"workload": SERVER, "load": load, "controls": {"knob": "set"}}
    return fleet.submit([], usual | (tables or {}), **keys)


def fetched(fleet, verdict):
    fleet.api.fetch(verdict.run, folder := fleet.folder / f"fetched-{verdict.job}")
    return folder / verdict.run, folder / verdict.load_run


def test_redis_benchmark_on_one_host_measures_a_server_on_another(lab):
    at = ["{{ workload.address }}", free_port()]
    server = [need("redis-server"), "--bind", at[0], "--port", at[1], "--protected-mode", "no"]
    client = [need("redis-benchmark"), "-h", at[0], "-p", at[1], "-t", "set", "-n", 500, "--csv"]
    tables = {
        "workload": SERVER | {"argv": server, "ready": {"marker": "Ready to accept"}},
        "outputs": [{"format": "redis-benchmark"}],
    }
    [verdict] = lab.verdicts(submit(lab, "", tables, {"argv": client}))
    assert (verdict.good, verdict.host, verdict.load_host) == (True, "server", "client")
    assert any(m.better == "higher" and m.value > 0 for m in verdict.metrics.values())
    assert {gate.name: gate.status for gate in verdict.gates}["load_in_step"] == "pass"

    ours, theirs = fetched(lab, verdict)
    record = json.loads((theirs / "run.json").read_text())
    assert (record["host"], record["controls"]) == ("client", [])
    assert "127.0.0.2" in record["load"]["argv"]
    assert record["lease"]["held_throughout"]
    assert lab.json("experiment", "show", ours)["metrics"].keys() == verdict.metrics.keys()
    assert verdict.run in lab.json("experiment", "show", theirs, status=1)["reason"]
    assert [(one.ok, one.accepted) for one in lab.api.audit(verdict.batch)] == [(True, True)] * 2
    assert "load_host" in lab.run("tracefleet", "verdicts", verdict.batch, "--format", "csv").stdout


def test_a_verdict_rests_on_both_runs(lab):
    batch = submit(lab, "echo rate 7", {"metrics": {"rate": {"pattern": r"rate (\d+)"}}}, repeats=2)
    verdict, other = lab.verdicts(batch)
    assert verdict.metrics["rate"].value == 7
    ours, theirs = fetched(lab, verdict)
    (theirs / "load.log").write_text("rate 9\n")
    assert "load.log" in assess(ours)[0].reason
    shutil.rmtree(theirs)
    assert "is not beside this one" in assess(ours)[0].reason
    shutil.copytree(fetched(lab, other)[1], theirs)
    assert assess(ours)[0].integrity == "invalid"

    lab.store.replace(layout.bundle(verdict.load_run), b"rot")
    lab.run("tracefleet", "reparse", batch, status=None)
    assert [v.integrity for v in lab.api.verdicts(batch)] == ["invalid", "valid"]


def test_each_host_prepares_and_the_loads_files_give_metrics(lab):
    tables = {
        "prepare": [{"argv": ["sh", "-c", 'echo "{\\"$TRACEFLEET_ROLE\\": 3}" > made']}],
        "metrics": {"n": {"json": "load", "file": "r.json"}},
        "workload": SERVER | {"until": "stages"},
        "stages": [STAGE],
    }
    script = "cp made {{ run.output }}/r.json; echo going; exec sleep 600"
    [verdict] = lab.verdicts(submit(lab, script, tables, {"ready": {"marker": "going"}}))
    assert (verdict.reason, verdict.metrics["n"].value) == (None, 3)


def test_warm_ups_take_both_hosts(lab):
    batch = submit(lab, "true", warmup=2, repeats=2)
    assert [verdict.good for verdict in lab.verdicts(batch)] == [True, True]
    wait_for(lambda: len(lab.api.audit(batch)) == 8, "the warm-ups of both hosts")


@pytest.mark.parametrize(
    ("script", "tables", "reason"),
    [
        ("echo refused; exit 3", {}, "on client, the load exited with status 3 (it said: refused)"),
        ("true", {"stages": [STAGE | {"duration": "1m"}]}, "load on client exited before the last"),
        ("sleep 600", {"workload": SERVER | {"argv": ["echo", "ready"]}}, "before the load ended"),
        ("true", {"workload": SERVER | {"argv": ["false"]}}, "the workload exited with status 1"),
        (
            "true",
            {"prepare": [{"argv": ["sh", "-c", "[ $TRACEFLEET_ROLE = workload ]"]}]},
            "on client, the prepare step 1 exited",
        ),
    ],
)
def test_a_failure_on_either_host_is_the_jobs_result(lab, script, tables, reason):
    [verdict] = lab.verdicts(submit(lab, script, tables))
    assert (verdict.capture, verdict.integrity, verdict.attempt) == ("failed", "valid", 1)
    assert reason in verdict.reason
    assert (lab.folder / "knob").read_text() == "before\n"


def test_a_job_says_why_it_has_no_second_host(lab):
    batch = submit(lab, "true", load={"hosts": {"tags": ["absent"]}})
    assert "for the load: client lacks tag:absent" in lab.api.status(batch).waiting[0]
    assert lab.verdicts(lab.submit(hosts={"names": ["server"]}))[0].good
    lab.api.cancel(batch)
    [verdict] = lab.verdicts(submit(lab, "", load={"argv": ["no-such-client"]}))
    assert "no host can run it; on client: 'no-such-client' is not a program" in verdict.reason


def test_a_run_by_hand_refuses_a_second_host_and_is_its_own_address_otherwise(shell):
    def run(load, **options):
        template = shell.write("t.toml", {"workload": SERVER, "load": load})
        return ("experiment", "run", template, "--host-config", shell.host_file("h", **options))

    load = {"argv": ["test", "{{ workload.address }}", "=", "127.0.0.1"]}
    assert shell.json(*run(load))["capture"] == "succeeded"
    assert "tracefleet submit" in shell.run(*run(load | {"hosts": {}}), status=2).stderr
    assert "address" in shell.run(*run(load, address="--help"), status=2).stderr


def hold(fleet, **keys):
    """Submit a job whose first attempt never ends. Return it and both programs' pids."""
    once = f"mkdir {fleet.folder}/once || exit 0; echo $$ > {fleet.folder}/load; exec sleep 600"
    server = f"echo $$ > {fleet.folder}/workload; echo ready; exec sleep 600"
    batch = submit(fleet, once, {"workload": SERVER | {"argv": ["sh", "-c", server]}}, **keys)
    wait_for(lambda: (path := fleet.folder / "load").exists() and path.read_text())
    return batch, [int((fleet.folder / name).read_text()) for name in ("workload", "load")]


def assert_stopped(fleet, pids):
    wait_for(lambda: not any(map(alive, pids)), "both programs to end")
    wait_for(lambda: (fleet.folder / "knob").read_text() == "before\n", "the control")


@pytest.mark.parametrize("victim", ["server", "client"])
@pytest.mark.parametrize("fault", ["killed", "cut off"])
def test_a_lost_host_stops_the_other_and_the_job_is_retried_as_one(
    fleet, redis_server, victim, fault
):
    line = Proxy(redis_server.port)
    url = redis_server.url.replace(f":{redis_server.port}/", f":{line.port}/")
    start_lab(fleet, **{victim: {"env": {"TRACEFLEET_REDIS_URL": url}, "lease_ttl": 3}})
    batch, pids = hold(fleet)
    line.cut()
    if fault == "killed":
        engine_of(fleet.workers[victim]).send_signal(signal.SIGKILL)
        line.mend()
    else:
        # No controller runs, and the other host's next heartbeat is 20 s away.
        wait_for(lambda: fleet.state_of(victim) == "silent")
        fleet.controller()
        assert_stopped(fleet, pids)
        line.mend()
    [verdict] = fleet.verdicts(batch)
    assert (verdict.good, len(verdict.earlier_attempts)) == (True, 1)
    assert_stopped(fleet, pids)
    wait_for(lambda: len(fleet.api.audit(batch)) == 4, "the runs of both attempts")
    line.close()


def test_hosts_that_share_a_window_run_one_job_and_a_cancel_stops_both(fleet):
    shared = {"lease_lock": fleet.folder / "lease.lock"}
    batch, pids = hold(start_lab(fleet, shared, shared), repeats=2)
    assert fleet.api.status(f"{batch}.1").job.load_host == "client"
    fleet.api.cancel(f"{batch}.1")
    cancelled, second = fleet.verdicts(batch)
    assert (cancelled.state, cancelled.load_host, second.good) == ("cancelled", "client", True)
    assert "load_on_same_machine" in {warning.code for warning in second.warnings}
    assert_stopped(fleet, pids)


def test_a_released_host_takes_no_part_and_goes_on_with_other_jobs(fleet):
    first = first_release(fleet.folder / "first")
    fleet.host("old", program=first.command("tracefleet-worker"), tags=["client"])
    fleet.host("server"), fleet.parser()
    batch = submit(fleet.ready(), "true", {"controls": {}})
    assert "old lacks feature:load-host" in fleet.api.status(batch).waiting[0]
    assert fleet.verdicts(fleet.submit(hosts={"names": ["old"]}))[0].good
    fleet.host("client", tags=["client"])
    assert fleet.json(*first.command("tracefleet"), "wait", batch)["good"] == 1
    assert fleet.api.verdicts(batch)[0].load_host == "client"
