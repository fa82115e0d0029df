"""Launches of several cores, in .pto text."""

import json
import re

import pytest

from tests.pto.cores import cluster, judged, names
from tests.pto.kernels import kernel, kinds, trace_of
from tracefleet_worker.pto.check import check, judge
from tracefleet_worker.pto.check.report import render
from tracefleet_worker.pto.insert import insert
from tracefleet_worker.pto.record import Request, record
from tracefleet_worker.pto.trace import MANIFEST

READY = "store a; signal FIX 0"
RING = (
    "signal MTE2 2; loop; await 1; barrier FIX; store a; signal FIX 0; end; await 1",
    "await 2; signal MTE2 1; loop; await 0; barrier MTE2; load a; signal MTE2 1; end",
)


def found(outcome):
    return {
        finding.cause if finding.kind == "deadlock" else finding.kind
        for finding in outcome.findings
    }


@pytest.mark.parametrize(
    ("cube", "first", "second", "expected"),
    [
        (READY, "await 0; load a", None, ""),
        (*RING, None, ""),
        ("store a", "load a", None, "raw"),
        ("store a; signal MTE2 0", "await 0; load a", None, "raw"),
        ("await 0; load a", "store a; signal MTE3 0", "signal MTE3 0", ""),
        ("await 0; load a", "store a; signal MTE3 0", "load b", "never_signalled"),
        (READY, "await 1; load a", None, "never_signalled leftover_count"),
        (READY, "load b", None, "leftover_count"),
        ("await 1; " + READY, "await 0; signal MTE3 1", None, "circular_wait"),
        ("load b", "store a", None, "waw"),
        ("load b", "store a; signal MTE3 3 1; await 3", "signal MTE3 3 1; await 3; load a", ""),
        ("store a; syncall mix", "syncall mix; load a", None, ""),
        ("store a; syncall aiv_only", "syncall aiv_only; load a", None, "raw"),
        ("store a; syncall mix", "syncall mix; load a", "load b", "never_signalled leftover_count"),
        (READY, "await 16", None, "event_id"),
        ("store a; signal S 0", "await 0; load a", None, "cross_core"),
        ("store a; signal FIX 0 3", "await 0; load a", None, "cross_core"),
        (READY, "signal MTE3 0 1; await 0; await 0; load a", None, "cross_core"),
        (READY + "; signal MTE2 0", "await 0; load a; await 0", None, "cross_core"),
        ("store a; send FIX 0", "receive MTE2 0; load a", "", "cross_core"),
        ("poke 0; dcci; dsb; signal FIX 0", "await 0; peek 0", None, ""),
        ("poke 0; signal FIX 0", "await 0; peek 0", None, "raw"),
        ("poke 0; dcci; signal FIX 0", "await 0; peek 0", None, "scalar_cache"),
        ("poke 0; dcci; dsb; signal FIX 0", "peek 1; await 0; peek 0", None, "raw"),
        ("poke 0; dcci; dsb; signal FIX 0", "peek 1; await 0; dcci; peek 0", None, ""),
        ("poke 0; dcci; dsb", "poke 15; dcci; dsb", "", "waw"),
        ("poke 0; dcci; dsb", "poke 16; dcci; dsb", "", ""),
        ("poke 0; dcci; dsb; signal FIX 0", "await 0; poke 15", "await 0", ""),
    ],
)
def test_ffts_flags_and_the_scalar_cache(cube, first, second, expected):
    assert found(judged(cluster(cube, first, second))) == set(expected.split())


@pytest.mark.parametrize(
    ("cube", "first", "second", "expected"),
    [
        ("store a; send FIX 0; send FIX 16", "receive MTE2 0; load a", None, ""),
        ("store a; send FIX 0", "receive MTE2 0; load a", None, "never_signalled"),
        ("store a; send FIX 0; send FIX 16", "receive V 0; load a", None, "raw"),
        ("receive MTE2 16; load a", "", "store a; send MTE3 0", ""),
        ("receive MTE2 0; load a", "send MTE3 0", "store a", "raw"),
        ("receive MTE2 0; load a", "store a; send MTE3 16", "", "cross_core"),
        ("store a; syncall mix", "syncall mix; load a", None, ""),
    ],
)
def test_intra_block_flags(cube, first, second, expected):
    assert found(judged(cluster(cube, first, second), "a5")) == set(expected.split())


def test_versions_of_the_compiler_disagree_on_sync_set_for_a5():
    text = cluster("store a; pto.sync.set <PIPE_FIX>, 0", "pto.sync.wait <PIPE_MTE2>, 0; load a")
    outcome = judged(text, "a5")
    assert outcome.result == "incomplete"
    assert "one version of ptoas" in outcome.findings[0].message


