"""Splits MLIR text into statements. What the words of a statement mean is decided elsewhere."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from tracefleet_shared.errors import InputError

_TOKEN = re.compile(
    r"""(?:\s|//[^\n]*)*+
    ( "(?:[^"\\\n]|\\.)*" | -> | [%@^!\#][\w$.-]+(?:\#\d+)? | @"[^"\n]*"
    | -?\d[\w.]*(?:(?<=[eE])[-+]\d+)? | [A-Za-z_][\w$.]* | \S | \Z )""",
    re.VERBOSE,
)
_ANGLE = re.compile(r'//[^\n]*|"(?:[^"\\\n]|\\.)*"|->|>=|[<>%]')
_OP_NAME = re.compile(r'"?(?:[A-Za-z_]\w*(?:\.\w+)+|module|return|call)"?')
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_PUNCTUATION = frozenset(",:=?*+-|")
_WITH_REGIONS = ("module", "builtin.module", "func.func", "scf.", "pto.section.")
# The words that may start a line in the middle of a statement.
_CONTINUATIONS = re.compile(
    r"ins|outs|attributes|iter_args|else|do|case|default|to|step|loc|into|addr|offsets?|sizes"
    r"|shape|strides|valid_row|valid_col"
)
_MAX_DEPTH = 64


class Group(NamedTuple):
    """Whatever stands between a pair of brackets."""

    bracket: str
    items: list["Item"]


# A word is a string. Angle brackets stay inside their word: `!pto.ptr<f32>`, `<PIPE_V>`.
Item = str | Group


@dataclass(eq=False)
class Statement:
    op: str
    results: list[str]
    start: int
    end: int = 0
    items: list[Item] = field(default_factory=list)
    regions: list[list["Statement"]] = field(default_factory=list)

    def walk(self) -> Iterator["Statement"]:
        yield self
        for region in self.regions:
            for statement in region:
                yield from statement.walk()

    def attribute(self, name: str, default: str = "") -> str:
        """The value of `name = value`, however deep in brackets."""
        found = re.search(rf"(?<![\w%]){name} = (\S+)", " ".join(words(self.items)))
        return found[1] if found else default

    def number(self, name: str, default: int | None = None) -> int:
        text = self.attribute(name, "" if default is None else str(default))
        if not re.fullmatch(r"\d{1,12}", text):
            raise InputError(f"{self.op} needs a whole number as {name}")
        return int(text)

    def after(self, word: str) -> Item | None:
        """What follows `word` or `word =`."""
        if word not in self.items:
            return None
        rest = self.items[self.items.index(word) + 1 :]
        return next((item for item in rest if item not in ("=", ":")), None)

    def group(self, bracket: str) -> list[Item] | None:
        groups = (item for item in self.items if isinstance(item, Group))
        return next((group.items for group in groups if group.bracket == bracket), None)


def words(items: list[Item]) -> Iterator[str]:
    for item in items:
        if isinstance(item, Group):
            yield from words(item.items)
        else:
            yield item


def values(items: list[Item]) -> list[str]:
    return [word for word in words(items) if word[0] == "%"]


def split(items: list[Item]) -> list[list[Item]]:
    """The parts between commas."""
    parts: list[list[Item]] = [[]]
    for item in items:
        if item == ",":
            parts.append([])
        else:
            parts[-1].append(item)
    return [part for part in parts if part]


class Source:
    """A file's text, and errors that name a line of it."""

    def __init__(self, name: str, text: str) -> None:
        self.name = name
        self.text = text
        self._starts = [0, *(match.end() for match in re.finditer("\n", text)), len(text) + 1]

    def position(self, offset: int) -> tuple[int, int]:
        line = bisect_right(self._starts, offset)
        return line, offset - self._starts[line - 1] + 1

    def line(self, number: int) -> str:
        return self.text[self._starts[number - 1] : self._starts[number] - 1]

    def where(self, offset: int) -> str:
        return f"{self.name}:{self.position(offset)[0]}"

    def error(self, offset: int, problem: str) -> "SourceError":
        text = self.line(self.position(offset)[0]).strip()
        return SourceError(f"{self.where(offset)}: {problem}\n    {text[:160]}")


class SourceError(InputError):
    """An error that already names its line."""


class _Token(NamedTuple):
    text: str
    start: int
    end: int


def _tokens(source: Source) -> list[_Token]:
    tokens: list[_Token] = []
    at = 0
    while (match := _TOKEN.match(source.text, at)) and match[1]:
        start, at = match.span(1)
        if match[1] == "<":
            at = _angle_end(source, start)
            if tokens and tokens[-1].end == start and tokens[-1].text[-1].isalnum():
                start = tokens.pop().start
        tokens.append(_Token(source.text[start:at], start, at))
    last = tokens[-1].start if tokens else 0
    return [*tokens, *[_Token("", last, last)] * 4]


def _angle_end(source: Source, start: int) -> int:
    depth = 0
    for match in _ANGLE.finditer(source.text, start):
        if match[0] == "%":
            break
        depth += {"<": 1, ">": -1}.get(match[0], 0)
        if depth == 0:
            return match.end()
    raise source.error(start, "this '<' is never closed")


