"""The base of the tables that users write, and the kinds of value that several of them share."""

import re
import unicodedata
from typing import Annotated

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, WithJsonSchema

Scalar = bool | int | float | str
IDENTIFIER = r"[^\W\d]\w*"


class Spec(BaseModel):
    """A table that a user wrote: a misspelt key or a wrong type is an error, never a guess."""

    model_config = ConfigDict(
        extra="forbid", strict=True, frozen=True, defer_build=True, allow_inf_nan=False
    )


def as_text(value: object) -> object:
    """A TOML scalar as a command line spells it."""
    if isinstance(value, bool):
        return "true" if value else "false"
    return str(value) if isinstance(value, int | float) else value


def composed(text: str) -> str:
    """`text` in Unicode's NFC, since macOS may save an accent apart from its letter."""
    return unicodedata.normalize("NFC", text)


def _word(value: object) -> object:
    if not isinstance(value, str):
        return as_text(value)
    if "\0" in value:
        raise ValueError("a NUL character cannot be passed to a program")
    return value


def _argv(value: object) -> object:
    if isinstance(value, str):
        raise ValueError('must be a list of words, not one string; write ["program", "argument"]')
    return value


def _regex(pattern: str) -> str:
    try:
        re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(
            f"{pattern!r} is not a regular expression ({error}); "
            "put a backslash before a bracket that stands for itself"
        ) from error
    return pattern


def _inside(path: str) -> str:
    if "\0" in path or {"", ".", ".."} & set(path.split("/")):
        raise ValueError(f"{path!r} must be a relative path with no '..'")
    return path


def _shaped(pattern: str, rule: str) -> AfterValidator:
    shape = re.compile(pattern)

    def check(text: str) -> str:
        if not shape.fullmatch(text):
            raise ValueError(f"{text!r} must be {rule}")
        return text

    return AfterValidator(check)


def _number_list(value: object) -> object:
    """CPU or node numbers from 3, [0, 1] or "0-3,8"; "" stands for none."""
    if isinstance(value, int) and not isinstance(value, bool):
        return [value]
    if not isinstance(value, str):
        return value
    numbers: set[int] = set()
    for part in filter(None, value.replace(" ", "").split(",")):
        match = re.fullmatch(r"(\d{1,4})(?:-(\d{1,4}))?", part)
        if not match or int(match[1]) > int(match[2] or match[1]):
            raise ValueError(f'{value!r} is not a list of numbers; write it like "0-3,8"')
        numbers.update(range(int(match[1]), int(match[2] or match[1]) + 1))
    return sorted(numbers)


Word = Annotated[
    str,
    BeforeValidator(_word),
    WithJsonSchema({"type": ["string", "number", "boolean"]}),
]
Argv = Annotated[list[Word], Field(min_length=1), BeforeValidator(_argv)]
Regex = Annotated[str, Field(min_length=1, max_length=2000), AfterValidator(_regex)]
Identifier = Annotated[
    str, _shaped(IDENTIFIER, "letters, digits and underscores, with no digit first")
]
Env = dict[Annotated[str, _shaped(r"[^=\0]+", "a variable's name, with no '='")], Word]
# Safe as a file name, in a Redis key and in a queue's name.
Name = Annotated[
    str, _shaped(r"\w[\w.-]{0,62}", "1 to 63 letters, digits, dots, dashes and underscores")
]
Title = Annotated[
    str,
    _shaped(r"[^\x00-\x1f\x7f\ud800-\udfff]{1,200}", "one line of 1 to 200 characters"),
    AfterValidator(composed),
]
# A path that stays inside the folder that it is relative to.
InnerPath = Annotated[str, AfterValidator(_inside)]
NumberList = Annotated[
    list[Annotated[int, Field(ge=0, lt=8192)]],
    BeforeValidator(_number_list),
    WithJsonSchema({"type": ["array", "string", "integer"]}),
]
