"""C++ kernels. A compile takes about a second, so one file holds many entries."""

import pytest

from tests.harness.machine import need
from tests.pto.kernels import EXAMPLES, kinds
from tracefleet_shared.errors import InputError
from tracefleet_worker.pto import trace
from tracefleet_worker.pto.check import check
from tracefleet_worker.pto.record import Request, record
from tracefleet_worker.pto.record.cpp import entries


@pytest.fixture(scope="module", autouse=True)
def compiler():
    need("g++")


HEAD = """\
#include <pto/pto-inst.hpp>
#include "acl/acl.h"
using namespace pto;
using G = GlobalTensor<float, Shape<1, 1, 1, 8, 32>, Stride<256, 256, 256, 32, 1>>;
using T = Tile<TileType::Vec, float, 8, 32>;
#define TILES G in(p), out(q); T u, v; TASSIGN(u, 0); TASSIGN(v, 1024);
template <pipe_t A, pipe_t B> AICORE void pass() { set_flag(A, B, 0); wait_flag(A, B, 0); }
AICORE void twice(T& t) { TEXP(t, t); }
"""
FIRST_LINE = HEAD.count("\n") + 1
LOADED = "TLOAD(u, in); pass<PIPE_MTE2, PIPE_S>();"

# By entry: its body, and the kinds of finding on A2/A3 and on A5.
CASES = {
    "trailing_wait": ("Event<Op::TLOAD, Op::TABS> e = TLOAD(u, in); TABS(v, u, e);", "", ""),
    "record_and_wait": (
        "Event<Op::TLOAD, Op::VECTOR> e; TLOAD(u, in); e.Record(); e.Wait(); TABS(v, u);",
        "",
        "",
    ),
    "tsync": (
        "Event<Op::TABS, Op::TSTORE_VEC> e; e = TABS(v, u); TSYNC(e); TSTORE(out, v);",
        "",
        "",
    ),
    "tsync_op": ("TLOAD(u, in); TSYNC<Op::TLOAD>(); TLOAD(u, in);", "", ""),
    "same_pipe_event": ("Event<Op::TABS, Op::TEXP> e = TABS(v, u); TEXP(u, v, e);", "", ""),
    "no_barrier": ("TABS(v, u); twice(v);", "raw waw", ""),
    "unawaited": (
        "Event<Op::TLOAD, Op::TABS> e; e = TLOAD(u, in); TABS(v, u);",
        "raw leftover_set",
        "raw leftover_set",
    ),
    "ninth_event": (
        "Event<Op::TLOAD, Op::TABS> e[9]; for (auto& x : e) x.Record();for (auto& x : e) x.Wait();",
        "event_id double_set",
        "event_id double_set",
    ),
    "events_in_turn": (
        "for (int i = 0; i < 20; i++) { Event<Op::TLOAD, Op::TABS> e; e.Record(); e.Wait(); }",
        "",
        "",
    ),
    "fixed_id": (
        "Event<Op::TLOAD, Op::TABS, false, EVENT_ID5> e; e.Record();"
        "wait_flag(PIPE_MTE2, PIPE_V, EVENT_ID5);",
        "",
        "",
    ),
    "buffers": (
        "get_buf(PIPE_MTE2, 1, 0); TLOAD(u, in); rls_buf(PIPE_MTE2, 1, 0);"
        "get_buf(PIPE_V, 1, 0); TABS(v, u); rls_buf(PIPE_V, 1, 0);",
        "buffer_id",
        "",
    ),
    "too_high": ("TASSIGN(u, 192 << 10); TLOAD(u, in);", "capacity", ""),
    "alias": ("TASSIGN(v, (uint64_t)u.data() + 512); TLOAD(u, in); TSTORE(out, v);", "raw", "raw"),
    "atomic": ("TSTORE<T, G, AtomicType::AtomicAdd>(out, u);" * 2, "", ""),
    "last_block": (
        "if (get_block_idx()) set_flag(PIPE_V, PIPE_S, EVENT_ID0);",
        *["leftover_set"] * 2,
    ),
    "scalar_from_tile": (LOADED + "float s = u.GetValue(0); TMULS(v, u, s * 2);", "", ""),
    "early_read": ("TLOAD(u, in); u.GetValue(3);", "raw", "raw"),
    "raw_pointer": ("TLOAD(u, in); *(__ubuf__ float*)64 = 1;", "waw", "waw"),
    "assigned_anew": ("u = T(); TLOAD(u, in); TASSIGN(v, 0); TSTORE(out, v);", "raw", "raw"),
    "padded_in_l1": (
        "Tile<TileType::Mat, float, 16, 32> m; TLOAD(m, in); TFILLPAD(m, m);",
        "",
        "",
    ),
    "oversized_inputs": (
        "TileLeft<half, 256, 256, 16, 16> a; TileRight<half, 16, 16> b; TileAcc<float, 16, 16> c;"
        "TMATMUL(c, a, b);",
        "",
        "",
    ),
    "library_name": ("TLOAD(u, in); TABS_IMPL(v, u);", "raw", "raw"),
    "assembly": ('asm volatile("MOV X0, PC");', "unknown_op", "unknown_op"),
    "unknown": ("TMYSTERY(v, u);", "unknown_op", "unknown_op"),
    "other_core": ("wait_flag_dev(0);", "cross_core", "cross_core"),
    "other_device": (
        "Event<Op::TABS, Op::TLOAD> e = TABS(u, v); comm::TWAIT(out, 1, comm::WaitCmp::EQ, e);",
        *["cross_core"] * 2,
    ),
    "rare_branch": (LOADED + "if (u.GetValue(0) == 42.5f) TABS(v, u);", *["data_branch"] * 2),
    "one_bit": (LOADED + "if (int(u.GetValue(0)) & 4) TABS(v, u);", *["data_branch"] * 2),
    "large_count": ("if (*(int*)p / 1000) TABS(v, u);", *["data_branch"] * 2),
    "difference": ("int* c = (int*)p; TASSIGN(v, c[1] - c[0]); TABS(u, v);", *["data_branch"] * 2),
    "pointer_in_gm": ("TLOAD(u, in); **(float**)q = 0;", *["data_branch"] * 2),
    "result_is_no_event": ("TSYNC(TLOAD(u, in)); TABS(v, u);", "raw", "raw"),
    "ascend_c_flag": (
        "using namespace AscendC; TLOAD(u, in);"
        "SetFlag<HardEvent::MTE2_V>(0); WaitFlag<HardEvent::MTE2_V>(0); TABS(v, u);",
        "",
        "",
    ),
    "ninth_id": (
        "set_flag(PIPE_V, PIPE_S, EVENT_ID8); wait_flag(PIPE_V, PIPE_S, EVENT_ID8);",
        *["event_id"] * 2,
    ),
    "library_size": ("TASSIGN(u, PTO_UBUF_SIZE_BYTES - 992); TLOAD(u, in);", *["capacity"] * 2),
    "count_in_gm": (
        "for (int i = 0; i < *(int*)p; i++) pipe_barrier(PIPE_V);",
        *["data_branch"] * 2,
    ),
}


