"""The public surface, as one promise a line. `surface.txt` has those that were made.

The lines are worded so that an addition only adds some, while a break takes one away: what a
caller must supply is a single line, and so is a field with all its constraints.

`python -m tests.released.surface` accepts additions. It never removes a line.
"""

import dataclasses
import dis
import importlib
import inspect
import json
import re
from pathlib import Path

import typer
from pydantic import BaseModel

import stepwell
from stepwell import cli
from stepwell.agents.tools import Tool
from stepwell.analysis.difference import Difference
from stepwell.analysis.findings import Diagnosis
from stepwell.client import Client, Token
from stepwell.client.sync import SyncClient, SyncNotes, SyncRun
from stepwell.console import codec, settings, sign_in_routes
from stepwell.console.app import create_app, mount
from stepwell.schemas import contract
from stepwell.schemas.notes import Note
from stepwell.schemas.summaries import PurgeReport, SyncReport
from stepwell.store import tables
from stepwell.store.notes import Notes
from stepwell.testing import fixtures
from stepwell.worker.replay import Replayed

FILE = Path(__file__).with_name("surface.txt")
MODULES = [
    "stepwell",
    "stepwell.child",
    "stepwell.client",
    "stepwell.mcp",
    "stepwell.telemetry",
    "stepwell.testing",
    "stepwell.worker",
]
HANDED_OUT = {"Run": stepwell.client.Run, "Notes": Notes, "Tool": Tool}
HANDED_OUT |= {"SyncClient": SyncClient, "SyncRun": SyncRun, "SyncNotes": SyncNotes}
"""Callers are given these, and do not construct them."""
DECLARATIONS = {
    "Agent": {"name", "instructions", "as_tool"},
    "Tool": {"name"},
    "MCPServer": {"name"},
}
"""The only public members of these. The rest is the worker's reading of their options."""
ALSO_GIVEN = [Token, Note, Diagnosis, Difference, Replayed, PurgeReport, SyncReport]
"""Returned by a public function or printed by `--json`, and in no published schema."""
PROTOCOLS = ("__call__", "__enter__", "__aenter__")
OURS = r'"(STEPWELL(?:_[A-Z]+)+|OPENAI_API_KEY|OPENAI_BASE_URL|TEMPORAL_BIN)"'


def function(name, target):
    yield f"{name}: {'async ' * inspect.iscoroutinefunction(target)}callable"
    listed = inspect.signature(target).parameters.values()
    listed = [each for each in listed if each.name != "self" and not each.name.startswith("_")]
    named = [each for each in listed if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    yield f"{name}: needs {sorted(each.name for each in named if each.default is each.empty)}"
    for place, each in enumerate(listed):
        by_place = each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)
        default = "" if each.default is each.empty else f" = {_shown(each.default)}"
        how = f"{each.kind.description} {place}" if by_place else each.kind.description
        yield f"{name}({each.name}{default}): {how}"


def _shown(default):
    return repr(sorted(default) if isinstance(default, set | frozenset) else default)


def members(name, kind):
    found = set(vars(kind))
    if dataclasses.is_dataclass(kind):
        found |= {each.name for each in dataclasses.fields(kind)}
    elif "__init__" in found:
        steps = dis.get_instructions(kind.__init__)
        found |= {step.argval for step in steps if step.opname == "STORE_ATTR"}
    public = {each for each in found if not each.startswith("_")}
    yield from (f"{name}.{each}: supported" for each in PROTOCOLS if each in found)
    for each in public & DECLARATIONS.get(kind.__name__, public):
        if inspect.isroutine(member := getattr(kind, each, None)):
            yield from function(f"{name}.{each}", member)
        else:
            yield f"{name}.{each}: attribute"


def exported(name, value):
    yield f"{name}: exported"
    if inspect.isfunction(value):
        yield from function(name, value)
    elif inspect.isclass(value) and not issubclass(value, BaseModel):  # `shapes` has its fields.
        if issubclass(value, Exception):
            yield from (f"{name}: subclass of {base.__name__}" for base in value.__mro__[1:-2])
        if value not in HANDED_OUT.values():
            if "__init__" in vars(value) and not issubclass(value, stepwell.client.StepwellError):
                yield from function(name, value)
            yield from members(name, value)


def python():
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            yield from exported(f"{module.__name__}.{name}", getattr(module, name))
    yield from exported("stepwell.console.app.mount", mount)
    for name, kind in HANDED_OUT.items():
        yield from members(name, kind)
    for name, value in vars(fixtures).items():
        if getattr(value, "__module__", None) == fixtures.__name__:
            yield f"{fixtures.__name__}.{name}: fixture"


def command(name, found):
    options = [each for each in found.params if each.param_type_name == "option"]
    yield f"{name}: needs {sorted(each.opts[0] for each in found.params if each.required)}"
    for place, each in enumerate(each for each in found.params if each not in options):
        yield f"{name}: argument {place} is {each.name}{'...' * (each.nargs == -1)}"
    for each in options:
        kind = "flag" if each.is_flag else "values" if each.multiple else "value"
        for spelling in (*each.opts, *each.secondary_opts):
            yield f"{name} {spelling}: {kind}, default {each.default!r}"
    for below, each in getattr(found, "commands", {}).items():
        yield from command(f"{name} {below}", each)


