"""Reads a user's TOML file, and words what is wrong with it: the file, the field, the fix."""

import re
import tomllib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from tracefleet_shared.errors import InputError, suggest
from tracefleet_shared.text import read_text

Model = TypeVar("Model", bound=BaseModel)
Location = Sequence[int | str]

FILE_LIMIT = 32 << 20
DEPTH_LIMIT = 32
_SHOWN = 10
_TOO_DEEP = f"nested deeper than the limit of {DEPTH_LIMIT} levels of keys, tables and lists"
# One that is never closed matches too, so no text is searched twice.
_STRING_OR_COMMENT = re.compile(
    r"""(?s)"{3}.*?(?:"{3,5}|\Z)|'{3}.*?(?:'{3,5}|\Z)|"[^"\n]*"?|'[^'\n]*'?|#[^\n]*"""
)
_LONG_KEY = re.compile(rf"\.(?:[\w \t-]*\.){{{DEPTH_LIMIT - 1}}}")
_EXPECTED = {
    "int_type": "a whole number",
    "float_type": "a number",
    "bool_type": "true or false",
    "string_type": "text in quotes",
    "list_type": "a list in [brackets]",
    "dict_type": "a table",
    "model_type": "a table",
    "model_attributes_type": "a table",
}
# The first that matches the line which TOML refused names the likely fix.
_SYNTAX_HINTS = (
    ("[\u201c\u201d\u2018\u2019]", "use straight quotes, not curly ones"),
    ("[\u3000\xa0\u200b]", "it holds a wide or invisible space; use a plain one"),
    ("[\uff01-\uff5e\u3010\u3011]", "it holds full-width punctuation; use the ASCII form"),
    (r'"[^"]*\\', "text with backslashes goes in 'single quotes'"),
    (r"=\s*(True|False)\b", "write true and false in lower case"),
    (r"=\s*[\d.]*\s*[^\W\d]|=\s*(\{\{|[./~])", 'text and durations go in "quotes"'),
)


def read_toml(path: Path) -> dict[str, Any]:
    text = read_text(path, FILE_LIMIT)
    if line := _line_of_long_key(text):
        raise InputError(f"{path}: line {line} is {_TOO_DEEP}")
    try:
        data = tomllib.loads(text)
    except ValueError as error:
        raise InputError(f"{path}: not valid TOML: {error}{_quote(text, error)}") from error
    except RecursionError:
        raise InputError(f"{path}: {_TOO_DEEP}") from None
    if _too_deep(data):
        raise InputError(f"{path}: {_TOO_DEEP}")
    return data


def _line_of_long_key(text: str) -> int | None:
    """Found before parsing, since tomllib's time and memory grow with the square of its parts."""
    unescaped = text.replace("\\\\", "__").replace('\\"', "__")
    bare = _STRING_OR_COMMENT.sub(lambda found: "\n" * found[0].count("\n"), unescaped)
    key = _LONG_KEY.search(bare)
    return bare.count("\n", 0, key.start()) + 1 if key else None


def _too_deep(data: dict[str, Any]) -> bool:
    level: list[Any] = [data]
    for _ in range(DEPTH_LIMIT):
        values = (v for outer in level for v in (outer.values() if type(outer) is dict else outer))
        level = [value for value in values if isinstance(value, dict | list)]
    return bool(level)


def _quote(text: str, error: Exception) -> str:
    if not (place := re.search(r"at line (\d+)", str(error))):
        return ""
    line = text.split("\n")[int(place[1]) - 1][:200]
    hints = (hint for pattern, hint in _SYNTAX_HINTS if re.search(pattern, line))
    return f"\n    {line}" + next((f"\n{hint}" for hint in hints), "")


def validated(model: type[Model], data: object, source: str) -> Model:
    """`data` as a `model`, or an InputError that lists its faults."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        # A misspelt key also makes the right one missing; the misspelling is the cause.
        faults = sorted(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
        lines = [fault_at(source, f["loc"], _explain(model, f)) for f in faults[:_SHOWN]]
        raise InputError("\n".join(dict.fromkeys(lines))) from error


def fault_at(source: str, location: Location, message: str) -> str:
    steps = (f"[{s}]" if isinstance(s, int) else f".{s}" for s in location if s != "[key]")
    field = "".join(steps).lstrip(".")
    return f"{source}: {field}: {message}" if field else f"{source}: {message}"


def _explain(model: type[BaseModel], fault: ErrorDetails) -> str:
    kind, given = fault["type"], repr(fault["input"])[:80]
    if kind == "extra_forbidden":
        *parents, key = fault["loc"]
        return f"unknown key; {suggest(str(key), _keys_at(model, parents))}"
    if kind == "missing":
        return "is required; add it"
    if kind in _EXPECTED:
        return f"must be {_EXPECTED[kind]}, not {given}"
    if kind == "value_error":
        return str(fault["ctx"]["error"])
    if kind == "too_short":
        return "must not be empty"
    if kind == "union_tag_not_found":
        return f"needs the key {fault['ctx']['discriminator']}"
    if kind == "union_tag_invalid":
        context = fault["ctx"]
        return f"{context['discriminator']} must be one of {context['expected_tags']}"
    wanted = fault["msg"].replace("Input should", "must").replace("String should", "must")
    return f"{wanted}, not {given}"


def _keys_at(model: type[BaseModel], location: Location) -> set[str]:
    models = [model]
    for step in location:
        fields = [m.model_fields[str(step)] for m in models if step in m.model_fields]
        if fields:
            models = [inner for field in fields for inner in _models_in(field.annotation)]
    return {field.alias or name for inner in models for name, field in inner.model_fields.items()}


def _models_in(annotation: object) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models_in(argument)
