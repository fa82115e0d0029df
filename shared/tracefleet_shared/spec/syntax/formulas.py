"""Arithmetic over named numbers. A formula is parsed and walked, and never run as code."""

import ast
import math
import operator
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from graphlib import CycleError, TopologicalSorter

from tracefleet_shared.spec.syntax.fields import IDENTIFIER, composed

TOKEN_LIMIT = 200

_TOKEN = re.compile(
    r"(?P<number>(?:[0-9][0-9_]*\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)"
    rf"|(?P<bare>{IDENTIFIER}(?:\.\w+)*)|`(?P<quoted>[^`]+)`|(?P<sign>\*\*|[-+*/()])|\S"
)
_OPERATORS: dict[type[ast.AST], Callable[..., float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: math.pow,
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
}
_GRAMMAR = "use numbers, names, + - * / ** and brackets, and put any other name in `backticks`"


@dataclass(frozen=True)
class Operand:
    name: str
    # In backticks, which only a metric's name may be.
    quoted: bool


@dataclass(frozen=True)
class Formula:
    # Each name in the tree is `_` and an index into `leaves`.
    tree: ast.expr
    leaves: tuple[float | Operand, ...]

    @property
    def operands(self) -> list[Operand]:
        return [leaf for leaf in dict.fromkeys(self.leaves) if isinstance(leaf, Operand)]

    def value(self, values: Mapping[Operand, float]) -> float:
        """A finite number, or a ValueError that says why there is none."""
        numbers = [values[leaf] if isinstance(leaf, Operand) else leaf for leaf in self.leaves]
        return _value(self.tree, numbers)


def _value(node: ast.expr, numbers: list[float]) -> float:
    if isinstance(node, ast.Name):
        return numbers[int(node.id[1:])]
    assert isinstance(node, ast.BinOp | ast.UnaryOp)
    sides = (node.left, node.right) if isinstance(node, ast.BinOp) else (node.operand,)
    arguments = [_value(side, numbers) for side in sides]
    try:
        result = _OPERATORS[type(node.op)](*arguments)
    except ZeroDivisionError:
        raise ValueError("it divides by zero") from None
    except ValueError:
        raise ValueError("it takes a power that is no real number") from None
    except OverflowError:
        result = math.inf
    # Checked at each step, since dividing by an overflow would give a plausible 0.
    if not math.isfinite(result):
        raise ValueError("it overflows")
    return result


@lru_cache(maxsize=1024)
def parse(text: str) -> Formula:
    """A formula, or a ValueError that says what is wrong with it."""
    words: list[str] = []
    leaves: list[float | Operand] = []
    for token in _TOKEN.finditer(composed(text)):
        if len(words) == TOKEN_LIMIT:
            raise ValueError(f"has over {TOKEN_LIMIT} names, numbers and signs; split it in two")
        if not token.lastgroup:
            raise ValueError(f"{token[0]!r} has no meaning in a formula; {_GRAMMAR}")
        # Python's parser sees stand-ins only, so a metric may be called `in` or `lambda`.
        words.append(token["sign"] or f"_{len(leaves)}")
        if token["number"]:
            leaves.append(_number(token[0]))
        elif not token["sign"]:
            leaves.append(Operand(token["bare"] or token["quoted"], bool(token["quoted"])))
    try:
        tree = ast.parse(" ".join(words), mode="eval").body
    except SyntaxError:
        raise ValueError(f"{text!r} is not a formula; {_GRAMMAR}") from None
    allowed = (ast.BinOp, ast.UnaryOp, ast.Name, ast.Load, *_OPERATORS)
    if not all(isinstance(node, allowed) for node in ast.walk(tree)):
        raise ValueError(f"{text!r} is not plain arithmetic; {_GRAMMAR}")
    return Formula(tree, tuple(leaves))


def _number(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} is too large")
    return number


def in_order(formulas: Mapping[str, str]) -> list[str]:
    """The formulas' names, each after those that it uses. A ValueError for a cycle."""
    graph = {
        name: [operand.name for operand in parse(text).operands if operand.name in formulas]
        for name, text in formulas.items()
    }
    try:
        return list(TopologicalSorter(graph).static_order())
    except CycleError as error:
        cycle = " -> ".join(reversed(error.args[1]))
        raise ValueError(f"the formulas use each other in a cycle: {cycle}") from None