@pytest.mark.parametrize(("signals", "expected"), [(15, set()), (16, {"counter_overflow"})])
def test_counter_holds_fifteen(signals, expected):
    text = cluster("store a; loop; signal FIX 0; end", "loop; await 0; end; load a")
    assert found(judged(text, args={"n": str(signals)})) == expected


def test_credits_keep_a_counter_from_overflowing():
    assert judged(cluster(*RING), args={"n": "3000"}).result == "clean"


def test_finding_names_both_cores_and_both_lines():
    (race,) = judged(cluster("store a", "load b", "load a")).findings
    assert (race.cores, names(race)) == (["cube", "vector 1"], ["cube 0", "second 0"])
    hang = judged(cluster("await 0; await 0; load a", "signal MTE3 0")).findings[0]
    assert (hang.cores, names(hang)) == (["cube", "vector 0"], ["cube 1", "first 0"])


def test_slot_that_is_refilled_too_early_is_a_write_after_a_read():
    text = cluster(
        "loop; barrier FIX; store a; signal FIX 0; end", "loop; await 0; barrier MTE2; load a; end"
    )
    assert found(judged(text, args={"n": "2"})) == {"war"}


def test_deleting_any_signal_or_wait_is_caught():
    lines = cluster(*RING).split("\n")
    crossing = [n for n, line in enumerate(lines) if "pto.sync." in line]
    results = {judged("\n".join(lines[:n] + lines[n + 1 :])).result for n in crossing}
    assert (len(crossing), results) == (12, {"faulty"})


def test_report_draws_the_cores_on_one_timeline():
    report = render(judged(cluster(READY, "await 0; load a")))
    for lane in ("cube FIX", "vector 0 MTE2", "vector 1 MTE2"):
        assert lane in report.html
        assert lane in report.markdown


BLOCKS = """!T = !pto.tile_buf<vec, 1x64xf32>
!V = !pto.tensor_view<64xf32>
func.func @k(%out: !pto.ptr<f32>) attributes {pto.kernel_kind = #pto.kernel_kind<vector>} {
%c64 = arith.constant 64 : i64  %wrap = arith.constant WRAP : i64  %t = pto.alloc_tile : !T
%block = pto.get_block_idx  %row = arith.remui %block, %wrap : i64
%at = arith.muli %row, %c64 : i64  %own = pto.addptr %out, %at : !pto.ptr<f32> -> !pto.ptr<f32>
%mine = pto.make_tensor_view %own, shape = [64], strides = [1] : !V
%first = pto.make_tensor_view %out, shape = [64], strides = [1] : !V
pto.tstore ins(%t : !T) outs(%mine : !V)
MORE
return
}"""
READ_FIRST = "pto.tload ins(%first : !V) outs(%t : !T)"


@pytest.mark.parametrize(
    ("wrap", "more", "options", "expected"),
    [
        (99, "", {"blocks": 8}, set()),
        (5, "", {"blocks": 8}, {"waw"}),
        (1, "", {}, {"waw"}),
        (1, "", {"blocks": 1}, set()),
        (99, "", {"launch": "mixed"}, {"waw"}),
        (99, "pto.barrier <PIPE_ALL>\n" + READ_FIRST, {}, {"raw"}),
        (99, "pto.syncall()\n" + READ_FIRST, {"blocks": 5}, set()),
        (99, "pto.syncall(%out : !pto.ptr<f32>) mode = <soft>\n" + READ_FIRST, {}, set()),
    ],
)
def test_blocks_are_checked_against_each_other(wrap, more, options, expected):
    text = BLOCKS.replace("WRAP", str(wrap)).replace("MORE", more)
    assert found(judged(text, **options)) == expected


def test_one_half_of_a_kernel_is_incomplete_unless_the_launch_is_given():
    half = BLOCKS.replace("WRAP", "99").replace("MORE", "pto.sync.wait <PIPE_S>, 0")
    assert found(judged(half)) == {"cross_core"}
    assert "never_signalled" in found(judged(half, launch="mixed"))


QUEUE = """!Acc = !pto.tile_buf<acc, 16x16xf32>
!Half = !pto.tile_buf<vec, 8x16xf32>
func.func @cube(%gm: !pto.ptr<f32>, %n: index)
attributes {pto.kernel_kind = #pto.kernel_kind<cube>} {
%buf = pto.import_reserved_buffer {name = "slots", peer_func = @vector} -> i32
pto.aic_initialize_pipe {dir_mask = 1, slot_size = 1024, slot_num = 2}
(gm_slot_buffer = %gm : !pto.ptr<f32>, c2v_consumer_buf = %buf : i32)
%acc = pto.alloc_tile : !Acc
scf.for %i = 0 to %n step 1 {
pto.tpush_to_aiv(%acc : !Acc) {split = 1}
}
return
}
func.func @vector(%ring: !pto.ptr<f32>, %n: index)
attributes {pto.kernel_kind = #pto.kernel_kind<vector>} {
%buf = pto.reserve_buffer {name = "slots", location = <vec>, auto = false, base = 0} -> i32
pto.aiv_initialize_pipe {dir_mask = 1, slot_size = 1024, slot_num = 2}
(gm_slot_buffer = %ring : !pto.ptr<f32>, c2v_consumer_buf = %buf : i32)
%out = pto.alloc_tile addr = 4096 : !Half
scf.for %i = 0 to %n step 1 {
%t = pto.tpop_from_aic {split = 1} -> !Half
pto.barrier <PIPE_ALL> // loaded
pto.texp ins(%t : !Half) outs(%out : !Half) // use
pto.tfree_from_aic {split = 1}
pto.barrier <PIPE_ALL>
}
return
}"""