def commands():
    yield from command("stepwell", typer.main.get_command(cli.build()))
    yield from (f"exit code {code.value}: {code.name}" for code in cli.output.Exit)


def variables():
    for path in Path(stepwell.__file__).parent.rglob("*.py"):
        yield from re.findall(OURS, path.read_text())
    for each in dataclasses.fields(settings.Settings):
        if each.name != "home":
            yield settings.variable(each.name)


def shape(way, name, schema, definitions, seen):
    """`way` is `takes` or `gives`. An object's lines are followed by those of what it refers to."""
    if name in seen:
        return
    seen.add(name)
    required = schema.get("required", [])
    if way == "takes":
        yield f"takes {name}: needs {sorted(required)}"
    else:
        yield from (f"gives {name}.{field}: always" for field in required)
    for field, each in schema.get("properties", {}).items():
        yield from value(way, f"{name}.{field}", each, definitions, seen)


def value(way, name, schema, definitions, seen):
    choices, referred = [], []

    def told(part):
        if "$ref" in part:
            referred.append(part["$ref"].rpartition("/")[2])
            return referred[-1]
        if "anyOf" in part:
            words = ["|".join(map(told, part["anyOf"]))]
        elif "oneOf" in part:
            choices.extend(map(told, part["oneOf"]))
            words = ["choice"]
        else:
            words = [part.get("type", "any")]
        listed = part.get("enum", [part["const"]] if "const" in part else [])
        choices.extend(map(json.dumps, listed))
        words += ["choice"] * bool(listed)
        for key, each in sorted(part.items()):
            if key in ("items", "additionalProperties") and isinstance(each, dict):
                words.append(f"of ({told(each)})")
            elif re.match("min|max|exclusive|pattern|format|default", key) and each is not None:
                words.append(f"{key}={each:.16g}" if type(each) is float else f"{key}={each!r}")
        return " ".join(words)

    yield f"{way} {name}: {told(schema)}"
    yield from (f"{way} {name}: may be {each}" for each in choices)
    for each in referred:
        yield from shape(way, each, definitions[each], definitions, seen)


def shapes():
    taken = {kind.__name__.lower() for kind in contract.READ} | {"decision-signal"}
    for name, schema in contract.schemas().items():
        way = "takes" if name in taken else "gives"
        title = "DecisionSignal" if name == "decision-signal" else schema["title"]
        yield f"schema {name}.json"
        yield from shape(way, title, schema, schema.get("$defs"), set())
    for kind in ALSO_GIVEN:
        schema = kind.model_json_schema(mode="serialization")
        yield from shape("gives", kind.__name__, schema, schema.get("$defs"), set())


def routes():
    for route in (*codec.router.routes, *sign_in_routes.router.routes):
        yield from (f"route {method} {route.path}" for method in route.methods)
    api = create_app(Client(None), settings.Settings(secret="s" * 32)).openapi()
    definitions = api["components"]["schemas"]
    for path, methods in api["paths"].items():
        for method, operation in methods.items():
            name, given = f"{method.upper()} {path}", operation.get("parameters", [])
            body = operation.get("requestBody", {})
            needs = [each["name"] for each in given if each["required"]]
            yield f"route {name}: needs {sorted(needs + ['a body'] * body.get('required', False))}"
            parts = [("takes", f"{each['in']} {each['name']}", each) for each in given]
            parts += [("takes", media, each) for media, each in body.get("content", {}).items()]
            for status, response in operation["responses"].items():
                yield f"route {name}: answers {status}"
                content = response.get("content", {}).items()
                parts += [("gives", f"{status} {media}", each) for media, each in content]
            for way, part, each in parts:
                yield from value(way, f"{name} {part}", each.get("schema", {}), definitions, set())


def columns():
    """Those that the manual offers to analysts, and that the tables have."""
    manual = (FILE.parents[2] / "docs/reference/store.md").read_text()
    for name, listed in re.findall(r"^\| `(\w+)` \| [^|]+ \| (`run_id`.*)", manual, re.MULTILINE):
        for column in tables.metadata.tables[name].columns:
            if f"`{column.name}`" in listed:
                yield f"{name}.{column.name}: {column.type}"


def promises():
    parts = {"python": python(), "cli": commands(), "env": variables(), "sql": columns()}
    return {*shapes(), *routes(), *(f"{part} {each}" for part in parts for each in parts[part])}


def pinned():
    return set(FILE.read_text().splitlines())


if __name__ == "__main__":
    now, before = promises(), pinned()
    FILE.write_text("".join(f"{line}\n" for line in sorted(now | before)))
    print(f"Added {len(now - before)} lines.")
    if broken := sorted(before - now):
        raise SystemExit("\n".join(["These no longer hold, and were left in:", *broken]))
