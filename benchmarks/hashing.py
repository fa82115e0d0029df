"""Sealing and verifying against `openssl dgst -sha256`, with the files on disk and in the cache."""

import os
import subprocess

from benchmarks.rig import scratch, show, timed
from tracefleet_shared.evidence.seal import seal, verify


def compare(what, count, size, target):
    with scratch() as folder:
        names = [f"{number}.raw" for number in range(count)]
        for name in names:
            (folder / name).write_bytes(os.urandom(size))
        os.sync()
        argv = ["openssl", "dgst", "-sha256", *names]
        actions = {
            "openssl": lambda: subprocess.run(
                argv, cwd=folder, stdout=subprocess.DEVNULL, check=True
            ),
            "seal": lambda: seal(folder),
            "verify": lambda: verify(folder),
        }
        rounds = [[timed(action) for action in actions.values()] for _ in range(7)]
    peer, *ours = map(min, zip(*rounds, strict=True))
    for name, seconds in zip(("seal", "verify"), ours, strict=True):
        figures = f"{seconds:.3f} s; openssl {peer:.3f} s; {seconds / peer:.2f} x"
        show(f"{name} {what}", figures, f"{target} x", seconds <= target * peer)


if __name__ == "__main__":
    compare("1 GiB in 8 files", 8, 128 << 20, 0.7)
    compare("5,000 files of 4 KiB", 5000, 4096, 3.0)
