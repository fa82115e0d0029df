"""C++ kernels that use the sync inside ops, the scalar cache, other cores, and A5's registers."""

from collections import defaultdict

import pytest

from tests.harness.machine import need
from tests.pto.kernels import EXAMPLES
from tracefleet_worker.pto.check import check
from tracefleet_worker.pto.record import Request, record

HEAD = """\
#include <pto/pto-inst.hpp>
#include <pto/npu/a2a3/custom/TSync_Custom.hpp>
using namespace pto;
template <int R> using Gm = GlobalTensor<float, Shape<1, 1, 1, R, 16>, Stride<1, 1, 1, 16, 1>>;
template <int R, class T = float> using Ub = Tile<TileType::Vec, T, R, 16>;
using Acc = TileAcc<float, 16, 16>;
using Queue = TPipe<0, DIR_C2V, 1024, 2>;
using Back = TPipe<2, DIR_V2C, 1024, 2>;
using Mat = Tile<TileType::Mat, float, 16, 16, BLayout::ColMajor, 16, 16, SLayout::RowMajor>;
using Handover = TSync_Custom<SyncOpType::TSTORE_C2GM, SyncOpType::TLOAD>;
#define PASS(a, b) set_flag(PIPE_##a, PIPE_##b, EVENT_ID1), wait_flag(PIPE_##a, PIPE_##b, EVENT_ID1)
#define ALL pipe_barrier(PIPE_ALL)
#define FLUSH(p) dcci(p, SINGLE_CACHE_LINE, CACHELINE_OUT), dsb(DSB_DDR)
#define HALF Gm<8> half_of(p + 128 * get_subblockid())
#ifdef __DAV_CUBE__
#define CORES(cube, vector) cube
#else
#define CORES(cube, vector) vector
#endif
#define SETUP Gm<16> g(p), h(q); Acc acc; Mat mat; Ub<8> x, y, z; \\
    TASSIGN(acc, 0); TASSIGN(mat, 0); \\
    TASSIGN(x, 0x1000); TASSIGN(y, 0x2000); TASSIGN(z, 0x3000)
"""
PUSHES = "Queue f(p, 0, 0); for (int i = 0; i < {0}; i++) (TPUSH<Queue, Acc, TILE_UP_DOWN>(f, acc))"
POPS = (
    "Queue f(p, 0, 0);"
    "for (int i = 0; i < {0}; i++) {{ (TPOP<Queue, Ub<8>, TILE_UP_DOWN>(f, x)); {1};"
    "TEXP(y, x); (TFREE<Queue, TILE_UP_DOWN>(f)); ALL; }}"
)
EVENT = "(Event<Op::TMOV_A2V, Op::TADD, false>())"
SCOPE = (
    "__VEC_SCOPE__ {{ RegTensor<float> r; uint32_t left = {0}; for (int i = 0; i < 2; i++) {{"
    "MaskReg m = CreatePredicate<float>(left); vlds(r, x.data(), 64 * i, NORM);"
    "vexp(r, r, m, MODE_ZEROING);"
    "vsts(r, y.data(), 64 * i, NORM_B32, m); }} }}"
)


def vector(body):
    return f"CORES(, {body})"


def cores(cube, on_vector):
    return f"CORES({cube}, {on_vector})"


