"""Self counts of real runs equal those that `perf report` gives for the same trace."""

import re
from collections import Counter, defaultdict
from pathlib import Path

import pytest

from tests.harness.machine import need, skip_or_fail
from tests.host.conftest import bench  # noqa: F401 (a fixture)
from tests.host.test_stages import perf  # noqa: F401 (a fixture)
from tests.parser.stacks.recordings import self_and_total
from tracefleet_shared.evidence.profile import UNKNOWN
from tracefleet_worker.parser.evidence.launch import workload_pid
from tracefleet_worker.parser.qualify import qualify

TRACE = {"name": "trace", "collector": "trace", "duration": "workload", "call_graph": True}
C = """
#include <fcntl.h>
#include <pthread.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>
#define SPIN(ms) for (clock_t end = clock() + ms * 1000; clock() < end;) \\
    for (volatile int i = 0; i < 300000; i++)
void light(void) { SPIN(40); }
void heavy(void) { SPIN(120); }
void *in_thread(void *unused) { SPIN(100); return unused; }
void in_child(void) { SPIN(50); }
void in_kernel(void) {
    static char page[1 << 16];
    for (int zero = open("/dev/zero", O_RDONLY); clock() < 400000; close(open("/", O_RDONLY)))
        read(zero, page, sizeof page);
}
int main(int argc, char **argv) {
    pthread_t threads[3];
    if (!strcmp(argv[1], "fork") && !fork()) {
        in_child();
        execl(argv[0], argv[0], "plain", NULL);
    }
    if (!strcmp(argv[1], "threads")) {
        for (int i = 0; i < 3; i++) pthread_create(threads + i, NULL, in_thread, NULL);
        for (int i = 0; i < 3; i++) pthread_join(threads[i], NULL);
    }
    light(), heavy();
    if (!strcmp(argv[1], "kernel")) in_kernel();
    wait(NULL);
}
"""
CPP = """
#include <ctime>
namespace shapes {
template <class T> struct Grid {
    void fill(T) { for (volatile int i = 0; i < 300000; i = i + 1); }
};
}
int main() {
    while (std::clock() < 200000) shapes::Grid<int>().fill(1), shapes::Grid<char>().fill(1);
}
"""
RUST = """
mod work {
    #[inline(never)]
    pub fn churn(seed: u64) -> u64 {
        (0..60_000_000).fold(seed, |x, i| (x ^ x >> 7).wrapping_mul(31).wrapping_add(i))
    }
}
fn main() { println!("{}", work::churn(std::env::args().count() as u64)); }
"""
JS = """
function churn(x) { for (let i = 0; i < 1e6; i++) x = (x * 31 + i) | 0; return x; }
for (let x = 1, i = 0; i < 150; i++) x = churn(x);
"""
MODULES = {"[kernel.kallsyms]": "[kernel]"}
STUB = "[stub]"


def pooled(name):
    """perf can stretch `_init`, which has no size, over the stubs that follow it."""
    return STUB if name == "_init" or name.endswith("@plt") else name


def ours(path):
    found = defaultdict(Counter)
    for (name, module), samples in self_and_total(qualify(path).profile)[0].items():
        found[module][pooled(name)] += samples
    return found


def theirs(shell, path):
    trace = ("-i", path / "stages/trace/perf.data")
    events = shell.run("perf", "script", *trace, "-G", "--ns", "--show-task-events").stdout
    since = re.search(r"([\d.]+): PERF_RECORD_COMM exec", events)[1]
    options = f"--stdio -q --no-children -g none -F sample,dso,sym -t \x01 --time {since},"
    report = shell.run("perf", "report", *trace, *options.split(" ")).stdout
    found = defaultdict(Counter)
    for samples, dso, name in re.findall(
        r"^ *(\d+) *\x01(.*?) *\x01.*?\[.\] (.*?) *$", report, re.M
    ):
        module = "[jit]" if re.search(r"perf-\d+\.map|\[JIT\]", dso) else Path(dso).name
        is_address = re.fullmatch(r"0x[0-9a-f]+|0+", name)
        found[MODULES.get(module, module)][UNKNOWN if is_address else pooled(name)] += int(samples)
    return found


