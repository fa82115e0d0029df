"""Finds the calls that start a C++ kernel."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

from tracefleet_shared.errors import InputError, suggest
from tracefleet_worker.pto.record.cpp.sources import code_of

# What the preprocessor is told to leave in place of the two keywords.
MARKS = ("-D__global__=ptorec_global", "-DAICORE=ptorec_device", "-D__aicore__=ptorec_device")

_PARAMETERS = r"\(((?:[^()]|\([^()]*\))*)\)"
_DEFINITION = re.compile(rf"\bvoid\s+(?:ptorec_\w+\s+)*(\w+)\s*{_PARAMETERS}\s*\Z")
_INSTANCE = re.compile(
    rf"\btemplate\s+(?:ptorec_\w+\s+)*void\s+([\w:]+\s*<.*>)\s*{_PARAMETERS}\s*\Z", re.S
)
_ATTRIBUTE = re.compile(r"__attribute__\s*\(\((?:[^()]|\([^()]*\))*\)\)")
_POINTER = re.compile(r"[*\[]|\b(GM_ADDR|aclrtStream)\b")


class Entry(NamedTuple):
    name: str
    # An expression that may name the caller's arguments.
    call: str


class _Function(NamedTuple):
    name: str
    parameters: str


def _fresh(name: str) -> str:
    return f'::ptorec::Pointer("{name}")'


def from_call(call: str) -> Entry:
    call = " ".join(call.split()).rstrip("; ")
    if "(" not in call:
        raise InputError(f"--call {call}: write a whole call, such as {call}(PTR, PTR, 4)")
    numbers = count(1)
    return Entry(call, re.sub(r"\bPTR\b", lambda _: _fresh(f"PTR{next(numbers)}"), call))


def discover(preprocessed: str, args: dict[str, str]) -> list[Entry]:
    """Explicit instantiations and plain __global__ functions; else launchers; else device roots."""
    code = _ATTRIBUTE.sub("", code_of(re.sub(r"^#.*", "", preprocessed, flags=re.MULTILINE)))
    found: defaultdict[str, list[_Function]] = defaultdict(list)
    for role, function in _functions(code):
        found[role].append(function)
    launchers = found["instance"] or found["launcher"]
    # A launcher may be what supplies a kernel's scalars.
    direct = [f for f in found["global"] if not _missing(f, args) or _is_root(f, code)]
    if found["instance"] or len(direct) < len(found["global"]) or not direct:
        direct = [*launchers, *direct] if launchers else found["global"]
    functions = direct or [function for function in found["device"] if _is_root(function, code)]
    names = {name for function in (*functions, *launchers) for name, _ in _parameters(function)}
    for name in args.keys() - names if functions else ():
        raise InputError(f"--arg {name}: no entry has such a parameter; {suggest(name, names)}")
    return [_entry(function, args) for function in functions]


def _functions(code: str) -> Iterator[tuple[str, _Function]]:
    # For each open brace: the namespace that it opens, or the plain host function.
    scopes: list[str | _Function] = []
    for piece in re.finditer(r"([^;{}]*+)([;{}]|\Z)", code):
        head, end = piece.groups()
        prefix = "".join(scope for scope in scopes if isinstance(scope, str))
        if "ptorec::Launch" in head:
            yield from (("launcher", scope) for scope in scopes if not isinstance(scope, str))
            scopes = [scope if isinstance(scope, str) else "" for scope in scopes]
        if end == "}":
            del scopes[-1:]
        elif end == ";" and "template" in head and (match := _INSTANCE.search(head)):
            yield "instance", _Function(prefix + " ".join(match[1].split()), match[2])
        elif end == "{":
            space = re.search(r"\bnamespace\s+([\w:]+)\s*\Z", head)
            scopes.append(f"{space[1]}::" if space else "")
            if re.search(r"\btemplate\b", head) or not (match := _DEFINITION.search(head)):
                continue
            function = _Function(prefix + match[1], match[2])
            if "ptorec_global" in head:
                yield "global", function
            elif "ptorec_device" not in head:
                scopes[-1] = function
            elif "inline" not in head:
                yield "device", function


def _is_root(function: _Function, code: str) -> bool:
    return len(re.findall(rf"\b{function.name.rpartition(':')[2]}\b", code)) == 1


def _missing(function: _Function, args: dict[str, str]) -> list[str]:
    return [name for name, pointer in _parameters(function) if not pointer and name not in args]


def _parameters(function: _Function) -> list[tuple[str, bool]]:
    """Each parameter's name, and whether it is a pointer."""
    text = function.parameters
    while (flat := re.sub(r"<[^<>]*>|\([^()]*\)", "", text)) != text:
        text = flat
    found = []
    for number, part in enumerate(text.split(","), 1):
        declared = part.partition("=")[0].strip()
        if declared not in ("", "void"):
            name = re.search(r"[\s*&](\w+)\s*(\[\w*\])?\Z", declared)
            found.append((name[1] if name else f"arg{number}", bool(_POINTER.search(declared))))
    return found


def _entry(function: _Function, args: dict[str, str]) -> Entry:
    parameters = _parameters(function)
    if missing := _missing(function, args):
        example = ", ".join("PTR" if pointer else "4" for _, pointer in parameters)
        raise InputError(
            f"{function.name} takes more than pointers ({', '.join(missing)}); "
            f"give --call '{function.name}({example})' or --arg {missing[0]}=VALUE"
        )
    passed = (_fresh(name) if pointer else f"({args[name]})" for name, pointer in parameters)
    return Entry(function.name, f"{function.name}({', '.join(passed)})")
