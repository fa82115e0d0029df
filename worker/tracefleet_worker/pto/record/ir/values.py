"""The values of a running `.pto` kernel, and the types that they are made from."""

import re
from dataclasses import dataclass
from functools import lru_cache
from math import prod
from typing import Any
from zlib import crc32

from tracefleet_shared.errors import InputError
from tracefleet_worker.pto.machine import SPACES, Space
from tracefleet_worker.pto.record.operands import Operand, Tensor, Tile, box_of

# A frame holds integers, floats, small arrays and `Ref`s. None stands for a value that
# comes from tile data. Which of them a slot holds is known only to the kernel.
Frame = list[Any]

_SPACES: dict[str, Space] = {
    **{space: space for space in SPACES},
    "ub": "vec",
    "l1": "mat",
    "cbuf": "mat",
    "l0a": "left",
    "l0b": "right",
    "l0c": "acc",
}
_SHAPE = re.compile(r"(?:^|[<,\s])((?:(?:\d+|\?)\s*x\s*)+)(!?[A-Za-z][\w.]*)")


@dataclass(slots=True)
class Ref:
    """A tile, a view or a pointer. It is mutable, because a tile's valid shape is."""

    shape: Operand
    address: int | None


def integer_bits(type_: str) -> int | None:
    """The width of an integer type, or None for any other type."""
    match = re.fullmatch(r"index|[su]?i([1-9]\d{0,2})", type_)
    return int(match[1] or 64) if match else None


def element_bits(name: str) -> int:
    if name == "index":
        return 64
    match = re.search(r"(?:[if]|float|int)(\d{1,3})", name)
    if not match or not int(match[1]):
        raise InputError(f"unknown element type {name!r}")
    return 8 if match[1] == "1" else int(match[1])


def dense(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(prod(shape[number + 1 :]) for number in range(len(shape)))


@lru_cache(maxsize=1024)
def shape_of(type_: str) -> Operand | None:
    """What a type says of a tile, view or pointer; a size that it leaves open is -1."""
    type_ = re.sub(r"//[^\n]*", "", type_)
    type_ = re.sub(r"^!pto\.multi_tile_buf<\s*(?=!pto\.tile_buf)", "", type_)
    head, angle, body = type_.partition("<")
    if not angle or (head not in ("", "memref") and not re.search("tile|view|ptr", head)):
        return None
    fields = dict(re.findall(r"(\w+)\s*=\s*([^,>\s]+)", body))
    space = _space(body, fields)
    if "rows" in fields or "cols" in fields:
        sizes = (_size(fields.get("rows", "")), _size(fields.get("cols", "")))
        return _tile(space, fields.get("dtype", ""), sizes, fields)
    if not (match := _SHAPE.search(body)):
        element = body.split(",")[0].strip(" >")
        return Tensor("", element_bits(element), (), ()) if head != "!pto.tile_buf" else None
    shape = tuple(_size(size) for size in match[1].split("x")[:-1])
    if space == "gm" and head != "!pto.tile_buf":
        stated = re.search(r"strided<\[([^\]]*)\]", body)
        strides = tuple(map(_size, stated[1].split(","))) if stated else ()
        usable = len(strides) == len(shape) and min(strides) >= 0
        return Tensor("", element_bits(match[2]), shape, strides if usable else dense(shape))
    rows = -1 if -1 in shape[:-1] else prod(shape[:-1])
    return _tile(space, match[2], (rows, shape[-1]), fields)


def _size(text: str) -> int:
    text = text.strip()
    if not re.fullmatch(r"\?|-1|\d{1,12}", text):
        raise InputError(f"expected a size in the type, found {text!r}")
    return -1 if text == "?" else int(text)


def _space(body: str, fields: dict[str, str]) -> Space:
    named = re.search(r"address_space<(\w+)", body) or re.match(r"\s*([a-z]\w*)\s*,\s*[\d?]", body)
    name = named[1].lower() if named else fields.get("loc", "gm").lower()
    if name not in _SPACES:
        raise InputError(f"unknown memory space {name!r}")
    return _SPACES[name]


def _tile(space: Space, element: str, sizes: tuple[int, int], fields: dict[str, str]) -> Tile:
    if space == "gm":
        raise InputError("a tile's type needs a local memory space, such as vec")
    bits = element_bits(element)
    rows, _, cols = fields.get("valid", "").partition("x")
    valid = [fields.get("v_row", rows), fields.get("v_col", cols)]
    valid_rows, valid_cols = (_size(v) if v else n for v, n in zip(valid, sizes, strict=True))
    inner = fields.get("slayout", "none_box")
    box = box_of("row" in inner, _size(fields.get("fractal", "512")), min(bits, 256))
    return Tile(
        space,
        bits,
        *sizes,
        # Until the kernel states an open extent, all of it counts.
        valid_rows=sizes[0] if valid_rows < 0 else valid_rows,
        valid_cols=sizes[1] if valid_cols < 0 else valid_cols,
        row_major="col" not in fields.get("blayout", ""),
        box=(1, 1) if "none" in inner else box,
        integer=bool(re.fullmatch(r"[su]?i\d+", element)),
        dynamic=min(valid_rows, valid_cols) < 0,
        pad=crc32(fields.get("pad", "0").encode()),
    )
