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
from tracefleet_worker.pto.record.ir import cross_core
from tracefleet_worker.pto.record.ir.control import Block, SkippedInputs, Translator
from tracefleet_worker.pto.record.ir.instructions import is_instruction, is_tile_op
from tracefleet_worker.pto.record.ir.larger_inputs import larger_inputs
from tracefleet_worker.pto.record.ir.memory import private_tile
from tracefleet_worker.pto.record.ir.module import LOOPS, Function, Module, symbol
from tracefleet_worker.pto.record.ir.scalars import wrapped
from tracefleet_worker.pto.record.ir.scope import Machine, Probe, Scope
from tracefleet_worker.pto.record.ir.syntax import Source, values
from tracefleet_worker.pto.record.ir.values import Ref, integer_bits, shape_of
from tracefleet_worker.pto.record.launches import IDLE, SIDES, Launcher, Runs, Seat, Side, does_work
from tracefleet_worker.pto.record.operands import Tensor, Tile
from tracefleet_worker.pto.record.recorder import Recorded, Recorder
from tracefleet_worker.pto.request import Request
from tracefleet_worker.pto.trace import MAX_CORES, Trace

SWEEP = (0, 1, 2, 3, 5)
MAX_COMBINATIONS = 625
_SAMPLED = 250
# The runs of single cores that a sweep spends on blocks besides the first and the last.
_BLOCK_RUNS = 600
# Statements that one try at larger arguments may run, and all of the tries together.
_RUN_FUEL = 200_000
_SEARCH_FUEL = 1_000_000
# The parameters by which PyPTO tells a function where it runs, and the seat's field for each.
_SEAT_PARAMETERS = {
    "__pypto_spmd_block_idx": "block",
    "__pypto_spmd_block_num": "blocks",
    "__pypto_spmd_subblock_idx": "subblock",
}

# One way to set arguments: pairs of name and value.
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
        _Entry(
            halves, module, Machine(module.source, recorder, request.time_limit, deadline), request
        )
        for halves in _paired(module.entries(request.call), module.entries(""))
    ]
    known = {name for entry in entries for half in entry.halves for name in half.scalars}
    for name in request.args:
        if name.removeprefix("%") not in known:
            raise InputError(f"--arg {name}: no scalar argument has it; {suggest(name, known)}")
    for entry in entries:
        entry.sweep(probe)
    return recorder.trace()


def _paired(wanted: list[Function], roots: list[Function]) -> list[tuple[Function, ...]]:
    """Each entry alone, or with the function for the other kind of core that it syncs with."""
    walked = {
        f: [each for g in f.reach() for each in g.statement.walk()] for f in (*roots, *wanted)
    }
    syncing = [f for f in walked if any(each.op in cross_core.SYNC_OPS for each in walked[f])]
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


