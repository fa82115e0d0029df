"""Measures the PTO checker. With no mode, times recording and judging so many tile ops.

python -m benchmarks.pto_check [OPS...]
python -m benchmarks.pto_check limits            the memory that the worst traces of each kind take
python -m benchmarks.pto_check agreement [N]     N random kernels against exhaustive search
python -m benchmarks.pto_check deletions DIR...  take signals and waits out of clean traces
"""

import os
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from itertools import cycle
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tracefleet_worker.pto.machine import COUNTER_IDS, PIPES
from tracefleet_worker.pto.memory_budget import MemoryBudget
from tracefleet_worker.pto.trace import (
    MAX_INSTRUCTIONS,
    REVISION,
    Execution,
    Launch,
    Line,
    Longs,
    Manifest,
    Member,
    Region,
    Site,
    Trace,
)

EXAMPLES = Path(__file__).parent.parent / "examples" / "pto"
REFUSED = 3
# With what a parser has loaded by the time that it judges, an S3 client included.
JUDGE = f"""
import pathlib, sys, boto3, tracefleet_worker.parser.pool.service
from tracefleet_shared.errors import InputError
from tracefleet_worker.pto.check import judge
client = boto3.client("s3", "none", aws_access_key_id="none", aws_secret_access_key="none")
try:
    result = judge(pathlib.Path(sys.argv[1])).result
except InputError:
    sys.exit({REFUSED})
sys.exit(result not in sys.argv[2:])
"""


def kernels(ops: int) -> dict[str, tuple[str, list[str]]]:
    """By name: the result to expect, and the arguments that make so many tile ops."""
    call = f"exp_rows<512>(PTR, PTR, {ops // 3})"
    return {
        "double_buffer.cpp": ("clean", ["--call", call]),
        "gemm.cpp": ("clean", ["-I", str(EXAMPLES / "include"), "--arg", f"k={ops // 5 * 64}"]),
        "fused.cpp": ("clean", ["--blocks", "1", "--arg", f"tiles={ops // 12}"]),
        "double_buffer.pto": ("clean", ["--arg", f"rows={ops // 4}"]),
        "unsynced.pto": ("faulty", ["--arg", f"rows={ops // 4}"]),
    }


def measure(*arguments: str) -> tuple[float, int, bool]:
    """The seconds and peak MB of a fresh interpreter, and whether it refused its input."""
    started = time.perf_counter()
    with subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if (code := os.waitstatus_to_exitcode(status)) not in (0, REFUSED):
        sys.exit(f"failed: {' '.join(arguments)}")
    return time.perf_counter() - started, usage.ru_maxrss // 1024, code == REFUSED


def speed(sizes: Sequence[str]) -> None:
    print("| kernel | tile ops | with sync | record, s | judge, s | judge, MB |")
    print("|---|--:|--:|--:|--:|--:|")
    for ops in map(int, sizes or ["100000", "1000000"]):
        for name, (result, arguments) in kernels(ops).items():
            with tempfile.TemporaryDirectory() as out:
                options = [str(EXAMPLES / name), "--arch", "a2a3", "--out", out, *arguments]
                recording, _, _ = measure("-m", "tracefleet_worker.pto.record", *options)
                judging, peak, refused = measure("-c", JUDGE, out, result)
                total = (Path(out) / "pto-instructions.bin").stat().st_size // 8
            shown = "refused" if refused else f"{judging:.1f}"
            print(f"| {name} | {ops:,} | {total:,} | {recording:.1f} | {shown} | {peak} |")


def loop(
    sites: Sequence[Site],
    regions: Sequence[Region],
    length: int,
    address: Callable[[Longs], Longs] = lambda n: n * 0,
    lines: Sequence[Line] = (Line("k.pto", 1, 1, ""),),
) -> Trace:
    """`length` instructions that go round the sites; the nth operand lies at `address(n)`."""
    order = (np.arange(length) % len(sites)).astype(np.uint16)
    operands = int(np.array([len(site.operands) for site in sites])[order].sum())
    manifest = Manifest(
        revision=REVISION,
        kernel="k.pto",
        arch="a2a3",
        lines=list(lines),
        places=[(number,) for number in range(len(lines))],
        regions=list(regions),
        sites=list(sites),
        gaps=[],
        executions=[Execution(entry="k", instructions=length)],
        notes=[],
    )
    return Trace(manifest, order, np.zeros(length, np.int32), address(np.arange(operands)))


OP = Site(kind="op", name="op", place=0, pipe="V", operands=((0, "write"),))
SET = Site(kind="set", name="set", place=0, pipe="V", peer="MTE3")
WAIT = SET.model_copy(update={"kind": "wait"})
BARRIER = Site(kind="barrier", name="barrier", place=0)
ROW = Region(space="gm", length=64)
EVERY_PIPE = [
    OP.model_copy(update={"pipe": pipe, "operands": ((0, mode),)})
    for pipe in PIPES
    for mode in ("read", "write", "add")
]


def strided(runs: int) -> list[Region]:
    return [ROW.model_copy(update={"repeats": ((runs, 128),)})]


