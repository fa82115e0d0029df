"""Where each statement stands: its block, its loop, and its path from the entry."""

from collections.abc import Iterator
from dataclasses import dataclass

from tracefleet_worker.pto.record.ir.module import LOOPS, Module
from tracefleet_worker.pto.record.ir.syntax import Statement

# The statements that enclose an op, from its entry's body inwards through calls; the op is last.
Path = tuple[Statement, ...]


@dataclass(eq=False)
class Block:
    statements: list[Statement]
    function: Statement
    # The nearest loop around the block, in its own function.
    loop: Statement | None


class Layout:
    def __init__(self, module: Module) -> None:
        self.source = module.source
        self.block: dict[Statement, Block] = {}
        self.index: dict[Statement, int] = {}
        self._parent: dict[Statement, Statement] = {}
        for function in module.functions:
            self._visit(function.statement, function.statement, None)
        self._at = {self.source.position(each.start): each for each in self.block}

    def _visit(self, owner: Statement, function: Statement, loop: Statement | None) -> None:
        for statements in owner.regions:
            block = Block(statements, function, owner if owner.op in LOOPS else loop)
            for index, statement in enumerate(statements):
                self.block[statement], self.index[statement] = block, index
                if owner is not function:
                    self._parent[statement] = owner
                self._visit(statement, function, block.loop)

    def path(self, positions: list[tuple[int, int]]) -> Path:
        """The path of an op, given its line and column and those of its callers."""
        outwards = [each for position in positions for each in self._outwards(self._at[position])]
        return tuple(reversed(outwards))

    def _outwards(self, statement: Statement | None) -> Iterator[Statement]:
        while statement:
            yield statement
            statement = self._parent.get(statement)
