"""A function's signature and docstring as a JSON Schema, and the validation of arguments by it."""

import inspect
import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from typing import Any

from pydantic import (
    BaseModel,
    ConfigDict,
    PydanticUserError,
    Secret,
    SecretBytes,
    SecretStr,
    TypeAdapter,
    ValidationError,
    create_model,
)
from pydantic.json_schema import SkipJsonSchema
from pydantic_core import to_jsonable_python

from stepwell.agents import advice
from stepwell.agents.docstrings import split_docstring
from stepwell.agents.files import File
from stepwell.agents.hooks import definition_of, docstring_of, open_parameters, signature_of
from stepwell.agents.nulls import without_nulls
from stepwell.agents.parameters import SPREAD, field_of, has_opaque_default
from stepwell.agents.pending import without_pending
from stepwell.agents.plain_data import result_adapter
from stepwell.agents.schema import plain_schema
from stepwell.agents.type_hints import Scope
from stepwell.agents.unset_fields import unset_nulls
from stepwell.masking.fields import has_sensitive, types_within
from stepwell.schemas.base import Json, dumps, tidy


@dataclass(frozen=True)
class Validated:
    values: dict[str, Any]
    """As the function receives them."""
    shown: Json
    """The same as JSON, as a reviewer sees them."""
    canonical: Any
    """Equal for arguments that mean the same, such as 50 and 50.00."""


_FOR_AN_ARGUMENT = (
    "Take an id or a Pydantic model. What the model does not choose, such as a connection, "
    "comes from ctx.deps, or is fixed with functools.partial."
)
_FOR_A_RESULT = "Return a dict, a dataclass or a Pydantic model, and annotate it as that."


class Signature:
    takes_files = False

    def __init__(
        self, function: Callable[..., Any], name: str, receiver: str | None = None
    ) -> None:
        """`receiver` is the `self` of a method that is not yet bound."""
        self.description, described = split_docstring(docstring_of(function))
        self.context_name: str | None = None
        self._tool = name
        self._names: dict[str, str] = {}
        """By field. Fields go by alias, so that a parameter may be named `schema` or `_from`."""
        self._opaque: set[str] = set()
        scope, fields = Scope(function), dict[str, Any]()
        for n, each in enumerate(open_parameters(function)):
            parameter = each.replace(annotation=_annotation(function, each.name, each.annotation))
            if parameter.name != receiver and (hint := self._hint(parameter, scope)) is not None:
                self._names[f"p{n}"] = parameter.name
                self._opaque |= {f"p{n}"} if has_opaque_default(parameter) else set()
                fields[f"p{n}"] = field_of(function, parameter, hint, described.get(parameter.name))
        with self._explained("its arguments", _FOR_AN_ARGUMENT):
            self._model: type[BaseModel] = create_model(
                "Arguments", __config__=ConfigDict(extra="forbid"), **fields
            )
            self.schema = plain_schema(self._model.model_json_schema())
        if unseen := next(_unseen(self._model.__pydantic_core_schema__), None):
            raise TypeError(f"Tool {name}: {unseen}")
        self._hidden = {
            field: info.get_default(call_default_factory=True, validated_data={})
            for field, info in self._model.model_fields.items()
            if not info.is_required() and SkipJsonSchema in map(type, info.metadata)
        }
        """What the model is not shown, it may not change."""
        self.returns = self._returns(function, scope)

    @property
    def names(self) -> list[str]:
        return list(self._names.values())

    def _hint(self, parameter: inspect.Parameter, scope: Scope) -> Any:
        """The type of an argument that the model gives. None for the context."""
        name, tool = parameter.name, self._tool
        with self._explained(name, _FOR_AN_ARGUMENT):
            if theirs := advice.for_injected(
                name, scope.outermost(parameter.annotation), parameter.default
            ):
                raise TypeError(f"Tool {tool}: {theirs}")
            if scope.is_context(parameter):
                if self.context_name or parameter.kind in SPREAD:
                    raise TypeError(f"Tool {tool}: it can take one Context, as a plain parameter.")
                self.context_name = name
                return None
            hint = scope.resolve(parameter.annotation)
        if theirs := advice.for_injected(name, hint, None) or advice.for_old_pydantic(hint):
            raise TypeError(f"Tool {tool}: {theirs}")
        if name == "ctx":
            raise TypeError(f"Tool {tool}: annotate ctx as Context.")
        if hint is parameter.empty:
            hidden = " If it is a decorator's, put @functools.wraps on that decorator's function."
            raise TypeError(
                f"Tool {tool}: the parameter {name} needs a type annotation, in a def."
                + hidden * (parameter.kind in SPREAD)
            )
        if has_sensitive(hint) or any(map(_is_secret, types_within(hint))):
            raise TypeError(
                f"Tool {tool}: {name} cannot be Sensitive or a secret, since the model would "
                "have to write it. Take an id, and look the value up in the tool."
            )
        self.takes_files |= any(kind is File for kind in types_within(hint))
        return hint

    def _returns(self, function: Callable[..., Any], scope: Scope) -> TypeAdapter[Any]:
        """A type that cannot be resolved is not passed over, since it may mark `Sensitive` fields."""
        annotation = _annotation(function, "return", signature_of(function).return_annotation)
        if annotation is inspect.Signature.empty or isinstance(function, type):
            return TypeAdapter(Any)
        with self._explained("its result", _FOR_A_RESULT):
            hint = scope.resolve(annotation)
            if theirs := advice.for_envelope(hint) or advice.for_old_pydantic(hint):
                raise TypeError(f"Tool {self._tool}: {theirs}")
            return result_adapter(without_pending(hint))

    @contextmanager
    def _explained(self, what: str, instead: str) -> Iterator[None]:
        """Pydantic's own advice is mostly to set options that a tool does not have."""
        start = f"Tool {self._tool}: the type of {what}"
        try:
            yield
        except NameError as error:
            raise TypeError(
                f"{start} uses {error.name}, which is not defined when the tool is. "
                "Define it above the tool, or import it outside TYPE_CHECKING."
            ) from None
        except PydanticUserError as error:
            problem = re.split(r"(?<=\.) Set |\n", error.message)[0]
            if error.code in ("schema-for-unknown-type", "invalid-for-json-schema"):
                problem = f"{problem.rstrip('.')}. {instead}"
            elif error.code == "class-not-fully-defined":
                problem = "Define all that its fields use above the tool, outside TYPE_CHECKING."
            raise TypeError(f"{start} cannot be used as JSON. {problem}") from None

    def validate(self, arguments: Json) -> Validated:
        """Raises ValueError, naming the fields that are wrong."""
        model = self._parsed(arguments)
        for field, default in self._hidden.items():
            if getattr(model, field) != default:
                raise ValueError(f"{self._names[field]}: Extra inputs are not permitted")
        absent = self._opaque - model.model_fields_set
        left_out: dict[str, Any] = dict.fromkeys(absent, True)
        left_out |= {field: below for field, value in model if (below := unset_nulls(value))}
        dump = partial(model.model_dump, by_alias=True, warnings=False, exclude=left_out or None)
        canonical = canonical_form(dump())
        return Validated(
            values={n: getattr(model, f) for f, n in self._names.items() if f not in absent},
            shown=tidy(dump(mode="json")),
            canonical=canonical,
        )

    def _parsed(self, arguments: Json) -> BaseModel:
        """A default need not fit its own type, and yet it comes back from a review or a guardrail."""
        try:
            return self._model.model_validate_json(dumps(arguments), extra="forbid")
        except ValidationError as error:
            wrong = {problem["loc"][0] for problem in error.errors() if problem["loc"]}
            kept = {
                name: value
                for name, value in without_nulls(arguments, self.schema).items()
                if not (name in wrong and self._is_default(name, value))
            }
            if kept == arguments:
                raise
        return self._model.model_validate_json(dumps(kept), extra="forbid")

    def _is_default(self, name: str, value: Any) -> bool:
        about = self.schema.get("properties", {}).get(name, {})
        return "default" in about and dumps(about["default"]) == dumps(value)


