"""Hides the fields that a type marks as `Sensitive`, whatever their values look like."""

import dataclasses
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Annotated, Any, Literal, get_args, get_origin, get_type_hints

from pydantic import BaseModel, GetCoreSchemaHandler, RootModel, TypeAdapter, ValidationError
from pydantic_core import CoreSchema, PydanticSerializationError, core_schema

from stepwell.json_values import leaves

HIDDEN = "[sensitive]"


@dataclass
class _HideContext:
    """The serialization context that turns the marker on, and collects what it hid."""

    values: list[Any] = field(default_factory=list)

    def hide(self, dumped: Any) -> Any:
        if dumped is None:
            return None
        self.values.append(dumped)
        return HIDDEN


class Sensitive:
    """Marks a field that must not leave the tool: `iban: Annotated[str, Sensitive]`.

    Validation, JSON schemas and your own `model_dump()` are as they would be without it.
    """

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        schema = handler(source)
        inner: Any = {key: value for key, value in schema.items() if key != "ref"}
        serializer = core_schema.wrap_serializer_function_ser_schema(
            _serialize, schema=inner, info_arg=True
        )
        marked: CoreSchema = {**inner, "serialization": serializer}
        return marked


def _serialize(
    value: Any,
    handler: core_schema.SerializerFunctionWrapHandler,
    info: core_schema.SerializationInfo[Any],
) -> Any:
    dumped = handler(value)  # First, so that a union can refuse a value of another member.
    return info.context.hide(dumped) if isinstance(info.context, _HideContext) else dumped


def hide_fields(adapter: TypeAdapter[Any], value: Any) -> Any:
    """The value as JSON data, with "[sensitive]" for each marked field that is not None."""
    return _dump(adapter, value, _HideContext())


def sensitive_values(adapter: TypeAdapter[Any], value: Any) -> list[str]:
    """The strings and numbers that `hide_fields` hides, as text, the longest first."""
    hiding = _HideContext()
    _dump(adapter, value, hiding)
    texts = dict.fromkeys(text for text in leaves(hiding.values) if text not in ("", HIDDEN))
    return sorted(texts, key=len, reverse=True)


def has_sensitive(annotation: Any) -> bool:
    """Whether the marker occurs anywhere in a type."""
    return any(map(_is_marker, types_within(annotation)))


@lru_cache(maxsize=512)
def sensitive_fields(cls: type) -> frozenset[str]:
    """The names of a class's annotations in which the marker occurs."""
    return frozenset(name for name, hint in _hints(cls).items() if has_sensitive(hint))


def types_within(annotation: Any) -> Iterator[Any]:
    """A type, and all that its arguments, its metadata and its fields lead to."""
    pending = [annotation]
    seen = {}  # Holds the objects too, so that their ids stay theirs.
    while pending:
        current = pending.pop()
        if id(current) not in seen:
            seen[id(current)] = current
            yield current
            pending += _parts(current)


def _is_marker(value: Any) -> bool:
    return value is Sensitive or isinstance(value, Sensitive)


def _parts(annotation: Any) -> list[Any]:
    if (origin := get_origin(annotation)) is not None:
        return [] if origin is Literal else [origin, *get_args(annotation)]
    if isinstance(annotation, type):
        return list(_hints(annotation).values())
    aliased = ("__value__", "__supertype__")  # type aliases and NewType
    return [getattr(annotation, name) for name in aliased if hasattr(annotation, name)]


@lru_cache(maxsize=512)
def _hints(cls: type) -> dict[str, Any]:
    """The type of each field of a class, with its metadata."""
    if issubclass(cls, BaseModel):
        hints = {name: info.rebuild_annotation() for name, info in cls.model_fields.items()}
        return hints | {name: info.return_type for name, info in cls.model_computed_fields.items()}
    hints = {}
    for base in reversed(cls.__mro__):
        for name, hint in getattr(base, "__annotations__", {}).items():
            hints[name] = _resolve(hint, base)
    return hints


def _resolve(hint: Any, owner: type) -> Any:
    """One hint at a time, so that a name which cannot be resolved hides no other field's mark."""
    holder = type("Holder", (), {"__annotations__": {"hint": hint}})
    scope = getattr(sys.modules.get(owner.__module__), "__dict__", {})
    try:
        return get_type_hints(holder, scope, {owner.__name__: owner}, include_extras=True)["hint"]
    except (NameError, TypeError, AttributeError, SyntaxError):
        return Annotated[Any, Sensitive] if "Sensitive" in str(hint) else Any


def _dump(adapter: TypeAdapter[Any], value: Any, hiding: _HideContext) -> Any:
    try:
        dumped = adapter.dump_python(value, mode="json", context=hiding, warnings="error")
    except PydanticSerializationError:
        value = _as_declared(adapter, value)
    else:
        return _hide_missed(value, dumped, hiding)
    # Pydantic's warning about a value of the wrong type would print the value.
    dumped = adapter.dump_python(value, mode="json", context=hiding, warnings=False)
    return _hide_missed(value, dumped, hiding)


def _as_declared(adapter: TypeAdapter[Any], value: Any) -> Any:
    """A dict that stands in for a model with marked fields becomes that model."""
    try:
        declared = adapter.validate_python(value)
    except ValidationError:
        return value
    probe = _HideContext()
    adapter.dump_python(declared, mode="json", context=probe, warnings=False)
    return declared if probe.values else value


def _hide_missed(value: Any, dumped: Any, hiding: _HideContext) -> Any:
    """Hide what the marker's serializer never saw.

    Pydantic ignores the hints of a plain dataclass that it meets as `Any`, and a field's own
    serializer takes the place of the marker's.
    """
    if isinstance(value, RootModel):
        return _hide_missed(value.root, dumped, hiding)
    if isinstance(dumped, list) and isinstance(value, list | tuple | set | frozenset):
        if len(value) == len(dumped):
            return [_hide_missed(*pair, hiding) for pair in zip(value, dumped, strict=True)]
    elif isinstance(dumped, dict) and isinstance(value, Mapping):
        same_length = len(value) == len(dumped)
        items = dict(zip(dumped, value.values(), strict=True)) if same_length else {}
        return {k: _hide_missed(value.get(k, items.get(k)), v, hiding) for k, v in dumped.items()}
    elif isinstance(dumped, dict) and (
        isinstance(value, BaseModel) or dataclasses.is_dataclass(value)
    ):
        return _hide_missed_fields(value, dumped, hiding)
    return dumped


def _hide_missed_fields(value: Any, dumped: dict[str, Any], hiding: _HideContext) -> dict[str, Any]:
    cls: type = type(value)
    infos = getattr(cls, "__pydantic_fields__", {})
    names = {info.serialization_alias: name for name, info in infos.items()}
    result = {}
    for key, item in dumped.items():
        name = key if key in infos else names.get(key, key)
        original = getattr(value, name, None)
        item = _hide_missed(original, item, hiding)
        if (adapter := _marked_field(cls, name)) and HIDDEN not in leaves(item):
            redone = _dump(adapter, original, hiding)
            item = redone if HIDDEN in leaves(redone) else item
        result[key] = item
    return result


@lru_cache(maxsize=4096)
def _marked_field(cls: type, name: str) -> TypeAdapter[Any] | None:
    """An adapter for a field with the marker in its type, and no serializer to overrule it."""
    hint: Any = _hints(cls).get(name)
    if not has_sensitive(hint):
        return None
    if get_origin(hint) is Annotated and any(map(_is_marker, get_args(hint)[1:])):
        hint = Annotated[Any, Sensitive]
    return TypeAdapter(hint)
