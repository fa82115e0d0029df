"""Taking all advice, or running `insert`, leaves a kernel clean with no advice against its sync."""

import re
from collections import Counter
from random import Random

import pytest

from tests.pto.cores import cluster, judged
from tests.pto.kernels import checked, kernel, kinds, trace_of
from tests.pto.model.test_inner_sync import (
    EXPAND,
    GATHER,
    GET,
    NOTIFY,
    PUT,
    READ,
    SCATTER,
    TSELS,
    WRITE,
)
from tracefleet_worker.pto.check import check
from tracefleet_worker.pto.insert import insert
from tracefleet_worker.pto.request import Request

ON_SYNC = {"redundant_wait", "redundant_barrier", "global_barrier", "possible_double_set"}
PIPES = ["S", "MTE2", "V", "MTE3"]


def random_ops(random, extra=()):
    """Ops in a row, some of them in a loop."""
    plain = [f"{word} {tile}" for word in ("load", "reload", "store", "poke") for tile in "xyz"]
    plain += ["exp x y", "exp y z", "exp z z"] * 3
    ops = random.choices(
        [*plain, TSELS, EXPAND, GATHER, SCATTER, PUT, *extra], k=random.randint(2, 6)
    )
    start = random.randrange(len(ops) + 2)
    end = random.randint(start + 1, max(len(ops), start + 1))
    return [*ops[:start], "loop i", *ops[start:end], "end", *ops[end:]] if start < len(ops) else ops


def taken(text, advice):
    lines = text.split("\n")
    for finding in advice:
        for location in finding.locations:
            source, to = [*finding.pipes, "", ""][:2]
            new = {
                True: f"pto.barrier <PIPE_{to}>",
                False: " ".join(
                    f"pto.{verb}_flag[<PIPE_{source}>, <PIPE_{to}>, <EVENT_ID{finding.id}>]"
                    for verb in ("set", "wait")
                ),
            }[source == to]
            lines[location.line - 1] = new if finding.kind == "global_barrier" else ""
    return "\n".join(lines)


@pytest.mark.parametrize("arch", ["a2a3", "a5"])
def test_taking_all_advice_leaves_a_clean_kernel_with_none(arch):
    random, given = Random(3), Counter()
    for _ in range(25):
        body = []
        for number, op in enumerate(random_ops(random)):
            source, to = random.sample(PIPES, 2)
            spare = random.choice(["", f"pass {source} {to} {1 + number % 7}", f"barrier {to}"])
            body += [op, spare, "barrier ALL"]
        text = kernel(";".join(body))
        outcome = check(trace_of(text, arch))
        assert outcome.result == "clean", text
        advice = [each for each in outcome.advice if each.kind in ON_SYNC]
        given.update(each.kind for each in advice)
        after = check(trace_of(taken(text, advice), arch))
        assert (after.result, kinds(after.advice) & ON_SYNC) == ("clean", set()), text
        assert check(trace_of(taken(text, advice), arch, n=7)).result == "clean", text
    assert min(given[kind] for kind in ON_SYNC - {"possible_double_set"}) >= 4


@pytest.mark.parametrize(("arch", "style"), [("a2a3", "events"), ("a5", "events"), ("a5", "bufid")])
def test_insert_leaves_a_clean_kernel_with_no_advice(tmp_path, arch, style):
    random, path = Random(5), tmp_path / "k.pto"
    for _ in range(12):
        path.write_text(
            kernel(";".join([*random_ops(random, [WRITE, READ, GET, NOTIFY]), "load x"]))
        )
        text, _, outcome = insert(Request(path, arch), style, "out.pto")
        assert (outcome.result, kinds(outcome.advice) & ON_SYNC) == ("clean", set()), text
        assert check(trace_of(text, arch, n=7)).result == "clean", text


def test_insert_puts_every_store_before_a_signal_to_another_device(tmp_path):
    (tmp_path / "k.pto").write_text(kernel(f"loop i; {PUT}; {NOTIFY}; {WRITE}; end"))
    assert insert(Request(tmp_path / "k.pto", "a2a3"), "events", "o").outcome.result == "clean"


ROTATING = (
    "%c4 = arith.constant 4 : index; %size = arith.constant 1024 : index;"
    "loop i; %slot = arith.remui %i, %c4 : index; %at = arith.muli %slot, %size : index;"
    "%t = pto.alloc_tile addr = %at : !T; barrier ALL; load t; pass MTE2 V; exp t t; end"
)


@pytest.mark.parametrize(
    ("body", "enough"),
    [("loop i; barrier ALL; load x; pass MTE2 V; exp x x; end", 3), (ROTATING, 5)],
)
def test_no_advice_from_a_loop_too_short_to_reuse_its_tiles(body, enough):
    for trips in range(1, enough + 1):
        advice = kinds(checked(body, n=trips).advice) & ON_SYNC
        assert advice == ({"global_barrier"} if trips == enough else set()), trips


def test_insert_keeps_clear_of_the_ids_that_the_library_uses(tmp_path):
    (tmp_path / "k.pto").write_text(kernel(f"load z; {PUT}; store z; load z"))
    text, _, outcome = insert(Request(tmp_path / "k.pto", "a2a3"), "events", "out.pto")
    assert outcome.result == "clean"
    assert not re.search(r"MTE[23]>, <PIPE_MTE[23]>, <EVENT_ID0", text)


@pytest.mark.parametrize(
    ("body", "arch"),
    [
        ("poke x; pass S V; exp y z", "a2a3"),
        ("exp x y; barrier V; exp y z", "a5"),
        (f"{READ}; pass V MTE3; store x", "a2a3"),
        (
            "%k = arith.constant 99 : index; %big = arith.cmpi sgt, %n, %k : index;"
            "load x; pass MTE2 V; if big; exp x y; end; exp z z",
            "a2a3",
        ),
    ],
)
def test_no_advice_where_the_model_is_unsure(body, arch):
    outcome = checked(
        body.replace(f"{READ};", f"store y; pass MTE3 S; {READ}; barrier MTE3;"), arch
    )
    assert (outcome.result, outcome.advice) == ("clean", [])


def test_flag_that_another_core_relies_on_is_not_needless():
    outcome = judged(cluster("await 0; store a", "load a; pass MTE2 MTE3; signal MTE3 0"))
    assert (outcome.result, outcome.advice) == ("clean", [])
