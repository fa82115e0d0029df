from itertools import count
from random import Random

import pytest

from tests.pto.kernels import EXAMPLES, kernel, kinds, trace_of
from tracefleet_shared.errors import InputError
from tracefleet_worker.pto.check import check
from tracefleet_worker.pto.insert import insert
from tracefleet_worker.pto.request import Request

UNSYNCED = (EXAMPLES / "unsynced.pto").read_text()


@pytest.fixture
def synced(tmp_path):
    def run(text, arch="a2a3", style="events"):
        (tmp_path / "k.pto").write_text(text)
        return insert(Request(tmp_path / "k.pto", arch), style, "out.pto")

    return run


def added(before, after):
    """The new lines; every old one must still be there, in order."""
    old, new = before.splitlines(), []
    for line in after.splitlines():
        if old and line == old[0]:
            old.pop(0)
        else:
            new.append(line.strip())
    assert not old
    return new


def test_straight_line_gets_only_what_it_needs(synced):
    text = kernel("load x; load y; exp x z; exp z y; store y")
    assert added(text, synced(text).text) == [
        "pto.set_flag[<PIPE_MTE2>, <PIPE_V>, <EVENT_ID0>]",
        "pto.set_flag[<PIPE_MTE2>, <PIPE_V>, <EVENT_ID1>]",
        "pto.wait_flag[<PIPE_MTE2>, <PIPE_V>, <EVENT_ID0>]",
        "pto.wait_flag[<PIPE_MTE2>, <PIPE_V>, <EVENT_ID1>]",
        "pto.barrier <PIPE_V>",
        "pto.set_flag[<PIPE_V>, <PIPE_MTE3>, <EVENT_ID0>]",
        "pto.wait_flag[<PIPE_V>, <PIPE_MTE3>, <EVENT_ID0>]",
    ]


def test_two_slots_get_two_primed_ids_and_keep_their_overlap(synced):
    inserted = synced(UNSYNCED)
    assert (inserted.outcome.result, inserted.outcome.advice) == ("clean", [])
    assert inserted.text.endswith((EXAMPLES / "double_buffer.pto").read_text().partition("\n")[2])
    assert check(trace_of(inserted.text, rows=101)).result == "clean"


def test_slots_that_do_not_alternate_are_not_rotated(synced):
    in_pairs = "%half = arith.divui %row, %c2 : index\n%slot = arith.remui %half, %c2"
    inserted = synced(UNSYNCED.replace("%slot = arith.remui %row, %c2", in_pairs))
    assert "_dyn" not in inserted.text
    assert check(trace_of(inserted.text, rows=11)).result == "clean"


def test_branch_that_the_sweep_never_takes_is_synced(synced):
    body = "load x; %k = arith.constant 99 : index; %big = arith.cmpi sgt, %n, %k : index"
    inserted = synced(kernel(f"{body}; if big; exp x y; end"))
    assert check(trace_of(inserted.text, n=100)).result == "clean"


@pytest.mark.parametrize("style", ["events", "bufid"])
@pytest.mark.parametrize("looped", [False, True])
def test_more_buffers_in_flight_than_ids(synced, style, looped):
    tiles = [f"%t{n} = pto.alloc_tile : !T" for n in range(40)]
    body = [*(f"load t{n}" for n in range(40)), *(f"exp t{n} t{n}" for n in range(40))]
    body = ["loop i", *body, "end"] if looped else body
    outcome = synced(kernel(";".join(tiles + body)), "a5", style).outcome
    assert outcome.result == "clean"
    assert "possible_double_set" not in kinds(outcome.advice)


def test_ids_are_reused_once_their_wait_has_passed(synced):
    inserted = synced(kernel("load x; exp x y;" * 20))
    assert inserted.outcome.result == "clean"
    assert inserted.text.count("set_flag[<PIPE_MTE2>, <PIPE_V>") == 20
    assert "EVENT_ID7" not in inserted.text


def test_callee_in_a_loop(synced):
    callee = "func.func @f(%g: !G, %t: !T) {\npto.tload ins(%g : !G) outs(%t : !T)\n"
    callee += "pto.texp ins(%t : !T) outs(%t : !T)\nreturn\n}"
    call = "func.call @f(%src, %x) : (!G, !T) -> ()"
    inserted = synced(kernel(f"load y; loop i; {call}; end; exp y z; {call}") + callee)
    assert inserted.outcome.result == "clean"


def test_sync_that_is_there_is_kept(synced):
    whole = kernel("load x; pass MTE2 V; exp x y")
    assert synced(whole).text == whole
    part = kernel("load z; set MTE2 V; load x; exp x y; wait MTE2 V; exp z z")
    assert synced(part).outcome.result == "clean"


def test_output_that_cannot_be_clean_says_so(synced):
    inserted = synced(kernel("load x; exp x y; pto.tmystery ins(%y : !T) outs(%z : !T)"))
    assert (inserted.added, kinds(inserted.outcome.findings)) == (2, {"unknown_op"})


def test_buffer_ids_need_a5(synced):
    with pytest.raises(InputError, match="needs --arch a5"):
        synced(UNSYNCED, "a2a3", "bufid")


def random_body(random, names, depth=0):
    for _ in range(random.randint(1, 4)):
        roll = random.random() + (depth > 1)
        if roll < 0.2:
            index = f"i{next(names)}"
            yield f"loop {index}; %{index}r = arith.remui %{index}, %c2 : index"
            yield f"%odd = arith.cmpi eq, %{index}r, %c1 : index"
            yield from random_body(random, names, depth + 1)
            yield "end"
        elif roll < 0.35:
            yield "if odd"
            yield from random_body(random, names, depth + 1)
            yield "else"
            yield from random_body(random, names, depth + 1)
            yield "end"
        else:
            word = random.choice(["load", "reload", "store", "exp", "exp", "poke"])
            yield " ".join([word, *random.choices(["x", "y", "z", "xy"], k=2)])


@pytest.mark.parametrize(("arch", "style"), [("a2a3", "events"), ("a5", "events"), ("a5", "bufid")])
def test_random_kernels_come_out_clean_beyond_the_sweep(synced, arch, style):
    random = Random(11)
    for _ in range(15):
        body = ["%odd = arith.andi %flag, %flag : i1", *random_body(random, count())]
        inserted = synced(kernel(";".join(body)), arch, style)
        # No sync helps where the overlapping tiles destroy each other's data.
        assert kinds(inserted.outcome.findings) <= {"overwrite"}, inserted.text
        longer = check(trace_of(inserted.text, arch, n=6))
        assert kinds(longer.findings) <= {"overwrite"}, inserted.text
        assert "PIPE_ALL" not in inserted.text
        assert "possible_double_set" not in kinds(inserted.outcome.advice), inserted.text
