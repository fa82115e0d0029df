"""The lines of a C++ kernel's loops and tile ops, read from its brackets alone."""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from tracefleet_worker.pto.record import ops
from tracefleet_worker.pto.record.cpp.sources import Sources, code_of
from tracefleet_worker.pto.record.short_loops import Loop
from tracefleet_worker.pto.trace import Line, Manifest

_DIRECTIVE = re.compile(r"^[ \t]*#(?:.*\\\n)*.*", re.MULTILINE)
_BODY = re.compile(r"\)\s*(?:(?:const|noexcept)\s*)*\{")
_LOOP = re.compile(r"\b(?:for|while)\s*\(|\bdo\s*\{")
_FIXED = re.compile(r"for\s*\([\w\s:]+=\s*\d+u?\s*;\s*\w+\s*(?:[<>]=?|!=)\s*\d+u?\s*;")
_CHOICE = re.compile(r"\b(?:if|ifn?def|switch|while|for)\b|\?|&&|\|\|")
_BLOCK = re.compile(r"\s*\{")
_CALL = re.compile(r"\b([A-Z][A-Z0-9_]+)\s*[(<]")


class _Op(NamedTuple):
    file: str
    # The lines of its statement, and of the function that holds it.
    lines: range
    function: range


class _File:
    def __init__(self, lines: list[str]) -> None:
        code = code_of("\n".join(lines))
        choices = (at for at in _CHOICE.finditer(code) if not _FIXED.match(code, at.start()))
        self.choices = [choice.start() for choice in choices]
        self.code = _DIRECTIVE.sub(lambda match: re.sub(r"[^\n]", " ", match[0]), code)
        self._breaks = [match.start() for match in re.finditer("\n", self.code)]
        self._semicolons = [match.start() for match in re.finditer(";", self.code)]
        self._closers: dict[int, int] = {}
        opened: dict[str, list[int]] = {"(": [], "{": []}
        for match in re.finditer(r"[(){}]", self.code):
            if match[0] in opened:
                opened[match[0]].append(match.start())
            elif stack := opened["(" if match[0] == ")" else "{"]:
                self._closers[stack.pop()] = match.start()

    def lines(self, start: int, end: int) -> range:
        return range(bisect_left(self._breaks, start) + 1, bisect_left(self._breaks, end) + 2)

    def closer(self, opener: int) -> int:
        return self._closers.get(opener, len(self.code))

    def statement_end(self, start: int) -> int:
        if block := _BLOCK.match(self.code, start):
            return self.closer(block.end() - 1)
        following = bisect_left(self._semicolons, start)
        return self._semicolons[following] if following < len(self._semicolons) else start


class Outline:
    def __init__(self, sources: Sources) -> None:
        self.loops: list[Loop] = []
        self._ops: list[_Op] = []
        # The file and the lines of each function that has more than one path.
        self._branching: list[tuple[str, range]] = []
        for name, lines in sources.files.values():
            file = _File(lines)
            self._add_loops(name, file)
            self._add_ops(name, file)

    def _add_loops(self, name: str, file: _File) -> None:
        following = len(file.code) + 1, 0
        # Backwards, so that a loop whose body is the next loop can end where that one does.
        for match in reversed(list(_LOOP.finditer(file.code))):
            end = file.closer(match.end() - 1)
            if match[0].endswith("("):
                nested = not file.code[end + 1 : following[0]].strip() and following[1]
                end = nested or file.statement_end(end + 1)
            fixed = bool(_FIXED.match(file.code, match.start()))
            self.loops.append(Loop(name, file.lines(match.start(), end), fixed))
            following = match.start(), end

    def _add_ops(self, name: str, file: _File) -> None:
        end = 0
        while body := _BODY.search(file.code, end):
            end = file.closer(body.end() - 1)
            function = file.lines(body.start(), end)
            if bisect_left(file.choices, body.end()) < bisect_left(file.choices, end):
                self._branching.append((name, function))
            self._ops += (
                _Op(name, file.lines(call.start(), file.statement_end(call.start())), function)
                for call in _CALL.finditer(file.code, body.end(), end)
                if ops.key_of(call[1]) in ops.OPS
            )

    def has_one_path(self, ran: Iterable[Line]) -> bool:
        """Whether no function with one of these lines has a branch, or a loop that is not fixed."""
        return not any(
            line.file == file and line.line in function
            for line in ran
            for file, function in self._branching
        )

    def has_unreached_op(self, manifest: Manifest) -> bool:
        """Whether a function that ran holds a tile op that did not."""
        ran: defaultdict[str, list[int]] = defaultdict(list)
        numbers = {n for site in manifest.sites for n in manifest.places[site.place]}
        for file, line in sorted(manifest.lines[number][:2] for number in numbers):
            ran[file].append(line)

        def any_ran(file: str, lines: range) -> bool:
            return bisect_left(ran[file], lines.start) < bisect_right(ran[file], lines[-1])

        return any(
            any_ran(op.file, op.function) and not any_ran(op.file, op.lines) for op in self._ops
        )
