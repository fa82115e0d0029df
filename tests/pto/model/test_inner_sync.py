"""The scalar unit's writes, the sync inside the library's ops, and tiles that overlap."""

import pytest

from tests.pto.kernels import FIRST_LINE, checked, kinds

INT = "!pto.tile_buf<vec, 1x256xi32>"
INTS = f"%i = pto.alloc_tile addr = 4096 : {INT}; %j = pto.alloc_tile addr = 8192 : {INT};"
TSELS = "pto.tsels ins(%x, %y, %z, %one : !T, !T, !T, f32) outs(%y : !T)"
EXPAND = "pto.trowexpand ins(%x : !T) outs(%y : !T)"
GATHER = "pto.mgather ins(%src, %x : !G, !T) outs(%y : !T)"
SCATTER = "pto.mscatter ins(%x, %y : !T, !T) outs(%dst : !G)"
PUT = "pto.comm.tput(%dst, %src, buf(%x) : !G, !G, !T)"
GET = PUT.replace("tput", "tget")
NOTIFY = "pto.comm.tnotify(%src, %n : !G, index)"
DIVIDE = f"{INTS} pto.tdivs ins(%i, %n : {INT}, index) outs(%j : {INT}); pass V MTE3;"
DIVIDE += f"pto.tstore ins(%j : {INT}) outs(%dst : !G)"
WRITE, READ = "memref.store %one, %dst[%c0, %c0] : !G", "%v = memref.load %dst[%c0, %c1] : !G"
DCCI, DSB = "pto.cmo.cacheinvalid %dst single_cache_line : !G", "pto.fence.barrier_all <gm>"


@pytest.mark.parametrize(
    ("body", "on_a2a3", "on_a5"),
    [
        ("poke x; exp x y", "raw", "raw"),
        ("poke x; pass S V; exp x y", "", ""),
        ("poke x; pass S MTE2; pass MTE2 V; exp x y", "", ""),
        ("poke x; pass MTE2 V; exp x y", "raw", "raw"),
        ("poke x; barrier S; load x", "waw", "waw"),
        ("poke x; barrier ALL; store x", "", ""),
        ("pass V V; exp x y", "deadlock", "deadlock"),
        (f"exp z x; barrier V; {TSELS}", "war", ""),
        (f"exp z x; pass V S; {TSELS}", "", ""),
        (f"set S V; {TSELS}; wait S V", "double_set", ""),
        (f"set S V 1; {TSELS}; wait S V 1", "", ""),
        (f"exp z x; {EXPAND}", "", ""),
        (f"poke z; {EXPAND}; exp z x", "", "raw"),
        (f"set V S; {EXPAND}; wait V S", "double_set", ""),
        (f"load x; pass MTE2 V; {GATHER}; store y", "", "raw"),
        (f"load x; {GATHER}", "raw", "raw"),
        (f"load z; set MTE2 V; {GATHER}; wait MTE2 V", "double_set", ""),
        (f"load x; {SCATTER}; exp z x", "", "raw waw"),
        (f"{PUT}; {PUT}; reload y", "", ""),
        (f"{PUT}; exp y x", "war waw", "war waw"),
        (f"set MTE3 MTE2; {PUT}; wait MTE3 MTE2", "double_set", "double_set"),
        (f"{PUT}; {NOTIFY}", "raw", "raw"),
        (f"{PUT}; pass MTE3 S; {NOTIFY}", "", ""),
        (f"{WRITE}; {NOTIFY}", "raw", "raw"),
        (f"{WRITE}; {DCCI}; {DSB}; {NOTIFY}", "", ""),
        (f"exp y z; {PUT}; barrier MTE3; store z", "raw", "raw"),
        (f"exp y z; {GET}; barrier MTE3; store z", "", ""),
        (f"{GET}; exp y x", "war", "war"),
        (DIVIDE, "", "raw"),
        ("exp x y; pto.tcolmax ins(%z : !T) outs(%z : !T); exp y x", "", ""),
        (f"{WRITE}; pass S MTE2; reload x", "raw", "raw"),
        (f"{WRITE}; {DCCI}; pass S MTE2; reload x", "scalar_cache", "scalar_cache"),
        (f"{WRITE}; {DCCI}; {DSB}; reload x", "raw", "raw"),
        (f"{WRITE}; {DCCI}; {DSB}; pass S MTE2; reload x", "", ""),
        (f"{READ}; store x; pass MTE3 S; {READ}", "raw", "raw"),
        (f"{READ}; store x; pass MTE3 S; {DCCI}; {READ}", "", ""),
        (f"store x; pass MTE3 S; {READ}", "", ""),
    ],
)
def test_findings(body, on_a2a3, on_a5):
    for arch, expected in (("a2a3", on_a2a3), ("a5", on_a5)):
        assert kinds(checked(body, arch).findings) == set(expected.split()), arch


