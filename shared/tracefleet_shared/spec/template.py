"""The template: an experiment with typed parameters, from which plans are made."""

import re
import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import PurePath
from typing import Any

from tracefleet_shared.errors import InputError, suggest
from tracefleet_shared.spec.params import Param
from tracefleet_shared.spec.plan import Experiment, Input, Plan
from tracefleet_shared.spec.syntax import placeholders
from tracefleet_shared.spec.syntax.fields import Identifier, Scalar, Spec, Title, as_text
from tracefleet_shared.spec.syntax.placeholders import RUN_NAMES, Slot
from tracefleet_shared.spec.syntax.reading import Location, fault_at, validated

Values = Mapping[str, Scalar]
Render = Callable[[Values], Any]

_REMEMBERED = 2000
_REGEX_KEYS = ("marker", "pattern", "validation")
_COMMAND_TABLES = ("prepare", "workload", "load")


class Template(Spec):
    """A template as it travels: `body` holds its tables with their placeholders."""

    name: Title
    # The file's name, for messages.
    source: str
    description: str = ""
    params: dict[Identifier, Param] = {}
    body: dict[str, Any]
    # What every plan takes along, and what each value of each `file` parameter stands for.
    files: list[Input] = []
    file_values: dict[str, dict[str, Input]] = {}


def param_path(name: str, value: str) -> str:
    """Where a `file` parameter lands in the work folder."""
    return f"params/{name}/{PurePath(value).name}"


@dataclass
class _Table:
    """One of a template's tables, and what it came to for each setting of the names it uses."""

    render: Render
    names: list[str]
    checked: dict[tuple[Scalar, ...], Any] = field(default_factory=dict)

    def setting(self, values: Values) -> tuple[Scalar, ...]:
        return tuple([values[name] for name in self.names])


class Planner:
    """Makes a template's plans. A table is checked once for each setting, for large batches."""

    def __init__(self, template: Template) -> None:
        self._template = template
        self._used: set[str] = set()
        self._tables: dict[str, _Table] = {}
        for key, table in template.body.items():
            self._used.clear()
            self._tables[key] = _Table(self._compile(table, [key]), sorted(self._used))
        self._any_made = False

    @cached_property
    def _defaults(self) -> dict[str, Scalar | None]:
        params = sorted(self._template.params.items())
        return {name: None if p.default is None else p.accept(p.default) for name, p in params}

    def plan(self, accepted: Values) -> Plan:
        """The plan for values that `params.accept` has passed; defaults supply the rest."""
        template = self._template
        values = self.complete(accepted)
        files = [
            known[str(values[name])] for name, known in template.file_values.items() if values[name]
        ]
        tables = {
            key: table.checked.get(table.setting(values)) or table.render(values)
            for key, table in self._tables.items()
        }
        tables |= {"template": template.name, "params": values, "inputs": template.files + files}
        try:
            plan = validated(Plan, tables, template.source)
        except InputError as error:
            if not self._any_made:
                raise
            shown = ", ".join(f"{name}={as_text(value)}" for name, value in accepted.items())
            raise InputError(f"{error}\n(with {shown})") from error
        self._any_made = True
        for key, table in self._tables.items():
            if len(table.checked) < _REMEMBERED:
                table.checked[table.setting(values)] = getattr(plan, key)
        return plan

    def complete(self, accepted: Values) -> dict[str, Scalar]:
        values = {}
        for name, default in self._defaults.items():
            if (value := accepted.get(name, default)) is None:
                fix = f"has no default; give it a value, as with --set {name}=VALUE"
                raise self._fault(["params", name], fix)
            values[name] = value
        return values

    def _fault(self, location: Location, message: str) -> InputError:
        return InputError(fault_at(self._template.source, location, message))

    def _compile(self, node: object, at: list[int | str]) -> Render:
        if len(at) > 8:
            raise self._fault(at, "is nested too deeply")
        outer, self._used = self._used, set()
        render = self._compile_node(node, at)
        constant, self._used = not self._used, outer | self._used
        if constant:
            value = render({})
            return lambda _: value
        return render

    def _compile_node(self, node: object, at: list[int | str]) -> Render:
        if isinstance(node, dict):
            table = {key: self._compile(value, [*at, key]) for key, value in node.items()}
            return lambda values: {key: render(values) for key, render in table.items()}
        if isinstance(node, list):
            items = [self._compile_item(item, [*at, index]) for index, item in enumerate(node)]
            return lambda values: [word for render in items for word in render(values)]
        if isinstance(node, str):
            return self._compile_text(node, at)
        return lambda _: node

    def _compile_item(self, item: object, at: list[int | str]) -> Render:
        """A list's item as a list, since an `argv` parameter stands for any number of words."""
        match placeholders.split(item) if isinstance(item, str) else None:
            case [Slot(name)] if self._type_of(name) == "argv":
                self._used.add(name)
                spell = placeholders.join if _is_command_text(at) else "".join
                return lambda values: [spell([word]) for word in shlex.split(str(values[name]))]
        render = self._compile(item, at)
        return lambda values: [render(values)]

    def _type_of(self, name: str) -> str | None:
        return param.type if (param := self._template.params.get(name)) else None

    def _compile_text(self, text: str, at: list[int | str]) -> Render:
        parts = placeholders.split(text)
        used = {part.name for part in parts if isinstance(part, Slot)}
        for name in sorted(used):
            self._check_name(name, at)
        self._used |= used - RUN_NAMES
        if _is_command_text(at):
            return lambda values: placeholders.join(
                piece for part in parts for piece in self._pieces(part, values)
            )
        is_regex = at[-1] in _REGEX_KEYS and at[0] not in ("controls", "stages")
        if len(parts) == 1 and isinstance(alone := parts[0], Slot) and not is_regex:
            return lambda values: values[alone.name]
        quote: Callable[[str], str] = re.escape if is_regex else str
        return lambda values: "".join(
            quote(str(as_text(values[part.name]))) if isinstance(part, Slot) else part
            for part in parts
        )

    def _pieces(self, part: str | Slot, values: Values) -> list[str | Slot]:
        if isinstance(part, str) or part.name in RUN_NAMES:
            return [part]
        value = str(as_text(values[part.name]))
        if value and part.name in self._template.file_values:
            return [Slot("run.workdir"), "/" + self._template.file_values[part.name][value].path]
        return [value]

    def _check_name(self, name: str, at: list[int | str]) -> None:
        shown = f"{{{{ {name} }}}}"
        if name in RUN_NAMES or self._type_of(name) == "file":
            if not _is_command_text(at):
                raise self._fault(at, f"{shown} is known on the host only; use it in argv or env")
        elif name.startswith("stage."):
            raise self._fault(at, f"{shown} belongs in a tool's argv, in the host's file")
        elif name not in self._template.params:
            hint = suggest(name, RUN_NAMES if "." in name else self._template.params)
            raise self._fault(at, f"{shown} is not declared in [params]; {hint}")


def _is_command_text(at: Location) -> bool:
    """Whether the host fills this text in."""
    return len(at) > 2 and at[0] in _COMMAND_TABLES and at[-2] in ("argv", "env", "requires")


TABLES = tuple(Experiment.model_fields)
