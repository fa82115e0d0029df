"""A job that would harm a host is one failed job, and the host goes on taking work."""

import sys

from tests.harness.disks import on_small_disk
from tests.harness.machine import wait_for

BACKTRACKS = ["sh", "-c", f"echo {'a' * 60}; exec sleep 600"]
STAGES = [{"name": "pmu", "collector": "pmu", "duration": "50ms"}]


def marker_template(lease):
    workload = {"argv": BACKTRACKS, "ready": {"marker": "(a+)+b"}, "lease": lease}
    return {"workload": workload, "stages": STAGES}


def in_output(script):
    return ["sh", "-c", f'cd "$0"; {script}', "{{ run.output }}"]


def fails_once(fleet, words, *arguments, **keys):
    [verdict] = fleet.verdicts(fleet.submit(*arguments, **keys))
    assert (verdict.state, verdict.attempt) == ("done", 1), verdict.reason
    assert (verdict.capture, verdict.integrity) == ("failed", "valid")
    assert words in verdict.reason


def test_a_job_that_fills_the_disk_fails_once(fleet):
    fleet.host(program=[*on_small_disk(fleet.folder / "state-h1"), "tracefleet-worker"])
    fleet.parser(), fleet.ready()
    fails_once(fleet, "this run used up", in_output("cat /dev/zero > ballast; yes"))
    fails_once(fleet, "inodes", in_output("n=0; while true > $((n += 1)); do :; done"))
    assert fleet.verdicts(fleet.submit())[0].good


def test_jobs_that_would_hang_or_crash_the_engine_fail_once(fleet):
    # The lease is shorter than a search may take, so the heartbeat must go on meanwhile.
    worker = fleet.host(lease_ttl="2s")
    fleet.parser(), fleet.ready()
    for lease in ("stages", "workload"):
        fails_once(fleet, "simplify it", template=marker_template(lease))
    fails_once(fleet, "sparse", in_output("truncate -s 1T huge"))
    fails_once(fleet, "200 levels", in_output(f"mkdir -p {'d/' * 200}; touch {'d/' * 200}file"))
    fails_once(fleet, "removed or replaced", in_output('rm -rf "${0%/*}"'))
    assert fleet.verdicts(fleet.submit())[0].good
    assert "Traceback" not in worker.log.read_text()


def test_a_cancel_ends_a_search_for_the_marker_and_the_hashing_of_the_output(fleet):
    code = (
        "from tracefleet_worker.host.engine import program\n"
        "from tracefleet_worker.host.engine.sealing import deadline, sieve\n"
        "program._SEARCH_SECONDS, sieve.UNWRITTEN_LIMIT = 600, 1 << 40\n"
        "deadline._STOP_SECONDS = 0\n"
        "from tracefleet_worker.cli.worker import main; main()"
    )
    fleet.host(program=[sys.executable, "-c", code]), fleet.parser(), fleet.ready()

    def cancel_at(file, text, *arguments, **keys):
        batch = fleet.submit(*arguments, **keys)
        runs = fleet.folder / "state-h1/runs"
        wait_for(lambda: any(text in path.read_text() for path in runs.glob(f"*/*/*/{file}")))
        fleet.api.cancel(batch)
        [verdict] = fleet.verdicts(batch, 30)
        assert (verdict.capture, verdict.integrity) == ("cancelled", "valid")

    cancel_at("events.jsonl", "sealing", in_output("truncate -s 250G huge"))
    cancel_at("workload.log", "aaa", template=marker_template("stages"))
