"""The steps inside the library's ops: which pipe touches which operand, and the sync between.

Read from include/pto of hw-native-sys/pto-isa at 3186c381. An op that is not listed is one step
on one pipe. A script is a row of words:

    V:*       V touches every operand in its usual role
    S:0,2r    S touches operand 0 in its usual role, and reads operand 2
    S:3!      only the operand's first element
    V>S       a flag with id 0, set and awaited at once; V>S1 has id 1
    V>S?      the same on some paths only: it takes the id, and no order can be relied on
    S~V       an order that takes no id
    |V  |     a barrier on V; a barrier on all pipes

A barrier on V that only some paths pass is left out, so the author is asked for one.
"""

from collections.abc import Callable, Sequence
from math import prod
from typing import NamedTuple

from tracefleet_worker.pto.machine import Arch
from tracefleet_worker.pto.record.operands import Operand, Tensor, Tile


class Use(NamedTuple):
    """What the library picks an op's path by. The first operand is the destination."""

    operands: Sequence[Operand]
    roles: str
    options: frozenset[str]

    def tile(self, number: int) -> Tile:
        operand = self.operands[min(number, len(self.operands) - 1)]
        return operand if isinstance(operand, Tile) else Tile("vec", operand.bits, 0, 0, 0, 0)

    def having(self, roles: str) -> list[int]:
        return [number for number, role in enumerate(self.roles) if role in roles]


class Unknown(NamedTuple):
    """A path that cannot be told. The reason continues a sentence that starts with the op."""

    why: str


Script = str | Unknown | None

_BARRIER_INSIDE = "V:* |V V:*"
_BARRIER_AFTER = "V:* |V"
_SCALAR_LOOP = "V>S S:* S>V"
_SCALAR_FINISH = "V:* V>S S:* S>V"
_REPEAT_BITS = 2048
_CONV = Unknown("of a convolution tile may run on S, with flags of its own, depending on its sizes")


def _listed(numbers: Sequence[int]) -> str:
    return ",".join(map(str, numbers))


def _row_expand(use: Use) -> Script:
    to, source = use.tile(0), use.tile(1)
    full = all(not t.dynamic and t.whole() == t for t in (to, source))
    column = (1, to.rows) if source.row_major else (to.rows, 1)
    broadcast = (source.rows, source.cols) == column and to.cols * to.bits == 256
    return None if full and broadcast and to.bits in (16, 32) else "V>S S:1 S>V V:0"


def _row_reduce(use: Use) -> Script:
    to, source = use.tile(0), use.tile(1)
    if source.integer:
        return _SCALAR_FINISH
    tuned = not to.row_major and source.bits == 32 and source.rows * source.cols == 8192
    repeats = source.valid_cols * source.bits / _REPEAT_BITS
    skipped = 1 < repeats < 2 and use.tile(2).cols * source.bits < _REPEAT_BITS
    return None if tuned or skipped else _BARRIER_AFTER


def _row_argument(use: Use) -> Script:
    outputs, source = use.having("w"), use.tile(len(use.having("w")))
    columns = len(outputs) == 1 or all(use.tile(number).cols == 1 for number in outputs)
    short = source.valid_cols * source.bits <= _REPEAT_BITS
    return _BARRIER_AFTER if short and columns else _SCALAR_FINISH


def _concat(use: Use) -> Script:
    if len(use.operands) == 3:
        aligned = use.tile(1).valid_cols * use.tile(1).bits % 256 == 0
        return None if aligned else "V:0,1 V>S MTE2>S S:0,2"
    counts, data = use.having("w")[1:] + use.having("r")[2:], [0, *use.having("r")[:2]]
    return f"MTE2>S S:{_listed(counts)} S>V V:{_listed(data)} V>S? S>MTE3?"


def _gather(use: Use) -> Script:
    if len(use.operands) < 5:
        return _BARRIER_INSIDE if len(use.operands) > 2 else None
    reads, scratch = use.having("r"), use.having("s")
    early = scratch + reads[1:] * use.tile(reads[0] if reads else 0).integer
    return (
        f"S:{_listed(early)} S>V V:{_listed(reads + scratch)} V>S S>V "
        f"V:{_listed([0, *scratch])} S:{_listed(use.having('w')[1:])}"
    )


def _scatter(use: Use) -> Script:
    if "P1111" in use.options:
        return None
    return "V:0 V>S V:* S>V" if "column" in use.options else "V:0 V>S S:* S>V"


def _fill_pad(use: Use) -> Script:
    to, source = use.tile(0), use.tile(1)
    if to.space != "vec":
        return None
    return "V:* V>S S:0 S~V V:0" if to.bits == 8 and to.pad != source.pad else _BARRIER_INSIDE


def _transpose(use: Use) -> Script:
    to, source = use.tile(0), use.tile(1)
    if source.conv:
        return _CONV
    to_stride, stride = (tile.cols if tile.row_major else 1 for tile in (to, source))
    unaligned = to_stride % (32 if to.bits == 8 else 16) or stride * source.bits % 256
    return "V>S S:0,1 S>V" if unaligned else _BARRIER_INSIDE


def _one_element(tile: Tile) -> bool:
    return not tile.dynamic and (tile.valid_rows, tile.valid_cols) == (1, 1)


def _window(small: int) -> Callable[[Use], Script]:
    def script(use: Use) -> Script:
        if any(operand.space != "vec" for operand in use.operands):
            return None
        if len(use.operands) == 3:
            return "V:* V>S? S>V?"
        return _SCALAR_LOOP if _one_element(use.tile(small)) else None

    return script


