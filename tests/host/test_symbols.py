"""The names that a host seals with a trace, on real programs under the real perf."""

import fcntl
import json
import os
import pwd
import shutil
import signal
import sys
import tempfile
from collections import Counter
from pathlib import Path

import psutil
import pytest

from tests.harness.machine import alive, need, need_root, wait_for
from tests.harness.shell import engine_of
from tests.host.test_stages import perf  # noqa: F401 (a fixture)
from tracefleet_shared.evidence.symbols import SealedSymbols, symbols_path
from tracefleet_worker.flock import try_lock
from tracefleet_worker.parser.profile.symbols import read_symbols
from tracefleet_worker.perf_file.stacks import hits

TRACE = {"name": "trace", "collector": "trace", "duration": "workload"}
SPIN = """
#include <time.h>
__attribute__((noinline)) void HOT(void) {
    while (clock() < CLOCKS_PER_SEC / 10) for (volatile int i = 0; i < 200000; i++);
}
int main(void) { HOT(); }
"""
MIXED = """
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>
static char from[1 << 16], to[1 << 16];
__attribute__((noinline)) static void busy(void) { for (volatile int i = 0; i < 2000; i++); }
void twin(void) { for (volatile int i = 0; i < 2000; i++); }
void __twin_hidden(void) __attribute__((alias("twin")));
void twin_but_weak(void) __attribute__((weak, alias("twin")));
void twin_longer(void) __attribute__((alias("twin")));
int main(void) {
    while (clock() < CLOCKS_PER_SEC / 2) {
        busy(), twin(), memmove(to, from, sizeof to);
        for (int i = 0; i < 20; i++) getppid();
        for (int i = 0; i < 500; i++) abs(i);
    }
}
"""
# Runs a loop in anonymous memory, after its first argument has had the map's path as $0.
JIT = """
import ctypes, mmap, os, platform, subprocess, sys
page = mmap.mmap(-1, 4096, mmap.MAP_PRIVATE, 7)
page.write(bytes.fromhex({"x86_64": "b900000008ffc975fcc3",
                          "aarch64": "0000a15200040071e1ffff54c0035fd6"}[platform.machine()]))
at = ctypes.addressof(ctypes.c_char.from_buffer(page))
print(os.getpid())
subprocess.run(["sh", "-c", sys.argv[1], f"/tmp/perf-{os.getpid()}.map", f"{at:x}"])
ctypes.CFUNCTYPE(None)(at)()
"""


@pytest.fixture
def host(perf):  # noqa: F811
    need("gcc")
    perf.write("spin.c", SPIN)
    return perf


def build(host, name, *flags, output="prog"):
    return ["gcc", "-O1", f"-DHOT={name}", *flags, str(host.folder / "spin.c"), "-o", str(output)]


def traced(host, argv, *prepare, status=0):
    steps = [{"argv": step} for step in prepare]
    return host.experiment(host.template(argv, prepare=steps, stages=[TRACE]), status=status)


def named(run, ending):
    """The names in each module whose path ends so, and why some addresses may have none."""
    symbols = read_symbols(run["path"], "trace")
    return [
        ({symbols.name(module, at) for at in offsets} - {None}, symbols.why_unnamed(module))
        for module, offsets in hits(run["path"] / "stages/trace/perf.data").items()
        if module.path.endswith(ending)
    ]


def old_perf(host):
    refusal = 'case "$*" in *--buildid-mmap*) echo unknown option; exit 129;; esac'
    script = host.write("old-perf", f'#!/bin/sh\n{refusal}\nexec {shutil.which("perf")} "$@"\n')
    script.chmod(0o755)
    host.configure(perf=str(script))