class _Parser:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.tokens = _tokens(source)
        self.at = 0
        self.aliases: dict[str, str] = {}

    def peek(self, ahead: int = 0) -> str:
        return self.tokens[self.at + ahead].text

    def take(self) -> _Token:
        self.at += 1
        return self.tokens[self.at - 1]

    def fail(self, problem: str) -> SourceError:
        return self.source.error(self.tokens[self.at].start, problem)

    def results_end(self) -> int | None:
        """If a statement starts here, the index of its op's name."""
        at = self.at
        while self.tokens[at].text[:1] == "%":
            at += 3 if self.tokens[at + 1].text == ":" else 1
            if self.tokens[at].text == "=":
                at += 1
                break
            if self.tokens[at].text != ",":
                return None
            at += 1
        if at > self.at and self.tokens[at - 1].text != "=":
            return None
        name = self.tokens[at].text
        generic = name[:1] != '"' or self.tokens[at + 1].text == "("
        return at if generic and _OP_NAME.fullmatch(name) else None

    def at_alias(self) -> bool:
        return self.peek()[:1] in ("!", "#") and self.peek(1) == "="

    def block(self, opener: _Token | None, depth: int) -> list[Statement]:
        statements = []
        while self.peek() != ("}" if opener else ""):
            if opener and not self.peek():
                raise self.source.error(opener.start, "this '{' is never closed")
            statements.append(self.statement(depth))
        self.take()
        return statements

    def statement(self, depth: int) -> Statement:
        start = self.tokens[self.at].start
        if self.at_alias():
            name, _ = self.take(), self.take()
            self.aliases[name.text] = self.aliases.get(self.peek(), self.peek())
            statement = Statement("alias", [], start)
        elif self.peek()[:1] == "^":
            statement = Statement("^", [], self.take().start)
        elif (name_at := self.results_end()) is not None:
            statement = Statement(self.tokens[name_at].text, self.results(name_at), start)
            self.at = name_at + 1
        else:
            raise self.fail(f"expected an operation such as pto.tload, found {self.peek()!r}")
        while self.continues(statement):
            if self.peek() == "{" and self.at_region(statement):
                statement.regions.append(self.block(self.nested(depth), depth + 1))
            elif self.peek() == "loc" and self.peek(1) == "(":
                self.take()
                self.item(depth)
            else:
                statement.items.append(self.item(depth))
        statement.end = self.tokens[self.at - 1].end
        dangles = statement.items[-1:] in ([","], [":"], ["="], ["->"])
        # A branch names a label next; that it is not supported is said later.
        if dangles and not statement.op.startswith(("^", "cf.")):
            raise self.source.error(statement.end - 1, f"{statement.op} ends too early")
        return statement

    def results(self, name_at: int) -> list[str]:
        names: list[str] = []
        for token in self.tokens[self.at : name_at]:
            if token.text[0] == "%":
                names.append(token.text)
            elif token.text.isdecimal() and len(token.text) < 4:
                base = names.pop()
                names += (f"{base}#{number}" for number in range(int(token.text)))
        return names

    def continues(self, statement: Statement) -> bool:
        text, before = self.peek(), self.tokens[self.at - 1]
        if text in ("", "}") or text[0] == "^" or self.at_alias():
            return False
        if self.results_end() is not None:
            return False
        if "\n" not in self.source.text[before.end : self.tokens[self.at].start]:
            return True
        if before.text in (",", ":", "->", "=", statement.op, "to", "step"):
            return True
        return not (text[0].isalnum() or text[0] in "%_") or bool(_CONTINUATIONS.fullmatch(text))

    def at_region(self, statement: Statement) -> bool:
        before = self.tokens[self.at - 1].text
        if before == "attributes":
            return False
        if statement.op.startswith(_WITH_REGIONS):
            return not statement.regions or before != "}"
        first = self.peek(1)
        is_op = bool(_OP_NAME.fullmatch(first)) and self.peek(2) not in ("=", ",", "}")
        return is_op or first[:1] in ("%", "^")

    def nested(self, depth: int) -> _Token:
        if depth >= _MAX_DEPTH:
            raise self.fail(f"brackets are nested more than {_MAX_DEPTH} deep")
        return self.take()

    def item(self, depth: int) -> Item:
        text = self.peek()
        if text not in _CLOSERS:
            if len(text) == 1 and not (text.isalnum() or text in _PUNCTUATION):
                raise self.fail(f"unexpected {text!r}")
            return self.aliases.get(self.take().text, text)
        opener = self.nested(depth)
        items: list[Item] = []
        while self.peek() != _CLOSERS[text]:
            if self.peek() in ("", ")", "]", "}") or (text != "{" and self.results_end()):
                raise self.source.error(opener.start, f"this {text!r} is never closed")
            if self.peek() == "{" and (self.peek(1)[:1] in ("%", "^")):
                # A region of an op in generic form, which is never executed.
                self.block(self.nested(depth + 1), depth + 2)
            else:
                items.append(self.item(depth + 1))
        self.take()
        return Group(text, items)


def parse(source: Source) -> list[Statement]:
    return _Parser(source).block(None, 0)