def without(text, word):
    return re.sub(rf".*{word}.*\n", "", text)


def test_queue_through_global_memory():
    assert judged(QUEUE).result == "clean"
    assert found(judged(without(QUEUE, "loaded"))) == {"raw"}
    assert "never_signalled" in found(judged(without(QUEUE, "tpush_to")))
    fewer_slots = QUEUE.replace("slot_size = 1024", "slot_size = 512")
    assert any(each.cores and each.bytes.space == "gm" for each in judged(fewer_slots).findings)


def test_queue_into_the_vector_cores_memory_on_a5():
    assert judged(QUEUE, "a5", args={"n": "2"}).result == "clean"
    (doubt,) = judged(QUEUE, "a5", args={"n": "4"}).findings
    assert (doubt.severity, "more credits" in doubt.message) == ("incomplete", True)
    assert "never_signalled" in found(judged(without(QUEUE, "tfree"), "a5", args={"n": "4"}))
    use, free = (re.search(rf".*{word}.*\n", QUEUE)[0] for word in ("// use", "tfree"))
    early = judged(QUEUE.replace(use + free, free + use), "a5", args={"n": "4"})
    assert any(each.cores and each.bytes.space == "vec" for each in early.findings)


@pytest.mark.parametrize(("n", "left"), [("2", set()), ("6", {"cross_core"})])
def test_insert_orders_a_store_between_the_pop_and_the_free_of_its_tile(tmp_path, n, left):
    store = "pto.tstore ins(%t : !Half) outs(%to : memref<8x16xf32>) {atomicType = atomic_add}"
    text = re.sub(r"pto.texp .*", store, without(QUEUE, "barrier"))
    (tmp_path / "k.pto").write_text(text.replace("@vector(", "@vector(%to: memref<8x16xf32>, "))
    request = Request(tmp_path / "k.pto", "a5", args={"n": n})
    assert "raw" in kinds(check(record(request)).findings)
    assert kinds(insert(request, "events", "out.pto").outcome.findings) == left


def test_wait_that_may_take_the_count_which_its_own_signal_depends_on_is_in_doubt():
    cube = "load a; send MTE2 0; receive MTE2 0; send MTE2 0"
    (doubt,) = judged(cluster(cube, "receive MTE2 0; send MTE2 0; receive S 0", ""), "a5").findings
    assert (doubt.kind, "overtake an earlier wait" in doubt.message) == ("cross_core", True)


def test_each_block_has_its_own_slots_only_under_pypto():
    assert any(each.cores for each in judged(QUEUE, blocks=2).findings)
    sharded = QUEUE.replace("%n: index)", "%n: index, %__pypto_spmd_block_idx: i32)")
    assert judged(sharded, blocks=2).result == "clean"


def test_only_signals_between_cores_need_version_2(tmp_path):
    for text, version in ((cluster("store a", "load a"), 1), (cluster(*RING), 2)):
        trace_of(text).write(tmp_path)
        assert json.loads((tmp_path / MANIFEST).read_text())["schema_version"] == version
        assert judge(tmp_path).result == judged(text).result


@pytest.mark.parametrize(
    ("text", "result"),
    [
        (kernel("load x; pass MTE2 V; exp x y"), "clean"),
        (kernel("poke x; exp x y"), "faulty"),
        (kernel("pass MTE2 V"), "incomplete"),
        (kernel("pto.tsels ins(%x, %y, %z, %one : !T, !T, !T, f32) outs(%y : !T)"), "incomplete"),
        (cluster("store a", "load b"), "incomplete"),
        (
            cluster("poke 0", "").replace("pto.get_subblock_idx", "arith.constant 0 : index"),
            "incomplete",
        ),
    ],
    ids=range(6),
)
def test_trace_of_revision_1_is_not_clean_for_what_it_lacks(tmp_path, text, result):
    trace_of(text).write(tmp_path)
    manifest = json.loads((tmp_path / MANIFEST).read_text())
    del manifest["revision"], manifest["launches"]
    (tmp_path / MANIFEST).write_text(json.dumps(manifest))
    judgement = judge(tmp_path)
    assert judgement.result == result
    assert result != "incomplete" or kinds(judgement.findings) <= {"old_trace", "not_reached"}
