import pytest

from tests.pto.kernels import EXAMPLES, checked, kernel, kinds, lines, trace_of
from tracefleet_worker.pto.check import analysis, cells, check, dependences, findings, trials

SYNCED = "load x; pass MTE2 V; exp x y; pass V MTE3; store y"
LOOP = "set V MTE2; loop i; wait V MTE2; load x; pass MTE2 V; exp x y; set V MTE2; end; wait V MTE2"
PING_PONG = (EXAMPLES / "double_buffer.pto").read_text()


def test_race_gives_lines_bytes_pipes_and_fix():
    (finding,) = checked("load x; exp xy z").findings
    assert (finding.kind, lines(finding), finding.pipes) == ("raw", [0, 1], ["MTE2", "V"])
    assert (finding.bytes.space, finding.bytes.start, finding.bytes.end) == ("vec", 512, 1024)
    assert "set_flag(PIPE_MTE2, PIPE_V" in finding.fix
    assert finding.locations[1].text.startswith("pto.texp")


@pytest.mark.parametrize(
    ("body", "kind", "cause"),
    [
        ("exp x y; load x", "war", "missing_sync"),
        ("load y; exp x y", "waw", "missing_sync"),
        ("store x; reload y", "raw", "missing_sync"),
        ("load x; pass V MTE2; exp x y", "raw", "wrong_pair"),
        ("load x; pass MTE2 MTE3; exp x y", "raw", "wrong_pair"),
        ("set MTE2 V; load x; wait MTE2 V; exp x y", "raw", "missing_sync"),
        ("store y; load xy", "war", "aliased_buffers"),
        ("exp x y; exp y z", "raw", "missing_barrier"),
        ("load x; load x", "waw", "missing_barrier"),
        ("wait MTE2 V", "deadlock", "never_set"),
        ("wait V S; set V S", "deadlock", "circular_wait"),
        ("wait V MTE2; pass MTE2 V; set V MTE2", "deadlock", "circular_wait"),
        ("wait MTE2 V; barrier ALL; set MTE2 V", "deadlock", "circular_wait"),
        ("exp x y; barrier FIX", "deadlock", "missing_pipe"),
        ("set V MTE2; set V MTE2; wait V MTE2; wait V MTE2", "double_set", None),
        ("set V MTE2; barrier ALL", "leftover_set", None),
        ("get TLOAD 0; rls TLOAD 0", "buffer_id", "no_buffer_ids"),
        ("pass MTE2 V 8", "event_id", "out_of_range"),
        ("%t = pto.alloc_tile addr = 196096 : !T; load t", "capacity", None),
        ("%t = pto.alloc_tile addr = -32 : !T; load t", "capacity", None),
    ],
)
def test_fault_has_its_kind_and_cause(body, kind, cause):
    outcome = checked(body)
    assert outcome.result == "faulty"
    assert {(finding.kind, finding.cause) for finding in outcome.findings} == {(kind, cause)}


@pytest.mark.parametrize(
    ("body", "arch"),
    [
        (SYNCED, "a2a3"),
        (LOOP, "a2a3"),
        ("exp x y; exp y z", "a5"),
        ("exp x y; pass V MTE3; pass MTE3 V; exp y z", "a2a3"),
        ("wait MTE2 V; load x; set MTE2 V; exp x y", "a2a3"),
        ("load x; pass MTE2 S; exp x y", "a2a3"),
        ("poke x; pass S V; exp x y", "a2a3"),
        ("load x; barrier ALL; store x", "a2a3"),
        ("%t = pto.alloc_tile addr = 195584 : !T; load t", "a2a3"),
        ("%t = pto.alloc_tile addr = 196096 : !T; load t", "a5"),
        ("loop i; get TLOAD 3; load x; rls TLOAD 3; get TVEC 3; exp x y; rls TVEC 3; end", "a5"),
        ("loop i; pto.tstore ins(%x : !T) outs(%dst : !G) {a = #pto<t atomic_add>}; end", "a5"),
    ],
)
def test_ordered_kernel_is_clean(body, arch):
    outcome = checked(body, arch)
    assert (outcome.result, outcome.findings) == ("clean", [])


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("get TLOAD 32; rls TLOAD 32", "out_of_range"),
        ("get TLOAD 1; get TVEC 1; rls TVEC 1", "double_get"),
        ("rls TLOAD 1", "release_without_get"),
        ("get TLOAD 1; rls TVEC 1", "release_on_other_pipe"),
        ("get TLOAD 1", "never_released"),
    ],
)
def test_buffer_id_misuse(body, cause):
    assert {(f.kind, f.cause) for f in checked(body, "a5").findings} == {("buffer_id", cause)}


