"""What an operator does to batches and hosts."""

import json
import signal

from tests.harness.machine import alive, wait_for
from tracefleet import Lab

HOLD = 'echo $$ > "$0/pid.$TRACEFLEET_HOST"; echo begun; until [ -e "$0/go" ]; do sleep 0.02; done'


def holding(fleet):
    return ["sh", "-c", HOLD, fleet.folder]


def workload_on(fleet, host):
    path = fleet.folder / f"pid.{host}"
    return int(wait_for(lambda: path.exists() and path.read_text().strip(), f"a run on {host}"))


def waiting(fleet, batch):
    return " ".join(fleet.api.status(batch).waiting)


def test_cancelling_stops_a_running_job_restores_and_records_the_rest(fleet):
    knob = fleet.write("knob", "on\n")
    fleet.host(controls={"knob": {"kind": "file", "path": knob}}), fleet.parser()
    batch = fleet.submit(holding(fleet), {"controls": {"knob": "off"}}, repeats=4)
    pid = workload_on(fleet, "h1")
    assert fleet.api.status(f"{batch}.4").job.reason == "behind 2 jobs"
    assert fleet.json("tracefleet", "cancel", f"{batch}.2")["job"]["state"] == "cancelled"

    fleet.run("tracefleet", "cancel", "batch")

    first, *rest = fleet.verdicts(batch)
    assert (first.state, first.capture, first.integrity) == ("cancelled", "cancelled", "valid")
    assert {(v.state, v.capture, v.reason) for v in rest} == {
        ("cancelled", None, "cancelled by ada")
    }
    assert not alive(pid)
    assert knob.read_text() == "on\n"

    (fleet.folder / "go").touch()
    assert fleet.json("tracefleet", "retry", batch, "--wait")["replaced"] == 4
    fleet.run("tracefleet", "wait", f"{batch}.1", status=2)
    again = fleet.verdicts(batch)[4:]
    assert [(v.good, v.retry_of) for v in again] == [(True, f"{batch}.{n}") for n in (1, 2, 3, 4)]
    assert fleet.api.retry(batch).queued == 0


def test_a_cancel_holds_for_a_host_that_is_offline(fleet):
    batch = fleet.submit(["touch", fleet.folder / "ran"], hosts={"names": ["h1"]}, repeats=1200)
    assert "no such host: none is named h1" in waiting(fleet, batch)
    assert fleet.api.cancel(batch).finished
    fleet.host(), fleet.parser()
    assert fleet.verdicts(fleet.submit(name="later"))[0].good
    assert not (fleet.folder / "ran").exists()
    assert {verdict.state for verdict in fleet.api.verdicts(batch)} == {"cancelled"}


def test_hosts_are_chosen_by_tag_by_what_they_have_or_each(fleet):
    knob = {"knob": {"kind": "file", "path": fleet.write("knob", "on")}}
    fleet.host("h1", tags=["zen4"]), fleet.host("h2", controls=knob), fleet.parser()
    fleet.ready()

    def hosts_of(**keys):
        return sorted(verdict.host for verdict in fleet.verdicts(fleet.submit(repeats=2, **keys)))

    stuck = fleet.submit(template={"controls": {"knob": "x"}}, hosts={"tags": ["zen4"]}, priority=9)
    assert "h1 lacks control:knob" in waiting(fleet, stuck)
    assert hosts_of(hosts={"tags": ["zen4"]}) == ["h1", "h1"]
    assert hosts_of(template={"controls": {"knob": "off"}}) == ["h2", "h2"]
    assert hosts_of(hosts={"each": True}) == ["h1", "h1", "h2", "h2"]
    paired = {"template": {"params": {"n": {"type": "int"}}}, "matrix": {"n": [1, 2, 3]}}
    verdicts = fleet.verdicts(fleet.submit(repeats=4, paired=True, **paired))
    assert len({(verdict.repeat, verdict.host) for verdict in verdicts}) == 4

    keys = fleet.store.list("")
    preview = fleet.json("tracefleet", "plan", fleet.batch(repeats=3, hosts={"tags": ["zen4"]}))
    assert (preview["jobs"], preview["hosts"]) == (3, ["h1"])
    assert preview["seconds"] is not None
    assert fleet.store.list("") == keys


def test_a_drained_or_reserved_host_gets_no_job_and_a_reservation_expires(fleet):
    fleet.host(), fleet.parser(), fleet.controller()
    fleet.ready().run("tracefleet", "hosts", "drain", "h1", "--reason", "new DIMMs")
    batch = fleet.submit()
    assert "h1 is drained (by ada: new DIMMs)" in waiting(fleet, batch)
    assert not fleet.json("tracefleet", "wait", batch, "--timeout", "0.3s", status=1)["finished"]
    fleet.run("tracefleet", "hosts", "resume", "h1")
    assert fleet.verdicts(batch)[0].good

    fleet.run("tracefleet", "hosts", "reserve", "h1", "--for", "2h")
    batch = fleet.submit()
    assert "reserved by ada" in waiting(fleet, batch)
    fleet.run("tracefleet", "hosts", "reserve", "h1", "--for", "1h", "--operator", "bo", status=2)
    fleet.api.reserve("h1", 0.3)
    assert fleet.verdicts(batch)[0].good
    assert "did you mean 'h1'" in fleet.run("tracefleet", "hosts", "drain", "h11", status=2).stderr