BOTH = {
    "scalar_write": (vector("x.SetValue(0, 1); TEXP(y, x)"), "raw"),
    "scalar_write_and_flag": (vector("x.SetValue(0, 1); PASS(S, V); TEXP(y, x)"), ""),
    "unflushed": (vector("*p = 1; PASS(S, MTE2); TLOAD(x, g)"), "raw"),
    "flushed": (vector("*p = 1; FLUSH(p); PASS(S, MTE2); TLOAD(x, g)"), ""),
    "other_line_flushed": (vector("*p = 1; FLUSH(p + 16); PASS(S, MTE2); TLOAD(x, g)"), "raw"),
    "uncached": (vector("st_dev(1, p, 0); PASS(S, MTE2); TLOAD(x, g)"), ""),
    "one_line": (vector("p[get_block_idx()] = 1; FLUSH(p)"), "waw"),
    "own_lines": (vector("p[16 * get_block_idx()] = 1"), ""),
    "overlap": (
        vector("TASSIGN(y, 0x1100); TLOAD(x, g); ALL; TLOAD(y, h); ALL; TADD(z, x, y)"),
        "overwrite",
    ),
    "put": (vector("TSTORE(g, y); comm::TPUT(h, g, x)"), "raw"),
    "no_op": (vector("for (int i = 0; i < 0; i++) TEXP(x, y)"), "not_reached"),
    "only_flags": (vector("PASS(V, MTE2); if (get_block_idx() == 7) TEXP(x, y)"), "not_reached"),
    "scalar_argument": (vector("TSTORE(g, x); TADDS(y, z, p[0])"), "raw"),
    "scalar_argument_from_tile": (vector("TLOAD(x, g); TEXPANDS(y, x.data()[3])"), "raw"),
    "no_signal": (cores("TSTORE(g, acc)", "HALF; TLOAD(x, half_of)"), "raw"),
    "handover": (
        cores(
            "TSTORE(g, acc); Handover{3}.record()", "HALF; Handover{3}.wait(); TLOAD(x, half_of)"
        ),
        "",
    ),
    "unheard": (cores("TSTORE(g, acc); Handover{3}.record()", "TLOAD(x, h)"), "leftover_count"),
    "sync_all": (
        cores(
            "TSTORE(g, acc); SYNCALL<SyncCoreType::Mix>()",
            "SYNCALL<SyncCoreType::Mix>(); TLOAD(x, g)",
        ),
        "",
    ),
    "queue": (cores(PUSHES.format(2), POPS.format(2, "ALL")), ""),
    "short_queue": (cores(PUSHES.format(1), POPS.format(2, "ALL")), "deadlock leftover_count"),
    "queue_back": (
        cores(
            "Back f(p, 0, 0); (TPOP<Back, Mat, TILE_UP_DOWN>(f, mat))",
            "Back f(p, 0, 0); (TPUSH<Back, Ub<8>, TILE_UP_DOWN>(f, x))",
        ),
        "",
    ),
}
A2A3 = {
    "select": (vector("TEXP(y, z); pipe_barrier(PIPE_V); TSELS(y, x, y, z, 1.f)"), "war"),
    "gather_elements": (vector("TLOAD(y, h); MGATHER<Coalesce::Elem>(x, g, y); TEXP(x, x)"), ""),
    "long_queue": (cores(PUSHES.format(7), POPS.format(7, "ALL")), ""),
    "pop_without_flag": (cores(PUSHES.format(1), POPS.format(1, "")), "raw"),
    "event": (cores(f"TSTORE(g, acc); {EVENT}.Record<5>()", f"{EVENT}.Wait<5>(); TLOAD(x, g)"), ""),
}
TO_SECOND = (
    "(TMOV<Ub<8>, Acc, AccToVecMode::SingleModeVec1>(x, acc)); set_intra_block(PIPE_FIX, {})"
)
A5 = {
    "long_queue": (cores(PUSHES.format(7), POPS.format(7, "ALL")), "cross_core"),
    "second_core": (
        cores(
            TO_SECOND.format(16), "if (get_subblockid()) wait_intra_block(PIPE_V, 0); TEXP(y, x)"
        ),
        "",
    ),
    "wrong_core": (
        cores(
            TO_SECOND.format(0), "if (!get_subblockid()) wait_intra_block(PIPE_V, 0); TEXP(y, x)"
        ),
        "raw",
    ),
    "registers": (
        vector(f"TLOAD(x, g); PASS(MTE2, V); {SCOPE.format(128)}; PASS(V, MTE3); TSTORE(h, y)"),
        "",
    ),
    "registers_too_early": (vector(f"TLOAD(x, g); {SCOPE.format(128)}"), "raw"),
    "store_too_early": (vector(f"{SCOPE.format(128)}; TSTORE(h, y)"), "raw"),
    "masked_tail": (vector(f"TASSIGN(z, 0x2120); {SCOPE.format(72)}; TLOAD(z, g)"), ""),
    "register_cast": (
        vector(
            "TLOAD(x, g); __VEC_SCOPE__ { vector_f32 r; vector_u32 u; MaskReg m;"
            "vsunpack(u, (vector_u32)r, LOWER); vadds(r, r, x.data()[0], m); }"
        ),
        "raw",
    ),
    "gathered": (
        vector(
            "__VEC_SCOPE__ { vector_f32 r; vector_u32 i; MaskReg m;vgather2(r, x.data(), i, m); }"
        ),
        "unknown_op",
    ),
}