@pytest.mark.parametrize(("wait", "cause"), [("V MTE2 0", "wrong_pair"), ("MTE2 V 1", "wrong_id")])
def test_deadlock_points_at_the_set_that_was_meant(wait, cause):
    deadlock, leftover = checked(f"set MTE2 V; wait {wait}").findings
    assert (deadlock.cause, lines(deadlock), leftover.kind) == (cause, [0, 1], "leftover_set")


def test_missing_reuse_guard_is_not_blamed_on_the_forward_flag():
    outcome = checked("loop i; load x; pass MTE2 V; exp x y; end", "a5")
    war = next(finding for finding in outcome.findings if finding.kind == "war")
    assert (war.cause, war.inputs, war.count) == ("missing_sync", {"n": "2"}, 1 + 2 + 4)


@pytest.mark.parametrize("distance", [0, 1024])
def test_overlapping_slots_are_named(distance):
    outcome = check(trace_of(PING_PONG.replace("constant 2048", f"constant {distance}")))
    assert {"war", "waw"} <= kinds(outcome.findings)
    assert {finding.cause for finding in outcome.findings} == {"aliased_buffers"}


def test_deleting_any_sync_line_of_the_ping_pong_is_caught():
    text = PING_PONG.splitlines()
    sync = [n for n, line in enumerate(text) if "_flag" in line or "barrier" in line]
    assert len(sync) == 11
    for n in sync:
        assert check(trace_of("\n".join(text[:n] + text[n + 1 :]))).result == "faulty", text[n]


def test_result_does_not_depend_on_the_size_of_a_chunk(monkeypatch):
    trace = trace_of((EXAMPLES / "unsynced.pto").read_text(), rows=20)
    whole = {(f.kind, *lines(f), f.count) for f in check(trace).findings}
    monkeypatch.setattr(dependences, "CHUNK", 5)
    monkeypatch.setattr(dependences, "_OPS_AT_ONCE", 7)
    monkeypatch.setattr(cells, "BATCH", 11)
    assert {(f.kind, *lines(f), f.count) for f in check(trace).findings} == whole


def test_deadlock_early_in_a_long_trace_is_found():
    outcome = checked(LOOP.removeprefix("set V MTE2;"), n=30_000)
    assert [finding.kind for finding in outcome.findings] == ["deadlock"]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("zero_trip_wait", {("raw", "missing_sync"), ("leftover_set", None)}),
        ("k_loop_reuse", {("war", "missing_sync")}),
        ("acc_to_l1", {("raw", "missing_sync")}),
        ("wrong_pipe", {("waw", "wrong_pair"), ("raw", "wrong_pair")}),
        ("scratch_reuse", {("war", "aliased_buffers")}),
        ("second_slot", {("war", "missing_sync")}),
        ("over_primed", {("double_set", None), ("war", "missing_sync")}),
        ("hoisted_flag", {("deadlock", "never_set")}),
    ],
)
def test_reported_fault_pattern(name, expected):
    found = check(trace_of((EXAMPLES / "faults" / f"{name}.pto").read_text())).findings
    assert {(f.kind, f.cause) for f in found if not f.same_pipe} == expected


