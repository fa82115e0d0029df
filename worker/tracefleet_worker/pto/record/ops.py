"""What each tile op does: its pipe, and the role of each of its tile and tensor operands."""

from collections.abc import Sequence

from tracefleet_worker.pto.machine import Arch, Core, Pipe
from tracefleet_worker.pto.record.operands import Operand

_EXPANDS = "add sub mul div max min expdif"

# A role is a letter: w written, r read, u read and written, s scratch (written).
# The letters follow the C++ order, one string for each number of operands that has roles other
# than the usual "the first is written and the rest are read".
_VECTOR: dict[str, str] = {
    "tadd tsub tmul tdiv tmax tmin tand tor tshl tshr tfmod taddc tsubc taddsc tsubsc": "",
    "tadds tsubs tmuls tdivs tmaxs tmins tands tors tshls tshrs tfmods": "",
    "tabs tneg tnot texp tlog tsqrt trecip trelu tlrelu tcmp tcmps tsubrelu tpack": "",
    "taddrelu taddreluconv tsubreluconv tpairreducesum tpartadd tpartmul tpartmax tpartmin": "",
    "tcolprod tcolmax tcolmin trowexpand tcolexpand ttri tgatherb tscatter tdequant": "",
    "trandom thistogram mscatter tconcatidx": "",
    " ".join(f"tcolexpand{name}" for name in _EXPANDS.split()): "",
    " ".join(f"trowexpand{name}" for name in _EXPANDS.split()): "wrrs",
    "txor trem tprelu tpow tsort32 tsels tadddeqrelu": "wrrs",
    "txors trems tpows trsqrt tcvt ttrans trowsum trowprod trowmax trowmin tcolsum": "wrs",
    "trowargmax trowargmin tcolargmax tcolargmin": "wrs wwrs",
    "tpartargmax tpartargmin": "wrrwrr",
    "taxpy tfusedmuladd tfusedmuladdrelu tmuladddst": "ur urr",
    "tsel": "wrrrs",
    "tgather": "wrrs wrrws",
    "tconcat": "wrrwrr",
    "tmrgsort": "wsrr wsrrr wsrrrr",
    "tquant tquant_mx": "wrwww wrwwww",
    "tinterleave tdeinterleave": "wwr wwrr",
}
_PRODUCTS = [
    f"{product}{scaled}{form}"
    for product in ("tmatmul", "tgemv")
    for scaled in ("", "_mx")
    for form in ("", "_acc", "_bias")
]
_ELEMENT_READS = ["tgetval", "getvalue", "load_scalar"]
_MOVES = ["tmov", "textract", "tinsert", "tmov_fp", "textract_fp", "tinsert_fp"]
_FILLS = ["texpands", "tfillpad", "tfillpad_inplace", "tfillpad_expand", "mgather"]

_FIXED: dict[str, Pipe] = {
    **{name: "V" for names in _VECTOR for name in names.split()},
    **dict.fromkeys(_PRODUCTS, "M"),
    **dict.fromkeys(["tload", "tprefetch"], "MTE2"),
    **dict.fromkeys([*_ELEMENT_READS, "tsetval", "setvalue", "store_scalar", "tprint"], "S"),
    **dict.fromkeys(["ld_dev", "st_dev"], "S"),
    **dict.fromkeys(["comm_tput", "comm_tget"], "MTE2"),
    "timg2col": "MTE1",
    # Intrinsics that copy rows of bytes.
    **dict.fromkeys(["copy_gm_to_ubuf", "copy_gm_to_cbuf", "create_cbuf_matrix"], "MTE2"),
    **dict.fromkeys(["copy_ubuf_to_gm", "copy_ubuf_to_cbuf", "copy_cbuf_to_gm"], "MTE3"),
    "copy_ubuf_to_gm_align_v2": "MTE3",
    "copy_cbuf_to_ubuf": "MTE1",
    **dict.fromkeys(["copy_ubuf_to_ubuf", "vector_scope"], "V"),
}
_ROLES: dict[str, list[str]] = {
    **{name: roles.split() for names, roles in _VECTOR.items() for name in names.split()},
    **{name: ["r"] for name in _ELEMENT_READS},
    "tprint": ["r", "rs"],
    "tci": ["ws"],
    "ld_dev": ["r"],
    "mgather": ["wrrs"],
    **{name: ["wrs", "wrss"] for name in ("comm_tput", "comm_tget")},
    "tmatmul_acc": ["urr"],
    "tgemv_acc": ["urr"],
}

