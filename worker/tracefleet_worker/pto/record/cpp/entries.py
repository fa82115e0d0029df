"""Finds the calls that start a C++ kernel."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

from tracefleet_shared.errors import InputError, suggest
from tracefleet_worker.pto.record.cpp.sources import code_of, portable

# What the preprocessor is told to leave in place of the two keywords.
MARKS = ("-D__global__=ptorec_global", "-DAICORE=ptorec_device", "-D__aicore__=ptorec_device")

_PARAMETERS = r"\(((?:[^()]|\([^()]*\))*)\)"
_DEFINITION = re.compile(rf"\bvoid\s+(?:ptorec_\w+\s+)*(\w+)\s*{_PARAMETERS}\s*(?:noexcept\s*)?\Z")
_INSTANCE = re.compile(
    rf"\btemplate\s+(?:ptorec_\w+\s+)*void\s+([\w:]+\s*<.*>)\s*{_PARAMETERS}\s*\Z", re.S
)
_ATTRIBUTE = re.compile(r"__attribute__\s*\(\((?:[^()]|\([^()]*\))*\)\)")
_POINTER = re.compile(r"[*\[]|\b(GM_ADDR|aclrtStream)\b")
_POINTER_ALIAS = re.compile(r"\busing\s+(\w+)\s*=[^;]*\*\s*;|\btypedef\b[^;(]*\*\s*(\w+)\s*;")
_TEMPLATE = re.compile(r"\btemplate\b(?:\s*<([^<>]*)>)?")


class Entry(NamedTuple):
    name: str
    # An expression that may name the caller's arguments.
    call: str
    # It is a kernel or launches one, and so cannot be just one core's half.
    whole: bool = False


class _Function(NamedTuple):
    name: str
    parameters: str
    # The function's type, if another instantiation has the same name.
    overload: str = ""

    @property
    def word(self) -> str:
        return self.name.partition("<")[0].rpartition(":")[2].strip()


def _fresh(name: str) -> str:
    return f'::ptorec::Pointer("{name}")'


def from_call(call: str, preprocessed: str = "") -> Entry:
    call = " ".join(call.split()).rstrip("; ")
    numbers = count(1)
    # A fresh buffer converts to any pointer, but is not one to reinterpret.
    text = re.sub(r"\breinterpret_cast(?=\s*<[^()]*>\s*\(\s*PTR\s*\))", "static_cast", call)
    text = portable(text, code_of(text))
    text = re.sub(r"\bPTR\b", lambda _: _fresh(f"PTR{next(numbers)}"), text)
    callee = re.match(r"[\w:]*?(\w*)\s*[<(]|", call)
    return Entry(call, text, _is_whole(callee[1] if callee else "", preprocessed))


def _is_whole(word: str | None, code: str) -> bool:
    marked = word and re.search(rf"\bptorec_global\b[^;{{}}]*\b{word}\b", code)
    return bool(marked) or "ptorec::Launch" in code


def discover(preprocessed: str, args: dict[str, str], own: set[str], wanted: str) -> list[Entry]:
    """The function named `wanted`, or else all entries. `own` holds the words of the kernel."""
    code = _ATTRIBUTE.sub("", code_of(re.sub(r"^#.*", "", preprocessed, flags=re.MULTILINE)))
    aliases = own & {a or b for a, b in _POINTER_ALIAS.findall(code)}
    found: defaultdict[str, list[_Function]] = defaultdict(list)
    declared = list(_functions(code))
    instances = Counter(function.name for role, function in declared if role == "instance")
    for role, function in declared:
        overload = f"void (*)({function.parameters})" if instances[function.name] > 1 else ""
        if function.word in own or role != "plain":
            spelled = re.sub(r"\w+", lambda w: w[0] + "*" * (w[0] in aliases), function.parameters)
            found[role].append(function._replace(parameters=spelled, overload=overload))
    launchers = found["instance"] or found["launcher"]
    if wanted:
        every = dict.fromkeys(function for each in found.values() for function in each)
        functions = [f for f in every if wanted in (f.name, f.word)]
    else:
        functions = _entries(found, launchers, code, args)
    names = {name for function in (*functions, *launchers) for name, _ in _parameters(function)}
    for name in args.keys() - names if functions else ():
        raise InputError(f"--arg {name}: no entry has such a parameter; {suggest(name, names)}")
    return [_entry(f, args)._replace(whole=_is_whole(f.word, code)) for f in functions]


def _entries(
    found: dict[str, list[_Function]], launchers: list[_Function], code: str, args: dict[str, str]
) -> list[_Function]:
    """Explicit instantiations and plain __global__ functions; else launchers; else roots."""
    # A launcher may be what supplies a kernel's scalars.
    # Kernels come with an empty one that warms the device up.
    found["global"] = [f for f in found["global"] if not _is_empty(f, code)] or (
        [] if launchers else found["global"]
    )
    direct = [f for f in found["global"] if not _missing(f, args) or _is_root(f, code)]
    if found["instance"] or len(direct) < len(found["global"]) or not direct:
        direct = [*launchers, *direct] if launchers else found["global"]
    for role in ("device", "inline", "plain"):
        roots = (f for f in found[role] if _is_root(f, code))
        # A helper that nobody calls is no kernel, and most take tiles or nothing.
        direct = direct or [f for f in roots if role == "device" or "*" in f.parameters]
    return direct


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
            if _needs_arguments(head) or not (match := _DEFINITION.search(head)):
                continue
            function = _Function(prefix + match[1] + "<>" * bool(_TEMPLATE.search(head)), match[2])
            if "ptorec_global" in head:
                yield "global", function
            elif "ptorec_device" not in head:
                scopes[-1] = function
                yield "plain", function
            else:
                yield "inline" if "inline" in head else "device", function


def _needs_arguments(head: str) -> bool:
    """Whether it is a template, and has a parameter with no default."""
    template = _TEMPLATE.search(head)
    return template is not None and not all("=" in p for p in (template[1] or "").split(","))


def _is_empty(function: _Function, code: str) -> bool:
    return bool(re.search(rf"\b{function.word}\s*\(\s*\)\s*{{\s*}}", code))


def _is_root(function: _Function, code: str) -> bool:
    return len(re.findall(rf"\b{function.word}\b", code)) == 1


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
    passed = (f"({args[name]})" if name in args else _fresh(name) for name, _ in parameters)
    # Called through its address, a template takes its defaults and deduces nothing.
    callee = f"(+{function.name})" if function.name.endswith("<>") else function.name
    if function.overload:
        callee = f"static_cast<{' '.join(function.overload.split())}>({function.name})"
    return Entry(function.name, f"{callee}({', '.join(passed)})")