@pytest.mark.parametrize(("side", "result"), [(48, "faulty"), (64, "clean")])
def test_only_a_small_accumulation_needs_a_barrier_on_m(side, result):
    tiles = {"a": "left", "b": "right", "c": "acc"}
    a, b, c = types = [f"!pto.tile_buf<{space}, {side}x{side}xf32>" for space in tiles.values()]
    body = [f"%{name} = pto.alloc_tile : {type_}" for name, type_ in zip(tiles, types, strict=True)]
    body.append(f"pto.tmatmul ins(%a, %b : {a}, {b}) outs(%c : {c})")
    body.append(f"pto.tmatmul.acc ins(%c, %a, %b : {c}, {a}, {b}) outs(%c : {c})")
    assert checked(";".join(body)).result == result


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        ("pto.tmystery ins(%x : !T) outs(%y : !T)", "unknown_op"),
        (
            "store x; pto.sync.set <PIPE_MTE3>, 1; pto.sync.wait <PIPE_MTE2>, 1; reload y",
            "cross_core",
        ),
        ("pto.tstore ins(%x : !T) outs(%dst : !G) {p = #pto<st_phase final>}", "unit_flag"),
        ("pto.get_buf[#pto.pipe_event_type<TLOAD>, 0] {mode = 1 : i32}", "unknown_op"),
        (
            "%v = pto.tgetval ins(%x, %c0 : !T, index) outs : f32;"
            "%big = arith.cmpf ogt, %v, %one : f32; if big; load y; end",
            "data_branch",
        ),
    ],
)
def test_what_is_not_modelled_is_incomplete(body, kind):
    outcome = checked(body, "a5")
    assert (outcome.result, kinds(outcome.findings)) == ("incomplete", {kind})


def test_fault_outweighs_incompleteness():
    outcome = checked("pto.tmystery ins(%z : !T) outs(%z : !T); load x; exp x y")
    assert (outcome.result, [f.kind for f in outcome.findings]) == ("faulty", ["raw", "unknown_op"])


def test_findings_of_a_kind_are_bounded():
    outcome = checked("load x;" * 60)
    assert len(outcome.findings) == findings.MAX_PER_KIND
    assert any("waw" in note for note in outcome.notes)


@pytest.mark.parametrize(
    ("body", "arch", "expected"),
    [
        (SYNCED, "a2a3", []),
        (SYNCED + "; barrier ALL", "a2a3", []),
        ("pass MTE3 V 1;" + SYNCED, "a2a3", [("redundant_wait", 0)]),
        ("load x; pass MTE2 V; pass MTE2 V 1; exp x y", "a2a3", [("redundant_wait", 2)]),
        ("exp x y; barrier V; exp y z", "a2a3", []),
        ("exp x y; barrier V; exp z z", "a2a3", [("redundant_barrier", 1)]),
        ("load x; barrier ALL; exp x y", "a2a3", [("global_barrier", 1)]),
        ("load x; store y; barrier ALL; exp x y", "a2a3", []),
        (LOOP, "a2a3", [("single_buffer", 3)]),
        (
            "load x; pass MTE2 V; exp x x; load y; pass MTE2 V; exp y y",
            "a2a3",
            [("possible_double_set", 1)],
        ),
    ],
)
def test_advice(body, arch, expected):
    outcome = checked(body, arch)
    assert outcome.result == "clean"
    assert [(advice.kind, lines(advice)[0]) for advice in outcome.advice] == expected


def test_beyond_the_horizon_causes_are_still_told_and_no_sync_is_called_needless(monkeypatch):
    for module in (analysis, trials):
        monkeypatch.setattr(module, "HORIZON", 500)
    spare = "loop i; load x; barrier ALL; exp x y; barrier ALL; barrier V; end"
    short, long = (checked(spare, n=trips) for trips in (50, 200))
    assert "redundant_barrier" in kinds(short.advice) - kinds(long.advice)
    assert "met its limit" in long.notes[0]
    wrong = checked("loop i; load x; pass MTE2 MTE3; exp x y; barrier ALL; end", n=200)
    assert [(each.cause, each.count) for each in wrong.findings] == [("wrong_pair", 200)]


def test_double_buffered_loop_gets_no_advice():
    assert check(trace_of(PING_PONG)).advice == []


def test_sync_that_only_a_late_trip_needs_is_not_called_needless():
    late = "%last = arith.cmpi eq, %i, %k : index; if last; load x; end"
    body = (
        f"%k = arith.constant 900 : index; loop i; {late}; pass MTE2 V; pass V MTE2; end; exp x y"
    )
    assert check(trace_of(kernel(body), n=1000)).advice == []
