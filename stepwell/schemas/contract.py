"""The wire contract as JSON Schema. `python -m stepwell.schemas.contract FOLDER` writes it out."""

import json
import sys
from pathlib import Path

from stepwell.schemas.base import Json, Wire
from stepwell.schemas.cases import Case
from stepwell.schemas.notices import Notice
from stepwell.schemas.request import Message, Request
from stepwell.schemas.result import Result, Status
from stepwell.schemas.reviews import Decision, Receipt
from stepwell.schemas.trace import Step, Trace

READ: list[type[Wire]] = [Request, Message, Decision, Case]
WRITTEN: list[type[Wire]] = [Receipt, Status, Result, Notice, Trace, Step]


def schemas() -> dict[str, Json]:
    found = {kind.__name__.lower(): kind.model_json_schema() for kind in READ}
    for kind in WRITTEN:
        found[kind.__name__.lower()] = kind.model_json_schema(mode="serialization")
    required = [name for name in found["decision"]["required"] if name != "decision"]
    found["decision-signal"] = found["decision"] | {"required": required}
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return {name: dialect | schema for name, schema in found.items()}


def write(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, schema in schemas().items():
        (folder / f"{name}.json").write_text(json.dumps(schema, indent=1) + "\n")


if __name__ == "__main__":
    write(Path(sys.argv[1]))
