"""Times recording and judging PTO traces of 100,000 and 1,000,000 tile ops.

python benchmarks/pto_check.py [OPS...]
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

EXAMPLES = Path(__file__).parent.parent / "examples" / "pto"
JUDGE = (
    "import pathlib, sys; from tracefleet_worker.pto.check import judge; "
    "sys.exit(judge(pathlib.Path(sys.argv[1])).result != sys.argv[2])"
)


def kernels(ops: int) -> dict[str, tuple[str, list[str]]]:
    """By name: the result to expect, and the arguments that make so many tile ops."""
    call = f"exp_rows<512>(PTR, PTR, {ops // 3})"
    return {
        "double_buffer.cpp": ("clean", ["--call", call]),
        "gemm.cpp": ("clean", ["-I", str(EXAMPLES / "include"), "--arg", f"k={ops // 5 * 64}"]),
        "double_buffer.pto": ("clean", ["--arg", f"rows={ops // 4}"]),
        "unsynced.pto": ("faulty", ["--arg", f"rows={ops // 4}"]),
    }


def measure(*arguments: str) -> tuple[float, int]:
    """The seconds and peak MB of a fresh interpreter."""
    started = time.perf_counter()
    with subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: {' '.join(arguments)}")
    return time.perf_counter() - started, usage.ru_maxrss // 1024


def main() -> None:
    print("| kernel | tile ops | with sync | record, s | judge, s | judge, MB |")
    print("|---|--:|--:|--:|--:|--:|")
    for ops in map(int, sys.argv[1:] or ["100000", "1000000"]):
        for name, (result, arguments) in kernels(ops).items():
            with tempfile.TemporaryDirectory() as out:
                options = [str(EXAMPLES / name), "--arch", "a2a3", "--out", out, *arguments]
                recording, _ = measure("-m", "tracefleet_worker.pto.record", *options)
                judging, peak = measure("-c", JUDGE, out, result)
                total = (Path(out) / "pto-instructions.bin").stat().st_size // 8
            print(f"| {name} | {ops:,} | {total:,} | {recording:.1f} | {judging:.1f} | {peak} |")


if __name__ == "__main__":
    main()