def unrolled(count: int) -> Trace:
    lines = [Line("k.pto", n, 1, f"{n} \U0001f600".ljust(200, "x")) for n in range(count)]
    regions = [Region(space="vec", tile=n, length=32) for n in range(count)]
    sites = [
        site.model_copy(update={"place": n, "operands": ((n, "write"), (n // 2, "read"))})
        for n, site in zip(range(count), cycle(EVERY_PIPE))
    ]
    return loop(sites, regions, count, lambda n: n * 16, lines)


def on_cores(trace: Trace, cores: int) -> Trace:
    """The trace's one execution on each core of a launch."""
    members = [Member(0, "vector", block, 0) for block in range(cores)]
    trace.manifest.launches = [Launch(entry="k", kind="vector", blocks=cores, members=members)]
    return trace


SIGNAL = Site(kind="signal", name="signal", place=0, pipe="V", channel="ffts0")
AWAIT = Site(kind="await", name="await", place=0, pipe="S", channel="ffts")

# Each makes a trace that is about as large as a number says, in one respect.
WORST: dict[str, Callable[[int], Trace]] = {
    "ops on one tile": lambda n: loop([OP], [ROW], n),
    "ops between barriers": lambda n: loop([OP, BARRIER], [ROW], n),
    "flags": lambda n: loop([OP, SET, WAIT, SET, WAIT], [ROW], n),
    "sets with no wait": lambda n: loop([SET], [], n),
    "operands outside their memory": lambda n: loop(
        [OP.model_copy(update={"operands": OP.operands * 16})],
        [Region(space="vec", length=32)],
        n // 10,
        lambda n: n % 64 * 32 + (1 << 20),
    ),
    "distinct ranges": lambda n: loop([OP], [ROW], n // 2, lambda n: n * 128),
    "ranges that overlap, on every pipe": lambda n: loop(
        EVERY_PIPE, [ROW], n // 2, lambda n: n * 40
    ),
    "blocks of a matrix": lambda n: loop([OP], strided(8), n // 2, lambda n: n * 1060),
    "one op over many ranges": lambda n: loop(
        [OP.model_copy(update={"operands": ((0, "write"), (1, "read"), (1, "write"))})],
        [
            ROW.model_copy(update={"repeats": ((2000, 128), (n // 2500, 1 << 18), (999, 1 << 30))}),
            Region(space="gm", length=1 << 39),
        ],
        4,
    ),
    "distinct instructions": lambda n: unrolled(n // 100),
    "ops on 24 cores": lambda n: on_cores(loop([OP, BARRIER], [ROW], n // 100), 24),
    "signals on 3 cores": lambda n: on_cores(loop([OP, SIGNAL, AWAIT], [ROW], n // 20), 3),
    "cached scalar stores": lambda n: loop(
        [OP.model_copy(update={"pipe": "S", "cached": True})], [ROW], n // 10, lambda n: n * 64
    ),
}


def limits() -> None:
    """For each kind, close in on the largest trace that is still judged."""
    print("| trace | largest judged, of the full size | most MB, judged or refused | most s |")
    print("|---|--:|--:|--:|")
    for name in sys.argv[2:] or WORST:
        low, high, size, runs = 0, MAX_INSTRUCTIONS, MAX_INSTRUCTIONS, []
        while high - low > MAX_INSTRUCTIONS // 32:
            with tempfile.TemporaryDirectory() as out:
                # In a child, whose size the judge then does not inherit.
                subprocess.run(
                    [sys.executable, __file__, "write", name, str(size), out], check=True
                )
                runs.append(measure("-c", JUDGE, out, "clean", "faulty"))
            low, high = (low, size) if runs[-1][2] else (size, high)
            size = (low + high) // 2
        seconds, peak, _ = map(max, zip(*runs, strict=True))
        print(f"| {name} | {low / MAX_INSTRUCTIONS:.0%} | {peak} | {seconds:.0f} |", flush=True)


def agreement(count: int) -> None:
    """A disagreement stops the run with the kernel that shows it."""
    from tests.pto.model.test_core_interleavings import compare

    for arch in ("a2a3", "a5"):
        print(arch, dict(compare(arch, count // 2, seed=1)), flush=True)


def without(trace: Trace, gone: NDArray[np.bool_]) -> Trace:
    """The trace less some instructions that have no operands."""
    executions, start = [], 0
    for each in trace.manifest.executions:
        left = int(np.count_nonzero(~gone[start : (start := start + each.instructions)]))
        executions.append(each.model_copy(update={"instructions": left}))
    manifest = trace.manifest.model_copy(update={"executions": executions, "partial": True})
    return Trace(manifest, trace.sites[~gone], trace.ids[~gone], trace.addresses)


def deletions(folders: Sequence[str]) -> None:
    """Delete each signal or wait of the source in turn, and then all of them on each id."""
    from tracefleet_worker.pto.check import check

    results: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for folder in folders:
        trace = Trace.read(Path(folder), MemoryBudget())
        written = defaultdict(list)
        for number in np.unique(trace.sites).tolist():
            if (site := trace.manifest.sites[number]).channel:
                written[site.kind, site.name, site.place].append(number)
        if not written or check(trace).result != "clean":
            continue
        results["kernels"]["clean"] += 1
        chosen = [(kind, np.isin(trace.sites, sites)) for (kind, *_), sites in written.items()]
        crossing, ids = np.any([gone for _, gone in chosen], axis=0), trace.ids % COUNTER_IDS
        chosen += [("whole id", crossing & (ids == n)) for n in np.unique(ids[crossing])]
        for what, gone in chosen:
            results[what][result := check(without(trace, gone)).result] += 1
            if result != "faulty":
                site = trace.manifest.sites[trace.sites[gone][0]]
                file, line, *_ = trace.manifest.lines[trace.manifest.places[site.place][0]]
                print(f"{result} without {what} {ids[gone][0]}, {site.name} at {file}:{line}")
    for what, counts in results.items():
        print(what, dict(counts))


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["limits", *_]:
            limits()
        case ["agreement", *count]:
            agreement(int(*count or [5000]))
        case ["deletions", *folders]:
            deletions(folders)
        case ["write", name, size, out]:
            WORST[name](int(size)).write(Path(out))
        case sizes:
            speed(sizes)
