"""Finds metrics by name."""

from collections.abc import Collection
from difflib import get_close_matches
from fnmatch import fnmatchcase

from tracefleet_shared.text import listed


def matching(glob: str, names: Collection[str]) -> list[str]:
    """Only * and ? are wildcards, since benchmarks put brackets in their names."""
    if glob in names:
        return [glob]
    return [name for name in names if fnmatchcase(name, glob.replace("[", "[[]"))]


def closest(name: str, names: Collection[str]) -> str:
    """The likely fix for a wrong name, kept short however many metrics there are."""
    if close := get_close_matches(name, names, n=1):
        return f"did you mean {close[0]!r}?"
    return f"it has {listed(list(names), 8, ', ')}" if names else "it has none at all"