@pytest.fixture(scope="module", autouse=True)
def compiler():
    need("g++")


@pytest.mark.parametrize(
    ("arch", "cases"), [("a2a3", BOTH | A2A3), ("a5", BOTH | A5)], ids=["a2a3", "a5"]
)
def test_every_entry_gets_its_findings(tmp_path, arch, cases):
    entries = (
        f"__global__ AICORE void {name}(__gm__ float* p, __gm__ float* q) {{ SETUP; {body}; }}\n"
        for name, (body, _) in cases.items()
    )
    (tmp_path / "k.cpp").write_text(HEAD + "".join(entries))
    outcome, found = check(record(Request(tmp_path / "k.cpp", arch))), defaultdict(set)
    for finding in outcome.findings:
        name = finding.entry or list(cases)[finding.locations[0].line - HEAD.count("\n") - 1]
        found[name].add(finding.kind)
    assert found == {name: set(kinds.split()) for name, (_, kinds) in cases.items() if kinds}
    (overlap,) = (finding for finding in outcome.findings if finding.kind == "overwrite")
    assert [tile.name for tile in overlap.tiles] == ["x", "y"]
    assert "TASSIGN(y, 0x1100)" in overlap.tiles[1].assigned.text


def test_fused_example_is_clean_on_many_blocks():
    outcome = check(
        record(Request(EXAMPLES / "fused.cpp", "a2a3", args={"tiles": "40"}, blocks=20))
    )
    assert (outcome.result, len(outcome.shown.run.cores)) == ("clean", 24)
    assert outcome.notes == ["Of 20 blocks, the first 7 and the last were checked."]


REUSE = """\
#include <pto/pto-inst.hpp>
using namespace pto;
__global__ AICORE void k(__gm__ float* p, int n, bool twice) {
    GlobalTensor<float, Shape<1, 1, 1, 8, 16>, Stride<1, 1, 1, 16, 1>> g(p);
    Tile<TileType::Vec, float, 8, 16> x;
    for (int i = 0; i < n; i++)
        for (int j = 0; j < 1; j++) pipe_barrier(PIPE_MTE3);
    for (int i = 0; i < n; i++) {
        pipe_barrier(PIPE_MTE2);
        TLOAD(x, g);
    }
    pipe_barrier(PIPE_MTE2);
    if (twice) TLOAD(x, g);
    TEXPANDS(Tile<TileType::Vec, float, 8, 16>(), 0.f);
}
"""


@pytest.mark.parametrize(
    ("n", "twice", "lines"), [("1", "true", []), ("3", "false", []), ("3", "true", [7])]
)
def test_no_advice_from_a_short_loop_or_an_op_that_never_ran(tmp_path, n, twice, lines):
    (tmp_path / "k.cpp").write_text(REUSE)
    outcome = check(record(Request(tmp_path / "k.cpp", "a2a3", args={"n": n, "twice": twice})))
    assert (outcome.result, [each.locations[0].line for each in outcome.advice]) == ("clean", lines)


def test_overloads_of_one_instantiation_are_all_run(tmp_path):
    (tmp_path / "k.cpp").write_text(
        HEAD + "template <int N> void k(float* p, float* q = nullptr) { SETUP; TLOAD(x, g); }\n"
        "template <int N> void k(float* p) { float* q = p; SETUP; TLOAD(x, g); TEXP(y, x); }\n"
        "template void k<1>(float* p, float* q);\ntemplate void k<1>(float* p);\n"
    )
    outcome = check(record(Request(tmp_path / "k.cpp", "a2a3")))
    assert [(each.kind, each.entry) for each in outcome.findings] == [("raw", "k<1>")]
