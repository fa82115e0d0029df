import json
import os
import signal
import subprocess

import pytest

from tests.harness.killing import Sweep
from tests.harness.machine import alive, wait_for
from tests.harness.shell import engine_of
from tracefleet_shared.evidence.record import RunRecord
from tracefleet_worker.host.engine.recovery.journal import Journal, Opening
from tracefleet_worker.host.engine.sealing.sealer import write_record
from tracefleet_worker.host.engine.system import procfs

NEVER = 10**9


@pytest.mark.parametrize(("victim", "points"), [("engine", 120), ("guardian", 120), ("both", 30)])
def test_a_kill_at_any_step_leaves_the_host_as_it_was_found(tmp_path, victim, points):
    with Sweep(tmp_path) as sweep, sweep.serving():
        steps = sweep.run_until(victim, NEVER)["steps"]
        assert steps > points
        killed = 0
        for step in (1 + point * steps // points for point in range(points)):
            killed += sweep.kill_at(victim, step) is not None
            if victim == "both":
                sweep.kill_at(victim, NEVER)
            # The session is free, so all of this must already hold.
            assert sweep.restored(), step
            assert not (sweep.state / "journal").exists(), step
        outcomes = sweep.outcomes()
    assert killed > points * 0.85
    assert set(outcomes) == {"succeeded", "interrupted"}
    assert outcomes.count("interrupted") > points / 3
    assert "Traceback" not in (tmp_path / "errors").read_text()


def kill_both(process):
    engine = engine_of(process)
    engine.suspend()
    process.kill()
    engine.kill()
    process.wait()
    wait_for(lambda: not alive(engine.pid))


def edit_journal(bench, edit):
    path = bench.state / "journal"
    entries = [json.loads(line) for line in path.read_text().splitlines()]
    edit(entries)
    path.write_text("".join(json.dumps(entry) + "\n" for entry in entries))


def test_killing_the_process_group_does_not_take_the_engine_along(bench):
    held = bench.hold()
    os.killpg(held.pid, signal.SIGKILL)
    wait_for(lambda: bench.knob.read_text() == "on\n" and not alive(held.workload))


def test_a_reused_pid_is_left_alone(bench):
    held = bench.hold()
    kill_both(held)
    bystander = bench.start("sleep", "600")
    earlier = procfs.start_time(bystander.pid) - 1
    edit_journal(bench, lambda entries: entries.append({"started": {bystander.pid: earlier}}))
    assert bench.json("trace-status")["needs_recovery"]
    bench.run("trace-run", "--", "true")
    assert bystander.poll() is None
    assert not alive(held.workload)


def test_after_a_reboot_no_pid_is_signalled_and_only_persistent_controls_are_restored(bench):
    bios = bench.write("bios", "on\n")
    bench.configure({"bios": {"kind": "file", "path": bios, "persistent": True}})
    held = bench.hold(controls={"knob": "off", "bios": "off"})
    kill_both(held)
    edit_journal(bench, lambda entries: entries[0]["opening"].update(boot_id="an earlier boot"))
    bench.run("trace-run", "--", "true")
    assert alive(held.workload)
    os.kill(held.workload, signal.SIGKILL)
    assert (bench.knob.read_text(), bios.read_text()) == ("off\n", "on\n")
    assert bench.json("experiment", "show", *bench.runs(), status=1)["capture"] == "interrupted"


def test_a_torn_last_line_is_ignored_but_a_damaged_journal_quarantines(bench):
    kill_both(bench.hold())
    journal = bench.state / "journal"
    whole = journal.read_text()
    journal.write_text("junk\n" + whole)
    assert "damaged" in bench.run("experiment", "run", bench.template("true"), status=75).stderr
    journal.write_text(whole + '{"schema_ver')
    bench.run("experiment", "recover")
    assert bench.knob.read_text() == "on\n"


def test_a_zombie_has_no_identity():
    with subprocess.Popen(["true"]) as child:
        wait_for(lambda: procfs.stat(child.pid).state == "Z")
        assert procfs.start_time(child.pid) is None


def test_the_journal_and_the_record_are_synced_as_they_are_made(bench, tmp_path, monkeypatch):
    """tests/vm cuts the power."""
    record = RunRecord.model_validate(bench.experiment(bench.template("true"))["record"])
    (run := tmp_path / "run").mkdir()
    synced = set()
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.add(os.fstat(descriptor).st_ino))
    Journal(tmp_path / "journal").begin(Opening(boot_id="", mark=None, run_dir=run, work_dir=run))
    write_record(run, record)
    needed = (tmp_path, tmp_path / "journal", run, run / "run.json")
    assert synced == {path.stat().st_ino for path in needed}
