"""One fault at a time; tests/harness/chaos.py mixes them."""

import json
import signal
import sys
from contextlib import closing

import psutil
import pytest

from tests.harness.machine import alive, free_port, wait_for
from tests.harness.servers import Proxy
from tests.harness.shell import engine_of
from tests.lab.test_steering import holding, waiting, workload_on
from tracefleet.service.reconciler import Contact
from tracefleet_shared.evidence.seal import seal
from tracefleet_shared.spec.host import load_host
from tracefleet_shared.store import runs
from tracefleet_worker.host.engine.system.state import State


def local_runs(fleet, host="h1"):
    return [path.parent for path in fleet.folder.glob(f"state-{host}/runs/*/*/*/SHA256SUMS")]


def test_a_silent_hosts_job_goes_to_another_and_both_runs_reach_the_store(fleet, redis_server):
    with closing(Proxy(redis_server.port)) as line:
        url = redis_server.url.replace(f":{redis_server.port}/", f":{line.port}/")
        fleet.host("h1", env={"TRACEFLEET_REDIS_URL": url}, lease_ttl="3s")
        fleet.parser(), fleet.controller()
        batch = fleet.ready().submit(holding(fleet))
        first = workload_on(fleet, "h1")
        line.stall()
        fleet.host("h2")
        workload_on(fleet, "h2")
        wait_for(lambda: not alive(first), "the cut-off host to stop its own run")
        assert fleet.state_of("h1") == "silent"
        (fleet.folder / "go").touch()
        [verdict] = fleet.verdicts(batch)
        assert (verdict.good, verdict.host, verdict.attempt) == (True, "h2", 2)
        line.mend()
        both = {verdict.run, verdict.earlier_attempts[0].run}
        wait_for(lambda: set(runs.committed(fleet.store, "bundles/")) == both, "the lost run")
        assert fleet.api.verdicts(batch) == [verdict]


def test_silence_proves_nothing_until_redis_has_been_back_for_a_while():
    contact = Contact()

    def confirmed(server, now):
        contact.confirm(server, now)
        return contact.seconds(now)

    assert [confirmed("a", now) for now in (100, 100.5, 101)] == [0, 0.5, 1]
    assert contact.seconds(109) == 0
    assert confirmed("restarted", 101.5) == 0
    assert confirmed("restarted", 110) == 0
    contact.lost()
    assert confirmed("restarted", 110.5) == 0


def test_the_guardian_kills_an_engine_that_hangs_as_its_lease_runs_out(fleet):
    worker = fleet.host(lease_ttl="3s")
    fleet.parser()
    batch = fleet.submit(holding(fleet))
    pid = workload_on(fleet, "h1")
    engine_of(worker).suspend()
    wait_for(lambda: not alive(pid))
    (fleet.folder / "go").touch()
    [verdict] = fleet.verdicts(batch)
    assert (verdict.good, verdict.attempt) == (True, 2)
    assert "hung" in verdict.earlier_attempts[0].reason


def test_a_run_whose_journal_a_power_cut_took_is_still_sealed_and_shipped(fleet):
    worker = fleet.host()
    fleet.parser()
    batch = fleet.submit(holding(fleet))
    workload = psutil.Process(workload_on(fleet, "h1"))
    engine = engine_of(worker)
    engine.suspend(), worker.kill(), engine.kill(), workload.kill(), worker.wait()
    State(load_host(fleet.folder / "host-h1.toml")).journal.unlink()
    (fleet.folder / "go").touch()
    fleet.host()
    [verdict] = fleet.verdicts(batch)
    assert (verdict.good, verdict.attempt) == (True, 2)
    both = {verdict.run, verdict.earlier_attempts[0].run}
    wait_for(lambda: set(runs.committed(fleet.store, "bundles/")) == both, "the first run")


def test_a_cancel_between_a_claim_and_its_run_is_heard(fleet):
    # A worker that claims, and goes on only once its heartbeat has used up the cancel's signal.
    script = f"""
        import pathlib, time
        from tracefleet_worker.cli.worker import main
        from tracefleet_worker.host.agent.heartbeat import Heartbeat

        def late(self, attempt, attending=Heartbeat.attending):
            beats, self._on_beat = [], lambda beat: beats.append(beat)
            pathlib.Path("{fleet.folder}/claimed").touch()
            while not (self._cancel_heard and beats):
                time.sleep(0.01)
            return attending(self, attempt)

        Heartbeat.attending = late
        main()
    """
    fleet.host(program=[sys.executable, fleet.write("late.py", script)], lease_ttl="1h")
    fleet.parser()
    batch = fleet.submit(holding(fleet))
    wait_for((fleet.folder / "claimed").exists)
    fleet.api.cancel(batch)
    assert fleet.verdicts(batch, 60)[0].state == "cancelled"


