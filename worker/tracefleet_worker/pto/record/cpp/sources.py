"""Copies a kernel and its own headers into a scratch tree, in a form that g++ accepts."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from tracefleet_shared.errors import InputError
from tracefleet_worker.pto.record.source import read_source
from tracefleet_worker.pto.request import Request
from tracefleet_worker.pto.trace import Line

HEADERS = Path(__file__).parent / "include"

_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*([<"])([^">\n]+)[">]', re.MULTILINE)
# The vendor's headers, which the record-only header stands in for.
_VENDOR = re.compile(
    r"(pto|acl|runtime|ascendc|ccelib)(/[\w-][\w.-]*)+|kernel_operator\.h|lib/matmul_intf\.h|acl\.h|pto-inst\.hpp"
)
_COMMENT = r"//[^\n]*|/\*.*?\*/"
_LITERAL = r""""(?:[^"\\\n]|\\.)*"|(?<!\w)'(?:[^'\\\n]|\\.)+'"""
_NOT_CODE = re.compile(f"{_COMMENT}|{_LITERAL}", re.DOTALL)
_LAUNCH = re.compile(r"<<<([^;]{1,1000}?)>>>")
_ASM = r"\b(?:__asm__|asm)[ \t]*(?:volatile|__volatile__)?[ \t]*"


def _named(assign: re.Match[str]) -> str:
    return f'{assign[1]}"{assign[2].replace(" ", "")}", {assign[2]}'


_DIALECT: tuple[tuple[str, str | Callable[[re.Match[str]], str]], ...] = (
    (r"\[ ?aicore ?\]", " AICORE "),
    (
        r"\b(TASSIGN *(?:<[^;()\n]*>)? *\() *"
        r"((?:[\w.\[\]]|->| ?[-+%&^] ?(?=[^,)\n]*\]))+)(?= *[,)])",
        _named,
    ),
    (_ASM + r'(?=\(\s*"(?:nop)?")', "PTOREC_EMPTY_ASM"),
    (_ASM + r"(?=\()", "PTOREC_ASM"),
    (r"\breinterpret_cast(?=<[\w ]*__ubuf__[^<>]*\*[ ]*>)", "::ptorec::local_cast"),
    (r"(?<![\w>])\([\w ]*__ubuf__[\w :]*\* *\)(?= *[\w(])", r"\g<0>(::ptorec::Local)"),
)
_MAX_FILES = 2_000


def code_of(text: str) -> str:
    """`text` with its comments and literals blanked, every offset and line unchanged."""
    return _NOT_CODE.sub(lambda match: re.sub(r"[^\n]", " ", match[0]), text)


class Sources:
    def __init__(self, request: Request, scratch: Path) -> None:
        self.stubs = scratch / "stubs"
        self._tree = scratch / "tree"
        kernel = Path(os.path.normpath(request.kernel.absolute()))
        for folder in request.includes:
            if not folder.is_dir():
                raise InputError(f"--include {folder}: not a folder")
        self._roots = [kernel.parent, *(folder.resolve() for folder in request.includes)]
        self.kernel = self._copy_of(kernel)
        # The originals come last, for an #include whose name a macro gives.
        self.folders = [*map(self._copy_of, self._roots), *self._roots]
        # By the path of the copy: the name to show, and the lines as they were written.
        self.files: dict[str, tuple[str, list[str]]] = {}
        self.words: set[str] = set()
        # All of the files, without comments and literals.
        self.code = ""
        self.stubs.mkdir()
        pending = [(kernel, read_source(request.kernel))]
        seen = {kernel}
        for path, text in pending:
            for header in self._copy(path, text) - seen:
                seen.add(header)
                pending.append((header, read_source(header)))
            if len(seen) > _MAX_FILES:
                raise InputError(f"{kernel.name} includes more than {_MAX_FILES:,} files")

    def _copy_of(self, path: Path) -> Path:
        return self._tree / path.relative_to(path.anchor)

    def _copy(self, path: Path, text: str) -> set[Path]:
        """Copy one file; give the headers of the kernel's own that it includes."""
        copy, code = self._copy_of(path), code_of(text)
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_text(portable(text, code) + "\n", encoding="utf-8")
        root = next((root for root in self._roots if path.is_relative_to(root)), path.parent)
        self.files[str(copy)] = path.relative_to(root).as_posix(), text.split("\n")
        self.words.update(re.findall(r"[A-Za-z_]\w*", code))
        self.code += code + "\n"
        headers = set()
        for quote, name in _INCLUDE.findall(text):
            if _VENDOR.fullmatch(name):
                (self.stubs / name).parent.mkdir(parents=True, exist_ok=True)
                (self.stubs / name).write_text(_stand_in(name), encoding="utf-8")
                if name.startswith("pto/"):
                    continue
            folders = [path.parent, *self._roots] if quote == '"' else self._roots
            if folder := next((each for each in folders if (each / name).is_file()), None):
                self._copy_of(folder).mkdir(parents=True, exist_ok=True)
                headers.add(Path(os.path.normpath(folder / name)))
        return headers

    def first_use(self, words: set[str]) -> Line:
        """The first line of code that has one of the kernel's `words`."""
        return next(
            Line(name, number, 0, lines[number - 1])
            for name, lines in self.files.values()
            for number, code in enumerate(code_of("\n".join(lines)).split("\n"), 1)
            if words.intersection(re.findall(r"[A-Za-z_]\w*", code))
        )

    def line(self, path: str, number: int) -> tuple[str, str] | None:
        """The name and text to show for a line of a copy; None if it is not the kernel's."""
        name, lines = self.files.get(os.path.normpath(path), ("", []))
        return (name, lines[number - 1]) if 0 < number <= len(lines) else None


def _stand_in(header: str) -> str:
    """The text in place of a vendor's header. Most of what they declare is always there."""
    custom = re.search(r"custom/TSync(CVID|_Custom)\.hpp", header)
    return f"#include <{HEADERS / 'custom_sync.hpp'}>\n" if custom else ""


def portable(text: str, code: str) -> str:
    """Rewrite `kernel<<<blocks, ...>>>(...)` and other dialect, keeping every line where it is."""
    pieces: list[str] = []
    done = 0
    for launch in _LAUNCH.finditer(code):
        start = max(done, _callee_start(code, launch.start()))
        config = launch[1].replace("\\\n", " ").replace("\n", " ")
        breaks = "".join(re.findall(r"\\?\n", launch[1]))
        callee = text[start : launch.start()]
        pieces += text[done:start], f"::ptorec::Launch({config}), ", callee, breaks
        done = launch.end()
    text = "".join([*pieces, text[done:]])
    for pattern, replacement in _DIALECT:
        text = re.sub(pattern, replacement, text)
    return text


def _callee_start(code: str, at: int) -> int:
    """Where the name before `<<<` starts, its template arguments included."""
    depth = parentheses = 0
    named = False
    while at > 0:
        char = code[at - 1]
        if char.isalnum() or char in "_:#":
            named = named or not (depth or parentheses)
        elif named or char in ";{}":
            break
        parentheses += (char == ")") - (char == "(")
        if not parentheses:
            depth += (char == ">") - (char == "<")
        at -= 1
    return at
