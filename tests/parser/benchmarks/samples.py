"""Small outputs in each tool's forms, written for these tests, and the directed metrics in them."""

import json


def as_json(document):
    return json.dumps(document, indent=1) + "\n"


def fio_job(name, rate, clat, error=0, group=0):
    read = {"io_bytes": 1, "bw_bytes": rate * 4096, "iops": rate}
    read["clat_ns"] = {"mean": clat, "percentile": {"99.000000": clat * 2}}
    return {"jobname": name, "groupid": group, "error": error, "read": read}


def fio(*jobs):
    return "note: something\n" + as_json({"fio version": "fio-3.40", "jobs": jobs})


def go(*lines):
    return "\n".join(["goos: linux", "goarch: arm64", "pkg: p", *lines, "PASS\n"])


def hyperfine(**codes):
    rows = [{"command": name, "mean": 0.5, "exit_codes": each} for name, each in codes.items()]
    return as_json({"results": rows})


def custom(*rows):
    return as_json([dict(zip(("name", "unit", "value"), row, strict=True)) for row in rows])


GOOGLE = "Benchmark      Time     CPU   Iterations UserCounters...\n------\n"
BABEL = """BabelStream
Version: 5.0
Running kernels 100 times
Init: 0.1 s (=900.0 MiBytes/sec)
Function    MiBytes/sec Min (sec)   Max         Average
Triad       1000.000    0.00900     0.00908     0.00903
Dot         2000.000    0.00468     0.00475     0.00470
"""
HPL = """HPLinpack 2.3  --  High-Performance Linpack benchmark
T/V                N    NB     P     Q               Time                 Gflops
WR11C2R4        1000   128     1     2               0.10              7.000e+00
||Ax-b||_oo/(eps*(||A||_oo*||x||_oo+||b||_oo)*N)=        0.0049 ...... PASSED
WR11C2R4        2000   128     1     2               0.60              9.000e+00
||Ax-b||_oo/(eps*(||A||_oo*||x||_oo+||b||_oo)*N)=        0.0051 ...... PASSED
Finished      2 tests with the following results:
"""
PGBENCH = """pgbench (17.2)
transaction type: multiple scripts
number of transactions actually processed: 100/100
number of failed transactions: 0 (0.000%)
latency average = 2.500 ms
SQL script 1: a.sql
 - latency average = 9.000 ms
tps = 400.000000 (without initial connection time)
"""
WRK = """Running 10s test @ http://127.0.0.1/
    Latency   635.00us    0.89ms  12.92ms   93.69%
     99%    1.50m
  5000 requests in 10.00s, 1.00MB read
Requests/sec:    500.00
Transfer/sec:    102.40KB
"""
STRESS = """stress-ng: info:  [7] dispatching hogs: 1 cpu, 1 vm
stress-ng: metrc: [7] stressor  bogo ops real time  usr time  sys time   bogo ops/s  bogo ops/s
stress-ng: metrc: [7] cpu            200      2.00      1.00      0.00       100.00      200.00
stress-ng: metrc: [7] vm              60      2.00      1.00      0.00        30.00       60.00
stress-ng: info:  [7] failed: 0
stress-ng: info:  [7] successful run completed in 2.00 secs
"""
SYSBENCH = """sysbench 0.4.12:  multi-threaded system evaluation benchmark
Running the test with following options:
Maximum prime number checked in CPU test: 10000
    total time:                          10.0000s
    total number of events:              5000
         avg:                                  2.00ms
         approx.  95 percentile:               2.50ms
    execution time (avg/stddev):   9.99/0.00
"""
IPERF = """Connecting to host 127.0.0.1, port 5201
[  5] local 127.0.0.1 port 4000 connected to 127.0.0.1 port 5201
[ ID] Interval           Transfer     Bitrate         Retr
[  5]   0.00-10.00  sec  1.09 GBytes   940 Mbits/sec    3             sender
[  5]   0.00-10.04  sec  1.09 GBytes   930 Mbits/sec                  receiver
"""
FIO_2 = """fio-2.2.10
Starting 1 process
old: (groupid=0, jobs=1): err= 0: pid=1: Mon Jan  1 00:00:00 2018
  read : io=1024.0MB, bw=2048.0KB/s, iops=512, runt= 30000msec
    clat (msec): min=1, max=9, avg= 1.50, stdev= 0.20
    clat percentiles (usec):
     |  1.00th=[ 1000], 95.00th=[ 2000],
     | 99.00th=[ 3000], 99.50th=[ 4000]
Run status group 0 (all jobs):
"""
JMH = """# Benchmark mode: Average time, time/op
# Benchmark: a.B.c
# Parameters: (size = 8, kind = x)
Result "a.B.c":
  1,500 \xb1(99.9%) 0,100 us/op [Average]
# Run complete. Total time: 00:00:10
"""
JMH_ROW = {"benchmark": "a.B.c", "mode": "avgt", "params": {"kind": "x", "size": "8"}}
GOOGLE_ROW = {"name": "BM<int, 2>/8", "iterations": 9, "real_time": 1.5, "cpu_time": 1}
MLC = """Intel(R) Memory Latency Checker - v3.11
Measuring idle latencies for sequential access (in ns)...
Numa node\t     0
       0\t  90.5
Measuring Memory Bandwidths between nodes within system
Numa node\t     0
       0\t30000.5
Measuring cache-to-cache transfer latency (in ns)...
Local Socket L2->L2 HIT  latency\t49.5
"""
REDIS = {"SET.requests": (5000, "requests/s")}
RATES = {"BM<int, 2>/8.time": (1500, "ns"), "BM<int, 2>/8.bytes_per_second": (2**31, "B/s")}
PYPERF = {"metadata": {"name": "sort"}, "runs": [{"warmups": [[1, 9]]}, {"values": [1, 2, 6]}]}
EVENTS = ("goarch: amd64\npkg: p\n", "BenchmarkA-8   \t", "10\t 5.5 ns/op\n", "PASS\n")


