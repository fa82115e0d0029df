"""Keeps the first release's addresses of the types that `Lab` returns, for imports and pickles."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

_MOVED = {
    "tracefleet.bundles": "tracefleet.results.bundles",
    "tracefleet.catalogue": "tracefleet.results.catalogue",
    "tracefleet.compare": "tracefleet.answers.compare",
    "tracefleet.compare.answer": "tracefleet.answers.compare.comparison",
    "tracefleet.preview": "tracefleet.batches.preview",
    "tracefleet.progress": "tracefleet.batches.progress",
    "tracefleet.submission": "tracefleet.batches.submission",
}


class MovedModules:
    """A finder and loader for `sys.meta_path`."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in _MOVED else None  # type: ignore[arg-type]

    def create_module(self, _: ModuleSpec) -> None:
        """The usual, empty module will do."""

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(_MOVED[module.__name__])
