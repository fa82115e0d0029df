"""Blocks, branches, loops and calls. Statements are translated to closures once, then run."""

from collections.abc import Callable
from math import inf
from typing import NamedTuple

from tracefleet_shared.errors import InputError
from tracefleet_worker.pto.record.ir.module import CALLS, Function, symbol
from tracefleet_worker.pto.record.ir.scope import Machine, Scope, Step, UndefinedError
from tracefleet_worker.pto.record.ir.statements import (
    instructions,
    memory,
    queues,
    scalars,
    signals,
)
from tracefleet_worker.pto.record.ir.syntax import (
    Group,
    Item,
    SourceError,
    Statement,
    split,
    values,
)
from tracefleet_worker.pto.record.ir.values import Frame

_TERMINATORS = ("return", "func.return", "scf.yield", "scf.condition")
_TRANSLATORS = memory.TRANSLATORS | signals.TRANSLATORS | queues.TRANSLATORS
_MAX_CALL_DEPTH = 16
_MAX_NESTING = 100
_PROBED_TRIPS = 9


class SkippedInputs(SourceError):
    """An UndefinedError with its line."""


class Block(NamedTuple):
    run: Step
    # The slots that its terminator yields.
    results: list[int]


def _located(error: Exception, statement: Statement, machine: Machine) -> SourceError:
    if isinstance(error, SourceError):
        return error
    problem = str(error)
    if not isinstance(error, InputError):
        problem = f"an operand of {statement.op} is missing or has the wrong type"
    located = machine.source.error(statement.start, problem)
    return SkippedInputs(*located.args) if isinstance(error, UndefinedError) else located


# Slots are untyped, so an ill-typed kernel shows as one of Python's own errors.
_KERNEL_ERRORS = (InputError, TypeError, AttributeError, IndexError, ValueError)


