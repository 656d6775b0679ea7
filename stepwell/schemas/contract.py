"""The wire contract as JSON Schema. `python -m stepwell.schemas.contract FOLDER` writes it out."""

import json
import sys
from pathlib import Path

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaMode
from pydantic_core import core_schema

from stepwell.schemas.base import Json, Wire
from stepwell.schemas.callbacks import Resolution
from stepwell.schemas.cases import Case
from stepwell.schemas.notices import Notice
from stepwell.schemas.request import Message, Request, ResumeRequest, UndoRequest
from stepwell.schemas.result import Result, Status
from stepwell.schemas.reviews import Decision, Receipt
from stepwell.schemas.trace import Step, Trace

READ: list[type[Wire]] = [Request, Message, Decision, Case]
OTHER_BODIES: dict[str, type[Wire]] = {
    "resolve": Resolution,
    "resume": ResumeRequest,
    "undo": UndoRequest,
}
WRITTEN: list[type[Wire]] = [Receipt, Status, Result, Notice, Trace, Step]


class _ForTypeGenerators(GenerateJsonSchema):
    """Leaves out what misleads the tools that make another language's types from a schema."""

    def field_title_should_be_set(self, schema: object) -> bool:
        """Each title would become a type, and a field's would take the name of a real one."""
        return False

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> Json:
        """Any value is `{}`. With a default beside it, it is taken for an object."""
        found = super().default_schema(schema)
        return {} if found == {"default": None} else found


def _schema(kind: type[Wire], mode: JsonSchemaMode) -> Json:
    return kind.model_json_schema(mode=mode, schema_generator=_ForTypeGenerators)


def schemas() -> dict[str, Json]:
    found = {kind.__name__.lower(): _schema(kind, "validation") for kind in READ}
    found |= {kind.__name__.lower(): _schema(kind, "serialization") for kind in WRITTEN}
    for name, kind in OTHER_BODIES.items():
        found[name] = _schema(kind, "validation")
    required = [name for name in found["decision"]["required"] if name != "decision"]
    found["decision-signal"] = found["decision"] | {"title": "DecisionSignal", "required": required}
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return {name: dialect | schema for name, schema in found.items()}


def write(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, schema in schemas().items():
        (folder / f"{name}.json").write_text(json.dumps(schema, indent=1) + "\n")


if __name__ == "__main__":
    write(Path(sys.argv[1]))
