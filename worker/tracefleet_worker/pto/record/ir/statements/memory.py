"""Statements that make tiles and views, or alias them. None of them reaches a pipe."""

from collections.abc import Callable
from operator import mul

from tracefleet_shared.errors import InputError
from tracefleet_worker.pto.record.ir.scope import Machine, Scope, Step, result_type
from tracefleet_worker.pto.record.ir.syntax import Group, Statement, values
from tracefleet_worker.pto.record.ir.values import Ref, dense, shape_of
from tracefleet_worker.pto.record.operands import Tensor, Tile

# The distance between tiles that have no address; more than any local memory holds.
PRIVATE = 1 << 22


def private_tile(tile: Tile, machine: Machine) -> Ref:
    machine.tiles += 1
    return Ref(tile._replace(placed=False, identity=machine.tiles), machine.tiles * PRIVATE)


def tile_type(statement: Statement) -> Tile:
    tile = shape_of(result_type(statement))
    if not isinstance(tile, Tile):
        raise InputError(f"{statement.op} needs a tile type, such as !pto.tile_buf<vec, 8x32xf32>")
    return tile


def _first(statement: Statement, scope: Scope) -> int:
    return scope.slot(next(iter(values(statement.items)), None))


def with_valid(tile: Tile, rows: int | None, cols: int | None) -> Tile:
    """Set the valid shape. An extent that comes from tile data counts as the whole tile."""
    rows = tile.rows if rows is None else rows
    cols = tile.cols if cols is None else cols
    if (rows, cols) == (tile.valid_rows, tile.valid_cols):
        return tile
    return tile._replace(valid_rows=rows, valid_cols=cols)


def _allocate(statement: Statement, scope: Scope) -> Step:
    frame, declared = scope.machine.frame, shape_of(result_type(statement))
    if isinstance(declared, Tensor) and statement.op.startswith("memref."):
        own = Ref(declared._replace(buffer=scope.machine.source.where(statement.start)), 0)
        scope.result(statement, own)
        return lambda: None
    tile = tile_type(statement)
    if min(tile.rows, tile.cols) < 0:
        raise InputError("a tile's rows and columns must be constants")
    own = private_tile(tile, scope.machine)
    given = statement.after("addr") if statement.op != "pto.pointer_cast" else None
    if statement.op == "pto.pointer_cast":
        given = next(iter(values(statement.items)), None)
    assert isinstance(own.shape, Tile)
    tile = own.shape._replace(placed=given is not None, name="".join(statement.results[:1]))
    tile = tile._replace(assigned=scope.place(statement) if given else None)
    address = scope.slot(given) if given else scope.constant(own.address)
    rows, cols = (
        scope.slot(statement.after(word)) if word in statement.items else scope.constant(default)
        for word, default in (("valid_row", tile.valid_rows), ("valid_col", tile.valid_cols))
    )
    result = scope.result(statement)

    def step() -> None:
        frame[result] = Ref(with_valid(tile, frame[rows], frame[cols]), frame[address])

    return step


def _derived(
    statement: Statement, scope: Scope, slots: list[int], derive: Callable[..., Ref]
) -> Step:
    """A step that makes a ref from another and from integers, unless one of them is unknown."""
    frame, base = scope.machine.frame, _first(statement, scope)
    result = scope.result(statement)

    def step() -> None:
        ref, numbers = frame[base], [frame[slot] for slot in slots]
        if ref is None:
            frame[result] = None
        elif ref.address is None or None in numbers:
            frame[result] = Ref(ref.shape, None)
        else:
            frame[result] = derive(ref.shape, ref.address, numbers)

    return step


def _assign(statement: Statement, scope: Scope) -> Step:
    frame, (base, address) = scope.machine.frame, scope.operands(statement, 2)
    result = scope.result(statement) if statement.results else scope.constant(None)

    place = scope.place(statement)

    def step() -> None:
        # The result is the same handle: the compiler turns this into TASSIGN on the operand.
        ref = frame[result] = frame[base]
        if ref is not None:
            ref.shape, ref.address = ref.shape._replace(placed=True, assigned=place), frame[address]

    return step


def _reshape(statement: Statement, scope: Scope) -> Step:
    declared = shape_of(result_type(statement))

    def derive(old: Tile | Tensor, address: int, valid: list[int]) -> Ref:
        if isinstance(old, Tile) and isinstance(declared, Tile) and declared.rows >= 0:
            new = declared._replace(placed=old.placed, identity=old.identity, space=old.space)
            old = new._replace(name=old.name, assigned=old.assigned)
        if isinstance(old, Tile) and len(valid) == 2:
            old = with_valid(old, *valid)
        return Ref(old, address)

    return _derived(statement, scope, scope.operands(statement)[1:], derive)


def _same(statement: Statement, scope: Scope) -> Step:
    frame, base, result = scope.machine.frame, _first(statement, scope), scope.result(statement)

    def step() -> None:
        frame[result] = frame[base]

    return step


def _set_valid(statement: Statement, scope: Scope) -> Step:
    frame, (base, rows, cols) = scope.machine.frame, scope.operands(statement, 3)

    def step() -> None:
        if (ref := frame[base]) is not None:
            ref.shape = with_valid(ref.shape, frame[rows], frame[cols])

    return step


