"""A form for a call's arguments, made from its tool's JSON Schema.

A field whose text comes back unchanged keeps its original value, and is never parsed.
"""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, Literal

from stepwell.console.pages.hidden_characters import as_json, has_hidden
from stepwell.schemas.base import Json, tidy

Kind = Literal["text", "lines", "integer", "number", "decimal", "choice", "json", "group"]

ABSENT: Any = object()
DEEPEST = 4
MOST_FIELDS = 12
"""In a nested object. One with more is edited as JSON."""
LONGEST_LINE = 80

_INTEGER = re.compile(r"[+-]?[0-9]{1,300}")
_NUMBER = re.compile(r"[+-]?([0-9]{1,300}(\.[0-9]{0,300})?|\.[0-9]{1,300})([eE][+-]?[0-9]{1,3})?")
_FULL_WIDTH = str.maketrans("０１２３４５６７８９．。－＋", "0123456789..-+")


class InvalidInput(ValueError):
    """An input cannot be parsed. The message is a key of the translation catalogue."""


@dataclass
class Field:
    name: str
    """By position, since an argument's name may be any text."""
    label: str
    kind: Kind
    original: Any
    description: str = ""
    required: bool = True
    nullable: bool = False
    choices: list[Any] = field(default_factory=list)
    children: list["Field"] = field(default_factory=list)

    @property
    def initial(self) -> str:
        if self.kind == "choice":
            return str([_key(choice) for choice in self.choices].index(_key(self.original)))
        if self.original is ABSENT or (self.original is None and self.kind != "json"):
            return ""
        plain = isinstance(self.original, str) and self.kind != "json"
        return str(self.original) if plain else as_json(self.original)


def form_of(schema: Json, arguments: Json) -> Field:
    return Field("arg", "", "group", arguments, children=_children("arg", schema, arguments, 1))


def read(form: Field, typed: Mapping[str, str]) -> tuple[Json, dict[str, str]]:
    """The arguments, and a problem for each field that could not be read."""
    problems: dict[str, str] = {}

    def value_of(item: Field) -> Any:
        if item.kind == "group":
            values = item.original | {child.label: value_of(child) for child in item.children}
            return {key: value for key, value in values.items() if value is not ABSENT}
        text = typed.get(item.name, item.initial).replace("\r\n", "\n")
        try:
            return item.original if text == item.initial else _parsed(item, text)
        except InvalidInput as problem:
            problems[item.name] = str(problem)
            return item.original

    return value_of(form), problems


def read_json(text: str) -> Any:
    """Parse JSON, refusing what would not arrive as written: a repeated name, or a rounded number."""
    try:
        return tidy(json.loads(text, parse_float=_float, object_pairs_hook=_object))
    except InvalidInput:
        raise
    except (ValueError, ArithmeticError, RecursionError):
        raise InvalidInput("problem.json") from None


def _children(prefix: str, schema: Json, values: Json, depth: int) -> list[Field]:
    described, required = schema.get("properties") or {}, schema.get("required") or []
    made = []
    for n, label in enumerate({**described, **values}):
        item = _field(
            f"{prefix}-{n}", label, described.get(label), values.get(label, ABSENT), depth
        )
        item.required = label in required
        if item.kind == "choice" and not item.required and item.original is not ABSENT:
            item.choices.append(ABSENT)
        made.append(item)
    return made


def _field(name: str, label: str, schema: Any, value: Any, depth: int) -> Field:
    schema = schema if isinstance(schema, dict) else {}
    options = _options(schema)
    real = [option for option in options if option.get("type") != "null"]
    item = Field(name, label, "json", value, str(schema.get("description") or ""))
    item.nullable = len(real) < len(options)
    if choices := _choices(real):
        choices += [None] * item.nullable + [value]
        item.kind, item.choices = "choice", list({_key(c): c for c in choices}.values())
    elif len(real) == 1 and isinstance(value, dict) and depth < DEEPEST:
        if 0 < len({**(real[0].get("properties") or {}), **value}) <= MOST_FIELDS:
            item.kind, item.children = "group", _children(name, real[0], value, depth + 1)
    elif not (isinstance(value, dict | list) or has_hidden(value)):
        item.kind = _scalar({str(option.get("type")) for option in real}, value)
    return item


def _options(schema: Json) -> list[Json]:
    if isinstance(types := schema.get("type"), list):
        return [schema | {"type": each} for each in types]
    listed = schema.get("anyOf") or schema.get("oneOf") or [schema]
    return [option if isinstance(option, dict) else {} for option in listed]


def _choices(options: list[Json]) -> list[Any]:
    """Empty unless every value that the schema allows can be listed."""
    found: list[Any] = []
    for option in options:
        if "const" in option:
            found.append(option["const"])
        elif isinstance(option.get("enum"), list):
            found += option["enum"]
        elif option.get("type") == "boolean":
            found += [True, False]
        else:
            return []
    return found


def _scalar(types: set[str], value: Any) -> Kind:
    text = value if isinstance(value, str) else ""
    if types == {"string"}:
        return "lines" if "\n" in text or len(text) > LONGEST_LINE else "text"
    if text and not _NUMBER.fullmatch(text):
        return "json"
    if types == {"number", "string"}:  # How Pydantic describes a Decimal.
        return "decimal"
    if types == {"integer"}:
        return "integer"
    return "number" if types in ({"number"}, {"number", "integer"}) else "json"


def _parsed(item: Field, text: str) -> Any:
    if item.kind == "choice":
        by_place = {str(n): choice for n, choice in enumerate(item.choices)}
        if text not in by_place:
            raise InvalidInput("problem.choice")
        return by_place[text]
    if item.kind in ("text", "lines"):
        if item.required and not item.nullable and not text.strip():
            raise InvalidInput("problem.required")
        return None if item.nullable and not text else text
    if not (text := text.strip()):
        if item.required and not item.nullable:
            raise InvalidInput("problem.required")
        return None if item.nullable else ABSENT
    if item.kind == "json":
        return read_json(text)
    text = text.translate(_FULL_WIDTH)
    if item.kind != "decimal" and _INTEGER.fullmatch(text):
        return int(text)
    if item.kind == "integer" or not _NUMBER.fullmatch(text):
        raise InvalidInput("problem.integer" if item.kind == "integer" else "problem.number")
    return text if item.kind == "decimal" else _float(text)


def _float(text: str) -> float:
    if Decimal(repr(float(text))) != Decimal(text):
        raise InvalidInput("problem.digits")
    return float(text)


def _object(pairs: list[tuple[str, Any]]) -> Json:
    if len(made := dict(pairs)) < len(pairs):
        raise InvalidInput("problem.repeated")
    return made


def _key(value: Any) -> str:
    """Tells 1 from true, which Python's equality does not."""
    return "" if value is ABSENT else json.dumps(value)