def test_a_redis_outage_uses_no_attempt(fleet, real_redis):
    fleet.host(lease_ttl="3s"), fleet.parser()
    batch = fleet.ready().submit(holding(fleet), max_attempts=1)
    pid = workload_on(fleet, "h1")
    real_redis.kill()
    wait_for(lambda: not alive(pid))
    (fleet.folder / "go").touch()
    real_redis.start()
    [verdict] = fleet.verdicts(batch)
    assert (verdict.good, verdict.attempt) == (True, 1)


def test_a_job_that_keeps_killing_its_worker_is_abandoned_with_the_reason(fleet):
    fleet.host(), fleet.parser()
    [verdict] = fleet.verdicts(
        fleet.submit(["sh", "-c", "kill -9 $PPID; sleep 600"], max_attempts=2)
    )
    assert (verdict.state, len(verdict.earlier_attempts)) == ("abandoned", 2)
    assert "the engine was killed by SIGKILL" in verdict.reason
    assert fleet.verdicts(fleet.submit())[0].good


def test_sigterm_lets_the_run_finish_and_a_second_one_gives_the_job_back(fleet):
    fleet.parser()
    batch = fleet.submit(holding(fleet), repeats=2, max_attempts=1)
    worker = fleet.host()
    pid = workload_on(fleet, "h1")
    wait_for(lambda: worker.terminate() or worker.poll() is not None)
    assert (worker.returncode, alive(pid), fleet.state_of("h1")) == (0, False, "stopped")
    assert fleet.api.status(batch).counts["queued"] == 2

    (fleet.folder / "pid.h1").unlink()
    worker = fleet.host()
    workload_on(fleet, "h1")
    worker.terminate()
    (fleet.folder / "go").touch()
    assert worker.wait(60) == 0
    wait_for(lambda: fleet.api.status(batch).good == 1)
    assert fleet.api.status(batch).counts["queued"] == 1


@pytest.mark.parametrize(
    ("role", "options"), [("host", ()), ("parser", ()), ("parser", ("-c", "2")), ("controller", ())]
)
def test_an_idle_service_stops_on_sigterm_and_logs_json(fleet, role, options):
    process = getattr(fleet, role)(*options)
    fleet.ready()
    wait_for(lambda: not options or len(psutil.Process(process.pid).children()) >= 2)
    process.terminate()
    assert process.wait(60) == 0
    assert {json.loads(line)["role"] for line in process.log.read_text().splitlines()} == {role}