def entry(name, body, more=""):
    parameters = f"__gm__ float* p, __gm__ float* q{more}"
    return f"__global__ AICORE void {name}({parameters}) {{ TILES {body} }}\n"


@pytest.fixture
def run(tmp_path):
    def run(text, arch="a2a3", **options):
        (tmp_path / "k.cpp").write_text(HEAD + text)
        return check(record(Request(tmp_path / "k.cpp", arch, **options)))

    return run


@pytest.mark.parametrize(("arch", "column"), [("a2a3", 1), ("a5", 2)])
def test_every_entry_gets_its_findings(run, arch, column):
    outcome = run("".join(entry(name, case[0]) for name, case in CASES.items()), arch)
    found = {name: set() for name in CASES}
    for finding in outcome.findings:
        at = finding.locations[-1]
        found[list(CASES)[[at, *at.callers][-1].line - FIRST_LINE]].add(finding.kind)
    assert found == {name: set(case[column].split()) for name, case in CASES.items()}


@pytest.mark.parametrize(
    ("name", "options", "operations"),
    [
        ("vector_add.cpp", {}, 8),
        ("double_buffer.cpp", {"call": "exp_rows<512>(PTR, PTR, n)", "args": {"n": "5"}}, 63),
        ("gemm.cpp", {"args": {"k": "256"}, "includes": (EXAMPLES / "include",)}, 63),
    ],
)
def test_example_is_clean(name, options, operations):
    outcome = check(record(Request(EXAMPLES / name, "a2a3", **options)))
    assert (outcome.result, outcome.advice, outcome.operations) == ("clean", [], operations)


def test_launcher_gives_the_arguments_and_the_number_of_blocks(run):
    body = "if (get_block_idx() == n) wait_flag(PIPE_V, PIPE_S, EVENT_ID0);"
    launcher = (
        "void launch(float* a, float* b, void* stream) { rtGetC2cCtrlAddr(&a, &b);\n"
        "k\n<<<8, nullptr, stream>>>(a, b, 7); }"
    )
    (finding,) = run(entry("k", body, ", int n") + launcher).findings
    assert (finding.entry, finding.inputs) == ("launch", {"block index": "7", "blocks": "8"})