def _gather_into_mat(use: Use) -> Script:
    if "simt" in use.options:
        return Unknown("gathers on a vector core for the cube core, with a flag of its own")
    if len(use.operands) == 3:
        return "S:2 MTE2:0,1 S>MTE2"
    return "S:1,2,3 S>MTE2 MTE2:0,3r"


def _gather_a2a3(use: Use) -> Script:
    if use.operands[0].space == "mat":
        return _gather_into_mat(use)
    if "elements" in use.options:
        return "V>S MTE3>S MTE2>S S:* S>V S>MTE2 S>MTE3"
    # S clears the rows that are out of bounds, and MTE2 loads the others.
    scalar = "S:0,2 S~MTE2" if "zero" in use.options else "S:2"
    return f"V>S MTE3>S {scalar} MTE2:0,1 S>MTE2 MTE2>V MTE2>MTE3 S>V S>MTE3"


def _gather_a5(use: Use) -> Script:
    if use.operands[0].space == "mat":
        return _gather_into_mat(use)
    return _SCALAR_LOOP if "elements" in use.options and _one_element(use.tile(0)) else None


def _scatter_a2a3(use: Use) -> Script:
    if "elements" in use.options:
        return "V>S MTE2>S MTE3>S S:* S>V S>MTE2 S>MTE3"
    atomic = "S>V S>MTE2" if "atomic" in use.options else ""
    return f"V>S MTE2>S S:2 S>MTE3 MTE3:0,1 MTE3>S {atomic} MTE3>V MTE3>MTE2"


def _transfer(drains_alone: bool) -> Callable[[Use], Script]:
    """TPUT and TGET: a load into the staging tiles, and a store from them.

    A barrier on all pipes lies between the two if there are two staging tiles. With
    `drains_alone`, it also does if all of the data fits in one.
    """

    def script(use: Use) -> Script:
        source, stage, staging = use.operands[1], use.tile(2), use.having("s")
        size = prod(source.shape) if isinstance(source, Tensor) else 0
        fits = size <= stage.valid_rows * stage.valid_cols
        second = "" if fits else "MTE2>MTE31? MTE3>MTE21?"
        drain = "|" if len(staging) == 2 or (drains_alone and fits) else ""
        filled, emptied = (",".join(f"{number}{role}" for number in staging) for role in "wr")
        return f"MTE2:1,{filled} MTE2>MTE3 {drain} MTE3:0,{emptied} MTE3>MTE2 {second}"

    return script


_Table = dict[str, str | Callable[[Use], Script]]
_BOTH: _Table = {
    "tprint": lambda use: "| S:* |" if len(use.operands) > 1 else "| S:*",
    "textract": _window(small=0),
    "tinsert": _window(small=1),
    "comm_tput": _transfer(drains_alone=False),
    "comm_tget": _transfer(drains_alone=True),
}
_A2A3: _Table = {
    "tsels": "S:3! S>V V:3r! |V V:0,1,2",
    "trowexpand": _row_expand,
    "trowsum trowmax trowmin": _row_reduce,
    "trowprod": _SCALAR_FINISH,
    "trowargmax trowargmin": _row_argument,
    "tshl tshr": _SCALAR_LOOP,
    "tdivs": lambda use: _SCALAR_LOOP if use.tile(0).integer else None,
    "tpow tpows": lambda use: _SCALAR_LOOP if use.tile(0).integer else _SCALAR_FINISH,
    "tdequant": "V:0,1 V>S S:2,3 S>V V:0 |V",
    "tcmps": lambda use: "V>S MTE1>S MTE2>S S:2 V:0,1" if len(use.operands) == 3 else None,
    "tconcat tconcatidx": _concat,
    "tgather": _gather,
    "tscatter": _scatter,
    "tfillpad tfillpad_inplace tfillpad_expand": _fill_pad,
    "ttrans": _transpose,
    "tmrgsort": lambda use: (
        None if len(use.operands) < 4 else f"V:* {'V>S' * ('exhausted' in use.options)} |V V:0,1"
    ),
    "mgather": _gather_a2a3,
    "mscatter": _scatter_a2a3,
    "tcolmax tcolmin tcolprod ttri": _BARRIER_AFTER,
    "tands tors txor txors tprelu tquant trowexpandexpdif tsel": _BARRIER_INSIDE,
    "tci": lambda use: _BARRIER_INSIDE if use.having("s") else None,
    "trsqrt": lambda use: _BARRIER_INSIDE if use.having("s") else None,
    "tstore tstore_fp": lambda use: "|FIX FIX:*" if use.tile(2).space == "scaling" else None,
}
_A5: _Table = {
    "tdivs": lambda use: "V>S S:*" if use.tile(0).integer and use.tile(0).bits < 64 else None,
    "tmrgsort": lambda use: "V:* V>S V:0,1" if "exhausted" in use.options else None,
    "ttrans": lambda use: _CONV if use.tile(1).conv else None,
    "mgather": _gather_a5,
    "mscatter": lambda use: (
        _SCALAR_LOOP if "elements" in use.options and _one_element(use.tile(1)) else None
    ),
}
_SCRIPTS = {
    (arch, name): script
    for arch, table in (("a2a3", _BOTH | _A2A3), ("a5", _BOTH | _A5))
    for names, script in table.items()
    for name in names.split()
}


def script_of(name: str, use: Use, arch: Arch) -> Script:
    """The script of an op, or None if it is one step on its usual pipe."""
    script = _SCRIPTS.get((arch, name))
    return script(use) if callable(script) else script
