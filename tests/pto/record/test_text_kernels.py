"""Reading and running .pto text."""

import re
from pathlib import Path
from random import Random

import pytest

from tests.pto.kernels import EXAMPLES, FIRST_LINE, checked, kernel, kinds, trace_of
from tracefleet_shared.errors import InputError
from tracefleet_worker.pto import trace
from tracefleet_worker.pto.check import check
from tracefleet_worker.pto.record import Request, record
from tracefleet_worker.pto.record.ir.sweep import record_text

SPIN = "%t = arith.constant true; scf.while : () -> () {; scf.condition(%t); } do {; BODY; }"


def ids(body, **args):
    """The values of %v, as seen through the id of a flag."""
    body = body.replace("show", "pto.set_flag_dyn[<PIPE_V>, <PIPE_S>, %v]")
    return trace_of(kernel(body), **args).ids.tolist()


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("divsi %a, %b : i8", -3),
        ("remsi %a, %b : i8", -1),
        ("floordivsi %a, %b : i8", -4),
        ("ceildivsi %a, %b : i8", -3),
        ("divui %a, %b : i8", 124),
        ("minui %a, %b : i8", 2),
        ("shrui %a, %b : i8", 62),
        ("extui %a : i8 to i32", 249),
        ("muli %a, %big : i8", 68),
    ],
)
def test_integers_behave_as_in_mlir(expression, value):
    constants = "%a = arith.constant -7 : i8; %b = arith.constant 2 : i8"
    assert ids(f"{constants}; %big = arith.constant 100 : i8; %v = arith.{expression}; show") == [
        value
    ]


def test_loops_and_branches_carry_values():
    body = """
    %r:2 = scf.for %i = %c0 to %n step %c1 iter_args(%a = %c0, %b = %c1) -> (index, index) {
      %sum = arith.addi %a, %b : index
      scf.yield %b, %sum : index, index
    }
    %w = scf.while (%k = %r#0) : (index) -> index {
      %go = arith.cmpi sgt, %k, %c2 : index
      scf.condition(%go) %k : index
    } do {
    ^bb0(%v: index):
      show
      %less = arith.subi %v, %c2 : index
      scf.yield %less : index
    }
    %v = scf.if %flag -> (index) { scf.yield %w : index } else { scf.yield %r#1 : index }
    show
    """
    assert ids(body, n=6, flag="true") == [8, 6, 4, 2]
    assert ids(body, n=6, flag=0) == [8, 6, 4, 13]


def test_unset_integers_are_swept_and_set_ones_are_not():
    show_n = "%v = arith.addi %n, %c0 : index; show"
    assert ids(show_n) == [0, 1, 2, 3, 5]
    assert ids(show_n, n="0x10") == [16]


def test_swept_value_that_divides_by_zero_is_left_out():
    body = "%v = arith.divui %c2, %n : index; show"
    assert ids(body) == [2, 1, 0]
    with pytest.raises(InputError, match=f"k.pto:{FIRST_LINE}: division by zero"):
        ids(body, n=0)


@pytest.mark.parametrize(
    ("loop", "sizes"),
    [
        ("%t = arith.divui %n, %k : index; scf.for %i = %c0 to %t step %c1 {", ["256", "384"]),
        ("scf.for unsigned %i = %c0 to %n step %k {", ["1", "256", "384"]),
    ],
)
def test_arguments_grow_until_a_loop_repeats(loop, sizes):
    text = kernel(f"%k = arith.constant 128 : index; {loop}; load x; pass MTE2 V; exp x y; end")
    recorded = trace_of(text, "a5")
    tried = [each.inputs["n"] for each in recorded.manifest.executions if each.instructions]
    assert [size for size in tried if size != "128"] == sizes
    (war,) = (finding for finding in check(recorded).findings if finding.kind == "war")
    assert war.inputs == {"n": "256"}
    one_trip = "1" in sizes
    assert check(trace_of(text, "a5", n=5)).result == ("clean" if one_trip else "incomplete")


def test_ops_that_no_argument_reaches_are_named():
    hidden = (
        "%k = arith.constant 77 : index; %is = arith.cmpi eq, %n, %k : index; if is; load x; end"
    )
    (finding,) = checked(hidden).findings
    assert (finding.kind, finding.locations[0].line) == ("not_reached", FIRST_LINE + 3)
    partly = checked(hidden + "; load y")
    assert (partly.result, f"k.pto:{FIRST_LINE + 3}" in partly.notes[0]) == ("clean", True)


