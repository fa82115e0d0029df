"""Turns C++ and Rust symbols into the names that their source gave them."""

import re
import sys
from collections.abc import Iterable
from pathlib import Path
from subprocess import DEVNULL

from tracefleet_shared.evidence.symbol_file import NAME_LIMIT
from tracefleet_worker.commands import run_command

# How many names may end the demangler before the rest are left as they are.
_CRASHES = 4
# Only a last resort: the script limits its own CPU time, so a busy parser gives the same names.
_PATIENCE = 3600.0
_OUTPUT_LIMIT = 32 << 20
# What follows an @ is a symbol's version, or "plt".
_MANGLED = re.compile(r"(_[ZR][\w.$]+)(@[\w.@]+)?", re.ASCII)
# ThinLTO's suffix differs from build to build.
_LTO_SUFFIX = re.compile(r"\.llvm\.\w+$")
_RUST_LEGACY = re.compile(r"(.+)::h[0-9a-f]{16}( \(.*\))?")
_RUST_ESCAPE = re.compile(r"(?:^|(?<=::))_(?=\$)|\$(?:[A-Z]{1,2}|u[0-9a-f]{2,4})\$|\.\.")
_RUST_MARKS = {"_": "", "..": "::", "$C$": ",", "$SP$": "@", "$BP$": "*", "$RF$": "&"}
_RUST_MARKS |= {"$LT$": "<", "$GT$": ">", "$LP$": "(", "$RP$": ")"}


def demangle(names: Iterable[str]) -> dict[str, str]:
    """The readable form of each of `names` that has one of at most NAME_LIMIT characters."""
    matches = filter(None, map(_MANGLED.fullmatch, dict.fromkeys(names)))
    parts = {match[0]: (_LTO_SUFFIX.sub("", match[1]), match[2] or "") for match in matches}
    plain = _demangle_apart(list(dict.fromkeys(core for core, _ in parts.values())))
    return {
        name: (_without_rust_escapes(plain[core]) + suffix)[:NAME_LIMIT]
        for name, (core, suffix) in parts.items()
        if plain.get(core)
    }


def _demangle_apart(names: list[str]) -> dict[str, str]:
    """Demangle in a process with limits, since a name of 300 bytes can expand to terabytes."""
    script = Path(__file__).with_name("demangle_script.py")
    found: dict[str, str] = {}
    room = _OUTPUT_LIMIT
    for _ in range(_CRASHES):
        if not names or room <= 0:
            break
        argv = [sys.executable, "-P", str(script), str(NAME_LIMIT), str(room)]
        output = run_command(argv, _PATIENCE, feed="\n".join(names), stderr=DEVNULL).stdout
        lines = output.split("\n")[:-1]
        found.update(zip(names, lines, strict=False))
        names, room = names[len(lines) + 1 :], room - len(output)
    return found


def _without_rust_escapes(name: str) -> str:
    """Rust's older scheme looks like C++, with a hash at the end and escapes for punctuation."""
    if not (match := _RUST_LEGACY.fullmatch(name)):
        return name
    return _RUST_ESCAPE.sub(_rust_mark, match[1]) + (match[2] or "")


def _rust_mark(match: re.Match[str]) -> str:
    if match[0].startswith("$u") and (mark := chr(int(match[0][2:-1], 16))).isprintable():
        return mark
    return _RUST_MARKS.get(match[0], match[0])