OPS = frozenset([*_FIXED, *_MOVES, *_FILLS, "tstore", "tstore_fp", "tci"])
# They take a row and a column as their last integers.
WINDOWED = frozenset(name for name in _MOVES if not name.startswith("tmov"))
# They set registers of the scalar unit and touch no tile's bytes.
SETTINGS = frozenset(
    [
        "setfmatrix",
        "tsetfmatrix",
        "set_img2col_rpt",
        "tset_img2col_rpt",
        "set_img2col_padding",
        "tset_img2col_padding",
        "set_quant_scalar",
        "set_quant_vector",
        "tsethf32mode",
        "tsettf32mode",
    ]
)

# The names by which events refer to pipes.
EVENT_PIPES: dict[str, Pipe] = {
    **{name.upper(): pipe for name, pipe in _FIXED.items()},
    **dict.fromkeys(["SCALAR", "TCI", "TRESHAPE", *map(str.upper, sorted(SETTINGS))], "S"),
    **dict.fromkeys(["VECTOR", "TVEC", "TVECWAIT_EVENT", "TMOV_V2V", "TMOV_M2V"], "V"),
    **dict.fromkeys(["TEXPANDS", "TFILLPAD", "TFILLPAD_VEC", "MGATHER", "MGATHER_VEC"], "V"),
    **dict.fromkeys(["TEXPANDS_MAT", "TFILLPAD_MAT", "MGATHER_MAT"], "MTE2"),
    **dict.fromkeys(["TSTORE_VEC", "TSTORE_MAT"], "MTE3"),
    **dict.fromkeys(["TMOV_M2L", "TMOV_M2R", "TMOV_M2B", "TEXTRACT_M2LR"], "MTE1"),
    **dict.fromkeys(["TSTORE_ACC", "TMOV_M2S", "TMOV_V2M", "TMOV_A2V", "TMOV_A2M"], "FIX"),
    **dict.fromkeys(["TEXTRACT_A2M", "TEXTRACT_V2M", "TINSERT_A2M"], "FIX"),
}


def key_of(name: str) -> str:
    """The table's name for an op, from any of TMATMUL_ACC, TMATMUL_ACC_IMPL and tmatmul.acc."""
    return name.lower().replace(".", "_").removesuffix("_impl")


def queue_move(name: str, operands: Sequence[Operand]) -> str:
    """The op by which a push or a pop moves its tile. Any other name is returned as it is."""
    if name.startswith("tpush") and operands:
        return {"gm": "tstore", "mat": "tinsert"}.get(operands[0].space, "tmov")
    return "tload" if name.startswith("tpop") else name


def pipe_of(name: str, operands: Sequence[Operand], arch: Arch, core: Core) -> Pipe | None:
    """The pipe of a known op, or None when its operands lie where it is not known to work."""
    if name in _FIXED:
        return _FIXED[name]
    if name == "tci":
        return "V" if arch == "a2a3" and len(operands) > 1 else "S"
    if name in _FILLS:
        return "MTE2" if operands[0].space == "mat" else "V"
    if len(operands) < 2:
        return None
    to, source = operands[0].space, operands[1].space
    if source == "acc":
        return "FIX"
    if name.startswith("tstore"):
        return "MTE3"
    if source == "mat":
        return "FIX" if to == "scaling" else "V" if to == "vec" else "MTE1"
    if source == "vec" and to == "mat":
        # A vector core has no FIX pipe.
        return "MTE3" if name.startswith("tinsert") or core == "vector" else "FIX"
    return "V" if source == to == "vec" else None


def roles_of(name: str, operands: Sequence[Operand], outputs: int | None) -> str:
    """One role for each operand. `outputs` is the number in a `.pto` op's `outs`, listed first."""
    count = len(operands)
    roles = next((r for r in _ROLES.get(name, ()) if len(r) == count), "w".ljust(count, "r"))
    if count == 3 and name in ("tmov", "textract") and operands[1].space == "vec":
        roles = "wrs" if name == "tmov" else "wwr"
    if outputs is None:
        return roles
    written = [role for role in roles if role in "wu"]
    if len(written) != outputs:
        return "w" * outputs + "r" * (count - outputs)
    return "".join(written + sorted(role for role in roles if role in "rs"))