def test_sealed_runs_wait_on_disk_while_the_store_is_down_and_are_pruned_after(s3_fleet, s3):
    fleet = s3_fleet
    with closing(Proxy(s3.port)) as line:
        env = {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{line.port}"}
        worker = fleet.host(env=env, retention="1s")
        fleet.parser()
        fleet.ready()
        line.cut()
        batch = fleet.submit(["sh", "-c", 'echo ran >> "$0"', fleet.folder / "count"], repeats=4)
        wait_for(lambda: fleet.api.status(batch).counts["uploading"] == 4)
        worker.kill()
        fleet.host(env=env, retention="1s")
        fleet.ready()
        assert len(local_runs(fleet)) == 4
        line.mend()
        assert all(verdict.good for verdict in fleet.verdicts(batch))
        assert (fleet.folder / "count").read_text() == "ran\n" * 4
        wait_for(lambda: not local_runs(fleet), "the retention time")


def test_a_run_that_was_edited_and_sealed_again_on_its_way_is_invalid(fleet, tmp_path):
    fleet.host()
    batch = fleet.submit(["echo", "honest"], repeats=2)
    wait_for(lambda: fleet.api.status(batch).counts["parsing"] == 2)
    edited, removed = runs.committed(fleet.store, "bundles/")
    runs.download(fleet.store, edited, copy := tmp_path / "copy")
    (copy / "workload.log").write_text("forged\n")
    for key in fleet.store.list("bundles/"):
        fleet.store.delete(key)
    runs.upload(fleet.store, copy, edited, "h1", seal(copy))
    fleet.parser()
    assert {v.run: v.integrity for v in fleet.verdicts(batch)} == {
        edited: "invalid",
        removed: "invalid",
    }


def test_a_bundle_past_the_parsers_limit_does_not_block_the_queue(fleet):
    fleet.host()
    hasty = fleet.parser("--cpu-limit", "1ms")
    batch = fleet.ready().submit(
        ["sh", "-c", 'head -c 60000000 /dev/zero > "$0/big"', "{{ run.output }}"]
    )
    assert "--cpu-limit" in fleet.verdicts(batch)[0].reason
    hasty.terminate(), hasty.wait()
    fleet.parser()
    assert fleet.ready().api.reparse(batch) == 1
    assert fleet.api.verdicts(batch)[0].good


def test_a_store_that_hangs_holds_up_neither_jobs_nor_a_cancel(s3_fleet, s3):
    fleet = s3_fleet
    with closing(Proxy(s3.port)) as line:
        env = {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{line.port}"}
        fleet.host(env=env)
        fleet.ready()
        line.stall()
        batch = fleet.submit(repeats=5)
        wait_for(lambda: fleet.api.status(batch).counts["uploading"] == 5)
        line.cut()
        fleet.submit(name="stuck", hosts={"names": ["gone"]})
        assert fleet.json("tracefleet", "cancel", "stuck", env=env)["counts"]["cancelled"] == 1


def test_a_busy_tool_uses_no_attempt_and_holds_up_no_other_batch(fleet):
    script = f'[ -e {fleet.folder}/free ] || exit 75; echo > "$0/data"'
    tool = {"argv": ["sh", "-c", script, "{{ stage.output }}"], "busy_exit": 75}
    fleet.host(tools={"t": tool}), fleet.parser()
    workload = {"argv": holding(fleet), "ready": {"marker": "begun"}, "until": "stages"}
    stages = [{"name": "trace", "collector": "command", "tool": "t", "duration": 0.1}]
    batch = fleet.submit(template={"workload": workload, "stages": stages}, max_attempts=1)
    wait_for(lambda: "the hardware is busy" in waiting(fleet, batch))
    assert fleet.verdicts(fleet.submit(name="other"))[0].good
    (fleet.folder / "free").touch()
    assert fleet.verdicts(batch)[0].good


def test_a_nearly_full_disk_stops_claims(fleet):
    fleet.host(min_free_disk="900000TB")
    batch = fleet.submit()
    wait_for(lambda: "min_free_disk" in waiting(fleet, batch))
    assert (fleet.state_of("h1"), fleet.api.status(batch).counts["queued"]) == ("blocked", 1)


def test_failed_preflights_drain_a_broken_host_and_it_eats_no_job(fleet):
    knob = {"kind": "file", "path": fleet.folder / "knob"}
    fleet.host("broken", controls={"knob": knob | {"path": fleet.folder / "gone"}}), fleet.parser()
    batch = fleet.submit(template={"controls": {"knob": "off"}}, repeats=3, max_attempts=1)
    wait_for(lambda: "3 preflights in a row failed" in waiting(fleet, batch))
    fleet.write("knob", "on")
    fleet.host("sound", controls={"knob": knob})
    assert all(verdict.good for verdict in fleet.verdicts(batch))


def test_a_missing_program_drains_the_host_that_lacks_it_but_a_typo_drains_none(fleet):
    fleet.write("bin/benchmark", "#!/bin/sh\n").chmod(0o755)
    fleet.host("bare"), fleet.parser()
    fleet.host("equipped", env={"PATH": f"{fleet.folder}/bin:{fleet.env['PATH']}"})
    fleet.ready()
    verdicts = fleet.verdicts(fleet.submit(["benchmrak"], repeats=5))
    assert {(v.state, "'benchmrak' is not a program" in v.reason) for v in verdicts} == {
        ("abandoned", True)
    }
    assert "drained" not in {host.state for host in fleet.api.hosts()}

    [unsplit] = fleet.verdicts(fleet.submit(["echo hi"]))
    assert 'as in ["echo", "hi"]' in unsplit.reason

    unsuited = {"workload": {"argv": ["true"], "cpus": "8000"}}
    assert fleet.verdicts(fleet.submit(template=unsuited))[0].state == "abandoned"

    fleet.api.drain("equipped")
    batch = fleet.submit(["benchmark"], repeats=4)
    wait_for(
        lambda: "failed preflight on bare" in (fleet.api.status(f"{batch}.4").job.reason or "")
    )
    for reason in (waiting(fleet, batch), fleet.api.status(f"{batch}.4").job.reason):
        assert "'benchmark' is not a program" in reason
        assert "equipped is drained" in reason
    fleet.api.resume("equipped")
    assert all(verdict.good for verdict in fleet.verdicts(batch))
    assert fleet.state_of("bare") == "drained"


def test_after_redis_lost_its_data_retry_queues_what_the_store_lacks(fleet, redis_server):
    fleet.host(lease_ttl="3s"), fleet.parser()
    script = 'echo ran >> "$0/count"; [ "$(wc -l < "$0/count")" != 3 ] || exec sleep 600'
    batch = fleet.submit(["sh", "-c", script, fleet.folder], repeats=5)
    wait_for(lambda: fleet.api.status(batch).good == 2 and fleet.api.hosts()[0].lease)
    redis_server.command("FLUSHALL")
    assert fleet.api.status(batch).counts["lost"] == 3
    assert fleet.json("tracefleet", "retry", batch)["queued"] == 3
    assert [verdict.good for verdict in fleet.verdicts(batch)] == [True] * 5


def test_a_finished_batch_expires_from_redis_and_stays_readable(fleet, redis_server):
    fleet.host(), fleet.parser(), fleet.controller("--keep", "100ms")
    batch = fleet.submit(repeats=2)
    wait_for(lambda: not redis_server.command("KEYS", f"*{batch}*"), "the batch to expire")
    assert fleet.json("tracefleet", "wait", batch)["good"] == 2
    assert fleet.api.retry(f"{batch}.1").queued == 1
    assert [verdict.good for verdict in fleet.verdicts(batch)] == [True] * 3


def test_two_workers_cannot_share_a_name(fleet):
    fleet.host()
    twin = fleet.ready().write(
        "twin.toml", (fleet.folder / "host-h1.toml").read_text().replace("state-h1", "other")
    )
    assert (
        "name of its own"
        in fleet.run("tracefleet-worker", "host", "--config", twin, status=2).stderr
    )


def test_bad_input_queues_nothing(fleet, redis_server):
    file = fleet.batch(["{{ undeclared }}"])
    assert (
        "batch-template.toml: workload.argv[0]"
        in fleet.run("tracefleet", "submit", file, status=2).stderr
    )
    assert (redis_server.command("KEYS", "*"), fleet.store.list("")) == ([], {})


def test_an_unreachable_redis_or_store_exits_69_and_hides_the_password(fleet, redis_server, s3):
    file, port = fleet.batch(), free_port()
    dead = {"TRACEFLEET_REDIS_URL": f"redis://ada:hush@127.0.0.1:{port}/0"}
    host = ("tracefleet-worker", "host", "--config", fleet.host_file("h"))
    for argv in (("tracefleet", "submit", file), ("tracefleet", "doctor"), host):
        said = fleet.run(*argv, status=69, env=dead)
        assert f"127.0.0.1:{port}" in said.stderr
        assert "hush" not in said.stderr + said.stdout
    fleet.run("tracefleet", "hosts", "--redis", f"{redis_server.url}?foo=1", status=2)
    fleet.run(
        "tracefleet", "hosts", "--redis", dead["TRACEFLEET_REDIS_URL"], "drain", "h", status=69
    )
    wrong = {"TRACEFLEET_REDIS_URL": redis_server.url.replace(redis_server.password, "hush")}
    assert "hush" not in fleet.run("tracefleet", "hosts", status=69, env=wrong).stderr
    dead = s3.env | {
        "TRACEFLEET_STORE_URL": "s3://b",
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
    }
    assert str(port) in fleet.run("tracefleet", "submit", file, status=69, env=dead).stderr
    assert redis_server.command("KEYS", "*") == []
    redis_server.process.send_signal(signal.SIGSTOP)
    fleet.run("tracefleet", "status", status=69)