@pytest.mark.parametrize("tile", ["vec, 1x256xf32", "!pto.tile_buf<vec, 1x256xf32>"])
@pytest.mark.parametrize(("slot", "expected"), [("%c0", {"raw"}), ("%c1", set())])
def test_slots_of_a_multi_tile_lie_apart(tile, slot, expected):
    type_ = f"!pto.multi_tile_buf<{tile}, count=2>"
    gets = (
        f"%{t} = pto.multi_tile_get %m[{n}] : {type_} -> !T" for t, n in (("a", "%c0"), ("b", slot))
    )
    body = ";".join([f"%m = pto.alloc_multi_tile : {type_}", *gets, "load a; store b"])
    assert kinds(checked(body).findings) == expected


def test_scalars_pass_through_arrays_and_valid_shapes():
    body = """
    %rows, %cols = pto.get_validshape %x : !T
    %a = pto.declare_local_array -> !pto.local_array<2x2xi32>
    pto.local_array_set %a[%c0, %c1], %cols : !pto.local_array<2x2xi32>, i32
    pto.local_array_set %a[%c1, %c1], %rows : !pto.local_array<2x2xi32>, i32
    pto.print ins("%d", %rows : index)
    %v = pto.local_array_get %a[%c0, %c1] : !pto.local_array<2x2xi32> -> i32
    show
    """
    assert ids(body) == [256]
    assert kinds(checked(body.replace("show", "")).findings) == {"not_reached"}


@pytest.mark.parametrize(("valid", "expected"), [(64, set()), (65, {"waw"})])
def test_store_is_as_wide_as_its_tile(valid, expected):
    body = f"""
    %t = pto.alloc_tile valid_col = {valid} : !pto.tile_buf<vec, 1x256xf32, valid=1x?>
    %next = pto.partition_view %dst, offsets = [0, 64], sizes = [1, 256] : !G -> !G
    store t
    pto.tstore ins(%t : !T) outs(%next : !G)
    """
    assert kinds(checked(body).findings) == expected


@pytest.mark.parametrize(("blocks", "tried"), [(6, range(6)), (100, [*range(23), 99])])
def test_first_blocks_and_the_last_are_tried(blocks, tried):
    text = kernel("%v = pto.get_block_idx; pto.set_flag_dyn[<PIPE_V>, <PIPE_S>, %v]")
    recorded = record_text(text, Request(Path("k.pto"), "a5", blocks=blocks, launch="vector"))
    assert recorded.ids.tolist() == list(tried)


def test_cores_do_not_share_flags():
    outcome = checked("pto.section.cube {; set MTE2 S; }; pto.section.vector {; wait MTE2 S; }")
    assert {(f.kind, f.core) for f in outcome.findings} == {
        ("leftover_set", "cube"),
        ("deadlock", "vector"),
    }


def test_finding_in_a_callee_names_the_call():
    callee = "func.func @f(%t: !T) {\npto.texp ins(%t : !T) outs(%t : !T)\nreturn\n}"
    finding = check(trace_of(kernel("load x; func.call @f(%x) : (!T) -> ()") + callee)).findings[0]
    assert [caller.line for caller in finding.locations[1].callers] == [FIRST_LINE + 1]


@pytest.mark.parametrize(("column", "expected"), [(32, set()), (31, {"waw"})])
def test_neighbouring_column_blocks_do_not_collide(column, expected):
    view = "%m = pto.make_tensor_view %dst, shape = [8, 64], strides = [64, 1] : !G"
    parts = (
        f"%p{n} = pto.partition_view %m, offsets = [0, {n}], sizes = [8, 32] : !G -> !G;"
        f"pto.tstore ins(%x : !T) outs(%p{n} : !G)"
        for n in (0, column)
    )
    assert kinds(checked(";".join([view, *parts])).findings) == expected


@pytest.mark.parametrize(("layout", "expected"), [("none_box", set()), ("row_major", {"waw"})])
def test_only_unboxed_tiles_narrow_to_their_valid_part(layout, expected):
    type_ = (
        "!pto.tile_buf<loc=vec, dtype=f32, rows=16, cols=64, v_row=16, v_col=?,"
        f"blayout=row_major, slayout={layout}, fractal=512, pad=0>"
    )
    halves = (
        f"%h{at} = pto.alloc_tile addr = {at} valid_col = 32 : {type_}; load h{at}"
        for at in (0, 128)
    )
    assert kinds(checked(";".join(halves)).findings) == expected


