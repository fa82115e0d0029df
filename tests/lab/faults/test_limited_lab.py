"""Hosts and a Redis that run short of room, and state that was copied or damaged."""

import shutil

import pytest

from tests.harness.fleet import Fleet
from tests.harness.machine import alive, need, wait_for
from tests.harness.servers import RedisServer
from tests.lab.faults.test_lab_faults import local_runs
from tests.lab.test_steering import holding, workload_on


@pytest.mark.parametrize("name", ["h1", "clone"])
@pytest.mark.parametrize("journal", [True, False], ids=["same boot", "as from an image"])
def test_a_worker_in_a_copy_of_a_state_dir_is_refused_and_harms_no_job(fleet, name, journal):
    fleet.host(), fleet.parser()
    batch = fleet.submit(holding(fleet), repeats=2, max_attempts=1)
    pid = workload_on(fleet, "h1")
    copy = shutil.copytree(fleet.folder / "state-h1", fleet.folder / "copy", symlinks=True)
    if not journal:
        (copy / "journal").unlink()
    file = fleet.write(
        "copy.toml",
        fleet.host_file(name, perf="").read_text().replace(f"state-{name}", "copy"),
    )
    said = fleet.run("tracefleet-worker", "host", "--config", file, status=2).stderr
    assert "is a copy" in said
    assert alive(pid)
    (fleet.folder / "go").touch()
    assert [(v.good, v.attempt) for v in fleet.verdicts(batch)] == [(True, 1)] * 2


def test_a_state_dir_that_was_moved_after_a_crash_joins_once_its_old_self_is_silent(fleet):
    worker = fleet.host(lease_ttl="2s")
    fleet.parser(), fleet.ready()
    worker.kill(), worker.wait()
    lock = fleet.folder / "state-h1/worker/worker.lock"
    lock.rename(lock.with_suffix(".old"))
    fleet.host(lease_ttl="2s")
    assert fleet.verdicts(fleet.submit())[0].good


@pytest.mark.parametrize(
    ("options", "script"),
    [
        ("size=24m", 'head -c 5000000 /dev/zero > "$0/big"'),
        ("size=64m,nr_inodes=3000", 'cd "$0" && seq 300 | xargs touch'),
    ],
    ids=["bytes", "inodes"],
)
def test_shipped_runs_are_pruned_when_the_disk_runs_short(fleet, options, script):
    (state := fleet.folder / "state-h1").mkdir()
    mount = f'mount -t tmpfs -o {options} none {state} && exec "$@"'
    small = [need("unshare"), "--map-root-user", "--mount", "sh", "-c", mount, "-"]
    fleet.host(program=[*small, "tracefleet-worker"], min_free_disk="8MB", run_as="root")
    fleet.parser()
    batch = fleet.submit(["sh", "-c", script, "{{ run.output }}"], repeats=12)
    assert [(v.good, v.attempt) for v in fleet.verdicts(batch)] == [(True, 1)] * 12


def test_a_run_that_the_store_lacks_is_never_pruned(fleet):
    worker = fleet.host()
    fleet.parser()
    [verdict] = fleet.verdicts(fleet.submit())
    worker.terminate(), worker.wait()
    fleet.store.delete(verdict.bundle)
    (fleet.folder / "store" / verdict.bundle).mkdir()
    fleet.host(min_free_disk="900000TB", retention="1ms")
    wait_for(lambda: fleet.state_of("h1") == "blocked")
    assert len(local_runs(fleet)) == 1


@pytest.mark.parametrize("retry", [False, True], ids=["submit", "retry"])
def test_what_redis_refuses_at_maxmemory_leaves_it_free(tmp_path, retry):
    need("redis-server")
    with RedisServer("maxmemory-policy noeviction") as server, Fleet(tmp_path, server.url) as fleet:
        template = {"params": {"text": {"type": "str", "default": "x" * 8000}}}
        argv = ["submit", fleet.batch(template=template, repeats=600)]
        if retry:
            fleet.api.cancel(batch := fleet.json("tracefleet", *argv)["batch"])
            argv = ["retry", batch]
        used = server.command("INFO", "memory")["used_memory"]
        server.command("CONFIG", "SET", "maxmemory", used + (3 << 20))
        assert "maxmemory" in fleet.run("tracefleet", *argv, status=69).stderr
        sizes = [server.command("HLEN", key) for key in server.command("KEYS", "tf:batch:*:jobs")]
        assert (sizes, server.command("KEYS", "tf:lane:*")) == ([600] * retry, [])
        assert fleet.json("tracefleet", "submit", fleet.batch(name="small"))["queued"] == 1


def test_a_batch_that_is_damaged_in_redis_holds_up_no_other(fleet, real_redis):
    damaged = fleet.submit(name="damaged", priority=1)
    real_redis.command("HSET", f"tf:batch:{damaged}:rows", "1", "not JSON")
    fleet.host(), fleet.parser()
    assert fleet.verdicts(fleet.submit())[0].good
    said = fleet.run("tracefleet", "cancel", f"{damaged}.1", status=1).stderr
    assert "unreachable" not in said
