"""The demo's workload: copies a matrix, reading it along its rows or down its columns.

Both ways move the same bytes. Down a column, each value lies in another cache line.
"""

import argparse
import os
import sys
import time

# NumPy's BLAS would start an idle thread for each CPU.
os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np

SIDE, PASSES = 2048, 8


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--walk", choices=["rows", "columns"], required=True)
    matrix = np.arange(SIDE * SIDE, dtype=np.float64).reshape(SIDE, SIDE)
    source = matrix if parser.parse_args().walk == "rows" else matrix.T
    # Filled, so that the timed passes take no page faults.
    out = np.ones_like(matrix)
    start = time.perf_counter()
    for _ in range(PASSES):
        np.copyto(out, source)
    seconds = time.perf_counter() - start
    print(f"Bandwidth: {2e-6 * matrix.nbytes * PASSES / seconds:.1f} MB/s")
    return int(not np.array_equal(out[-1], source[-1]))


if __name__ == "__main__":
    sys.exit(main())
