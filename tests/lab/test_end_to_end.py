import json
from collections import Counter
from itertools import pairwise

from tests.harness.machine import ROOT, need
from tracefleet_shared.store import layout

RECORDING = 'echo "$TRACEFLEET_HOST $(date +%s%N) start" >> "$0"; echo warm; sleep 0.3; ' + (
    'echo "rate $1"; echo "$TRACEFLEET_HOST $(date +%s%N) stop" >> "$0"'
)


def test_a_batch_travels_from_submit_to_verdicts_across_hosts(s3_fleet, real_redis, real_s3):
    need("zstd")
    fleet, records = s3_fleet, s3_fleet.folder / "records"
    for name in ("h1", "h2", "h3"):
        fleet.host(name)
    fleet.parser("--concurrency", "2")
    fleet.controller()
    template = {
        "params": {"n": {"type": "int"}},
        "metrics": {"rate": {"pattern": r"rate (\d+)"}},
    }
    argv = ["sh", "-c", RECORDING, records, "{{ n }}"]
    file = fleet.ready().batch(argv, template, repeats=10, matrix={"n": [1, 2, 3]})

    submitted = fleet.json("tracefleet", "submit", file, "--wait")

    assert submitted["jobs"] == 30
    batch = submitted["batch"]
    real_redis.kill()
    verdicts = json.loads(fleet.run("tracefleet", "verdicts", batch, "--format", "json").stdout)
    assert Counter((v["params"]["n"], v["repeat"]) for v in verdicts) == Counter(
        (n, repeat) for n in (1, 2, 3) for repeat in range(1, 11)
    )
    facts = {(v["state"], v["capture"], v["integrity"], v["analysis"]) for v in verdicts}
    assert facts == {("done", "succeeded", "valid", "usable")}
    assert all(v["metrics"]["rate"]["value"] == v["params"]["n"] for v in verdicts)
    assert len(fleet.store.list(f"verdicts/{batch}/")) == 30

    lines = [line.split() for line in records.read_text().splitlines()]
    assert len(lines) == 60
    assert {v["host"] for v in verdicts} == {"h1", "h2", "h3"}
    for host in ("h1", "h2", "h3"):
        events = [event for _, event in sorted((int(t), e) for h, t, e in lines if h == host)]
        assert all(one != other for one, other in pairwise(events))

    key = f"{fleet.store_url.rpartition('/')[2]}/{verdicts[0]['bundle']}"
    with real_s3.client() as client:
        client.download_file(real_s3.bucket, key, fleet.folder / "bundle.tar.zst")
    fleet.run("tar", "-xf", "bundle.tar.zst")
    assert "workload.log: OK" in fleet.run("sha256sum", "--strict", "-c", "SHA256SUMS").stdout


def test_the_stream_template_gives_a_usable_verdict_that_names_its_source(fleet):
    fleet.host(), fleet.parser()
    params = {"array_size": 100_000, "pmu_seconds": 0.2, "trace_seconds": 0.6, "kernel": "all"}
    file = fleet.write("stream.toml", {"template": "stream-copy-trace", "params": params})

    [verdict] = fleet.verdicts(fleet.api.submit(file).batch)

    assert verdict.good, verdict.reason
    assert verdict.sources == dict.fromkeys(("pmu_pre", "trace", "pmu_post"), "procfs")
    assert verdict.metrics["bandwidth"].value > 0


def test_a_failed_workload_is_a_result_and_is_not_retried(fleet):
    fleet.host(), fleet.parser()
    batch = fleet.submit(
        ["sh", "-c", 'echo once >> "$0"; echo no luck; exit 3', fleet.folder / "n"]
    )

    [verdict] = fleet.verdicts(batch)

    assert (verdict.state, verdict.capture, verdict.integrity) == ("done", "failed", "valid")
    assert "status 3" in verdict.reason
    assert (fleet.folder / "n").read_text() == "once\n"
    assert fleet.run("tracefleet", "logs", batch).stdout == "no luck\n"
    fleet.run("tracefleet", "wait", batch, status=1)


def test_files_travel_with_the_job_and_keys_do_not(s3_fleet, s3):
    fleet = s3_fleet
    fleet.host(), fleet.parser()
    fleet.write("lib/part.txt", "from the folder\n")
    fleet.write("my data/输入.txt", "from the parameter\n")
    template = {"files": ["lib"], "params": {"data": {"type": "file"}}}
    argv = ["sh", "-c", 'cat lib/part.txt "$0"; env', "{{ data }}"]
    batch = fleet.submit(argv, template, params={"data": "my data/输入.txt"})
    (fleet.folder / "lib/part.txt").unlink()

    [verdict] = fleet.verdicts(batch)

    log = b"".join(fleet.api.logs(verdict.job)).decode()
    assert log.startswith("from the folder\nfrom the parameter\n")
    assert s3.env["AWS_SECRET_ACCESS_KEY"] not in log
    assert "redis://" not in log


def test_a_batch_sweeps_pto_kernels_and_a_faulty_one_is_usable_but_not_good(fleet):
    need("g++")
    fleet.host(), fleet.parser()
    kernels = ROOT / "examples/pto"
    cases = [
        {"kernel": kernels / "gemm.cpp", "include": kernels / "include", "args": "k=64"},
        {"kernel": kernels / "unsynced.pto"},
        {"kernel": fleet.write("broken.pto", "func.func @f() {\n  pto.tload ins(\n")},
    ]
    batch = fleet.api.submit(
        fleet.write("pto.toml", {"template": "pto-sync", "cases": cases})
    ).batch

    found = {v.params["kernel"].rpartition("/")[2]: v for v in fleet.verdicts(batch)}

    assert (found["gemm.cpp"].result, found["gemm.cpp"].good) == ("clean", True)
    racy = found["unsynced.pto"]
    assert (racy.usable, racy.result, racy.good) == (True, "faulty", False)
    assert "raw" in {finding.kind for finding in racy.findings}
    assert b"<svg" in fleet.store.get(layout.report(racy.run))
    assert (found["broken.pto"].capture, "broken.pto:" in found["broken.pto"].reason) == (
        "failed",
        True,
    )
    junit = fleet.run("tracefleet", "verdicts", batch, "--format", "junit", status=1).stdout
    assert junit.count("<failure") + junit.count("<error") == 2
    assert fleet.api.plan(kernels / "sweep.toml").jobs == 12
