"""The template: an experiment with typed parameters, from which plans are made."""

import re
import shlex
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

from tracefleet_shared import features
from tracefleet_shared.errors import InputError, suggest
from tracefleet_shared.spec.analysis import formulas_of
from tracefleet_shared.spec.params import Param
from tracefleet_shared.spec.plan import Experiment, Input, Plan
from tracefleet_shared.spec.syntax import formulas, placeholders
from tracefleet_shared.spec.syntax.fields import Identifier, Scalar, Spec, Title, as_text
from tracefleet_shared.spec.syntax.placeholders import MATCH_NUMBER, NUMBER, RUN_NAMES, SECRET, Slot
from tracefleet_shared.spec.syntax.reading import Location, fault_at, validated

Values = Mapping[str, Scalar]

_REGEX_KEYS = ("marker", "pattern", "validation", "absent")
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


def checked_plan(tables: Mapping[str, Any], source: str) -> Plan:
    """Filled-in tables as a plan, or an InputError that lists their faults."""
    plan = validated(Plan, tables, source)
    try:
        if texts := formulas_of(plan.metrics):
            formulas.in_order(texts)
    except ValueError as error:
        raise InputError(fault_at(source, ["metrics"], str(error))) from error
    return plan


class Planner:
    """Makes a template's plans."""

    def __init__(self, template: Template) -> None:
        self._template = template
        params = sorted(template.params.items())
        self._defaults = {n: None if p.default is None else p.accept(p.default) for n, p in params}
        self._any_made = False
        # What a host needs to make these plans, beyond what the plans themselves show.
        self.needs: frozenset[str] = frozenset()
        self._check(template.body, ())

    def plan(self, accepted: Values) -> Plan:
        """The plan for values that `params.accept` has passed; defaults supply the rest."""
        template, values = self._template, self.complete(accepted)
        files = [
            known[str(values[name])] for name, known in template.file_values.items() if values[name]
        ]
        tables = self.tables(values)
        tables |= {"template": template.name, "params": values, "inputs": template.files + files}
        try:
            plan = checked_plan(tables, template.source)
        except InputError as error:
            if not self._any_made:
                raise
            shown = ", ".join(f"{name}={as_text(value)}" for name, value in accepted.items())
            raise InputError(f"{error}\n(with {shown})") from error
        self._any_made = True
        return plan

    def tables(self, values: Values) -> dict[str, Any]:
        """The template's tables, filled in and not yet checked."""
        return {
            key: self._filled(node, (key,), values) for key, node in self._template.body.items()
        }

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

    def _check(self, node: object, at: Location) -> None:
        if len(at) > 8:
            raise self._fault(at, "is nested too deeply")
        if isinstance(node, dict | list):
            for key, child in node.items() if isinstance(node, dict) else enumerate(node):
                self._check(child, (*at, key))
        elif isinstance(node, str):
            for name in sorted(placeholders.names(node)):
                self._check_name(name, at)

    def _filled(self, node: Any, at: Location, values: Values) -> Any:
        if isinstance(node, str):
            return self._text(node, at, values) if "{{" in node else node
        if isinstance(node, dict):
            return {key: self._filled(child, (*at, key), values) for key, child in node.items()}
        if isinstance(node, list):
            items = (self._items(item, (*at, index), values) for index, item in enumerate(node))
            return [word for words in items for word in words]
        return node

    def _items(self, item: object, at: Location, values: Values) -> list[Any]:
        """What a list's item becomes: an `argv` parameter stands for any number of words."""
        match placeholders.split(item) if isinstance(item, str) else None:
            case [Slot(name)] if self._type_of(name) == "argv":
                spell = placeholders.join if _is_command_text(at) else "".join
                return [spell([word]) for word in shlex.split(str(values[name]))]
        return [self._filled(item, at, values)]

    def _type_of(self, name: str) -> str | None:
        return param.type if (param := self._template.params.get(name)) else None

    def _text(self, text: str, at: Location, values: Values) -> Scalar:
        parts = placeholders.split(text)
        if _is_command_text(at):
            return placeholders.join(p for part in parts for p in self._pieces(part, values))
        if _is_regex(at):
            return "".join(_as_regex(p.name, values) if isinstance(p, Slot) else p for p in parts)
        if len(parts) == 1 and isinstance(alone := parts[0], Slot):
            return values[alone.name]
        return "".join(str(as_text(values[p.name])) if isinstance(p, Slot) else p for p in parts)

    def _pieces(self, part: str | Slot, values: Values) -> list[str | Slot]:
        if isinstance(part, str) or part.name in RUN_NAMES or part.name.startswith(SECRET):
            return [part]
        value = str(as_text(values[part.name]))
        if value and part.name in self._template.file_values:
            return [Slot("run.workdir"), "/" + self._template.file_values[part.name][value].path]
        return [value]

    def _check_name(self, name: str, at: Location) -> None:
        shown = f"{{{{ {name} }}}}"
        if name == MATCH_NUMBER:
            if not _is_regex(at):
                raise self._fault(at, f"{shown} belongs in a regular expression, such as a pattern")
            self.needs |= features.as_needs([features.Feature.METRIC_SOURCES])
        elif name in RUN_NAMES or self._type_of(name) == "file":
            if not _is_command_text(at):
                raise self._fault(at, f"{shown} is known on the host only; use it in argv or env")
        elif name.startswith(SECRET):
            if not (_is_command_text(at) and at[-2] == "env"):
                raise self._fault(at, f"{shown} belongs in a program's env, which is not recorded")
        elif name.startswith("stage."):
            raise self._fault(at, f"{shown} belongs in a tool's argv, in the host's file")
        elif name not in self._template.params:
            if name.startswith("secrets."):
                raise self._fault(at, f"write {shown.replace('secrets.', SECRET, 1)}")
            hint = suggest(
                name, [*RUN_NAMES, MATCH_NUMBER] if "." in name else self._template.params
            )
            raise self._fault(at, f"{shown} is not declared in [params]; {hint}")


def _is_command_text(at: Location) -> bool:
    """Whether the host fills this text in."""
    return len(at) > 2 and at[0] in _COMMAND_TABLES and at[-2] in ("argv", "env", "requires")


def _is_regex(at: Location) -> bool:
    is_free_name = at[0] in ("controls", "stages") or _is_command_text(at)
    return at[-1] in _REGEX_KEYS and not is_free_name


def _as_regex(name: str, values: Values) -> str:
    return NUMBER if name == MATCH_NUMBER else re.escape(str(as_text(values[name])))


TABLES = tuple(Experiment.model_fields)