def _is_secret(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, Secret | SecretStr | SecretBytes)


def _unseen(node: Any) -> Iterator[str]:
    """Where a core schema lets the arguments that run differ from their JSON.

    A reviewer sees that JSON, and a write's key is made from it.
    """
    if isinstance(node, dict):
        if isinstance(kind := node.get("type"), str):
            if kind == "generator":
                yield "an Iterable argument can be read only once. Make it a list."
            if node.get("serialization_exclude") or node.get("serialization_exclude_if"):
                yield (
                    "a field of its arguments has exclude or exclude_if, so the model could set "
                    "what no reviewer sees. Use a type without that field."
                )
            node = {
                key: node[key] for key in node.keys() - {"default", "metadata", "serialization"}
            }
        node = list(node.values())
    if isinstance(node, list | tuple):
        for part in node:
            yield from _unseen(part)


def canonical_form(value: Any, path: str = "") -> Any:
    """JSON that is equal for values that mean the same, such as 50 and 50.00."""
    if isinstance(value, dict):
        prefix = f"{path}." if path else ""
        return {str(key): canonical_form(item, f"{prefix}{key}") for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [canonical_form(item, f"{path}.{n}") for n, item in enumerate(value)]
    if isinstance(value, set | frozenset):
        return sorted((canonical_form(item, path) for item in value), key=dumps)
    if isinstance(value, float | Decimal) and not math.isfinite(value):
        raise ValueError(f"{path}: must be a finite number")
    if isinstance(value, Decimal):
        sign, digits, exponent = value.as_tuple()
        text = "".join(map(str, digits))
        kept = text.rstrip("0")
        return f"{'-' * sign}{kept}e{int(exponent) + len(text) - len(kept)}" if kept else "0"
    return to_jsonable_python(value, bytes_mode="base64", serialize_unknown=True)


def _annotation(function: Callable[..., Any], name: str, in_signature: Any) -> Any:
    """A function that is made at run time may have a `__signature__`, and its types apart from it."""
    defined = definition_of(function)
    apart = getattr(defined, "__annotations__", {}) if hasattr(defined, "__signature__") else {}
    return apart.get(name, in_signature)
