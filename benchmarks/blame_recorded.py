"""Calibrates `compare --profile` on real runs of a C program, traced by perf in a real lab.

    python -m benchmarks.blame_recorded [--repeats N] [--draws N] [--store FOLDER]

Each repeat runs the program twice as it is, and once with 30 % more work in a function that has a
tenth of the time. The repeats are then dealt into batches of ten pairs. `--store` keeps the runs,
and uses those that the folder already has.
"""

import argparse
import random
import shutil
import statistics
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from benchmarks.rig import scratch, show
from tracefleet import Lab, local
from tracefleet.answers.compare.sides import by_parameter
from tracefleet.answers.profile_diff.ranking import rank
from tracefleet.answers.profile_diff.times import SelfTimes
from tracefleet.results import snapshots
from tracefleet_shared.store import batches as stored
from tracefleet_shared.store.file import FileStore
from tracefleet_shared.store.profiles import read_profile

PAIRS, SHARE, SLOWER = 10, 0.1, 1.3
# The functions differ in what limits them, so that a busy machine slows them unequally.
PROGRAM = r"""
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#define F __attribute__((noinline)) void
enum { N = 1 << 20 };
unsigned table[N], copy[N], keys[2000], state = 1;
volatile double sink;
static inline unsigned next(void) { return state = state * 1664525 + 1013904223; }
int order(const void *a, const void *b) { return *(int *)a / 2 - *(int *)b / 2; }
F fill(void) { for (int i = 0; i < N; i++) table[i] = next() >> 12; }
F chase(void) { unsigned p = 0; for (int i = 0; i < 50000; i++) p = table[(p + i) % N]; sink = p; }
F branch(void) { for (int i = 0; i < 150000; i++) if (table[i] & 64) sink = i; }
F waves(void) { for (int i = 0; i < 40000; i++) sink = sin(i); }
F format(void) { char s[32]; for (int i = 0; i < 3000; i++) sink = sprintf(s, "%g", i / 7.); }
F calls(void) { for (int i = 0; i < 4000; i++) getppid(); }
F sort(void) { memcpy(keys, table, sizeof keys); qsort(keys, 2000, 4, order); }
F checksum(int n) { unsigned h = 0; while (n--) h = (h ^ table[n & 1023]) * 16777619; sink = h; }
int main(int argc, char **argv) {
    for (int round = 0; round < 70; round++) {
        fill(); chase(); branch(); waves(); format(); calls(); sort();
        memcpy(copy, table, sizeof copy);
        checksum(atoi(argv[1]));
    }
}
"""


def batch(name, program, sides, repeats):
    trace = {"name": "trace", "collector": "trace", "duration": "workload", "call_graph": True}
    template = {
        "params": {"side": {"type": "str"}, "work": {"type": "int"}},
        "workload": {"argv": [str(program), "{{ work }}"]},
        "stages": [trace],
    }
    cases = [{"side": side, "work": round(work)} for side, work in sides.items()]
    return {"name": name, "template": template, "cases": cases, "repeats": repeats, "paired": True}


def record(folder, store, repeats):
    argv = ["gcc", "-O1", "-fno-omit-frame-pointer", "-xc", "-", "-lm", "-o", folder / "mixed"]
    subprocess.run(argv, input=PROGRAM, text=True, check=True)
    recipe = local.Recipe(folder=folder / "lab", store=store, hosts=1)
    with local.attached(recipe) as (running, _), Lab(running.redis_url, running.store_url) as lab:
        work = 500_000
        lab.wait(lab.submit(batch("pilot", folder / "mixed", {"a": work, "b": work}, 2)).batch)
        pilot = lab.profile("pilot")
        own = next(f.self for f in pilot.functions if f.name == "checksum")
        work *= SHARE / (1 - SHARE) * (pilot.samples - own) / own
        sides = {"first": work, "again": work, "slower": work * SLOWER}
        lab.wait(lab.submit(batch("recorded", folder / "mixed", sides, repeats)).batch)


def rates(sides, profiles, batches):
    """How many batches blame a function in A/A; rank the slower one first; and call it worse."""

    def ranked(candidate, repeats):
        [whole] = (c for c in sides.contrasts if c.candidate == f"side={candidate}")
        before, after = ([j for j in s if j.repeat in repeats] for s in (whole.before, whole.after))
        part = replace(sides, contrasts=[replace(whole, before=before, after=after)])
        return rank(part, profiles).functions

    blamed = sum(any(f.clear for f in ranked("again", repeats)) for repeats in batches)
    tops = [ranked("slower", repeats)[0] for repeats in batches]
    first = [top for top in tops if top.name == "checksum"]
    return blamed, len(first), sum(top.outcome == "worse" for top in first)


def judge(store, draws):
    snapshot = snapshots.take(store, stored.resolve(store, "recorded"))
    usable = [job for job in snapshot.summaries if job.usable]
    profiles = {job.run: SelfTimes.of(read_profile(store, job.run)) for job in usable}
    usual = [profiles[job.run].own for job in usable if job.params["side"] == "first"]
    totals = [sum(count for count, _ in own.values()) for own in usual]
    own = sum(count for run in usual for f, (count, _) in run.items() if f.name == "checksum")
    mean = statistics.mean(totals)
    show(
        f"{len(usable)} runs",
        f"{mean:.0f} samples each, varying by {statistics.stdev(totals) / mean:.0%}; "
        f"the function has {own / sum(totals):.1%} of them",
    )
    sides, chance = by_parameter(snapshot, "side=first"), random.Random(1)
    repeats = sorted({job.repeat for job in usable})
    starts = range(0, len(repeats) - PAIRS + 1, PAIRS)
    for how, batches in {
        "in turn": [repeats[start : start + PAIRS] for start in starts],
        "drawn at random": [chance.sample(repeats, PAIRS) for _ in range(draws)],
    }.items():
        blamed, first, clear = rates(sides, profiles, batches)
        count, what = len(batches), f"{len(batches)} batches {how}"
        show(f"{what}, A/A blames any", blamed, "5 %", blamed <= 0.05 * count)
        show(f"{what}, ranked first", f"{first} ({clear} clear)", "90 %", first >= 0.9 * count)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=69)
    parser.add_argument("--draws", type=int, default=100)
    parser.add_argument("--store", type=Path)
    options = parser.parse_args()
    if not (shutil.which("perf") and shutil.which("gcc")):
        sys.exit("needs perf and gcc on PATH")
    with scratch() as folder:
        if not (kept := (options.store or folder / "store").resolve()).exists():
            record(folder, kept, options.repeats)
        judge(FileStore(kept), options.draws)
