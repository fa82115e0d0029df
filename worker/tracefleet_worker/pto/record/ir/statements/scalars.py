"""Scalar statements: integer arithmetic with MLIR's wrap-around, and the block's numbers."""

import operator
from collections.abc import Callable

from tracefleet_shared.errors import InputError
from tracefleet_worker.pto.record.ir.scope import Scope, Step, UndefinedError, result_type
from tracefleet_worker.pto.record.ir.syntax import Statement
from tracefleet_worker.pto.record.ir.values import integer_bits

Binary = Callable[[int, int], int]

# With the field of the seat that each one reads.
BLOCK_QUERIES = {
    "get_block_idx": "block",
    "get_block_num": "blocks",
    "get_subblock_idx": "subblock",
    "get_subblock_num": "subblocks",
}


def _truncated(a: int, b: int) -> int:
    return a // b if (a < 0) == (b < 0) else -(-a // b)


_SIGNED: dict[str, Binary] = {
    "addi": operator.add,
    "subi": operator.sub,
    "muli": operator.mul,
    "andi": operator.and_,
    "ori": operator.or_,
    "xori": operator.xor,
    "divsi": _truncated,
    "remsi": lambda a, b: a - b * _truncated(a, b),
    "floordivsi": operator.floordiv,
    "ceildivsi": lambda a, b: -(-a // b),
    "minsi": min,
    "maxsi": max,
    "shli": lambda a, b: a << (b & 127),
    "shrsi": lambda a, b: a >> (b & 127),
}
_UNSIGNED: dict[str, Binary] = {
    "divui": operator.floordiv,
    "remui": operator.mod,
    "ceildivui": _SIGNED["ceildivsi"],
    "minui": min,
    "maxui": max,
    "shrui": _SIGNED["shrsi"],
}
_COMPARISONS: dict[str, Binary] = {
    "eq": operator.eq,
    "ne": operator.ne,
    **{sign + name: getattr(operator, name) for sign in "su" for name in ("lt", "le", "gt", "ge")},
}
_CASTS = ("index_cast", "index_castui", "extsi", "extui", "trunci", "casts", "castu")
_FLOAT: dict[str, Callable[..., float]] = {
    "addf": operator.add,
    "subf": operator.sub,
    "mulf": operator.mul,
    "divf": operator.truediv,
    "negf": operator.neg,
    "extf": float,
    "truncf": float,
    "sitofp": float,
    "fptosi": int,
}


def wrapped(value: int, bits: int) -> int:
    """Integers are kept signed, so true is -1."""
    half = 1 << (bits - 1)
    return (value + half) % (2 * half) - half


def translate(statement: Statement, scope: Scope) -> Step | None:
    name = statement.op.partition(".")[2]
    if name == "constant":
        scope.result(statement, _literal(statement))
        return None
    if name == "select":
        return _select(statement, scope)
    if name in _CASTS:
        return _cast(statement, scope, unsigned=name.endswith(("ui", "u")))
    if name == "cmpi":
        predicate = statement.items[0] if statement.items else ""
        if not isinstance(predicate, str) or predicate not in _COMPARISONS:
            raise InputError(f"arith.cmpi takes one of {', '.join(_COMPARISONS)}")
        return _binary(statement, scope, _COMPARISONS[predicate], predicate[0] == "u", to_bits=1)
    if name in _SIGNED or name in _UNSIGNED:
        return _binary(statement, scope, _SIGNED.get(name) or _UNSIGNED[name], name in _UNSIGNED)
    return _floating(statement, scope, _FLOAT.get(name))


def block_query(statement: Statement, scope: Scope) -> Step:
    machine, name, result = scope.machine, statement.op[4:], scope.result(statement)

    def step() -> None:
        machine.frame[result] = machine.ask(BLOCK_QUERIES[name])

    return step


def _literal(statement: Statement) -> float | None:
    items = [item for item in statement.items if isinstance(item, str)]
    text = items[0] if items else ""
    if text in ("true", "false"):
        return -int(text == "true")
    bits = integer_bits(result_type(statement))
    try:
        if bits:
            return wrapped(int(text, 16 if "x" in text else 10), bits)
        return None if text.startswith(("0x", "dense")) else float(text)
    except ValueError:
        raise InputError(f"{text!r} is not a number of type {items[-1]}") from None


def _bits(type_: str) -> int:
    if not (bits := integer_bits(type_)):
        raise InputError(f"expected an integer type, found {type_!r}")
    return bits


def _binary(
    statement: Statement, scope: Scope, function: Binary, unsigned: bool, to_bits: int = 0
) -> Step:
    frame, (left, right) = scope.machine.frame, scope.operands(statement, 2)
    bits = _bits(result_type(statement))
    mask = (1 << bits) - 1 if unsigned else -1
    half = 1 << ((to_bits or bits) - 1)
    whole, result = 2 * half - 1, scope.result(statement)

    def step() -> None:
        a, b = frame[left], frame[right]
        if a is None or b is None:
            frame[result] = None
            return
        try:
            frame[result] = ((function(a & mask, b & mask) + half) & whole) - half
        except ZeroDivisionError:
            if not scope.machine.probe:
                raise UndefinedError("division by zero") from None
            frame[result] = 0

    return step


def _cast(statement: Statement, scope: Scope, unsigned: bool) -> Step:
    frame, (operand,) = scope.machine.frame, scope.operands(statement, 1)
    mask = (1 << _bits(str(statement.after(":")))) - 1 if unsigned else -1
    half = 1 << (_bits(result_type(statement)) - 1)
    whole, result = 2 * half - 1, scope.result(statement)

    def step() -> None:
        value = frame[operand]
        frame[result] = None if value is None else (((value & mask) + half) & whole) - half

    return step


def _select(statement: Statement, scope: Scope) -> Step:
    frame, (condition, yes, no) = scope.machine.frame, scope.operands(statement, 3)
    result = scope.result(statement)

    def step() -> None:
        chosen = frame[condition]
        frame[result] = None if chosen is None else frame[yes if chosen else no]

    return step


def _floating(statement: Statement, scope: Scope, function: Callable[..., float] | None) -> Step:
    """Float arithmetic. A result that cannot be computed is unknown, like tile data."""
    frame, operands = scope.machine.frame, scope.operands(statement)
    results = [scope.define(name) for name in statement.results]

    def step() -> None:
        if function and results:
            try:
                frame[results[0]] = function(*(frame[operand] for operand in operands))
            except (TypeError, ValueError, ArithmeticError):
                frame[results[0]] = None

    return step