def test_a_job_waits_for_a_person_and_uses_no_attempt(fleet):
    fleet.host(), fleet.parser()
    by_hand = ("trace-run", "--host-config", "host-h1.toml", "--")
    fleet.ready().start(*by_hand, *holding(fleet), env={"TRACEFLEET_HOST": "me"})
    workload_on(fleet, "me")
    batch = fleet.submit()
    wait_for(lambda: "the session is held by ada" in waiting(fleet, batch))
    assert fleet.api.hosts()[0].session == "BUSY"
    (fleet.folder / "go").touch()
    [verdict] = fleet.verdicts(batch)
    assert (verdict.good, verdict.attempt, verdict.earlier_attempts) == (True, 1, [])


def test_a_deadline_ends_a_batch_that_a_missing_host_would_hold(fleet):
    [verdict] = fleet.verdicts(fleet.submit(hosts={"names": ["gone"]}, deadline="200ms"))
    assert (verdict.state, verdict.capture) == ("abandoned", None)
    assert "deadline" in verdict.reason


def test_submitting_is_safe_to_repeat_with_a_key(fleet):
    file = fleet.batch(repeats=3)
    first, second = (fleet.json("tracefleet", "submit", file, "--key", "nightly") for _ in range(2))
    assert (first["batch"], first["jobs"], second["queued"]) == (second["batch"], 3, 0)
    assert fleet.api.status(first["batch"]).jobs == 3
    with Lab(fleet.redis_url, fleet.store_url, operator="bo") as other:
        assert other.submit(file, key="nightly").batch != first["batch"]
    fleet.run("tracefleet", "submit", fleet.batch(repeats=4), "--key", "nightly", status=2)


def test_logs_follow_a_job_and_pause_in_the_measured_window(fleet):
    fleet.host(), fleet.parser()
    building = 'echo building; until [ -e "$0/built" ]; do sleep 0.02; done'
    batch = fleet.submit(
        holding(fleet), {"prepare": [{"argv": ["sh", "-c", building, fleet.folder]}]}
    )
    following = fleet.start("tracefleet", "logs", "-f", f"{batch}.1")
    wait_for(lambda: following.out.read_text() == "building\n")
    (fleet.folder / "built").touch()
    workload_on(fleet, "h1")
    meanwhile = fleet.run("tracefleet", "logs", batch)
    assert (meanwhile.stdout, "measured window" in meanwhile.stderr) == ("", True)
    assert following.out.read_text() == "building\n"
    (fleet.folder / "go").touch()
    assert (following.wait(60), following.out.read_text()) == (0, "building\nbegun\n")


def test_push_rerun_and_reparse(fleet):
    fleet.host(), fleet.parser()
    fleet.write("data", "travelled\n")
    template = fleet.write("t.toml", {"files": ["data"], "workload": {"argv": ["cat", "data"]}})
    local = fleet.json("experiment", "run", template, "--host-config", fleet.host_file("desk"))
    (fleet.folder / "data").unlink()

    batch = fleet.json("tracefleet", "push", local["path"], "--wait")["batch"]

    [pushed] = fleet.api.verdicts(batch)
    assert (pushed.run, pushed.seal, pushed.host) == (local["run"], local["seal"], "desk")
    assert [gate.model_dump() for gate in pushed.gates] == local["gates"]
    assert fleet.api.push(local["path"]).queued == 0

    [again] = fleet.verdicts(fleet.json("tracefleet", "rerun", pushed.run)["batch"])
    assert (again.plan, again.host) == (pushed.plan, "h1")
    assert b"".join(fleet.api.logs(again.job)) == b"travelled\n"

    key = f"verdicts/{batch}/{batch}.1.json"
    today = fleet.store.get(key)
    older = json.dumps(json.loads(today) | {"analysis": "unusable"}).encode()
    fleet.store.replace(key, older)
    assert fleet.json("tracefleet", "reparse", batch)["good"] == 1
    assert fleet.store.get(key) == today
    assert [fleet.store.get(kept) for kept in fleet.store.list("history/")] == [older]

    (fleet.folder / local["path"] / "workload.log").write_text("forged")
    assert "invalid" in fleet.run("tracefleet", "push", local["path"], status=2).stderr


def test_an_interrupted_wait_says_that_the_batch_goes_on_and_how_to_cancel_it(fleet):
    batch = fleet.submit()
    waiter = fleet.start("tracefleet", "wait", batch)
    wait_for(lambda: "waiting:" in waiter.log.read_text())
    waiter.send_signal(signal.SIGINT)
    waiter.wait(60)
    assert "The batch goes on" in waiter.log.read_text()
    assert f"`tracefleet cancel {batch}`" in waiter.log.read_text()
    assert fleet.api.status(batch).counts["queued"] == 1
