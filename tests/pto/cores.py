"""Small .pto kernels of a cube core and two vector cores, in a shorthand."""

from pathlib import Path

from tracefleet_worker.pto.check import check
from tracefleet_worker.pto.record.ir.sweep import record_text
from tracefleet_worker.pto.request import Request

HEAD = """\
!Vec = !pto.tile_buf<vec, 16x16xf32>
!Mat = !pto.tile_buf<mat, 16x16xf32>
!Acc = !pto.tile_buf<acc, 16x16xf32>
!G = memref<16x16xf32, #pto.address_space<gm>>
func.func @kernel(%a: !G, %b: !G, %c: !G, %p: !pto.ptr<i32>, %n: index) {
%c0 = arith.constant 0 : index  %c1 = arith.constant 1 : index  %v = arith.constant 1 : i32
"""
_INDEX = "%at = arith.constant {0} : index "
_FORMS = {
    "signal": "pto.sync.set <PIPE_{0}>, {1} {{ffts_mode = {2} : i32}}",
    "await": "pto.sync.wait <PIPE_S>, {0} {{ffts_mode = 2 : i32}}",
    "send": "pto.set_intra_block <PIPE_{0}>, {1}",
    "receive": "pto.wait_intra_block <PIPE_{0}>, {1}",
    "pass": "pto.set_flag[<PIPE_{0}>, <PIPE_{1}>, 0] pto.wait_flag[<PIPE_{0}>, <PIPE_{1}>, 0]",
    "barrier": "pto.barrier <PIPE_{0}>",
    "syncall": "pto.syncall() mode = <hard>, core_type = #pto.sync_core_type<{0}>",
    "poke": _INDEX + "pto.store_scalar %v, %p[%at] : !pto.ptr<i32>, i32",
    "peek": _INDEX + "%seen = pto.load_scalar %p[%at] : !pto.ptr<i32> -> i32",
    "dcci": "pto.cmo.cacheinvalid all #pto.address_space<gm>",
    "dsb": "pto.fence.barrier_all #pto.fence_scope<gm>",
    "loop": "scf.for %i = %c0 to %n step %c1 {{",
    "end": "}}",
}


def _line(instruction: str, on_cube: bool) -> str:
    """Each load and store has a tile of its own, so only global memory is shared."""
    word, *rest = instruction.split()
    if word == "load":
        tile = "!Mat" if on_cube else "!Vec"
        return f"%t = pto.alloc_tile : {tile} pto.tload ins(%{rest[0]} : !G) outs(%t : {tile})"
    if word == "store":
        tile = "!Acc" if on_cube else "!Vec"
        return f"%t = pto.alloc_tile : {tile} pto.tstore ins(%t : {tile}) outs(%{rest[0]} : !G)"
    return _FORMS[word].format(*rest, 2) if word in _FORMS else instruction


def cluster(cube: str, first: str, second: str | None = None) -> str:
    """Each instruction ends in a comment that names it, such as `first 2`. Split at ';'."""

    def body(name: str, text: str) -> str:
        instructions = filter(str.strip, text.split(";"))
        return "".join(
            f"{_line(each.strip(), name == 'cube')} // {name} {n}\n"
            for n, each in enumerate(instructions)
        )

    return (
        f"{HEAD}pto.section.cube {{\n{body('cube', cube)}}}\npto.section.vector {{\n"
        "%sub = pto.get_subblock_idx %is_first = arith.cmpi eq, %sub, %c0 : index\n"
        f"scf.if %is_first {{\n{body('first', first)}}} else {{\n"
        f"{body('second', first if second is None else second)}}}\n}}\nreturn\n}}\n"
    )


def judged(text: str, arch="a2a3", **options):
    return check(record_text(text, Request(Path("k.pto"), arch, **options)))


def names(finding) -> list[str]:
    return [location.text.rpartition("// ")[2] for location in finding.locations]