def test_kernel_that_a_guard_empties_is_not_clean(run):
    (finding,) = run(entry("k", "\n#if __CCE_AICORE__ == 220\ntwice(u);\n#endif\n"), "a5").findings
    assert (finding.kind, finding.locations[0].line) == ("not_reached", FIRST_LINE - 1)


def test_loop_that_waits_for_data_is_incomplete(run, monkeypatch):
    monkeypatch.setattr(trace, "MAX_INSTRUCTIONS", 1000)
    spin = "template <class X = int> __global__ AICORE void k(X* p) noexcept { while (*p != 8) {} }"
    assert kinds(run(spin).findings) == {"data_branch"}


@pytest.mark.parametrize(
    ("code", "wanted", "expected"),
    [
        ("using Gm = float*; ptorec_global void k(Gm p) {}", "", ["k"]),
        (
            "ptorec_device inline void k(float* p) {} ptorec_device inline void f(T& t) {}",
            "",
            ["k"],
        ),
        ("void f(float* p) {} void k(float* p) { f(p); } void theirs(char* s) {}", "", ["k"]),
        (
            "namespace n { ptorec_global void k(int* p) {} } ptorec_global void f() {}",
            "k",
            ["n::k"],
        ),
    ],
)
def test_entry_is_found_however_it_is_declared(code, wanted, expected):
    found = entries.discover(code, {}, {"k", "f", "Gm"}, wanted)
    assert [each.name for each in found] == expected


def test_call_may_launch_and_cast(run):
    text = entry("k", "if (get_block_idx() == 6) set_flag(PIPE_V, PIPE_S, EVENT_ID0);")
    (finding,) = run(text, call="k<<<7>>>(reinterpret_cast<float*>(PTR), PTR)").findings
    assert finding.inputs == {"block index": "6", "blocks": "7"}


def test_each_core_is_compiled_with_its_own_guards(run):
    body = "\n#ifdef __DAV_VEC__\nTABS(v, u);\n#endif\npipe_barrier(PIPE_FIX);"
    (finding,) = run(entry("k", body)).findings
    assert (finding.kind, finding.core) == ("deadlock", "vector")


def test_files_as_people_save_them(tmp_path):
    folder = tmp_path / "我的 kernels"
    folder.mkdir()
    (folder / "own.hpp").write_text(HEAD, "utf-16", newline="\r\n")
    # In GBK the comment's last byte is a backslash, which must not swallow the next line.
    text = '#include "own.hpp"\n' + entry("k", "TLOAD(u, in); // 乗\ntwice(u);")
    (folder / "k 1.cpp").write_text(text, "gbk", newline="\r\n")
    recorded = record(Request(folder / "k 1.cpp", "a5"))
    second = check(recorded).findings[0].locations[1]
    assert (str(second), [str(caller) for caller in second.callers]) == ("own.hpp:8", ["k 1.cpp:3"])
    assert str(tmp_path) not in recorded.manifest.model_dump_json()


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        ("TLOAD(u, in)", "expected ';'"),
        ("if (p) {", "expected '}'"),
        ("mistyped(u);", "'mistyped' was not declared"),
        ("TSYNC<Op::TADD>();", "on A5, TSYNC<Op> takes only"),
        ("assert(!p);", "crashed"),
        ("for (;;) TLOAD(u, in);", "limit of 1,000 operations"),
        ("for (;;) {}", "time limit of 0.3 s"),
    ],
)
def test_error_names_its_line(run, body, problem, monkeypatch):
    monkeypatch.setattr(trace, "MAX_INSTRUCTIONS", 1000)
    with pytest.raises(InputError, match=f"^k.cpp:{FIRST_LINE}: .*({problem})"):
        run(entry("k", body), "a5", time_limit=0.3 if "time" in problem else 30)


def test_entry_with_a_scalar_needs_a_call(run):
    with pytest.raises(InputError, match=r"--call 'k\(PTR, PTR, 4\)' or --arg n="):
        run(entry("k", "", ", int n"))
    with pytest.raises(InputError, match=r"cannot call k\(PTR\): too few arguments"):
        run(entry("k", "", ", int n"), call="k(PTR)")


def test_macro_reaches_the_kernel(run):
    outcome = run(entry("k", "set_flag(PIPE_V, PIPE_S, ID);"), defines=("ID=9",))
    assert kinds(outcome.findings) == {"event_id", "leftover_set"}


def test_missing_compiler_is_named(run, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(InputError, match=r"g\+\+ is not installed"):
        run(entry("k", ""))
