"""Statements that reach a pipe: tile ops and sync."""

import re
from collections.abc import Callable
from functools import cache
from typing import cast

from tracefleet_shared.errors import InputError, suggest
from tracefleet_worker.pto.machine import CACHE_LINE, PIPES, Pipe
from tracefleet_worker.pto.record import ops
from tracefleet_worker.pto.record.ir.scope import Scope, Step
from tracefleet_worker.pto.record.ir.statements.memory import private_tile
from tracefleet_worker.pto.record.ir.syntax import Group, Item, Statement, split, values, words
from tracefleet_worker.pto.record.ir.values import Ref, shape_of
from tracefleet_worker.pto.record.operands import Operand, Tensor, Tile
from tracefleet_worker.pto.record.plans import Call, Plan
from tracefleet_worker.pto.trace import Kind

# They describe things to the compiler or serve debugging, and nothing runs on a pipe.
_DECLARATIONS = re.compile(
    r"memref\.dealloc|alias|pto\.(set_ffts|tget_scale_addr|print|trap)|cf\.assert"
)
# The attributes that bear on sync, by their names in cpp/log.py.
_OPTIONS = {
    "atomic": r"atomic_add|scatter_atomic_op[ <](add|max|min)",
    "unit_flag": r"phase[ <]+(partial|final)",
    "elements": r"coalesce[ <]elem",
    "zero": r"gather_oob[ <]zero",
    "exhausted": r"exhausted = true",
    "column": r'"col"',
    "P1111": r"P1111",
    "second_vector": r"single_mode_vec1",
    "split_rows": r"dual_mode_split_m",
    "split_cols": r"dual_mode_split_n",
}
_ELEMENT_OPS = {
    **dict.fromkeys(["pto.tgetval", "pto.load_scalar", "memref.load"], "load_scalar"),
    **dict.fromkeys(["pto.tsetval", "pto.store_scalar", "memref.store"], "store_scalar"),
}


def translate(statement: Statement, scope: Scope) -> Step | None:
    name = statement.op.removeprefix("pto.")
    if name in _SYNC:
        return _SYNC[name](statement, scope)
    if statement.op in _ELEMENT_OPS:
        return _element(statement, scope)
    if ops.key_of(name) in ops.OPS:
        return _tile_op(statement, scope)
    scope.operands(statement)
    _opaque_results(statement, scope)
    if _DECLARATIONS.fullmatch(statement.op) or name in ops.SETTINGS:
        return None
    recorder, place = scope.machine.recorder, scope.place(statement)
    call = Call(name if name.startswith("comm.") else statement.op.strip('"'), place, ())
    plan = cache(lambda: recorder.plan.call(call))
    return lambda: recorder.op(plan())


def options_of(statement: Statement) -> frozenset[str]:
    attributes = " ".join(words(statement.items))
    found = (name for name, text in _OPTIONS.items() if re.search(text, attributes, re.IGNORECASE))
    return frozenset(found)


def is_tile_op(statement: Statement) -> bool:
    return ops.key_of(statement.op.removeprefix("pto.")) in ops.OPS


def is_instruction(statement: Statement) -> bool:
    """Whether a statement adds to the trace each time that it runs."""
    name = statement.op.removeprefix("pto.")
    return is_tile_op(statement) or (name in _SYNC and "array" not in name)


def _opaque_results(statement: Statement, scope: Scope) -> None:
    last = next((word for word in reversed(statement.items) if isinstance(word, str)), "")
    tile = shape_of(last) if "tile_buf" in last else None
    for name in statement.results:
        scope.define(name, private_tile(tile, scope.machine) if isinstance(tile, Tile) else None)


def _clause(statement: Statement, word: str, scope: Scope) -> tuple[list[int], list[bool]]:
    """The operands in ins(...) or outs(...), and which of them are typed as memory."""
    group = statement.after(word)
    if not isinstance(group, Group):
        return [], []
    names = values(group.items)
    types = [str(item) for item in group.items if isinstance(item, str) and item[0] != "%"]
    types = [item for item in types if item not in (",", ":", "=")]
    for type_ in types:
        if type_[0] == "!" and "." not in type_:
            raise InputError(f"the type {type_} is not defined")
    if names and not types:
        raise InputError(f"{word}(...) lacks the types of its operands")
    memory = ["<" in type_ and not type_.startswith("vector") for type_ in types]
    return [scope.slot(name) for name in names], memory if len(memory) == len(names) else []


