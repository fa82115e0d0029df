"""Statements on the queues between a cube core and its vector cores.

The compiler turns a queue into the library's TPipe, so this follows include/cross_core.hpp.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass

from tracefleet_shared.errors import InputError
from tracefleet_worker.pto.record import cross_core
from tracefleet_worker.pto.record.cross_core import Direction, QueueStep
from tracefleet_worker.pto.record.ir.module import Function, symbol
from tracefleet_worker.pto.record.ir.scope import Machine, Scope, Step, result_type
from tracefleet_worker.pto.record.ir.statements.instructions import options_of
from tracefleet_worker.pto.record.ir.statements.memory import PRIVATE, private_tile, with_valid
from tracefleet_worker.pto.record.ir.syntax import Group, Statement, values, words
from tracefleet_worker.pto.record.ir.values import Ref, shape_of
from tracefleet_worker.pto.record.operands import Operand, Tensor, Tile, box_of
from tracefleet_worker.pto.record.plans import Call

# Buffers that the compiler is to place lie from here on, beyond the tiles that have no address.
_UNPLACED = 200_000 * PRIVATE
# PyPTO's launcher gives each block its own part of the slots in global memory.
_PYPTO_BLOCK = "%__pypto_spmd_block_idx"
_BLOCK_STRIDE = 1 << 28
_ROWS, _COLS = 1, 2
_QUEUE_OP = re.compile(r"pto\.(tpush|tpop|tfree|talloc)(_(to|from)_ai[cv])?")
_SETUPS = ("pto.aic_initialize_pipe", "pto.aiv_initialize_pipe")


def leaves_second_core_out(vector_code: Statement, machine: Machine) -> bool:
    """On A5 the compiler keeps code with an unsplit queue to the first vector core."""
    statements = list(vector_code.walk()) if machine.recorder.arch == "a5" else []
    queued = (each for each in statements if _QUEUE_OP.fullmatch(each.op))
    own_choice = any(each.op.startswith("pto.get_subblock") for each in statements)
    return not own_choice and any(each.attribute("split") == "0" for each in queued)


def _reserve(statement: Statement, scope: Scope) -> Step:
    """The address of a reserved buffer, which the other core imports by its name."""
    name, peer = statement.attribute("name"), symbol(statement)
    reserved = [
        (function.name, each)
        for function in scope.module.functions
        for each in function.statement.walk()
        if each.op == "pto.reserve_buffer"
    ]
    for number, (owner, each) in enumerate(reserved):
        if each is statement or (owner, each.attribute("name")) == (peer, name):
            scope.result(statement, each.number("base", _UNPLACED + number * PRIVATE))
            return lambda: None
    scope.result(statement, _UNPLACED + len(reserved) * PRIVATE)
    return lambda: None


@dataclass
class _Queue:
    machine: Machine
    flag: int
    direction: int
    slot_size: int
    slots: int
    local_slots: int
    # The slots in global memory; None if tiles go straight into the other core's memory.
    ring: Ref | None
    # The consumer's buffer, on the vector cores and on the cube core.
    to_vector: int
    to_cube: int
    options: frozenset[str]
    pushes: int = 0
    pops: int = 0
    split: int = 0

    def sync(self, step: QueueStep, name: str, place: int) -> None:
        recorder, on_cube = self.machine.recorder, self.machine.on_cube()
        steps = cross_core.queue_step(
            step, self.direction, self.flag, bool(self.split), recorder.arch, on_cube
        )
        recorder.op(recorder.plan.cross_core(name, place, steps))

    def take_credit(self, name: str, place: int) -> None:
        if cross_core.needs_credit(self.pushes, self.slots):
            if self.machine.recorder.arch == "a5":
                self.machine.recorder.tables.gap(
                    "cross_core", name, place, cross_core.SPARE_CREDITS
                )
            self.sync("allocate", name, place)

    def give_credit(self, name: str, place: int) -> None:
        if self.pops % cross_core.credit_period(self.slots) == 0:
            self.sync("free", name, place)

    def drain(self, place: int) -> None:
        for _ in range(cross_core.credits_owed(self.pushes, self.slots)):
            self.sync("allocate", "the end of the queue", place)

    def slot(self, index: int) -> int:
        return index % self.slots * self.slot_size

    def share(self, rows: int, cols: int, bits: int, start: int, core: int | None) -> Ref:
        """A vector core's half of the slot at `start`; with no core, all of it."""
        assert self.ring
        assert isinstance(self.ring.shape, Tensor)
        way, core = self.split if core is not None else 0, core or 0
        odd, stride = core * (way > _COLS), cols
        if way % 2:
            start += core * (rows + odd) * cols * bits // 8
        elif way:
            start += core * (cols + odd) * bits // 8
            stride = 2 * cols if way == _COLS else 2 * (cols + core) - 1
        view = Tensor(self.ring.shape.buffer, bits, (rows, cols), (stride, 1))
        return Ref(view, (self.ring.address or 0) + start)

    def ring_share(self, tile: Tile, index: int, to_cube: bool, core: int | None) -> Ref:
        second_ring = to_cube and self.direction == Direction.BOTH
        start = self.slot(index) + second_ring * self.slots * self.slot_size
        return self.share(tile.valid_rows, tile.valid_cols, tile.bits, start, core)

    def push(self, call: Call, ref: Ref, core: int) -> None:
        tile, options, indices = ref.shape, self.options, []
        assert isinstance(tile, Tile)
        self.take_credit(call.name, call.place)
        down, across = 1 + (self.split == _ROWS), 1 + (self.split == _COLS)
        if self.ring:
            from_vector = tile.space == "vec"
            to = self.ring_share(tile, self.pushes, from_vector, core if from_vector else None)
        elif tile.space == "acc":
            options |= {_ROWS: {"split_rows"}, _COLS: {"split_cols"}}.get(self.split, set())
            sizes = tile.rows // down, tile.cols // across
            half = Tile("vec", tile.bits, *sizes, *sizes, placed=self.to_vector < _UNPLACED)
            to = Ref(half, self.to_vector + self.slot(self.pushes))
        else:
            sizes = tile.rows * down, tile.cols * across
            box = box_of(True, 512, min(tile.bits, 256))
            whole = Tile("mat", tile.bits, *sizes, *sizes, False, box, self.to_cube < _UNPLACED)
            to = Ref(whole, self.to_cube + self.slot(self.pushes))
            indices = [(down - 1) * core * tile.valid_rows, (across - 1) * core * tile.valid_cols]
        if tile.space == "acc":
            to = self._fitted(to)
        self.move(call._replace(options=options), to, ref, indices)
        self.pushes += 1
        self.sync("record", call.name, call.place)

    def _fitted(self, to: Ref) -> Ref:
        """A push may narrow the accumulator's elements, which shows only in the slot's size."""
        shape = to.shape
        count = (
            shape.rows * shape.cols if isinstance(shape, Tile) else shape.shape[0] * shape.shape[1]
        )
        if "narrows" in self.options and count:
            shape = shape._replace(bits=max(8, min(shape.bits, 8 * self.slot_size // count)))
        return Ref(shape, to.address)

    def pop(self, call: Call, ref: Ref, core: int) -> None:
        tile = ref.shape
        assert isinstance(tile, Tile)
        self.sync("wait", call.name, call.place)
        on_cube, index = tile.space == "mat", self.pops
        local = self.to_cube if on_cube else self.to_vector
        ref.shape = tile._replace(placed=local < _UNPLACED, assigned=call.place)
        self.pops += 1
        if not self.ring:
            ref.address = local + self.slot(index)
            return
        on_a5 = self.machine.recorder.arch == "a5"
        size = tile.rows * tile.cols * tile.bits // 8 if on_a5 else self.slot_size
        ref.address = local + index % self.local_slots * size
        self.move(call, ref, self.ring_share(tile, index, on_cube, None if on_cube else core), [])
        self.give_credit(call.name, call.place)

    def point(self, ref: Ref, index: int, core: int) -> None:
        """Point a view at this core's part of a slot."""
        if (
            not self.ring
            or not isinstance(self.ring.shape, Tensor)
            or not isinstance(ref.shape, Tensor)
        ):
            raise InputError("a queue of views needs slots in global memory")
        *_, rows, cols = (1, 1, *ref.shape.shape)
        part = self.share(
            rows, cols, ref.shape.bits, self.slot(index), None if self.machine.on_cube() else core
        )
        same_rank = len(self.ring.shape.strides) == len(ref.shape.strides)
        strides = self.ring.shape.strides if same_rank else ref.shape.strides
        ref.shape = ref.shape._replace(buffer=self.ring.shape.buffer, strides=strides)
        ref.address = part.address

    def move(self, call: Call, to: Ref, source: Ref, indices: list[int]) -> None:
        recorder = self.machine.recorder
        plan = recorder.plan.call(call._replace(operands=(to.shape, source.shape)))
        recorder.op(plan, [to.address or 0, source.address or 0], indices)


def _first_flag(statement: Statement, function: Function) -> int:
    """The compiler gives each queue of a function the next two ids, or four for both ways."""
    setups = [
        each
        for each in function.statement.walk()
        if re.fullmatch(r"pto\.\w*initialize_\w*pipe", each.op)
    ]
    setups.sort(key=lambda each: each.number("id", 0))
    earlier = setups[: setups.index(statement)]
    return sum(4 if each.number("dir_mask") == Direction.BOTH else 2 for each in earlier)


def _initialize(statement: Statement, scope: Scope) -> Step:
    machine, place, on_data = scope.machine, scope.place(statement), scope.on_data(statement)
    direction, size = statement.number("dir_mask"), statement.number("slot_size")
    slots = max(1, statement.number("slot_num", 4 if direction == Direction.BOTH else 8))
    local_slots = max(1, statement.number("local_slot_num", slots))
    function = next(f for f in scope.module.functions if statement in f.statement.walk())
    flag = statement.number("flag_base", _first_flag(statement, function))
    sharded = any(name == _PYPTO_BLOCK for name, _ in function.parameters())
    if statement.op in _SETUPS:
        on_a5 = machine.recorder.arch == "a5"
        rings = ["gm_slot_tensor", *["gm_slot_buffer"] * (not on_a5)]
        given = [next(filter(None, (statement.attribute(name) for name in rings)), "")]
        given += (statement.attribute(f"{way}_consumer_buf") for way in ("c2v", "v2c"))
    else:
        given = [""] * ("l2l" in statement.op) + values(statement.items) + ["", ""]
        given = [given[0], given[1], given[2 if direction == Direction.BOTH else 1]]
    if not given[0] and machine.recorder.arch == "a2a3":
        raise InputError("on A2/A3 a queue needs gm_slot_buffer; is --arch right?")
    direction += 4 * bool(given[0] and machine.recorder.arch == "a5")
    ring, to_vector, to_cube = (scope.slot(name or "0") for name in given)
    result = scope.result(statement) if statement.results else scope.constant(None)
    options = options_of(statement) | (
        {"narrows"} if "epilogue" in " ".join(words(statement.items)) else set()
    )
    number = statement.number("id", 0)

    def step() -> None:
        frame = machine.frame
        if any(frame[slot] is None for slot in (ring, to_vector, to_cube)):
            on_data()
        memory = frame[ring] if isinstance(frame[ring], Ref) else None
        if memory and sharded:
            memory = Ref(memory.shape, (memory.address or 0) + machine.ask("block") * _BLOCK_STRIDE)
        buffers = frame[to_vector] or 0, frame[to_cube] or 0
        queue = _Queue(
            machine, flag, direction, size, slots, local_slots, memory, *buffers, options
        )
        frame[result] = machine.queues[number] = queue
        machine.on_return.append(lambda: queue.drain(place))

    return step


def _declared(statement: Statement, scope: Scope) -> Operand:
    shape = shape_of(result_type(statement))
    if shape is None:
        raise InputError(f"{statement.op} needs a tile or a view as its type")
    if isinstance(shape, Tile):
        return private_tile(shape._replace(name="".join(statement.results)), scope.machine).shape
    return shape


def _declare_view(statement: Statement, scope: Scope) -> Step:
    frame, shape, result = scope.machine.frame, _declared(statement, scope), scope.result(statement)

    def step() -> None:
        frame[result] = Ref(shape, None)

    return step


def _queue_op(statement: Statement, scope: Scope) -> Step:
    machine, on_data, name = scope.machine, scope.on_data(statement), statement.op[4:]
    verb, way, number = (
        name.partition("_")[0],
        statement.number("split", 0),
        statement.number("id", 0),
    )
    chosen = statement.after("aiv_subblockid")
    core_slots = (
        [scope.slot(each) for each in values(chosen.items)] if isinstance(chosen, Group) else []
    )
    slots = scope.operands(statement)
    slots = slots[: len(slots) - len(core_slots)]
    shape = _declared(statement, scope) if statement.results else None
    result = scope.result(statement) if shape else None
    call = Call(name, scope.place(statement), (), core="cube" if name.endswith("aiv") else "vector")

    def step() -> None:
        given = [machine.frame[slot] for slot in slots]
        queue = next(
            (each for each in given if isinstance(each, _Queue)), machine.queues.get(number)
        )
        if queue is None:
            raise InputError(f"{statement.op} comes before its queue is initialized")
        entry = next((each for each in given if isinstance(each, Ref)), None)
        if shape and result is not None:
            sized = (
                with_valid(shape, *given) if isinstance(shape, Tile) and len(given) == 2 else shape
            )
            entry = machine.frame[result] = Ref(sized, None)
        queue.split = way
        core = (
            0
            if not way
            else machine.frame[core_slots[0]]
            if core_slots
            else machine.ask("subblock")
        )
        if core is None or (verb == "tpush" and (entry is None or entry.address is None)):
            on_data()
        else:
            _take(verb, queue, call, entry, core)

    return step


def _take(verb: str, queue: _Queue, call: Call, entry: Ref | None, core: int) -> None:
    """Carry out a queue's op on a tile, which it moves, or on a view, which the author moves."""
    is_view = entry is not None and isinstance(entry.shape, Tensor)
    if verb == "tfree":
        if is_view or queue.machine.recorder.arch == "a5":
            queue.give_credit(call.name, call.place)
    elif entry is None:
        raise InputError(f"pto.{call.name} needs a tile or a view")
    elif verb == "talloc":
        queue.take_credit(call.name, call.place)
        queue.point(entry, queue.pushes, core)
        queue.pushes += 1
    elif not is_view:
        (queue.push if verb == "tpush" else queue.pop)(call, entry, core)
    elif verb == "tpush":
        queue.sync("record", call.name, call.place)
    else:
        queue.sync("wait", call.name, call.place)
        queue.point(entry, queue.pops, core)
        queue.pops += 1


_QUEUE_OPS = [
    f"pto.{verb}{end}"
    for verb, way in (("tpush", "to"), ("talloc", "to"), ("tpop", "from"), ("tfree", "from"))
    for end in ("", f"_{way}_aic", f"_{way}_aiv")
]
# The ops that show a function to be one core's half of a kernel.
SYNC_OPS = frozenset([*_QUEUE_OPS, *_SETUPS])

TRANSLATORS: dict[str, Callable[[Statement, Scope], Step]] = {
    **dict.fromkeys(_QUEUE_OPS, _queue_op),
    **dict.fromkeys(
        [*_SETUPS, "pto.initialize_l2l_pipe", "pto.initialize_l2g2l_pipe"], _initialize
    ),
    **dict.fromkeys(["pto.reserve_buffer", "pto.import_reserved_buffer"], _reserve),
    "pto.declare_global": _declare_view,
}