@pytest.mark.parametrize("flag", ["-pie", "-no-pie"])
def test_names_are_those_of_perf(host, flag):
    program = host.folder / "mixed"
    host.run("gcc", "-O0", "-fno-builtin", flag, host.write("mixed.c", MIXED), "-o", program)
    run = traced(host, [program])
    trace = run["path"] / "stages/trace/perf.data"
    theirs = {}
    for line in host.run("perf", "script", "-i", trace, "-F", "ip,sym,dso").stdout.splitlines():
        address, name, path = line.split()
        theirs[address, path.strip("()")] = name
    symbols, wanted = read_symbols(run["path"], "trace"), hits(trace)
    compared = 0
    for module, offsets in wanted.items():
        if module.kind == "kernel" or module.path == str(program):
            ours = Counter(symbols.name(module, at) for at in offsets)
            expected = Counter(name for (_, path), name in theirs.items() if path == module.path)
            # perf stretches a symbol with no size, such as _init, over the stubs after it.
            assert ours.pop(None, 0) <= 2
            others = ours - expected
            assert all(name.endswith("@plt") for name in others)
            assert others.total() <= expected["_init"]
            compared += len(ours)
    assert compared >= 3
    assert {"busy", "twin_longer", "main"} <= named(run, "/mixed")[0][0]
    assert "symbols/trace.json.zst" in (run["path"] / "SHA256SUMS").read_text()


@pytest.mark.parametrize("old", [False, True])
def test_a_program_built_by_prepare_is_named_and_no_build_gets_anothers_names(host, old):
    if old:
        old_perf(host)
    for name, flag in [(name, flag) for flag in ("none", "0x1234abcd") for name in ("aaa", "bbb")]:
        run = traced(host, ["./prog"], build(host, name, f"-Wl,--build-id={flag}"))
        assert named(run, "/prog")[0][0] - {"main", "clock@plt"} == {name}
        assert ("--buildid-mmap" in run["record"]["stages"][0]["argv"]) is not old


@pytest.mark.parametrize(
    ("flag", "why"), [("sha1", "rebuilt or replaced"), ("none", "no build id")]
)
def test_a_program_that_is_overwritten_during_the_run_gets_no_names(host, flag, why):
    flag = f"-Wl,--build-id={flag}"
    builds = build(host, "ran", flag), build(host, "never_ran", flag, output="other")
    ((names, reason),) = named(traced(host, "./prog; cat other > prog", *builds), "/prog")
    assert not names
    assert why in reason


@pytest.mark.parametrize("swap", ["rm prog", "rm prog; mkfifo prog", "ln -sf /dev/zero prog"])
def test_a_program_that_is_gone_leaves_a_good_run(host, swap):
    run = traced(host, f"./prog; {swap}", build(host, "hot"))
    assert named(run, "/prog")[0][0] == set()
    assert run["record"]["outcome"]["capture"] == "succeeded"


def test_a_failed_run_has_names_too(host):
    run = traced(host, "./prog; exit 3", build(host, "hot"), status=1)
    assert "hot" in named(run, "/prog")[0][0]


def test_a_stripped_program_is_named_once_its_debug_file_is_installed(host):
    program, debug = host.folder / "prog", host.folder / "debug/.build-id/12/34abcd.debug"
    host.configure(perf="perf", debug_dirs=[host.folder / "debug"])
    host.run(*build(host, "hot", "-Wl,--build-id=0x1234abcd", output=program))
    host.run("objcopy", "--only-keep-debug", program, "kept")
    host.run("strip", program)
    ((names, reason),) = named(traced(host, [program]), "/prog")
    assert names <= {"clock@plt"}
    assert "without -s" in reason
    debug.parent.mkdir(parents=True)
    (host.folder / "kept").rename(debug)
    assert "hot" in named(traced(host, [program]), "/prog")[0][0]


def test_the_vdso_is_named(host):
    loop = "#include <time.h>\nint main() { for (int i = 0; i < 50000000; i++) time(0); }"
    host.run("gcc", host.write("time.c", loop), "-o", "time")
    names, _ = named(traced(host, [host.folder / "time"]), "[vdso]")[0]
    assert any("time" in name or "gettimeofday" in name for name in names)


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ('echo "$1 10 JS:*hot loop.js:1" > "$0"', {"JS:*hot loop.js:1"}),
        ('echo "$1 10 stale" > "$0"; touch -d yesterday "$0"', set()),
        ('rm -f "$0"', set()),
    ],
)
def test_code_made_at_run_time_is_named_by_its_perf_map(host, script, expected):
    run = traced(host, [sys.executable, "-c", JIT, script])
    Path(f"/tmp/perf-{int(run['log'])}.map").unlink(missing_ok=True)
    assert named(run, "[jit]")[0][0] == expected