def compared(shell, argv):
    """Both tools' self samples by module and function, once the modules' sums are found equal."""
    template = shell.template(argv, stages=[TRACE])
    run = shell.experiment(template)
    own, reference = ours(run["path"]), theirs(shell, run["path"])
    assert {m: c.total() for m, c in own.items()} == {m: c.total() for m, c in reference.items()}
    return own, reference, run


def built(shell, compiler, file, source, flags, mode="plain"):
    need(compiler)
    program = shell.folder / "program"
    shell.run(compiler, shell.write(file, source), "-o", program, *flags.split())
    return compared(shell, [program, mode])


@pytest.mark.parametrize(
    ("flags", "mode", "function"),
    [
        ("-fPIE -pie", "plain", "heavy"),
        ("-fno-PIE -no-pie", "plain", "heavy"),
        ("", "fork", "in_child"),
        ("", "threads", "in_thread"),
    ],
)
def test_c(perf, flags, mode, function):  # noqa: F811
    own, reference, run = built(perf, "gcc", "p.c", C, f"-pthread {flags}", mode)
    assert own["program"] == reference["program"]
    assert own["program"][function] > 20
    profile = qualify(run["path"]).profile
    total = self_and_total(profile)[1]
    assert total["main", "program"] >= 0.9 * (own["program"]["light"] + own["program"]["heavy"])
    assert {stack.weight / stack.samples for stack in profile.stacks} == {500_000}


def test_a_stripped_program_is_unknown_and_says_why(perf):  # noqa: F811
    own, reference, run = built(perf, "gcc", "p.c", C, "-pthread -s")
    # perf names no stub in a stripped file.
    assert set(reference["program"]) - {STUB} == set(own["program"]) - {STUB} == {UNKNOWN}
    assert own["program"][UNKNOWN] > 100
    (warning,) = (w for w in run["warnings"] if w["code"] == "profile_unknown")
    assert "strip" in warning["message"]


def test_a_kernel_heavy_program(perf):  # noqa: F811
    own, reference, _ = built(perf, "gcc", "p.c", C, "-pthread", "kernel")
    if set(reference["[kernel]"]) <= {UNKNOWN}:
        skip_or_fail("this user may not sample the kernel, or not name its addresses")
    assert own["[kernel]"].total() > 100
    # Of a function's several names, each tool may choose another.
    assert sorted(own["[kernel]"].values()) == sorted(reference["[kernel]"].values())
    assert own["[kernel]"].most_common(1) == reference["[kernel]"].most_common(1)


def test_cpp(perf):  # noqa: F811
    own, reference, _ = built(perf, "g++", "p.cc", CPP, "")
    # perf leaves the parameters out.
    assert {n.partition("(")[0]: c for n, c in own["program"].items()} == reference["program"]
    assert own["program"]["shapes::Grid<char>::fill(char)"] > 20


def test_rust(perf):  # noqa: F811
    own, reference, _ = built(perf, "rustc", "p.rs", RUST, "-O")
    assert own["program"]["p::work::churn"] > 20
    # An older perf cannot demangle every scheme of Rust's.
    assert sorted(own["program"].values()) == sorted(reference["program"].values())


def test_node_with_its_perf_map(perf):  # noqa: F811
    need("node")
    own, reference, run = compared(perf, ["node", "--perf-basic-prof", perf.write("p.js", JS)])
    Path(f"/tmp/perf-{workload_pid(run['path'])}.map").unlink()
    assert own["[jit]"] == reference["[jit]"]
    assert sum(samples for name, samples in own["[jit]"].items() if "churn" in name) > 20