@pytest.mark.parametrize("flag", ["set V V", "wait V V", "pass V V", "wait V V; set V V"])
def test_flag_to_its_own_pipe_is_to_be_removed_and_never_primed(flag):
    assert {finding.cause for finding in checked(f"load x; {flag}").findings} == {"self_flag"}


@pytest.mark.parametrize(("flush", "asked"), [("", True), (f"{DCCI}; {DSB};", False)])
def test_fix_asks_for_dcci_only_where_there_is_none(flush, asked):
    (finding,) = checked(f"{WRITE}; {flush} reload x").findings
    assert ("dcci" in finding.fix) == asked


def test_kernel_whose_inputs_run_no_op_is_incomplete():
    body = "set V MTE2; loop i; wait V MTE2; load x; set V MTE2; end; wait V MTE2"
    assert kinds(checked(body, n=0).findings) == {"not_reached"}
    assert checked(body, n=1).result == "clean"


TWIN = "%w = pto.alloc_tile addr = 0 : !T;"
BOTH = "pto.tadd ins(%x, %w : !T, !T) outs(%z : !T)"


@pytest.mark.parametrize(
    ("body", "destroyed"),
    [
        ("load x; load xy; exp x z", True),
        ("load x; exp x z; load xy; exp x z", True),
        (f"{TWIN} load x; load w; {BOTH}", True),
        (f"{TWIN} load x; store x; load w; {BOTH}", True),
        ("load x; exp x xy; exp x z", True),
        (f"{TWIN} load x; exp x w; {BOTH}", True),
        (f"{TWIN} load x; pto.texpands ins(%one : f32) outs(%w : !T); {BOTH}", True),
        ("load x; exp x z; load xy; exp xy z; load x; exp x z", False),
        (f"{TWIN} load x; exp x w; store x", False),
        (f"{TWIN} load x; load w; exp x z", False),
    ],
)
def test_live_tile_that_another_overwrites(body, destroyed):
    ordered = checked(body.replace(";", "; barrier ALL;"))
    assert kinds(ordered.findings) == ({"overwrite"} if destroyed else set())


def test_overlap_names_the_tiles_and_offers_no_barrier_for_live_data():
    outcome = checked("load x; load xy; pass MTE2 V; exp x z")
    assert kinds(outcome.findings) == {"waw", "overwrite"}
    for finding in outcome.findings:
        tiles = [(tile.name, tile.assigned.line - FIRST_LINE) for tile in finding.tiles]
        assert tiles == [("%x", -2), ("%xy", -1)]
        assert "barrier" not in finding.fix
    (reuse,) = checked("load x; load xy; pass MTE2 V; exp xy z").findings
    assert "pipe_barrier(PIPE_MTE2)" in reuse.fix


PRIME, DRAIN = "set V MTE2 0; set V MTE2 1;", "; wait V MTE2 0; wait V MTE2 1"
SLOTS = (
    "loop i; "
    + "; ".join(
        f"wait V MTE2 {n}; load {t}; pass MTE2 V {n}; exp {t} {t}; set V MTE2 {n}"
        for n, t in enumerate("xy")
    )
    + "; end"
)


@pytest.mark.parametrize(
    ("body", "kind"),
    [(SLOTS + DRAIN, "deadlock"), (PRIME + SLOTS, "leftover_set"), (SLOTS, "deadlock")],
)
def test_missing_prime_or_drain_names_every_id_once(body, kind):
    (finding,) = checked(body).findings
    assert (finding.kind, finding.ids) == (kind, [0, 1])
    assert "V→MTE2 ids 0 and 1" in finding.fix
