"""Runs each entry of a `.pto` file on every core, over the inputs that the caller left open."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import product
from math import prod
from random import Random

from tracefleet_shared.deadline import Deadline
from tracefleet_shared.errors import InputError, suggest
from tracefleet_worker.pto.machine import Core
from tracefleet_worker.pto.record.ir.control import Block, SkippedInputs, Translator
from tracefleet_worker.pto.record.ir.instructions import is_tile_op
from tracefleet_worker.pto.record.ir.larger_inputs import larger_inputs
from tracefleet_worker.pto.record.ir.memory import private_tile
from tracefleet_worker.pto.record.ir.module import LOOPS, Function, Module
from tracefleet_worker.pto.record.ir.scalars import wrapped
from tracefleet_worker.pto.record.ir.scope import Machine, Probe, Scope
from tracefleet_worker.pto.record.ir.syntax import Source, values
from tracefleet_worker.pto.record.ir.values import Ref, integer_bits, shape_of
from tracefleet_worker.pto.record.operands import Tensor, Tile
from tracefleet_worker.pto.record.recorder import Recorder
from tracefleet_worker.pto.request import Request
from tracefleet_worker.pto.trace import Trace

SWEEP = (0, 1, 2, 3, 5)
MAX_COMBINATIONS = 625
_SAMPLED = 250
# Statements that one try at larger arguments may run, and all of the tries together.
_RUN_FUEL = 200_000
_SEARCH_FUEL = 1_000_000

# One way to set an argument, or the block: pairs of name and value.
_Choice = dict[str, int]


def record_text(text: str, request: Request) -> Trace:
    return record_module(Module(Source(request.kernel.name, text)), request)


def record_module(module: Module, request: Request, probe: Probe | None = None) -> Trace:
    """Record every entry. With `probe`, also run each past what its inputs reach."""
    recorder = Recorder(module.source.name, request.arch)
    if module.target_arch and (module.target_arch == "a5") != (request.arch == "a5"):
        recorder.note(f"The file is marked for {module.target_arch}, not for {request.arch}.")
    deadline = Deadline(request.time_limit)
    entries = [
        _Entry(function, Machine(module.source, recorder, request.time_limit, deadline), request)
        for function in module.entries(request.call)
    ]
    known = {name for entry in entries for name in entry.scalars}
    for name in request.args:
        if name.removeprefix("%") not in known:
            raise InputError(f"--arg {name}: no scalar argument has it; {suggest(name, known)}")
    for entry in entries:
        entry.sweep(probe)
    return recorder.trace()


class _Entry:
    def __init__(self, function: Function, machine: Machine, request: Request) -> None:
        self.function, self.machine, self.request = function, machine, request
        self.given = {name.removeprefix("%"): value for name, value in request.args.items()}
        # The slot and the type of each scalar parameter.
        self.scalars: dict[str, tuple[int, str]] = {}
        self.refs: dict[int, Ref] = {}
        self.statements = [each for f in function.reach() for each in f.statement.walk()]
        scope = Scope(machine)
        try:
            for name, type_ in function.parameters():
                self._bind(name, type_, scope.define(name))
        except InputError as error:
            raise machine.source.error(function.statement.start, str(error)) from None
        self.body: Block = Translator(function).block(function.body or [], scope)
        uses = Counter(name for each in function.statement.walk() for name in values(each.items))
        # The integer parameters that the kernel uses and the caller did not set.
        self.open = [
            name
            for name, (_, type_) in self.scalars.items()
            if integer_bits(type_) and name not in self.given and uses[f"%{name}"] > 1
        ]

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

    def cores(self) -> list[Core]:
        if self.function.core != "any":
            return [self.function.core]
        named = {function.core for function in self.function.reach()}
        named |= {
            core
            for core in ("cube", "vector")
            if any(each.op == f"pto.section.{core}" for each in self.statements)
        }
        cores: list[Core] = [core for core in ("cube", "vector") if core in named]
        return cores or ["any"]

    def axes(self) -> Iterator[list[_Choice]]:
        for name in self.open:
            yield [{name: value} for value in ((0, 1) if self.scalars[name][1] == "i1" else SWEEP)]
        asked = {statement.op for statement in self.statements}
        if asked & {"pto.get_block_idx", "pto.get_block_num"}:
            blocks = self.request.block_choices()
            yield [{"block index": index, "blocks": count} for index, count in blocks]
        if "pto.get_subblock_idx" in asked:
            yield [{"subblock": 0}, {"subblock": 1}]

    def sweep(self, probe: Probe | None) -> None:
        machine, axes = self.machine, list(self.axes())
        total = prod(map(len, axes))
        rows = list(product(*axes)) if total <= MAX_COMBINATIONS else _sample(axes)
        if len(rows) < total:
            machine.recorder.note(
                f"@{self.function.name}: {len(rows)} of {total:,} combinations of arguments were "
                "tried; set some with --arg to try all the rest."
            )
        skipped: list[SkippedInputs] = []
        for row, core in product(rows, self.cores()):
            inputs = _joined(row)
            try:
                self.execute(core, inputs)
            except SkippedInputs as error:
                skipped.append(error)
            if probe and row in (rows[0], rows[-1]):
                machine.probe = probe
                with suppress(SkippedInputs):
                    self.execute(core, inputs)
                machine.probe = None
        if len(skipped) == len(rows) * len(self.cores()):
            raise skipped[0]
        if skipped:
            reason = str(skipped[0]).partition("\n")[0]
            machine.recorder.note(f"Some swept arguments were left out: {reason}.")
        self.grow([_joined(row) for row in (rows[0], rows[-1])])
        self.note_unreached()

    def grow(self, ends: list[_Choice]) -> None:
        """Add executions with larger arguments, if the sweep left a loop short of two trips."""
        machine = self.machine
        names = [name for name in self.open if (integer_bits(self.scalars[name][1]) or 0) >= 32]
        loops = [s for s in self.statements if s.op in LOOPS and any(map(is_tile_op, s.walk()))]
        swept, reached, spare = machine.trips, machine.reached, _SEARCH_FUEL

        def coverage() -> int:
            trips = (max(swept.get(loop, 0), machine.trips.get(loop, 0)) for loop in loops)
            return bool(reached or machine.reached) + sum(min(count, 2) for count in trips)

        def run(sizes: _Choice, fuel: int, keep: bool) -> bool:
            """Run with guessed sizes; return False, and raise nothing, if the kernel fails."""
            machine.fuel = fuel
            try:
                for end, core in product(ends, self.cores()):
                    self.execute(core, end | sizes, keep)
            except InputError:
                machine.recorder.abandon()
                return False
            return True

        def score(sizes: _Choice) -> int | None:
            nonlocal spare
            machine.trips, machine.reached, fuel = {}, set(), min(spare, _RUN_FUEL)
            ended = run(sizes, fuel, keep=False)
            spare -= fuel - int(machine.fuel)
            return None if machine.fuel < 0 else coverage() * ended

        if names and any(map(is_tile_op, self.statements)):
            found = larger_inputs(names, score, coverage(), 1 + 2 * len(loops))
            machine.reached = reached
            for sizes in found:
                run(sizes, 4 * _RUN_FUEL, keep=True)

    def note_unreached(self) -> None:
        machine = self.machine
        missed = [
            each for each in self.statements if is_tile_op(each) and each not in machine.reached
        ]
        if missed and self.open and not machine.reached:
            machine.recorder.gap("not_reached", missed[0].op, Scope(machine).place(missed[0]))
        elif missed:
            where = machine.source.where(missed[0].start)
            machine.recorder.note(
                f"@{self.function.name}: {len(missed):,} of its tile ops never ran with these "
                f"inputs, the first at {where}."
            )

    def execute(self, core: Core, inputs: _Choice, keep: bool = True) -> None:
        machine = self.machine
        machine.core, machine.guessed = core, False
        machine.block = {
            "get_block_idx": inputs.get("block index", 0),
            "get_block_num": inputs.get("blocks", 1),
            "get_subblock_idx": 0 if core == "cube" else inputs.get("subblock", 0),
            "get_subblock_num": 1 if core == "cube" else 2,
        }
        shown = {name: str(value) for name, value in inputs.items()}
        shown |= {name: value for name, value in self.given.items() if name in self.scalars}
        for name, (slot, type_) in self.scalars.items():
            machine.frame[slot] = _scalar(name, shown.get(name), type_)
        for machine.guess in (True, False):
            for slot, ref in self.refs.items():
                machine.frame[slot] = Ref(ref.shape, ref.address)
            try:
                self.body.run()
            except SkippedInputs:
                machine.recorder.abandon()
                raise
            if keep:
                machine.recorder.finish(self.function.name, core, shown)
            machine.recorder.abandon()
            if not machine.guessed:
                break


def _joined(row: Sequence[_Choice]) -> _Choice:
    return {name: value for choice in row for name, value in choice.items()}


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


def _sample(axes: Sequence[list[_Choice]]) -> list[tuple[_Choice, ...]]:
    """Rows with all arguments equal, plus a seeded sample that likely has every pair of values."""
    random = Random(0)
    rows = [tuple(axis[min(n, len(axis) - 1)] for axis in axes) for n in range(len(SWEEP))]
    drawn = [tuple(map(random.choice, axes)) for _ in range(_SAMPLED - len(rows))]
    return [*rows[:-1], *drawn, rows[-1]]
