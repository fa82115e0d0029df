"""Peak memory of each process while a 4 GiB run that does not compress is shipped and parsed."""

import re
from pathlib import Path

from benchmarks.rig import lab, show
from tests.harness.shell import engine_of

FILL = 'head -c 64M /dev/urandom > seed; for n in $(seq 64); do cat seed; done > "$0/trace.raw"'

if __name__ == "__main__":
    with lab(s3=True) as fleet:
        worker, parser = fleet.host(), fleet.parser()
        [verdict] = fleet.verdicts(
            fleet.ready().submit(["sh", "-c", FILL, "{{ run.output }}"]), 1800
        )
        assert verdict.good, verdict.reason
        for name, process in {
            "guardian": worker,
            "engine": engine_of(worker),
            "parser": parser,
        }.items():
            status = Path(f"/proc/{process.pid}/status").read_text()
            peak = int(re.search(r"VmHWM:\s+(\d+)", status)[1]) * 1024 / 1e6
            show(name, f"{peak:.0f} MB", "300 MB", peak < 300)
