"""Times `pattern-trace profile --format folded` against `perf script`, and `compare --profile`.

The traces are real runs of a compiled program that takes random paths through a call tree, so
most of its stacks differ. Targets: 200,000 samples in less time than `perf script`, start-up
included; 2,000,000 in under 300 MB; comparing 200 runs in under 3 s.
"""

import argparse
import getpass
import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.qualify_perf_data import BIN, measured
from tests.harness.shell import toml
from tests.results import stores
from tracefleet import Lab
from tracefleet_shared.evidence.profile import Stack
from tracefleet_shared.store.file import FileStore
from tracefleet_shared.store.profiles import write_profile
from tracefleet_worker.parser.profile.cutting import for_storing
from tracefleet_worker.parser.qualify import qualify

FUNCTIONS = 40
FREQUENCY = 25_000
PROGRAM = """
#include <stdlib.h>
#include <time.h>
extern void (*const callees[])(int);
static int branching;
#define F(n) void f##n(int depth) { \\
    for (volatile int i = 0; i < 300; i++); \\
    if (depth) callees[(n * 7 + rand() %% branching) %% %(count)d](depth - 1); }
%(definitions)s
void (*const callees[])(int) = {%(names)s};
int main(int argc, char **argv) {
    branching = atoi(argv[2]);
    while (clock() < atof(argv[1]) * CLOCKS_PER_SEC)
        for (int i = 0; i < 100; i++) f0(branching > 2 ? 20 : 10);
}
"""
# By how many callees each function has.
CASES = {"repeated": 2, "varied": 4}


def traced(folder: Path, samples: int, branching: int, env: dict[str, str]) -> Path:
    stage = {"name": "trace", "collector": "trace", "duration": "workload", "call_graph": True}
    template = {
        "name": "tree",
        "workload": {"argv": [folder / "tree", str(samples / FREQUENCY), str(branching)]},
        "stages": [stage | {"frequency": FREQUENCY}],
        "analysis": {"max_lost_percent": 100},
    }
    (path := folder / "tree.toml").write_text(toml(template))
    argv = [f"{BIN}/experiment", "run", str(path), "--json"]
    return Path(json.loads(subprocess.check_output(argv, env=env))["path"])


def row(case: str, run: Path, repeats: int, env: dict[str, str]) -> str:
    ours: list[str | Path] = [BIN / "pattern-trace", "profile", run, "--format", "folded"]
    peer: list[str | Path] = ["perf", "script", "-i", run / "stages/trace/perf.data"]
    table = subprocess.check_output([*ours[:3], "--json"], env=env, stderr=subprocess.DEVNULL)
    pairs = [(measured(ours, env), measured(peer, env)) for _ in range(repeats)]
    line = f"{case:<10}{json.loads(table)['samples']:11,}"
    for clock in (0, 1):
        own, other = (statistics.median(pair[side][clock] for pair in pairs) for side in (0, 1))
        line += f"{own:11.2f} s{other:11.2f} s{own / other:7.2f}"
    return f"{line}{max(pair[0][2] for pair in pairs):9.0f}"


def compared(run: Path, folder: Path, repeats: int, env: dict[str, str]) -> str:
    """Times the whole command on 100 pairs: the run's profile, with noise on its counts."""
    if not (profile := qualify(run).profile):
        sys.exit(f"{run} has no profile")
    store, small, chance = FileStore(folder), for_storing(profile), random.Random(1)
    batch = stores.put(store, stores.sides([100.0] * 100, [100.0] * 100))
    with Lab(store_url=store.url) as lab:
        for verdict in lab.verdicts(batch):
            factors = (chance.uniform(0.9, 1.1) for _ in small.stacks)
            stacks = [
                Stack(frames, round(samples * factor), round(weight * factor))
                for (frames, samples, weight), factor in zip(small.stacks, factors, strict=True)
            ]
            write_profile(store, verdict.run or "", small.model_copy(update={"stacks": stacks}))
    argv: list[str | Path] = [BIN / "tracefleet", "compare", batch, "--profile", "--json"]
    env = env | {"TRACEFLEET_STORE_URL": store.url}
    functions = json.loads(subprocess.check_output(argv, env=env))["functions"]
    wall, cpu, _ = map(
        statistics.median, zip(*(measured(argv, env) for _ in range(repeats)), strict=True)
    )
    return (
        f"compare --profile, 200 runs of {len(small.stacks):,} stacks and {len(functions)} "
        f"functions in a folder with no bundle: {wall:.2f} s wall, {cpu:.2f} s CPU"
    )


def build(folder: Path) -> None:
    source = PROGRAM % {
        "count": FUNCTIONS,
        "definitions": " ".join(f"F({number})" for number in range(FUNCTIONS)),
        "names": ", ".join(f"f{number}" for number in range(FUNCTIONS)),
    }
    argv = ["gcc", "-O0", "-fno-omit-frame-pointer", "-xc", "-", "-o", str(folder / "tree")]
    subprocess.run(argv, input=source, text=True, check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, nargs="+", default=[200_000, 2_000_000])
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    if not (shutil.which("perf") and shutil.which("gcc")):
        sys.exit("this benchmark needs perf and gcc")
    with tempfile.TemporaryDirectory() as name:
        build(folder := Path(name))
        host = {"state_dir": folder / "state", "run_as": getpass.getuser()}
        (folder / "host.toml").write_text(toml(host))
        # An installed package has its byte code, whatever the shell says about writing it.
        env = dict(os.environ, PYTHONPYCACHEPREFIX=f"{folder}/cache", PYTHONDONTWRITEBYTECODE="")
        env["TRACEFLEET_HOST_CONFIG"] = str(folder / "host.toml")
        print(
            f"{'stacks':<10}{'samples':>11}{'wall: ours':>13}{'perf script':>13}{'ratio':>7}"
            f"{'CPU: ours':>13}{'perf script':>13}{'ratio':>7}{'peak MB':>9}"
        )
        for samples in options.samples:
            for case, branching in CASES.items():
                run = traced(folder, samples, branching, env)
                print(row(case, run, options.repeats, env), flush=True)
        # Last, since a child's peak memory starts from its parent's.
        print(compared(run, folder / "store", options.repeats, env))


if __name__ == "__main__":
    main()
