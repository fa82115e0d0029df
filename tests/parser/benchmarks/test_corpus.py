"""Real benchmarks' outputs, against the values in the corpus's own SOURCES.tsv."""

import csv
import json
import os
import statistics
from pathlib import Path

import pytest

from tracefleet_worker.parser.inspection import inspect

# Without the variable, conftest.py leaves this file out.
CORPUS = Path(os.environ["TRACEFLEET_CORPUS"], "benchmarks")
with (CORPUS / "SOURCES.tsv").open(encoding="utf-8") as file:
    ROWS = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
FILES = list(dict.fromkeys(row["file"] for row in ROWS))

SIZES = {
    unit: size
    for size, units in {
        1e-9: "ns,ns/iter,ns/op,nsec,nanosecs",
        1e-6: "\xb5s,usec",
        1e-3: "ms,ms/op",
        1e3: "ops/ms",
        1e6: "MB/s,MB/sec,MBytes/sec,Megabytes",
        1e9: "Gbits/sec",
        2**10: "KiB/s",
        2**20: "MiB/s,MiB/sec",
        2**30: "G/s",
    }.items()
    for unit in units.split(",")
}
# How the names end, for each folder's rows in order.
ENDINGS = {
    "babelstream": "|Triad.bandwidth|Triad.bandwidth",
    "bencher-metric-format": "game.total-bytes|benchmark_a.latency",
    "cargo-bench": "Realm.time|file.time|tracing_file.time|alloc.time|alloc.bytes_per_second"
    "|bench_batch_bleu.time",
    "fio": "mixed.read.bandwidth|mixed.write.clat_mean|seqread.read.bandwidth"
    "|randwrite.write.bandwidth|randread.read.bandwidth|randread.read.bandwidth"
    "|sequential_write.write.bandwidth|sequential_read.read.clat_mean",
    "github-action-benchmark": "Throughput|Memory Used",
    "go-test": "size=64.time|size=64.bytes_per_second|BenchmarkFib11.time"
    "|cache.BenchmarkAppendMsgitem.time|csrf.BenchmarkAppendMsgitem.time",
    "google-benchmark": "Copy/8.time|Copy/8.bytes_per_second|4096.mean_time|real_time.time"
    "|Copy/8.bytes_per_second|4096.mean_time|real_time.time",
    "hpl": "hpl.rate|hpl.rate|hpl.rate",
    "hyperfine": "ok.time|0.01.time|0.03.time|0.05.time",
    "intel-mlc": "delay_0.latency|delay_0.bandwidth|idle.0_to_1.latency|all_reads.bandwidth",
    "iperf3": "udp.sent|udp.jitter|tcp.received|tcp.received|udp.received|udp.jitter",
    "jmh": ".packagerDeadline.thrpt|.thrpt|.avgt|There.thrpt|sameKey[computeType=Caffeine].thrpt",
    "pgbench": "tps|latency_mean|tps|tps",
    "pyperf": "[1]*1000.time|telco.time|sort.time|timeit.memory",
    "pytest-benchmark": "[10000].time|test_fib_1.time|test_sleep_2.time|test_fib_10.time",
    "redis-benchmark": "SET.requests|SET.requests|GET.latency_p99|INCR.requests",
    "stress-ng": "switch.bogo_ops|switch_pipe_method|cpu.bogo_ops|matrix.bogo_ops|context.bogo_ops",
    "sysbench": "cpu.events|read_bandwidth|fileio.writes|memory.bandwidth|transactions|latency_p95",
    "wrk": "requests|requests|latency_p99|requests|requests|latency_p99",
}
UNUSABLE = ("aborted-no-result", "validation-failed", "all-errors", "socket-errors")
FAULTY = ("panic", "failure", "error-bigo", "failed-transactions", "hdr-errors", "socket-errors")


def expected_value(row):
    """The row's value, or where the row gives one sample of several, what they come to."""
    path, value = CORPUS / row["file"], float(row["value"])
    if "first value" in row["what"]:
        runs = json.loads(path.read_text())["benchmarks"][0]["runs"]
        values = [each for run in runs for each in run.get("values", [])]
        assert values[0] == value
        return statistics.mean(values)
    if "of two jobs" in row["what"]:
        return sum(float(other["value"]) for other in ROWS if other["file"] == row["file"])
    if "first of 2 repetitions" in row["what"]:
        words = path.read_text().splitlines()[5].split()
        return (value + float(words[words.index(row["unit"]) - 1])) / 2
    return value


@pytest.mark.parametrize("row", ROWS, ids=[f"{row['file']}: {row['what']}" for row in ROWS])
def test_each_row(row):
    folder = row["file"].split("/")[0]
    place = [other for other in ROWS if other["file"].startswith(f"{folder}/")].index(row)
    ending = ENDINGS[folder].split("|")[place]
    # That format leaves the direction to the workflow.
    better = row["better"] if folder == "github-action-benchmark" else None
    metrics = inspect(CORPUS / row["file"], better=better)["metrics"]
    if not row["value"]:
        assert metrics == {}
        return
    name = min((name for name in metrics if name.endswith(ending)), key=len)
    found = metrics[name]["value"] * SIZES.get(metrics[name]["unit"], 1)
    # fio's `bw` is rounded to whole KiB/s, and `bw_bytes` is not.
    close = pytest.approx(expected_value(row) * SIZES.get(row["unit"], 1), rel=2e-5, abs=0)
    assert found == close
    assert metrics[name]["better"] == (None if ending.endswith("mean_time") else row["better"])


@pytest.mark.parametrize("name", FILES)
def test_each_file_is_told_apart_and_its_errors_are_seen(name):
    found = inspect(CORPUS / name)

    assert found["format"] == name.split("/")[0]
    assert bool(found["problem"]) == any(word in name for word in UNUSABLE)
    assert bool(found["findings"]) == any(word in name for word in FAULTY)
    assert not any("median of" in warning for warning in found["warnings"])
