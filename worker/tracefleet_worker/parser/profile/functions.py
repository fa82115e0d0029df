"""Numbers the functions that a run's addresses lie in."""

import os

from tracefleet_shared.evidence.profile import UNKNOWN, Function
from tracefleet_shared.stored import DamagedError
from tracefleet_worker.parser.profile.symbols import Symbols
from tracefleet_worker.perf_file.mappings import Module

FUNCTION_LIMIT = 100_000
# Of all names together. Even as JSON escapes they stay below the store's limit on a profile.
CHARACTER_LIMIT = 8 << 20

_NO_SYMBOLS = "the run was sealed without symbols, so run it again on an up-to-date host"
_NO_FILE = "no file that the host can read was mapped there"


class FunctionTable:
    def __init__(self) -> None:
        self.functions: list[Function] = []
        # For each unknown function, by its number, what would give its addresses names.
        self.remedies: dict[int, str] = {}
        self._numbers: dict[Function, int] = {}
        self._labels: dict[str, str] = {}
        self._characters = 0

    def identify(self, symbols: Symbols | None, module: Module, offset: int) -> int:
        name = symbols.name(module, offset) if symbols and module.kind != "other" else None
        if module.path not in self._labels:
            self._labels[module.path] = _label(module)
        function = Function(name or UNKNOWN, self._labels[module.path])
        if function not in self._numbers:
            if not name:
                self.remedies[len(self.functions)] = _remedy(symbols, module)
            self._add(function)
        return self._numbers[function]

    def _add(self, function: Function) -> None:
        self._characters += len(function.name) + len(function.module)
        if len(self.functions) == FUNCTION_LIMIT or self._characters > CHARACTER_LIMIT:
            raise DamagedError(
                f"it has over {FUNCTION_LIMIT:,} functions, "
                f"or {CHARACTER_LIMIT:,} characters of their names"
            )
        self._numbers[function] = len(self.functions)
        self.functions.append(function)


def _remedy(symbols: Symbols | None, module: Module) -> str:
    if module.kind == "other":
        return _NO_FILE
    return symbols.why_unnamed(module) if symbols else _NO_SYMBOLS


def _label(module: Module) -> str:
    if module.kind == "kernel":
        return "[kernel]"
    name = module.path.removesuffix(" (deleted)").rpartition("/")[2]
    return os.fsencode(name).decode(errors="backslashreplace")
