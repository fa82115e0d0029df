"""A STREAM-style memory benchmark in NumPy. Its results are not official STREAM results.

It prints a marker once it is warm, and runs until SIGTERM or for --seconds. Each kernel writes an
array that no kernel reads, so values never grow and any number of passes can be validated.
"""

import argparse
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

# NumPy's BLAS would start an idle thread for each CPU.
os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np
from numpy.typing import NDArray

from tracefleet_shared.deadline import Deadline

Array = NDArray[np.float64]

SCALAR = 3.0
# NumPy has no fused multiply-add; in blocks, Triad's intermediate result stays in the cache.
BLOCK = 16_384
WARM_PASSES = 2


def triad(a: Array, b: Array, out: Array) -> None:
    scaled = np.empty(BLOCK)
    for start in range(0, len(out), BLOCK):
        block = slice(start, start + BLOCK)
        part = scaled[: len(out[block])]
        np.multiply(b[block], SCALAR, out=part)
        np.add(a[block], part, out=out[block])


@dataclass(frozen=True)
class Kernel:
    arrays_moved: int
    run: Callable[[Array, Array, Array], object]
    # The result as a multiple of `a`, given that b is 4a.
    factor: float


KERNELS = {
    "copy": Kernel(2, lambda a, _, out: np.copyto(out, a), 1),
    "scale": Kernel(2, lambda a, _, out: np.multiply(a, SCALAR, out=out), SCALAR),
    "add": Kernel(3, lambda a, b, out: np.add(a, b, out=out), 5),
    "triad": Kernel(3, triad, 1 + 4 * SCALAR),
}


class Share:
    """One thread's part of the three arrays."""

    def __init__(self, size: int) -> None:
        self.a = np.arange(1, size + 1, dtype=np.float64)
        self.b = self.a * 4
        self.out = np.zeros(size)

    def run(self, kernel: Kernel) -> None:
        kernel.run(self.a, self.b, self.out)

    def holds_result_of(self, kernel: Kernel) -> bool:
        for start in range(0, len(self.out), BLOCK):
            found = self.out[start : start + BLOCK]
            expected = np.arange(start + 1, start + 1 + len(found)) * kernel.factor
            if not np.array_equal(found, expected):
                return False
        return True


@dataclass
class Times:
    passes: int = 0
    total: float = 0.0
    least: float = float("inf")
    most: float = 0.0

    def add(self, seconds: float) -> None:
        self.passes += 1
        self.total += seconds
        self.least, self.most = min(self.least, seconds), max(self.most, seconds)


class Benchmark:
    def __init__(self, names: list[str], size: int, threads: int) -> None:
        self.names, self.size = names, size
        # One pool for each share, so that the thread that first touched its pages keeps them.
        self.pools = [ThreadPoolExecutor(1) for _ in range(threads - 1)]
        sizes = [size // threads + (index < size % threads) for index in range(threads)]
        made = [pool.submit(Share, n) for pool, n in zip(self.pools, sizes[1:], strict=True)]
        self.own = Share(sizes[0])
        self.others = [share.result() for share in made]

    def timed(self, name: str) -> float:
        kernel, start = KERNELS[name], time.perf_counter()
        pairs = zip(self.pools, self.others, strict=True)
        running = [pool.submit(share.run, kernel) for pool, share in pairs]
        self.own.run(kernel)
        for future in running:
            future.result()
        return time.perf_counter() - start

    def measure(self, stop: threading.Event, seconds: float) -> dict[str, Times]:
        times = {name: Times() for name in self.names}
        deadline = Deadline(seconds)
        while True:
            for name in self.names:
                times[name].add(self.timed(name))
            if stop.is_set() or deadline.passed():
                return times

    def validates(self) -> bool:
        """The last timed pass is checked as it stands; the other kernels run once more."""
        for name in reversed(self.names):
            if name != self.names[-1]:
                self.timed(name)
            if not all(share.holds_result_of(KERNELS[name]) for share in (self.own, *self.others)):
                return False
        return True

    def report(self, times: dict[str, Times]) -> None:
        megabytes = {name: KERNELS[name].arrays_moved * 8e-6 * self.size for name in times}
        print("Function    Best Rate MB/s  Avg time     Min time     Max time")
        for name, t in times.items():
            print(
                f"{name.title() + ':':<12}{megabytes[name] / t.least:12.1f}  "
                f"{t.total / t.passes:11.6f}  {t.least:11.6f}  {t.most:11.6f}"
            )
        moved = sum(megabytes[name] * t.passes for name, t in times.items())
        rate = moved / sum(t.total for t in times.values())
        print(f"Bandwidth: {rate:.1f} MB/s (mean of {times[self.names[0]].passes} passes)")


def positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise ValueError(text)
    return number


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kernel", choices=[*KERNELS, "all"], default="all")
    parser.add_argument("--threads", type=positive, default=1)
    parser.add_argument("--array-size", type=positive, default=10_000_000)
    parser.add_argument("--seconds", type=float, default=float("inf"))
    options = parser.parse_args()
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())

    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if 24 * options.array_size > memory:
        sys.exit(f"three such arrays do not fit in {memory >> 20} MiB; lower the array size")
    print("STREAM-style benchmark in NumPy (a variant: not an official STREAM result)")
    print(f"Array size = {options.array_size} (elements)")
    print(f"Number of Threads requested = {options.threads}")
    names = list(KERNELS) if options.kernel == "all" else [options.kernel]
    benchmark = Benchmark(names, options.array_size, options.threads)
    for name in names * WARM_PASSES:
        benchmark.timed(name)
    print("STREAM is warm", flush=True)

    benchmark.report(benchmark.measure(stop, options.seconds))
    if not benchmark.validates():
        print("Failed Validation: the output array does not hold the kernel's result")
        return 1
    print("Solution Validates: every element is exact")
    return 0


if __name__ == "__main__":
    sys.exit(main())