def test_event_syntax_names_pipes_by_op():
    event = "[#pto.sync_op_type<TLOAD>, #pto.pipe_event_type<TVEC>, #pto.event<EVENT_ID2>]"
    body = f"load x; pto.record_event{event}; pto.wait_event {event} loc(unknown); exp x y"
    assert checked(body + "; pto.barrier_sync [<TVEC>]; exp y z").result == "clean"


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("pto.tload ins(%src : !G outs(%x : !T)", "never closed"),
        ("pto.tload ins(%nope : !G) outs(%x : !T)", "%nope is not defined"),
        ("pto.tload ins(%src : !Nope) outs(%x : !T)", "!Nope is not defined"),
        ("pto.tload ins(%src : !G)", "needs ins"),
        ("pto.tload ins(%c0 : !G) outs(%x : !T)", "not the tile or view"),
        ("this is not a statement", "expected an operation"),
        ("%t = pto.alloc_tile : !pto.tile_buf<vec, 1x8xf32", "never closed"),
        ("%t = pto.alloc_tile : !pto.tile_buf<dram, 1x8xf32>", "unknown memory space"),
        ("%v = arith.constant twelve : index", "not a number"),
        ("%v = arith.addi %x, %c1 : index", "wrong type"),
        ("set MTE4 V", "did you mean"),
        ("pto.set_flag[<PIPE_V>, <PIPE_S>]", "takes"),
        ("scf.for %i = %c0 to %c1 { }", "expected scf.for"),
        ("func.call @kernel(%src, %dst, %n, %flag) : () -> ()", "recursive"),
        ("cf.cond_br %flag, ^a, ^b", "only structured control flow"),
        ("pto.foo " + "(" * 500, "nested"),
    ],
)
def test_error_names_its_line(line, problem):
    with pytest.raises(InputError, match=f"k.pto:{FIRST_LINE + 1}: .*{problem}"):
        trace_of(kernel(f"load x; {line}; load y"))


@pytest.mark.parametrize(
    ("args", "problem"),
    [({"m": 1}, "no scalar argument"), ({"n": "x"}, "not a value"), ({"flag": 2}, "does not fit")],
)
def test_bad_argument_is_refused(args, problem):
    with pytest.raises(InputError, match=problem):
        trace_of(kernel("load x"), **args)


def test_mangled_text_never_crashes():
    random, refused = Random(5), 0
    tokens = re.findall(r"\s+|[%!\w.]+|.", (EXAMPLES / "double_buffer.pto").read_text())
    for _ in range(250):
        mangled = list(tokens)
        at = random.randrange(len(tokens))
        mangled[at : at + random.randint(0, 3)] = random.choices(tokens, k=random.randint(0, 2))
        try:
            check(trace_of("".join(mangled)))
        except InputError:
            refused += 1
    assert 50 < refused < 250


def test_huge_loop_is_refused_before_it_runs():
    with pytest.raises(InputError, match=rf"k.pto:{FIRST_LINE}: .*limit of 5,000,000 operations"):
        checked("loop i; load x; end", n=1 << 60)


def test_endless_loop_meets_the_limit_on_operations(monkeypatch):
    monkeypatch.setattr(trace, "MAX_INSTRUCTIONS", 1000)
    with pytest.raises(InputError, match="limit of 1,000 operations"):
        checked(SPIN.replace("BODY", "load x"))


def test_endless_scalar_loop_meets_the_time_limit():
    with pytest.raises(InputError, match=r"k.pto:\d+: .*time limit of 0.2 s"):
        record_text(kernel(SPIN.replace("BODY", "")), Request(Path("k.pto"), "a5", time_limit=0.2))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "gbk"])
def test_file_as_people_save_it(encoding, tmp_path):
    path = tmp_path / "my kernel.pto"
    path.write_text(kernel("load x; // 加载 乗; exp x y"), encoding, newline="\r\n")
    (finding,) = check(record(Request(path, "a2a3"))).findings
    assert [at.line for at in finding.locations] == [FIRST_LINE, FIRST_LINE + 2]