def _add_pointer(statement: Statement, scope: Scope) -> Step:
    def derive(shape: Tensor, address: int, elements: list[int]) -> Ref:
        return Ref(shape, address + elements[0] * shape.bits // 8)

    return _derived(statement, scope, scope.operands(statement, 2)[1:], derive)


def _view(statement: Statement, scope: Scope) -> Step:
    cast = statement.op == "memref.reinterpret_cast"
    shape = scope.listed(statement.after("sizes" if cast else "shape"), "the shape")
    strides = scope.listed(statement.after("strides"), "the strides")
    offset = scope.listed(statement.after("offset"), "the offset") if cast else []
    rank = len(shape)
    if len(strides) != rank:
        raise InputError(f"the shape has {rank} entries and the strides have {len(strides)}")

    def derive(old: Tile | Tensor, address: int, numbers: list[int]) -> Ref:
        sizes, steps = tuple(numbers[:rank]), tuple(numbers[rank : 2 * rank])
        address += sum(numbers[2 * rank :]) * old.bits // 8
        if isinstance(old, Tensor):
            return Ref(Tensor(old.buffer, old.bits, sizes, steps), address)
        span = 1 + sum((size - 1) * step for size, step in zip(sizes, steps, strict=True))
        flat = Tile(old.space, old.bits, 1, span, 1, span, placed=old.placed, identity=old.identity)
        return Ref(flat, address)

    return _derived(statement, scope, shape + strides + offset, derive)


def _part(statement: Statement, scope: Scope) -> Step:
    lists = [item for item in statement.items if isinstance(item, Group) and item.bracket == "["]
    if len(lists) < 2:
        raise InputError(f"{statement.op} needs offsets and sizes, each in [...]")
    offsets, sizes = scope.listed(lists[0], "the offsets"), scope.listed(lists[1], "the sizes")
    stepped = statement.op == "memref.subview" and len(lists) > 2
    steps = scope.listed(lists[2], "the strides") if stepped else []
    rank = len(sizes)
    if len(offsets) != rank:
        raise InputError(f"there are {len(offsets)} offsets and {rank} sizes")

    def derive(old: Tile | Tensor, address: int, numbers: list[int]) -> Ref:
        starts, shape = numbers[:rank], tuple(numbers[rank : 2 * rank])
        if isinstance(old, Tile):
            if rank != 2 or any(step != 1 for step in numbers[2 * rank :]):
                return Ref(old, address)
            return Ref(old.part(*shape), address + old.offset(*starts))
        strides = old.strides or dense(shape)
        if len(strides) != rank:
            raise InputError(f"the view has {len(strides)} dimensions, not {rank}")
        address += sum(map(mul, starts, strides)) * old.bits // 8
        if steps:
            strides = tuple(map(mul, strides, numbers[2 * rank :]))
        return Ref(Tensor(old.buffer, old.bits, shape, strides), address)

    return _derived(statement, scope, offsets + sizes + steps, derive)


def _slot(statement: Statement, scope: Scope) -> Step:
    """One of the tiles that `alloc_multi_tile` lays end to end."""

    def derive(tile: Tile, address: int, slot: list[int]) -> Ref:
        return Ref(tile, address + slot[0] * tile.rows * tile.cols * tile.bits // 8)

    return _derived(statement, scope, scope.operands(statement, 2)[1:], derive)


def _valid_shape(statement: Statement, scope: Scope) -> Step:
    frame, base = scope.machine.frame, _first(statement, scope)
    results = [scope.define(name) for name in statement.results]
    skipped = int(statement.op.endswith("cols"))

    def step() -> None:
        ref = frame[base]
        sizes = (ref.shape.valid_rows, ref.shape.valid_cols) if ref else (None, None)
        for result, size in zip(results, sizes[skipped:], strict=False):
            frame[result] = size

    return step


def _dimension(statement: Statement, scope: Scope) -> Step:
    frame, (base, index) = scope.machine.frame, scope.operands(statement, 2)
    result, field = scope.result(statement), "strides" if "stride" in statement.op else "shape"

    def step() -> None:
        ref = frame[base]
        known = ref is not None and ref.address is not None and isinstance(ref.shape, Tensor)
        frame[result] = getattr(ref.shape, field)[frame[index]] if known else None

    return step


TRANSLATORS: dict[str, Callable[[Statement, Scope], Step]] = {
    **dict.fromkeys(["pto.alloc_tile", "pto.declare_tile", "pto.pointer_cast"], _allocate),
    **dict.fromkeys(["memref.alloc", "memref.alloca"], _allocate),
    **dict.fromkeys(["pto.treshape", "pto.bitcast", "pto.bind_tile"], _reshape),
    **dict.fromkeys(["memref.cast", "builtin.unrealized_conversion_cast"], _same),
    **dict.fromkeys(["pto.make_tensor_view", "memref.reinterpret_cast"], _view),
    **dict.fromkeys(["pto.partition_view", "pto.subview", "pto.subset", "memref.subview"], _part),
    **dict.fromkeys(["pto.get_tensor_view_dim", "memref.dim"], _dimension),
    **dict.fromkeys(["pto.tile_valid_rows", "pto.tile_valid_cols"], _valid_shape),
    "pto.get_validshape": _valid_shape,
    "pto.get_tensor_view_stride": _dimension,
    "pto.alloc_multi_tile": _allocate,
    "pto.multi_tile_get": _slot,
    "pto.tassign": _assign,
    "pto.set_validshape": _set_valid,
    "pto.addptr": _add_pointer,
}