def flow(name, bandwidth, iops, mean, p99):
    values = {"bandwidth": (bandwidth, "B/s"), "iops": (iops, "IOPS")}
    values |= {"clat_mean": (mean, "ns"), "clat_p99": (p99, "ns")}
    return {f"{name}.read.{key}": value for key, value in values.items()}


FILEIO = """sysbench 1.1.0
Running the test with following options:
Extra file open flags: (none)
Throughput:
         read:  IOPS=0.00 0.00 MiB/s (0.00 MB/s)
         write: IOPS=64.00 1.00 MiB/s (1.05 MB/s)
         fsync: IOPS=9.00
Latency (ms):
         95th percentile:                      0.00
         sum:                                  9.50
"""
STREAMED = {
    "start": {"connected": [], "test_start": {"protocol": "TCP"}},
    "end": {"sum_sent": {}, "sum_received": {"bits_per_second": 8}},
}

SAMPLES = [
    ("sysbench", FILEIO, {"fileio.writes": (64, "IOPS"), "fileio.write_bandwidth": (1, "MiB/s")}),
    (
        "iperf3",
        "".join(json.dumps({"event": k, "data": v}) + "\n" for k, v in STREAMED.items()),
        {"tcp.received": (8, "bit/s")},
    ),
    ("hyperfine", hyperfine(**{" cafe\u0301 \xa0x": [0]}), {"caf\xe9 x.time": (0.5, "s")}),
    (
        "babelstream",
        BABEL,
        {"Triad.bandwidth": (1048.576, "MB/s"), "Dot.bandwidth": (2097.152, "MB/s")},
    ),
    (
        "babelstream",
        "function,num_times,n_elements,sizeof,max_mbytes_per_sec,min_runtime\n"
        "Nstream,9,9,8,1.5e+03,0.1\n",
        {"Nstream.bandwidth": (1500, "MB/s")},
    ),
    ("bencher-metric-format", as_json({"a": {"Latency": {"value": 3}}}), {"a.latency": (3, "ns")}),
    (
        "cargo-bench",
        "running 1 test\ntest a::b ... bench:  1,234 ns/iter (+/- 5) = 2 MB/s\ntest result: ok.\n",
        {"a::b.time": (1234, "ns"), "a::b.bytes_per_second": (2e6, "B/s")},
    ),
    (
        "cargo-bench",
        "a long name\n    time:   [999.0 ps 1.5 us 2.0 us]\n"
        "    thrpt:  [1 Melem/s 2 Melem/s 3 Melem/s]\n change:\n"
        "    time:   [-1.0% +2.0% +3.0%]\n",
        {"a long name.time": (1500, "ns"), "a long name.items_per_second": (2e6, "1/s")},
    ),
    (
        "fio",
        fio(fio_job("j", 100, 10), fio_job("j", 300, 30), fio_job("j", 1, 5, group=1)),
        flow("j", 400 * 4096, 400, 25, 60) | flow("j#2", 4096, 1, 5, 10),
    ),
    ("fio", FIO_2, flow("old", 2**21, 512, 1.5e6, 3e6)),
    (
        "github-action-benchmark",
        custom(
            ("a", "ms", 5),
            ("b", "kops/sec", 2),
            ("c", "MiB/s", 1),
            ("d", "ktps", 1),
            ("e", "Percent", 1),
        ),
        {"a": (0.005, "s"), "b": (2000, "ops/s"), "c": (2**20, "B/s"), "d": (1000, "tps")},
    ),
    (
        "go-test",
        go("BenchmarkA-8 \tprinted", " 10 \t 5.5 ns/op"),
        {"p.BenchmarkA.time": (5.5, "ns")},
    ),
    (
        "go-test",
        "".join(json.dumps({"Action": "output", "Output": e}) + "\n" for e in EVENTS),
        {"p.BenchmarkA.time": (5.5, "ns")},
    ),
    (
        "google-benchmark",
        GOOGLE + "BM<int, 2>/8  1.50 us  1.00 us  9 bytes_per_second=2Gi/s\n",
        RATES,
    ),
    ("google-benchmark", GOOGLE + "BM<int, 2>/8  1500 ns  1000 ns  9   2GB/s\n", RATES),
    (
        "google-benchmark",
        as_json(
            {
                "context": {},
                "benchmarks": [GOOGLE_ROW | {"time_unit": "us", "bytes_per_second": 2**31}],
            }
        ),
        RATES,
    ),
    ("hpl", HPL, {"hpl.rate": (9, "GFLOP/s")}),
    ("hyperfine", hyperfine(a=[0]), {"a.time": (0.5, "s")}),
    (
        "hyperfine",
        "Benchmark #1: a\n"
        "  Time (mean \xb1 \u03c3): 500.0 ms \xb1 1.0 ms [User: 1.0 ms, System: 2.0 ms]\n",
        {"a.time": (0.5, "s")},
    ),
    (
        "intel-mlc",
        MLC,
        {
            "idle.0_to_0.latency": (90.5, "ns"),
            "nodes.0_to_0.bandwidth": (30000.5, "MB/s"),
            "c2c.local_l2_hit.latency": (49.5, "ns"),
        },
    ),
    ("iperf3", IPERF, {"tcp.received": (930e6, "bit/s")}),
    (
        "iperf3",
        as_json(
            {
                "start": {"test_start": {"protocol": "UDP"}},
                "intervals": [],
                "end": {"sum": {"bits_per_second": 100, "jitter_ms": 1, "lost_percent": 25}},
            }
        ),
        {
            "udp.received": (75, "bit/s"),
            "udp.sent": (100, "bit/s"),
            "udp.jitter": (1, "ms"),
            "udp.lost": (25, "%"),
        },
    ),
    ("jmh", JMH, {"a.B.c[kind=x,size=8].avgt": (1500, "ns")}),
    (
        "jmh",
        as_json([JMH_ROW | {"primaryMetric": {"score": 1.5, "scoreUnit": "us/op"}}]),
        {"a.B.c[kind=x,size=8].avgt": (1500, "ns")},
    ),
    ("pgbench", PGBENCH, {"pgbench.tps": (400, "tps"), "pgbench.latency_mean": (2.5, "ms")}),
    ("pyperf", as_json({"version": "1.0", "benchmarks": [PYPERF]}), {"sort.time": (3, "s")}),
    ("pyperf", "....\nsort: Mean +- std dev: 3.00 sec +- 0.10 sec\n", {"sort.time": (3, "s")}),
    (
        "pytest-benchmark",
        as_json(
            {
                "machine_info": {},
                "benchmarks": [{"fullname": "t.py::t", "stats": {"mean": 2, "median": 1}}],
            }
        ),
        {"t.py::t.time": (2, "s")},
    ),
    ("redis-benchmark", '"SET","5000.00"\n"LPUSH (needed to benchmark LRANGE)","1.00"\n', REDIS),
    ("redis-benchmark", "SET: 10.00\rSET: 5000.00 requests per second\n", REDIS),
    (
        "redis-benchmark",
        "====== SET ======\n  9 requests completed in 1.00 seconds\n  3 bytes payload\n"
        "  throughput summary: 5000.00 requests per second\n  avg min p50 p95 p99 max\n"
        " 1.000 1.000 1.000 2.000 3.000 4.000\n",
        REDIS | {"SET.latency_p99": (3, "ms")},
    ),
    ("stress-ng", STRESS, {"cpu.bogo_ops": (100, "bogo ops/s"), "vm.bogo_ops": (30, "bogo ops/s")}),
    (
        "stress-ng",
        "metrics:\n  - stressor: cpu\n    bogo-ops-per-second-real-time: 100.0\n...\n",
        {"cpu.bogo_ops": (100, "bogo ops/s")},
    ),
    ("sysbench", SYSBENCH, {"cpu.events": (500, "events/s"), "cpu.latency_p95": (2.5, "ms")}),
    (
        "wrk",
        WRK,
        {
            "wrk.requests": (500, "requests/s"),
            "wrk.latency_mean": (0.635, "ms"),
            "wrk.latency_p99": (90000, "ms"),
        },
    ),
]
