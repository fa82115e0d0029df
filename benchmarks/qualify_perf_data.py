"""Times `pattern-trace` on a run with a large perf.data, against `perf script` on the same file.

The traces are recorded here, from page faults. Each replaces the trace of a real run, which is
then sealed again. The time of `pattern-trace` includes start-up, hashing and the reports.
The target is 0.5 times the wall time of `perf script`. On a busy machine, trust the CPU times.
"""

import argparse
import json
import os
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tracefleet_shared.evidence.seal import seal

BIN = Path(sys.executable).parent
FAULTS = """
import mmap
while True:
    with mmap.mmap(-1, 1 << 24) as pages:
        pages.madvise(mmap.MADV_NOHUGEPAGE)
        pages[::4096] = bytes(4096)
"""
RECORD = "perf record -q -e page-faults -c 1 -d -k CLOCK_MONOTONIC_RAW --sample-cpu -B -N"
CASES = {"plain": "-m 128", "call graphs": "-m 128 -g", "heavy loss": "-m 1"}


def record(path: Path, options: str, size: int, *, starved: bool) -> None:
    argv = [*f"{RECORD} --no-bpf-event {options}".split(), "-o", str(path)]
    path.unlink()
    with subprocess.Popen([*argv, sys.executable, "-c", FAULTS]) as perf:
        while perf.poll() is None and (not path.exists() or path.stat().st_size < size):
            if starved:
                # While perf is stopped, its buffer overflows.
                perf.send_signal(signal.SIGSTOP)
                time.sleep(0.001)
                perf.send_signal(signal.SIGCONT)
            time.sleep(0.001 if starved else 0.05)
        perf.send_signal(signal.SIGINT)


def real_run(folder: Path, env: dict[str, str]) -> Path:
    host = folder / "host.toml"
    host.write_text(f"state_dir = {json.dumps(str(folder / 'state'))}\n")
    argv = [f"{BIN}/experiment", "run", "stream-copy-trace", "--set=array_size=100000", "--json"]
    env = env | {"TRACEFLEET_HOST_CONFIG": str(host)}
    return Path(json.loads(subprocess.check_output(argv, env=env))["path"])


def measured(argv: list[str | Path], env: dict[str, str]) -> tuple[float, float, float]:
    """Wall seconds, CPU seconds, and the peak of resident memory in MB."""
    start = time.perf_counter()
    process = subprocess.Popen(argv, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode not in (0, 1):
        sys.exit(f"{argv[0]} exited with {process.returncode}")
    return (
        time.perf_counter() - start,
        usage.ru_utime + usage.ru_stime,
        usage.ru_maxrss * 1024 / 1e6,
    )


def row(case: str, run: Path, trace: Path, repeats: int, env: dict[str, str]) -> str:
    ours: list[str | Path] = [BIN / "pattern-trace", run, "--json"]
    peer: list[str | Path] = ["perf", "script", "-F", "cpu,time,tid,addr", "-i", trace]
    found = json.loads(subprocess.check_output([ours[0], "inspect", trace, "--json"], env=env))
    verdict = json.loads(subprocess.run(ours, env=env, capture_output=True, check=False).stdout)
    if not any(g["name"] == "packet_format" and g["status"] == "pass" for g in verdict["gates"]):
        sys.exit(f"the trace was not decoded: {verdict['reason']}")
    pairs = [(measured(ours, env), measured(peer, env)) for _ in range(repeats)]
    line = f"{case:<12}{trace.stat().st_size / 1e6:6.0f}{found['samples']:11,}{found['lost']:12,}"
    for clock in (0, 1):
        own, other = (statistics.median(pair[side][clock] for pair in pairs) for side in (0, 1))
        line += f"{own:11.2f} s{other:11.2f} s{own / other:7.2f}"
    return f"{line}{max(pair[0][2] for pair in pairs):9.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=100)
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    if not shutil.which("perf"):
        sys.exit("this benchmark needs perf")
    with tempfile.TemporaryDirectory() as folder:
        # An installed package has its byte code, whatever the shell says about writing it.
        env = dict(os.environ, PYTHONPYCACHEPREFIX=f"{folder}/cache", PYTHONDONTWRITEBYTECODE="")
        run = real_run(Path(folder), env)
        if not (trace := run / "stages" / "trace" / "perf.data").exists():
            sys.exit("perf may not record on this host; see kernel.perf_event_paranoid")
        print(
            f"{'case':<12}{'MB':>6}{'samples':>11}{'lost':>12}"
            f"{'wall: ours':>13}{'perf script':>13}{'ratio':>7}"
            f"{'CPU: ours':>13}{'perf script':>13}{'ratio':>7}{'peak MB':>9}"
        )
        for case, perf_options in CASES.items():
            record(trace, perf_options, options.megabytes * 10**6, starved=case == "heavy loss")
            seal(run)
            print(row(case, run, trace, options.repeats, env), flush=True)


if __name__ == "__main__":
    main()