class Translator:
    """Translates one function; a callee is translated anew at each call, with its own tiles."""

    def __init__(self, function: Function, depth: int = 0) -> None:
        self.function = function
        self.depth = depth

    def block(self, statements: list[Statement], scope: Scope) -> Block:
        machine = scope.machine
        steps: list[Step] = []
        origins: dict[Step, Statement] = {}
        results: list[int] = []
        self.depth += 1
        for statement in statements:
            try:
                machine.watch()
                if self.depth > _MAX_NESTING:
                    raise InputError(f"regions and calls are nested more than {_MAX_NESTING} deep")
                if statement.op in _TERMINATORS:
                    results = scope.operands(statement)
                    if statement is not statements[-1]:
                        raise InputError(f"{statement.op} must be the last statement of its block")
                elif step := self.statement(statement, scope):
                    steps.append(step)
                    origins[step] = statement
            except _KERNEL_ERRORS as error:
                raise _located(error, statement, machine) from None
        self.depth -= 1

        def run() -> None:
            for step in steps:
                try:
                    step()
                except _KERNEL_ERRORS as error:
                    raise _located(error, origins[step], machine) from None

        return Block(run, results)

    def statement(self, statement: Statement, scope: Scope) -> Step | None:
        op = statement.op
        structured: dict[str, Callable[[Statement, Scope], Step]] = {
            "scf.for": self.for_loop,
            "scf.while": self.while_loop,
            "scf.if": self.branch,
            "pto.section.cube": self.section,
            "pto.section.vector": self.section,
        }
        if op in structured:
            if not statement.regions:
                raise InputError(f"{op} needs a body in {{...}}")
            return structured[op](statement, scope)
        if op in CALLS:
            return self.call(statement, scope)
        if op == "^" or (op.startswith("cf.") and op != "cf.assert"):
            raise InputError("only structured control flow is supported: scf.for, if and while")
        if op.startswith(("arith.", "math.")):
            return scalars.translate(statement, scope)
        if op[4:] in scalars.BLOCK_QUERIES:
            return scalars.block_query(statement, scope)
        return _TRANSLATORS.get(op, instructions.translate)(statement, scope)

    def section(self, statement: Statement, scope: Scope) -> Step:
        machine, core = scope.machine, statement.op.rpartition(".")[2]
        body = self.block(statement.regions[0], scope.inner())
        first_only = core == "vector" and queues.leaves_second_core_out(statement, machine)
        return lambda: body.run() if _runs_here(core, first_only, machine) else None

    def branch(self, statement: Statement, scope: Scope) -> Step:
        machine, frame = scope.machine, scope.machine.frame
        (condition,), on_data = scope.operands(statement, 1), scope.on_data(statement)
        yes, no = (self.block(body, scope.inner()) for body in [*statement.regions, []][:2])
        results = [scope.define(name) for name in statement.results]
        _agree(results, yes.results, no.results)

        def step() -> None:
            chosen = frame[condition]
            if chosen is None:
                on_data()
                chosen = machine.guess
            if not machine.probe:
                machine.ways[statement].add(bool(chosen))
            taken, other = (yes, no) if chosen else (no, yes)
            if machine.probe == "branches":
                other.run()
            taken.run()
            if results:
                _copy(frame, taken.results, results)

        return step

    def for_loop(self, statement: Statement, scope: Scope) -> Step:
        machine, frame, inner = scope.machine, scope.machine.frame, scope.inner()
        bounds = [scope.slot(item) for item in loop_header(statement)[1:]]
        constant = all(frame[slot] is not None for slot in bounds)
        machine.loops[statement] = constant
        index = inner.define(loop_header(statement)[0])
        initial, carried = _bindings(statement.after("iter_args"), scope, inner)
        run, yielded = self.block(statement.regions[0], inner)
        results = [scope.define(name) for name in statement.results]
        _agree(carried, yielded, results or carried)
        certain = sum(map(instructions.is_instruction, statement.regions[0]))
        on_data, size = scope.on_data(statement), _size(statement)

        def trips() -> range:
            start, stop, stride = (frame[slot] for slot in bounds)
            if None in (start, stop, stride):
                on_data()
                return range(2 if machine.guess else 0)
            if stride <= 0:
                raise UndefinedError(f"the step is {stride}, so the loop would be endless")
            if machine.probe and not constant:
                stop = max(stop, start + _PROBED_TRIPS * stride)
            if machine.fuel == inf:
                machine.recorder.check_limits(certain * ((stop - start) // stride))
            machine.note_trips(statement, -((start - stop) // stride))
            return range(start, stop, stride)

        def step() -> None:
            _copy(frame, initial, carried)
            for frame[index] in trips():
                machine.watch(size)
                run()
                if carried:
                    _copy(frame, yielded, carried)
            _copy(frame, carried, results)

        return step

    def while_loop(self, statement: Statement, scope: Scope) -> Step:
        machine, frame = scope.machine, scope.machine.frame
        if len(statement.regions) != 2:
            raise InputError("scf.while needs a second region, after 'do'")
        machine.loops[statement] = False
        first, second, body = scope.inner(), scope.inner(), statement.regions[1]
        header = statement.items[0] if statement.items else None
        initial, carried = _bindings(header, scope, first)
        before = self.block(statement.regions[0], first)
        if not before.results:
            raise InputError("the first region of scf.while must end in scf.condition")
        labelled = bool(body) and body[0].op == "^"
        passed = [second.define(name) for name in values(body[0].items)] if labelled else []
        after = self.block(body[labelled:], second)
        results = [scope.define(name) for name in statement.results]
        _agree(carried, after.results)
        _agree(passed, before.results[1:])
        on_data, size = scope.on_data(statement), _size(statement)

        def goes_on(trip: int) -> bool:
            before.run()
            if (condition := frame[before.results[0]]) is None:
                on_data()
                return machine.guess and trip < 2
            return bool(condition) or (machine.probe == "branches" and trip < 2)

        def step() -> None:
            _copy(frame, initial, carried)
            trip = 0
            while goes_on(trip):
                machine.watch(size)
                _copy(frame, before.results[1:], passed)
                after.run()
                _copy(frame, after.results, carried)
                trip += 1
            machine.note_trips(statement, trip)
            _copy(frame, before.results[1:], results)

        return step

    def call(self, statement: Statement, scope: Scope) -> Step | None:
        machine, callee = scope.machine, self.function.siblings.get(symbol(statement))
        if callee is None:
            raise InputError(f"@{symbol(statement)} is not defined")
        if callee.body is None:
            return instructions.translate(statement, scope)
        if len(scope.calls) >= _MAX_CALL_DEPTH:
            raise InputError(f"calls are recursive, or nested more than {_MAX_CALL_DEPTH} deep")
        inner = Scope(machine, scope.module, calls=(statement, *scope.calls))
        parameters = [inner.define(name) for name, _ in callee.parameters()]
        arguments = scope.operands(statement, len(parameters))
        body = Translator(callee, self.depth).block(callee.body, inner)
        results = [scope.define(name) for name in statement.results]

        first_only = callee.core == "vector" and queues.leaves_second_core_out(
            callee.statement, machine
        )

        def step() -> None:
            if _runs_here(callee.core, first_only, machine):
                _copy(machine.frame, arguments, parameters)
                body.run()
                _copy(machine.frame, body.results, results)

        return step


def _runs_here(core: str, first_only: bool, machine: Machine) -> bool:
    return core in ("any", machine.core) and not (first_only and machine.ask("subblock"))


def loop_header(statement: Statement) -> list[str]:
    """The index, start, stop and step of an scf.for."""
    header = [item for item in statement.items[:8] if item != "unsigned"][:7]
    if len(header) < 7 or header[1::2] != ["=", "to", "step"]:
        raise InputError("expected scf.for %i = %start to %stop step %step")
    return [str(item) for item in header[::2]]


def _size(loop: Statement) -> int:
    return 1 + sum(map(len, loop.regions))


def _bindings(group: Item | None, outer: Scope, inner: Scope) -> tuple[list[int], list[int]]:
    """The slots on the right and on the left of (%a = %b, ...)."""
    pairs = split(group.items) if isinstance(group, Group) else []
    if any(len(pair) != 3 or pair[1] != "=" for pair in pairs):
        raise InputError("expected (%name = %value, ...)")
    return [outer.slot(pair[2]) for pair in pairs], [inner.define(str(pair[0])) for pair in pairs]


def _agree(*lists: list[int]) -> None:
    if len({len(slots) for slots in lists}) > 1:
        raise InputError("the values yielded do not match the results in number")


def _copy(frame: Frame, sources: list[int], targets: list[int]) -> None:
    if not targets:
        return
    for target, value in zip(targets, [frame[source] for source in sources], strict=False):
        frame[target] = value
