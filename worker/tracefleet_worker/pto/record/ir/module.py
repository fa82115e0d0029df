"""The functions of a `.pto` file."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from tracefleet_shared.errors import InputError, suggest
from tracefleet_worker.pto.machine import Core
from tracefleet_worker.pto.record.ir.syntax import Source, Statement, parse, split, words

CALLS = ("func.call", "call")
LOOPS = ("scf.for", "scf.while")


def symbol(statement: Statement) -> str:
    return next((word[1:].strip('"') for word in words(statement.items) if word[0] == "@"), "")


@dataclass(eq=False)
class Function:
    statement: Statement
    # The functions of the same module, by name.
    siblings: dict[str, "Function"]
    inherited_core: Core

    @cached_property
    def name(self) -> str:
        return symbol(self.statement)

    @cached_property
    def core(self) -> Core:
        return _core(self.statement, self.inherited_core)

    @property
    def body(self) -> list[Statement] | None:
        return self.statement.regions[0] if self.statement.regions else None

    def parameters(self) -> list[tuple[str, str]]:
        """Names and types."""
        found = []
        for part in split(self.statement.group("(") or []):
            if len(part) < 3 or part[1] != ":" or not str(part[0]).startswith("%"):
                raise InputError("write each parameter as %name: type")
            found.append((str(part[0]), str(part[2])))
        return found

    @cached_property
    def callees(self) -> list["Function"]:
        names = (symbol(each) for each in self.statement.walk() if each.op in CALLS)
        return [self.siblings[name] for name in names if name in self.siblings]

    def reach(self) -> list["Function"]:
        """This function and all that it calls, however indirectly."""
        found = [self]
        for function in found:
            found += (each for each in dict.fromkeys(function.callees) if each not in found)
        return found


def _core(statement: Statement, default: Core) -> Core:
    kind = re.search(r"kernel_kind<\s*(cube|vector)", " ".join(words(statement.items)))
    return default if not kind else "cube" if kind[1] == "cube" else "vector"


class Module:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.target_arch = ""
        self.functions = list(self._collect(parse(source), "any"))

    def _collect(self, statements: list[Statement], core: Core) -> Iterator[Function]:
        siblings: dict[str, Function] = {}
        for statement in statements:
            if statement.op.endswith("module") and statement.regions:
                attributes = " ".join(words(statement.items))
                if arch := re.search(r'target_arch"? = "(\w+)"', attributes):
                    self.target_arch = arch[1]
                yield from self._collect(statement.regions[0], _core(statement, core))
            elif statement.op == "func.func":
                function = Function(statement, siblings, core)
                if not function.name or statement.group("(") is None:
                    raise self.source.error(statement.start, "expected func.func @name(...)")
                siblings[function.name] = function
                yield function
            elif statement.op not in ("alias", "memref.global"):
                raise self.source.error(statement.start, f"{statement.op} is outside any func.func")

    def entries(self, wanted: str) -> list[Function]:
        """The function that `wanted` names, or else all that no other function calls."""
        defined = [function for function in self.functions if function.body is not None]
        if not defined:
            raise InputError(f"{self.source.name}: there is no func.func with a body")
        if not wanted:
            called = {callee for f in defined for callee in f.callees if callee is not f}
            return [function for function in defined if function not in called] or defined
        name = wanted.strip().removeprefix("@")
        if named := [function for function in defined if function.name == name]:
            return named
        hint = suggest(name, (function.name for function in defined))
        raise InputError(
            f"for a .pto kernel, --call names a function, and {name!r} is none; {hint}"
        )
