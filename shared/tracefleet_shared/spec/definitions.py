"""Outputs, metrics and expectations that take the place of those that runs were planned with."""

import hashlib
from pathlib import Path
from typing import Any, Self

from tracefleet_shared.errors import InputError
from tracefleet_shared.spec.params import Param
from tracefleet_shared.spec.plan import Plan
from tracefleet_shared.spec.syntax.fields import Scalar
from tracefleet_shared.spec.syntax.reading import read_toml
from tracefleet_shared.spec.template import Planner, Template, checked_plan
from tracefleet_shared.spec.template_file import split_template
from tracefleet_shared.stored import Document
from tracefleet_shared.text import one_line

_TABLES = ("outputs", "metrics", "expect")


class Definitions(Document):
    """With no tables, it stands for each run's own definitions."""

    # The name of the template that they come from.
    file: str = ""
    # As written, with their placeholders.
    tables: dict[str, Any] = {}
    # For parameters that a run does not have.
    defaults: dict[str, Scalar] = {}

    @classmethod
    def load(cls, path: Path) -> Self:
        """Take them from a template, which needs no other table and none of its `files`."""
        head, body = split_template(read_toml(path), str(path))
        if not (tables := {key: body[key] for key in _TABLES if key in body}):
            raise InputError(f"{path}: it has no [[outputs]], [metrics] or [[expect]] to apply")
        defaults = {
            name: param.accept(param.default)
            for name, param in head.params.items()
            if param.default is not None
        }
        return cls(file=one_line(path.name), tables=tables, defaults=defaults)

    @property
    def digest(self) -> str:
        content = self.model_dump_json(include={"tables", "defaults"}).encode()
        return f"sha256:{hashlib.sha256(content).hexdigest()}"

    def applied_to(self, plan: Plan) -> Plan:
        """`plan` with these tables, filled in with its parameters, in place of its own."""
        if not self.tables:
            return plan
        values = self.defaults | plan.params
        # The values were accepted when the run was planned, so their types no longer matter.
        params = dict.fromkeys(values, Param(type="str"))
        template = Template.model_construct(
            name=plan.template, source=self.file, params=params, body=self.tables
        )
        kept = {key: value for key, value in plan if key not in _TABLES}
        filled = Planner(template).tables(values)
        return checked_plan(kept | filled | {"params": values}, self.file)