def _tile_op(statement: Statement, scope: Scope) -> Step:
    (outs, out_types), (ins, in_types) = (_clause(statement, w, scope) for w in ("outs", "ins"))
    name = statement.op.removeprefix("pto.")
    if name.startswith("comm."):
        # A transfer lists its destination, its source and its staging tiles, with no clauses.
        outs, ins = scope.operands(statement)[:1], scope.operands(statement)[1:]
        out_types, in_types = [True], [True] * len(ins)
    if not outs and (name != "tprint" or not ins):
        raise InputError(f"{statement.op} needs ins(...) and outs(...)")
    if not ins and name not in ("tci", "ttri", "texpands"):
        raise InputError(f"{statement.op} needs ins(...)")
    typed = [*zip(outs, out_types, strict=False), *zip(ins, in_types, strict=False)]
    memory = [slot for slot, is_memory in typed if is_memory]
    call = Call(name, scope.place(statement), (), options=options_of(statement))
    machine, on_data = scope.machine, scope.on_data(statement)
    frame, recorder = machine.frame, machine.recorder
    slots, windowed = outs + ins, name in ops.WINDOWED
    plans: dict[tuple[Operand, ...], Plan] = {}
    _opaque_results(statement, scope)

    def plan_for(shapes: tuple[Operand, ...]) -> Plan:
        if any(not isinstance(frame[slot], Ref) for slot in memory):
            raise InputError(f"an operand of {statement.op} is not the tile or view it is typed as")
        outputs = sum(isinstance(frame[slot], Ref) for slot in outs)
        plans[shapes] = recorder.plan.call(
            call._replace(operands=shapes, outputs=outputs, core=machine.core)
        )
        return plans[shapes]

    def step() -> None:
        machine.reached.add(statement)
        refs = [ref for slot in slots if type(ref := frame[slot]) is Ref]
        addresses = [ref.address for ref in refs]
        indices = [n for slot in ins if type(n := frame[slot]) is not Ref] if windowed else []
        unknown = len(refs) < len(memory) and any(frame[slot] is None for slot in memory)
        if unknown or None in addresses or None in indices[-2:]:
            on_data()
            return
        shapes = tuple([ref.shape for ref in refs])
        recorder.op(plans.get(shapes) or plan_for(shapes), cast("list[int]", addresses), indices)

    return step