def test_a_file_that_the_job_may_not_read_gives_no_names(host):
    need_root()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        host.run(*build(host, "secret", output=(program := Path(folder, "prog"))))
        program.chmod(0o711)
        # Root's own run puts the names in the cache.
        assert "secret" in named(traced(host, [program]), "/prog")[0][0]
        host.configure(perf="perf", run_as="nobody", state_dir=(state := Path(folder, "state")))
        shutil.copytree(host.state / "symbols-0", state / "symbols-0")
        stages = [TRACE | {"scope": "system"}]
        run = host.experiment(host.template([program], stages=stages))
        ((names, reason),) = named(run, str(program))
        assert not names
        assert "may not read" in reason
        program.chmod(0o750)
        os.chown(program, 0, pwd.getpwnam("nobody").pw_gid)
        run = host.experiment(host.template([program], stages=stages))
        assert "secret" in named(run, str(program))[0][0]


def test_spans_hold_only_addresses_that_the_trace_has(host):
    run = traced(host, ["dd", "if=/dev/zero", "of=/dev/null", "count=100000"])
    sealed = SealedSymbols.unpack(symbols_path(run["path"], "trace").read_bytes(), "")
    sampled = hits(run["path"] / "stages/trace/perf.data")
    ends = [(entry.module, at) for entry in sealed.modules for s in entry.spans for at in s[:2]]
    assert ends
    assert all(at in sampled[module] for module, at in ends)


def disturbed(host, code):
    """Start a traced run whose symboliser runs `code` first."""
    test = "'tracefleet_worker.host.symbols' in sys.orig_argv"
    host.write("site/sitecustomize.py", f"import os, sys, time\nif {test}: {code}\n")
    template = host.template(["true"], stages=[TRACE])
    env = {"PYTHONPATH": str(host.folder / "site")}
    return host.start("experiment", "run", template, "--json", env=env)


def problem_of(host, process):
    process.wait(30)
    run = host.outcome(json.loads(process.out.read_text()))
    assert run["record"]["outcome"]["capture"] == "succeeded"
    return SealedSymbols.unpack(symbols_path(run["path"], "trace").read_bytes(), "").problem


def test_a_symboliser_that_dies_does_not_fail_the_run(host):
    process = disturbed(host, "os.kill(os.getpid(), 9)")
    assert "killed by signal 9" in problem_of(host, process)
    assert process.returncode == 0


def test_symbols_are_sealed_by_a_python_built_for_an_old_libc(host):
    # As conda-forge's is.
    host.write("site/sitecustomize.py", "import os\nvars(os).pop('memfd_create', None)\n")
    template, env = host.template(["true"], stages=[TRACE]), {"PYTHONPATH": f"{host.folder}/site"}
    assert not problem_of(host, host.start("experiment", "run", template, "--json", env=env))


def test_a_signal_ends_a_symboliser_that_hangs_and_the_engine_has_no_numpy(host):
    process = disturbed(host, f"open('{host.folder}/hung', 'w'); time.sleep(600)")
    wait_for((host.folder / "hung").exists)
    engine = engine_of(process)
    (symboliser,) = engine.children()
    assert not any("numpy" in mapping.path for mapping in engine.memory_maps())
    # The window is over, and no other can open.
    with (host.state / "lease.lock").open() as lock:
        assert not try_lock(lock.fileno(), fcntl.LOCK_EX)
        assert try_lock(lock.fileno(), fcntl.LOCK_SH)
    psutil.Process(process.pid).send_signal(signal.SIGINT)
    assert "stopped by SIGINT" in problem_of(host, process)
    assert not alive(symboliser.pid)


def test_a_run_with_no_perf_trace_has_no_symbols(bench):
    run = bench.experiment(bench.template(["true"], stages=[TRACE]))
    assert not (run["path"] / "symbols").exists()
    assert read_symbols(run["path"], "trace") is None
