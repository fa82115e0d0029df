"""Typed parameters."""

import math
import shlex
from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import model_validator

from tracefleet_shared.errors import suggest
from tracefleet_shared.spec.syntax.fields import Scalar, Spec, as_text

_BOOLEANS = {"true": True, "yes": True, "on": True, "1": True}
_BOOLEANS |= {"false": False, "no": False, "off": False, "0": False}
_WANTED = {
    "int": "a whole number",
    "float": "a finite number",
    "bool": "true or false",
    "str": "text in quotes",
    "file": "a path in quotes",
    "argv": "a list of words",
}
# Linux passes no single argument longer than 128 KiB.
_LONGEST_TEXT = 100_000


class Typed(str):
    """A value typed on a command line, where the parameter's type decides what it means."""


class Param(Spec):
    type: Literal["int", "float", "bool", "str", "file", "argv"]
    default: Any = None
    choices: list[Any] | None = None
    min: float | None = None
    max: float | None = None
    help: str = ""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.type not in ("int", "float") and (self.min, self.max) != (None, None):
            raise ValueError("min and max need the type int or float")
        for choice in self.choices or ():
            self._converted(choice)
        if self.default is not None:
            try:
                self.accept(self.default)
            except ValueError as error:
                raise ValueError(f"the default {error}") from None
        return self

    def accept(self, given: object) -> Scalar:
        """`given` in this parameter's one spelling, or a ValueError."""
        value = self._converted(given)
        if self.choices is not None and value not in map(self._converted, self.choices):
            known = [str(as_text(choice)) for choice in self.choices]
            raise ValueError(f"{value!r} is not a choice; {suggest(str(value), known)}")
        if not isinstance(value, str):
            if self.min is not None and value < self.min:
                raise ValueError(f"must be at least {self.min:.15g}, not {value}")
            if self.max is not None and value > self.max:
                raise ValueError(f"must be at most {self.max:.15g}, not {value}")
        return value

    def _converted(self, given: object) -> Scalar:
        value = self._parsed(given) if isinstance(given, Typed) else given
        match self.type, value:
            case "bool", bool():
                return value
            case _, bool():
                pass
            case "int", int():
                return value
            case "int", float() if value.is_integer():
                return int(value)
            case "float", int() | float() if abs(value) < 1e308:
                return value + 0.0  # Also makes -0.0 plain.
            case "str" | "file", str():
                return _passable(value)
            case "argv", str():
                return shlex.join(_words(_passable(value)))
            case "argv", list() if all(isinstance(word, Scalar) for word in value):
                return _passable(shlex.join(str(as_text(word)) for word in value))
        raise ValueError(f"must be {_WANTED[self.type]}, not {repr(given)[:80]}")

    def _parsed(self, text: str) -> object:
        if self.type == "bool":
            return _BOOLEANS.get(text.strip().lower())
        if self.type not in ("int", "float"):
            return str(text)
        for parse in (int, lambda digits: int(digits, 0), float):
            try:
                return parse(text)
            except ValueError:
                continue
        return math.nan


def _passable(text: str) -> str:
    if "\0" in text or len(text) > _LONGEST_TEXT:
        raise ValueError(f"must have no NUL and at most {_LONGEST_TEXT:,} characters")
    try:
        text.encode()
    except UnicodeEncodeError:
        raise ValueError("must be valid UTF-8") from None
    return text


def _words(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise ValueError(f"cannot be split into words: {error}") from None


def typed(assignments: Mapping[str, str]) -> dict[str, object]:
    """The values of `--set`."""
    return {name: Typed(text) for name, text in assignments.items()}


def accept(params: Mapping[str, Param], name: str, given: object) -> Scalar:
    if name not in params:
        raise ValueError(f"is not a declared parameter; {suggest(name, params)}")
    return params[name].accept(given)
