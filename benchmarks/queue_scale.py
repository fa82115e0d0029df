"""Submitting 100,000 jobs, and claiming among them with 200 hosts."""

import random
import time
from statistics import quantiles

from benchmarks.rig import lab, show, timed
from tests.harness.ledgers import PaperHost, queue_batch
from tracefleet_shared.queue.connection import Connection

SHAPES = {
    "100,000 distinct plans": {
        "matrix": {"array_size": list(range(1000, 2000)), "threads": list(range(1, 101))}
    },
    "100 plans x 1,000 paired repeats": {
        "matrix": {"threads": list(range(1, 101))},
        "repeats": 1000,
        "paired": True,
    },
}


def submit(what, keys):
    with lab() as fleet:
        fleet.redis.command("CONFIG", "SET", "slowlog-log-slower-than", 0, "slowlog-max-len", 10**6)
        file = fleet.write("large.toml", {"template": "stream-copy-trace"} | keys)
        seconds = timed(lambda: fleet.run("tracefleet", "submit", file))
        longest = max(entry[2] for entry in fleet.redis.command("SLOWLOG", "GET", -1)) / 1000
    figures = f"{seconds:.1f} s; Redis's longest command {longest:.0f} ms"
    show(f"submit {what}", figures, "30 s and 100 ms", seconds < 30 and longest < 100)


def claimer(fleet, queued):
    """Times reading the queue, ranking it and claiming, among ten operators' batches."""
    connection = Connection(fleet.redis_url)
    hosts = [PaperHost(connection, f"host-{number}") for number in range(200)]
    for operator in range(10):
        queue_batch(hosts[0], queued // 10, operator=f"operator-{operator}")
    runs = {host: host.take().run for host in hosts}
    for host in random.Random(1).choices(hosts, k=3000):
        host.release(runs[host], "free", "")
        start = time.perf_counter()
        runs[host] = host.take().run
        yield (time.perf_counter() - start) * 1000


def claims():
    """Two labs in turn, so that the machine's moods hit both alike."""
    sizes = (1000, 100_000)
    with lab() as one, lab() as other:
        rounds = list(zip(*map(claimer, (one, other), sizes), strict=True))
    for queued, times in zip(sizes, zip(*rounds, strict=True), strict=True):
        percentiles = quantiles(times, n=100)
        figures = f"median {percentiles[49]:.2f} ms, p99 {percentiles[98]:.2f} ms"
        show(f"claim with {queued:,} queued", figures, "5 ms", percentiles[98] < 5)


def redis_time():
    with lab() as fleet:
        fleet.host(), fleet.parser()
        before = fleet.ready().redis.command("INFO", "cpu")
        fleet.verdicts(fleet.submit(repeats=500))
        after = fleet.redis.command("INFO", "cpu")
    cpu = sum(after[key] - before[key] for key in ("used_cpu_sys", "used_cpu_user"))
    show("Redis's CPU time for a job's whole life", f"{cpu / 500 * 1000:.2f} ms")


if __name__ == "__main__":
    for shape in SHAPES.items():
        submit(*shape)
    claims()
    redis_time()