class _Half:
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
        self.first_only = function.core == "vector" and cross_core.leaves_second_core_out(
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
            if name in _SEAT_PARAMETERS and name in self.used and name not in inputs:
                machine.frame[slot] = machine.ask(_SEAT_PARAMETERS[name])
        for slot, ref in self.refs.items():
            machine.frame[slot] = Ref(ref.shape, ref.address)
        machine.queues, machine.on_return = {}, []
        if not (self.first_only and machine.ask("subblock")):
            self.body.run()
        for step in reversed(machine.on_return):
            step()


def _same_buffers(first: Function, second: Function) -> dict[str, str]:
    """For the second half's pointers that the first does not name: the one in the same position."""
    ours, theirs = (
        [name for name, type_ in f.parameters() if isinstance(shape_of(type_), Tensor)]
        for f in (first, second)
    )
    pairs = zip(ours, theirs, strict=False)
    return {other: name for name, other in pairs if other not in ours and name not in theirs}


class _Entry:
    def __init__(
        self, functions: Sequence[Function], module: Module, machine: Machine, request: Request
    ) -> None:
        self.module, self.machine, self.request = module, machine, request
        self.name = " + ".join(function.name for function in functions)
        self.given = {name.removeprefix("%"): value for name, value in request.args.items()}
        reached = [each for function in functions for each in function.reach()]
        self.statements = [each for function in reached for each in function.statement.walk()]
        buffers = _same_buffers(*functions) if len(functions) == 2 else {}
        self.halves = [_Half(function, Scope(machine, module), buffers) for function in functions]
        self.types = {
            name: type_ for half in self.halves for name, (_, type_) in half.scalars.items()
        }
        # The integer parameters that the kernel uses and the caller did not set.
        self.open = [
            name
            for name, type_ in self.types.items()
            if integer_bits(type_) and name not in self.given and name not in _SEAT_PARAMETERS
            if any(name in half.used for half in self.halves)
        ]
        named: set[str] = {function.core for function in functions if function.core != "any"}
        # An entry for no particular core holds all of the kernel.
        self.whole = not named or len(functions) == 2
        named = named or {function.core for function in reached} | {
            side for side in SIDES if any(s.op == f"pto.section.{side}" for s in self.statements)
        }
        self.guarded: list[Side] = [side for side in SIDES if side in named]
        self.worked = False

    def axes(self) -> Iterator[list[_Choice]]:
        for name in self.open:
            yield [{name: value} for value in ((0, 1) if self.types[name] == "i1" else SWEEP)]

    def sweep(self, probe: Probe | None) -> None:
        machine, axes = self.machine, list(self.axes())
        total = prod(map(len, axes))
        rows = list(product(*axes)) if total <= MAX_COMBINATIONS else _sample(axes)
        if len(rows) < total:
            machine.recorder.note(
                f"@{self.name}: {len(rows)} of {total:,} combinations of arguments were "
                "tried; set some with --arg to try all the rest."
            )
        skipped: list[SkippedInputs] = []
        for row in rows:
            inputs = _joined(row)
            try:
                self.launch(inputs, min(MAX_CORES, _BLOCK_RUNS // len(rows)))
            except SkippedInputs as error:
                skipped.append(error)
            if probe and row in (rows[0], rows[-1]):
                machine.probe = probe
                with suppress(SkippedInputs):
                    self.launch(inputs)
                machine.probe = None
        if len(skipped) == len(rows):
            raise skipped[0]
        if skipped:
            reason = str(skipped[0]).partition("\n")[0]
            machine.recorder.note(f"Some swept arguments were left out: {reason}.")
        self.grow([_joined(row) for row in (rows[0], rows[-1])])
        self.note_unreached()

    def grow(self, ends: list[_Choice]) -> None:
        """Add executions with larger arguments, if the sweep left a loop short of two trips."""
        machine = self.machine
        names = [name for name in self.open if (integer_bits(self.types[name]) or 0) >= 32]
        loops = [s for s in self.statements if s.op in LOOPS and any(map(is_tile_op, s.walk()))]
        swept, reached, spare = machine.trips, machine.reached, _SEARCH_FUEL

        def coverage() -> int:
            trips = (max(swept.get(loop, 0), machine.trips.get(loop, 0)) for loop in loops)
            return bool(reached or machine.reached) + sum(min(count, 2) for count in trips)

        def run(sizes: _Choice, fuel: int, keep: bool) -> bool:
            """Run with guessed sizes; return False, and raise nothing, if the kernel fails."""
            machine.fuel = fuel
            try:
                for end in ends:
                    if keep:
                        self.launch(end | sizes)
                    else:
                        self.rehearse(end | sizes)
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
                run(sizes, 16 * _RUN_FUEL, keep=True)

    def note_unreached(self) -> None:
        machine, recorder = self.machine, self.machine.recorder
        missed = [
            each for each in self.statements if is_tile_op(each) and each not in machine.reached
        ]
        if missed and not machine.reached and not self.worked:
            place = Scope(machine, self.module).place(missed[0])
            recorder.tables.gap("not_reached", f"@{self.name}", place, IDLE)
        elif missed:
            where = machine.source.where(missed[0].start)
            recorder.note(
                f"@{self.name}: {len(missed):,} of its tile ops never ran with these "
                f"inputs, the first at {where}."
            )
        # A branch that went one way only, or a loop of varying length that was never skipped.
        one_sided = (
            len(ways) == 1 if each.op == "scf.if" else len(ways) > 1 and 0 not in ways
            for each, ways in machine.ways.items()
            if any(map(is_instruction, each.walk()))
        )
        recorder.partial |= bool(missed) or (bool(self.open) and any(one_sided))

    def rehearse(self, inputs: _Choice) -> None:
        """Run the first block and keep nothing, to see how far its loops get."""
        for side in self.guarded or SIDES[1:]:
            self.execute(Seat(side, blocks=self.request.blocks or 1), self.shown(inputs))
            self.machine.recorder.abandon()

    def shown(self, inputs: _Choice) -> dict[str, str]:
        given = {name: value for name, value in self.given.items() if name in self.types}
        return {name: str(value) for name, value in inputs.items()} | given

    def launch(self, inputs: _Choice, max_cores: int = 0) -> None:
        """Record the launches for one choice of inputs, and for each way to guess tile data."""
        machine, shown, asked = self.machine, self.shown(inputs), set[str]()

        def run(seat: Seat) -> tuple[Recorded, frozenset[str]]:
            self.execute(seat, shown)
            asked.update(machine.asked)
            fields = frozenset(machine.asked | ({"core"} if self.guarded else set()))
            machine.recorder.unsure |= machine.probe == "branches"
            return machine.recorder.finish(
                self.name, machine.core, shown | seat.inputs(fields)
            ), fields

        machine.guessed = False
        for machine.guess in (True, False):
            launcher = Launcher(
                machine.recorder,
                self.name,
                shown,
                self.guarded or SIDES,
                bool(self.guarded),
                self.whole and len(self.guarded) == 2,
                self.request.launch,
                Runs(run),
                asked.__contains__,
                max_cores,
            )
            self.worked |= any(
                does_work(each.sites) for each in launcher.record(self.request.blocks)
            )
            if not machine.guessed:
                break
        machine.guess = True

    def execute(self, seat: Seat, inputs: dict[str, str]) -> None:
        machine = self.machine
        machine.core, machine.seat, machine.asked = (
            seat.core if self.guarded else "any",
            seat,
            set(),
        )
        try:
            self.halves[-1 if seat.core == "vector" else 0].run(inputs)
        except SkippedInputs:
            machine.recorder.abandon()
            raise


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
