"""Loads a template from a user's file or from the built-in ones, with the files that it names."""

import os
from collections.abc import Mapping
from pathlib import Path, PurePath
from typing import Any

from tracefleet_shared.errors import InputError, suggest
from tracefleet_shared.spec import inputs, params
from tracefleet_shared.spec.params import Param
from tracefleet_shared.spec.plan import Input, Plan
from tracefleet_shared.spec.syntax.fields import Identifier, Scalar, Spec, Title
from tracefleet_shared.spec.syntax.reading import Location, fault_at, read_toml, validated
from tracefleet_shared.spec.template import TABLES, Planner, Template, param_path

BUILTIN = Path(__file__).with_name("builtin")


class TemplateHead(Spec):
    """The keys of a template file that hold no placeholder."""

    name: Title | None = None
    description: str = ""
    params: dict[Identifier, Param] = {}
    files: list[str] = []


def builtin_names() -> list[str]:
    return sorted(path.stem for path in BUILTIN.glob("*.toml"))


def find_template(reference: str, base: Path) -> Path:
    """A reference that ends in .toml is a path relative to `base`; any other is a built-in."""
    if reference.lower().endswith(".toml"):
        return locate(reference, base)
    if reference not in builtin_names():
        raise InputError(
            f"{reference!r} is not a built-in template (a file's name ends in .toml); "
            f"{suggest(reference, builtin_names())}"
        )
    return BUILTIN / f"{reference}.toml"


def locate(written: str, base: Path) -> Path:
    """A path from a user's file, which may have been written on Windows."""
    if "\0" in written:
        raise InputError(f"{written!r} is not a path")
    path = base / os.path.expanduser(written)  # noqa: PTH111 (Path's raises for an unknown user)
    return path if path.exists() or "\\" not in written else base / written.replace("\\", "/")


def split_template(data: dict[str, Any], source: str) -> tuple[TemplateHead, dict[str, Any]]:
    """A template's head, and its tables as they were written. `source` names it in errors."""
    body = {key: data[key] for key in TABLES if key in data}
    data = {key: value for key, value in data.items() if key not in body}
    if "template" in data:
        raise InputError(f"{source}: this is a batch file, and a template is wanted")
    for key in data.keys() - TemplateHead.model_fields.keys():
        hint = suggest(key, [*TemplateHead.model_fields, *TABLES])
        raise InputError(fault_at(source, [key], f"unknown key; {hint}"))
    return validated(TemplateHead, data, source), body


class TemplateFile:
    """A template on the operator's disk. It digests the files that accepted values name."""

    def __init__(self, path: Path, tables: Mapping[str, Any] | None = None) -> None:
        """With `tables`, no file is read, and `path` only names them and places their files."""
        self.path = path
        self._source = path.stem if path.parent == BUILTIN else str(path)
        data = read_toml(path) if tables is None else dict(tables)
        self.head, self._body = split_template(data, self._source)
        # Where each input is on this machine, by digest.
        self.paths: dict[str, Path] = {}
        self._file_values: dict[str, dict[str, Input]] = {
            name: {} for name, param in sorted(self.head.params.items()) if param.type == "file"
        }
        self._origins: dict[tuple[str, str], Path] = {}
        self._files = [self._listed(index, name) for index, name in enumerate(self.head.files)]

    def _listed(self, index: int, written: str) -> Input:
        path = locate(written, self.path.parent)
        parts = PurePath(os.path.relpath(path, self.path.parent)).parts
        inside = parts and ".." not in parts
        try:
            return self._input(path, "/".join(parts) if inside else path.resolve().name)
        except ValueError as error:
            raise InputError(fault_at(self._source, ["files", index], str(error))) from error

    def _input(self, path: Path, destination: str) -> Input:
        digest, size = inputs.measure(path)
        self.paths[digest] = path
        return Input(path=destination, digest=digest, size=size)

    def accept(self, name: str, given: object, base: Path, source: str, at: Location) -> Scalar:
        """A parameter's value as `source` gave it; a path in it is relative to `base`."""
        try:
            value = params.accept(self.head.params, name, given)
            if value and name in self._file_values:
                return self._bind(name, str(value), base)
        except ValueError as error:
            raise InputError(fault_at(source, at, str(error))) from error
        return value

    def _bind(self, name: str, value: str, base: Path) -> str:
        path = Path(os.path.normpath(locate(value, base).absolute()))
        # The same words can name two files when they come from two folders.
        if self._origins.setdefault((name, value), path) != path:
            value = str(path)
        if value not in self._file_values[name]:
            self._file_values[name][value] = self._input(path, param_path(name, path.name))
        return value

    def accept_set(self, values: Mapping[str, object]) -> dict[str, Scalar]:
        """Values from the command line or a program."""
        return {
            name: self.accept(name, given, Path(), "--set", [name])
            for name, given in values.items()
        }

    def complete(self, accepted: dict[str, Scalar]) -> dict[str, Scalar]:
        """`accepted` with the defaults of `file` parameters, which are read only when used."""
        for name in self._file_values.keys() - accepted.keys():
            if default := self.head.params[name].default:
                at = ["params", name, "default"]
                value = self.accept(name, default, self.path.parent, self._source, at)
                accepted = accepted | {name: value}
        return accepted

    def template(self) -> Template:
        """The template, knowing the files of every value accepted so far."""
        data = {
            "name": self.head.name or self.path.stem,
            "source": self._source,
            "description": self.head.description,
            "params": self.head.params,
            "body": self._body,
            "files": self._files,
            "file_values": self._file_values,
        }
        return validated(Template, data, self._source)

    def plan(self, values: Mapping[str, object]) -> Plan:
        accepted = self.complete(self.accept_set(values))
        return Planner(self.template()).plan(accepted)
