"""Runs each entry of a `.pto` file on every core, over the inputs that the caller left open."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import product
from math import prod
from random import Random

from tracefleet_shared.deadline import Deadline
from tracefleet_shared.errors import InputError, suggest
from tracefleet_worker.pto.record.ir.control import SkippedInputs
from tracefleet_worker.pto.record.ir.halves import SEAT_PARAMETERS, Half, paired, same_buffers
from tracefleet_worker.pto.record.ir.larger_inputs import larger_inputs
from tracefleet_worker.pto.record.ir.module import LOOPS, Function, Module
from tracefleet_worker.pto.record.ir.scope import Machine, Probe, Scope
from tracefleet_worker.pto.record.ir.statements.instructions import is_instruction, is_tile_op
from tracefleet_worker.pto.record.ir.syntax import Source
from tracefleet_worker.pto.record.ir.values import integer_bits
from tracefleet_worker.pto.record.launches import IDLE, SIDES, Launcher, Runs, Seat, Side, does_work
from tracefleet_worker.pto.record.recorder import Recorded, Recorder
from tracefleet_worker.pto.record.short_loops import Loop, has_short_loop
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
        for halves in paired(module.entries(request.call), module.entries(""))
    ]
    known = {name for entry in entries for half in entry.halves for name in half.scalars}
    for name in request.args:
        if name.removeprefix("%") not in known:
            raise InputError(f"--arg {name}: no scalar argument has it; {suggest(name, known)}")
    for entry in entries:
        entry.sweep(probe)
    trace, position = recorder.trace(), module.source.position
    loops = [
        Loop(module.source.name, range(position(s.start)[0], position(s.end)[0] + 1), fixed)
        for entry in entries
        for s, fixed in entry.machine.loops.items()
    ]
    trace.manifest.partial |= has_short_loop(trace, loops)
    return trace


class _Entry:
    def __init__(
        self, functions: Sequence[Function], module: Module, machine: Machine, request: Request
    ) -> None:
        self.module, self.machine, self.request = module, machine, request
        self.name = " + ".join(function.name for function in functions)
        self.given = {name.removeprefix("%"): value for name, value in request.args.items()}
        reached = [each for function in functions for each in function.reach()]
        self.statements = [each for function in reached for each in function.statement.walk()]
        buffers = same_buffers(*functions) if len(functions) == 2 else {}
        self.halves = [Half(function, Scope(machine, module), buffers) for function in functions]
        self.types = {
            name: type_ for half in self.halves for name, (_, type_) in half.scalars.items()
        }
        # The integer parameters that the kernel uses and the caller did not set.
        self.open = [
            name
            for name, type_ in self.types.items()
            if integer_bits(type_) and name not in self.given and name not in SEAT_PARAMETERS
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


def _sample(axes: Sequence[list[_Choice]]) -> list[tuple[_Choice, ...]]:
    """Rows with all arguments equal, plus a seeded sample that likely has every pair of values."""
    random = Random(0)
    rows = [tuple(axis[min(n, len(axis) - 1)] for axis in axes) for n in range(len(SWEEP))]
    drawn = [tuple(map(random.choice, axes)) for _ in range(_SAMPLED - len(rows))]
    return [*rows[:-1], *drawn, rows[-1]]