def _element(statement: Statement, scope: Scope) -> Step:
    """A scalar read or write of one element."""
    frame, recorder, slots = scope.machine.frame, scope.machine.recorder, scope.operands(statement)
    if statement.op == "pto.tsetval":
        slots = slots[-1:] + slots[:1]
    elif statement.op.endswith(("store", "store_scalar")):
        subscripts = values(statement.group("[") or [])
        names = [name for name in values(statement.items) if name not in subscripts]
        base = names[-1:] if statement.items[1:2] == [","] else names[:1]
        slots = [scope.slot(name) for name in base + subscripts]
    if not slots:
        raise InputError(f"{statement.op} needs a tile or a pointer")
    name = statement.op[4:] if "val" in statement.op else _ELEMENT_OPS[statement.op]
    place, on_data = scope.place(statement), scope.on_data(statement)
    plans: dict[Operand, Plan] = {}
    _opaque_results(statement, scope)

    def step() -> None:
        scope.machine.reached.add(statement)
        ref, *indices = (frame[slot] for slot in slots)
        if ref is None or ref.address is None or None in indices:
            on_data()
            return
        if (shape := ref.shape) not in plans:
            one = shape.part(1, 1)._replace(box=(1, 1)) if isinstance(shape, Tile) else shape
            one = one._replace(shape=(), strides=()) if isinstance(one, Tensor) else one
            plans[shape] = recorder.plan.call(Call(name, place, (one,)))
        strides = shape.strides if isinstance(shape, Tensor) else (shape.cols, 1)
        strides = strides if len(strides) == len(indices) > 1 else (1,) * len(indices)
        offset = sum(index * stride for index, stride in zip(indices, strides, strict=True))
        recorder.op(plans[shape], [ref.address + offset * shape.bits // 8])

    return step


def _arguments(statement: Statement) -> list[str]:
    items = statement.group("[") or statement.group("(") or statement.items
    return [part[0] for part in split(items) if isinstance(part[0], str)]


def _bare(item: Item) -> str:
    """PIPE_V from any of #pto.pipe<PIPE_V>, <PIPE_V> and "PIPE_V"."""
    return str(item).rpartition("<")[2].strip('>" \n\t')


def pipe_named(item: str) -> Pipe | None:
    name = _bare(item)
    known: dict[str, Pipe | None] = {f"PIPE_{pipe}": pipe for pipe in PIPES} | {"PIPE_ALL": None}
    if name in known:
        return known[name]
    if name in ops.EVENT_PIPES:
        return ops.EVENT_PIPES[name]
    choices = known if name.startswith("PIPE") else ops.EVENT_PIPES
    raise InputError(f"unknown pipe {name!r}; {suggest(name, choices)}")


def _one_pipe(item: str) -> Pipe:
    if (pipe := pipe_named(item)) is None:
        raise InputError("only a barrier can name PIPE_ALL")
    return pipe


def _with_id(statement: Statement, scope: Scope, site: int, item: str) -> Step:
    frame, sync = scope.machine.frame, scope.machine.recorder.sync
    ident = scope.slot(_bare(item).removeprefix("EVENT_ID") or None)
    on_data = scope.on_data(statement)

    def step() -> None:
        if frame[ident] is None:
            on_data()
        sync(site, frame[ident] or 0)

    return step


def _flag(statement: Statement, scope: Scope) -> Step | None:
    arguments = _arguments(statement)
    if len(arguments) != 3:
        raise InputError(f"{statement.op} takes [source pipe, destination pipe, event id]")
    kind: Kind = "wait" if "wait" in statement.op else "set"
    source, to = map(_one_pipe, arguments[:2])
    recorder, place = scope.machine.recorder, scope.place(statement)
    if source == to and statement.op.endswith("_event"):
        barred = recorder.arch == "a2a3" or source in ("MTE2", "MTE3")
        site = recorder.sync_site("barrier", place, source)
        return (lambda: recorder.sync(site)) if kind == "wait" and barred else None
    return _with_id(statement, scope, recorder.sync_site(kind, place, source, to), arguments[2])


def _barrier(statement: Statement, scope: Scope) -> Step:
    if len(arguments := _arguments(statement)) != 1:
        raise InputError(f"{statement.op} takes one pipe")
    recorder = scope.machine.recorder
    site = recorder.sync_site("barrier", scope.place(statement), pipe_named(arguments[0]))
    return lambda: recorder.sync(site)


def _buffer(statement: Statement, scope: Scope) -> Step:
    arguments = _arguments(statement)
    if len(arguments) not in (2, 3):
        raise InputError(f"{statement.op} takes [op type, buffer id]")
    recorder, place = scope.machine.recorder, scope.place(statement)
    stated = re.search(r"mode = (\w+)", " ".join(words(statement.items)))
    mode = stated[1] if stated else [*arguments, "0"][2]
    if mode != "0":
        name = f"{statement.op} with mode {mode}"
        return lambda: recorder.op(recorder.plan.opaque_sync("unknown_op", name, place))
    kind: Kind = "get_buf" if "get_buf" in statement.op else "rls_buf"
    site = recorder.sync_site(kind, place, _one_pipe(arguments[0]))
    return _with_id(statement, scope, site, arguments[1])


def _invalidate(statement: Statement, scope: Scope) -> Step:
    """dcci, on the line of an address or on all lines."""
    frame, recorder, place = scope.machine.frame, scope.machine.recorder, scope.place(statement)
    slots, on_data = scope.operands(statement), scope.on_data(statement)
    site = cache(lambda lines, buffer: recorder.plan.cache_site("dcci", place, lines, buffer))

    def step() -> None:
        if not slots:
            recorder.sync(site("all", ""))
        elif (ref := frame[slots[0]]) is None or ref.address is None:
            on_data()
        elif isinstance(ref.shape, Tensor):
            recorder.sync(site("line", ref.shape.buffer), ref.address // CACHE_LINE)

    return step


def _fence(statement: Statement, scope: Scope) -> Step:
    """The compiler drains a vector core, or else the pipes that move data, and adds a dsb."""
    machine, place = scope.machine, scope.place(statement)
    planner = machine.recorder.plan

    @cache
    def plan(on_vector: bool) -> Plan:
        drains = planner.inner_sync("|" if on_vector else "|MTE2 |MTE3 |FIX", "fence", place)
        return Plan((*drains, planner.cache_site("dsb", place, "sync"), 0))

    return lambda: machine.recorder.op(plan(machine.core == "vector"))


def _array(statement: Statement, scope: Scope) -> Step:
    frame, slots = scope.machine.frame, scope.operands(statement)
    result = scope.result(statement) if statement.results else None

    def step() -> None:
        array, *rest = [frame[slot] for slot in slots] or [None]
        if result is not None:
            frame[result] = array.get(tuple(rest)) if slots else {}
        elif None in rest[:-1]:
            # Tile data chose the element, so any of them may have changed.
            array.clear()
        else:
            array[tuple(rest[:-1])] = rest[-1]

    return step


_SYNC: dict[str, Callable[[Statement, Scope], Step | None]] = {
    **dict.fromkeys(["set_flag", "wait_flag", "set_flag_dyn", "wait_flag_dyn"], _flag),
    "cmo.cacheinvalid": _invalidate,
    "fence.barrier_all": _fence,
    **dict.fromkeys(["record_event", "wait_event"], _flag),
    **dict.fromkeys(["barrier", "barrier_sync", "pipe_barrier"], _barrier),
    **dict.fromkeys(["get_buf", "rls_buf", "get_buf_dyn", "rls_buf_dyn"], _buffer),
    **dict.fromkeys(["declare_eventid_array", "eventid_array_get", "eventid_array_set"], _array),
    **dict.fromkeys(["declare_local_array", "local_array_get", "local_array_set"], _array),
}
