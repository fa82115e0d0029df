"""Pairs the cube function and the vector function of one kernel, and binds their parameters."""

import re
from collections import Counter
from itertools import product

from tracefleet_shared.errors import InputError
from tracefleet_worker.pto.record.ir.control import Block, Translator
from tracefleet_worker.pto.record.ir.module import Function, symbol
from tracefleet_worker.pto.record.ir.scope import Scope
from tracefleet_worker.pto.record.ir.statements import queues, signals
from tracefleet_worker.pto.record.ir.statements.memory import private_tile
from tracefleet_worker.pto.record.ir.statements.scalars import wrapped
from tracefleet_worker.pto.record.ir.syntax import values
from tracefleet_worker.pto.record.ir.values import Ref, integer_bits, shape_of
from tracefleet_worker.pto.record.launches import SIDES
from tracefleet_worker.pto.record.operands import Tensor, Tile

# The parameters by which PyPTO tells a function where it runs, and the seat's field for each.
SEAT_PARAMETERS = {
    "__pypto_spmd_block_idx": "block",
    "__pypto_spmd_block_num": "blocks",
    "__pypto_spmd_subblock_idx": "subblock",
}

_SYNC_OPS = queues.SYNC_OPS | signals.TRANSLATORS.keys()


def paired(wanted: list[Function], roots: list[Function]) -> list[tuple[Function, ...]]:
    """Each entry alone, or with the function for the other kind of core that it syncs with."""
    walked = {
        f: [each for g in f.reach() for each in g.statement.walk()] for f in (*roots, *wanted)
    }
    syncing = [f for f in walked if any(each.op in _SYNC_OPS for each in walked[f])]
    cubes, vectors = ([f for f in syncing if f.core == side] for side in SIDES)
    peers = {
        f: {symbol(s) for s in walked[f] if s.op == "pto.import_reserved_buffer"} for f in syncing
    }
    pairs = [(c, v) for c, v in product(cubes, vectors) if v.name in peers[c] or c.name in peers[v]]
    rest = [[f for f in side if not any(f in pair for pair in pairs)] for side in (cubes, vectors)]
    if len(rest[0]) == len(rest[1]) == 1:
        pairs.append((rest[0][0], rest[1][0]))
    found: list[tuple[Function, ...]] = [pair for pair in pairs if set(pair) & set(wanted)]
    return found + [(f,) for f in wanted if not any(f in pair for pair in pairs)]


class Half:
    """A function that is an entry, or one core's half of an entry."""

    def __init__(self, function: Function, scope: Scope, buffers: dict[str, str]) -> None:
        self.function, self.machine = function, scope.machine
        # The slot and the type of each scalar parameter.
        self.scalars: dict[str, tuple[int, str]] = {}
        self.refs: dict[int, Ref] = {}
        try:
            for name, type_ in function.parameters():
                self._bind(buffers.get(name, name), type_, scope.define(name))
        except InputError as error:
            raise self.machine.source.error(function.statement.start, str(error)) from None
        self.body: Block = Translator(function).block(function.body or [], scope)
        uses = Counter(name for each in function.statement.walk() for name in values(each.items))
        self.used = {name for name in self.scalars if uses[f"%{name}"] > 1}
        self.first_only = function.core == "vector" and queues.leaves_second_core_out(
            function.statement, self.machine
        )

    def _bind(self, name: str, type_: str, slot: int) -> None:
        shape = shape_of(type_)
        if isinstance(shape, Tile):
            self.refs[slot] = private_tile(shape, self.machine)
        elif isinstance(shape, Tensor):
            # A size that the type leaves open may be as large as any.
            sizes = tuple(1 << 10 if size < 0 else size for size in shape.shape)
            strides = tuple(abs(stride) << 10 if stride < 0 else stride for stride in shape.strides)
            self.refs[slot] = Ref(Tensor(name[:100], shape.bits, sizes, strides), 0)
        else:
            self.scalars[name[1:]] = slot, type_

    def run(self, inputs: dict[str, str]) -> None:
        machine = self.machine
        for name, (slot, type_) in self.scalars.items():
            machine.frame[slot] = _scalar(name, inputs.get(name), type_)
            if name in SEAT_PARAMETERS and name in self.used and name not in inputs:
                machine.frame[slot] = machine.ask(SEAT_PARAMETERS[name])
        for slot, ref in self.refs.items():
            machine.frame[slot] = Ref(ref.shape, ref.address)
        machine.queues, machine.on_return = {}, []
        if not (self.first_only and machine.ask("subblock")):
            self.body.run()
        for step in reversed(machine.on_return):
            step()


def same_buffers(first: Function, second: Function) -> dict[str, str]:
    """For the second half's pointers that the first does not name: the one in the same position."""
    ours, theirs = (
        [name for name, type_ in f.parameters() if isinstance(shape_of(type_), Tensor)]
        for f in (first, second)
    )
    pairs = zip(ours, theirs, strict=False)
    return {other: name for name, other in pairs if other not in ours and name not in theirs}


def _scalar(name: str, text: str | None, type_: str) -> float | None:
    if text is None:
        return None
    bits = integer_bits(type_)
    word = {"true": "1", "false": "0"}.get(text.strip().lower(), text.strip())
    try:
        if not bits:
            return float(word)
        value = int(word, 16 if re.match("-?0[xX]", word) else 10)
    except ValueError:
        raise InputError(f"--arg {name}={text}: not a value of type {type_}") from None
    if not -(1 << (bits - 1)) <= value < 1 << bits:
        raise InputError(f"--arg {name}={text}: does not fit in {type_}")
    return wrapped(value, bits)
