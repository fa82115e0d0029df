"""JSON Schemas, made from the models that read the files."""

from typing import Any

from pydantic import BaseModel

from tracefleet_shared.evidence.record import RunRecord
from tracefleet_shared.evidence.verdict import Verdict
from tracefleet_shared.spec.batch import BatchSpec
from tracefleet_shared.spec.host import HostConfig
from tracefleet_shared.spec.plan import Experiment
from tracefleet_shared.spec.template_file import TemplateHead

Schema = dict[str, Any]

_MODELS: dict[str, type[BaseModel]] = {
    "batch": BatchSpec,
    "host": HostConfig,
    "verdict": Verdict,
    "run": RunRecord,
}
_PLACEHOLDER = {"type": "string", "pattern": r"\{\{.+\}\}"}


def json_schema(kind: str) -> Schema:
    schema = _template() if kind == "template" else _MODELS[kind].model_json_schema()
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return dialect | schema | {"title": f"tracefleet {kind}"}


def _template() -> Schema:
    head, body = TemplateHead.model_json_schema(), Experiment.model_json_schema()
    for table in body["$defs"].values():
        for key, field in table.get("properties", {}).items():
            if "items" in field:
                field["items"] = {"anyOf": [field["items"], _PLACEHOLDER]}
            table["properties"][key] = {"anyOf": [field, _PLACEHOLDER]}
    merged = {key: head[key] | body[key] for key in ("properties", "$defs")}
    return body | merged | {"description": "One experiment, with typed parameters."}
