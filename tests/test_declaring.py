"""Mistakes in declaring tools and agents, and the schemas that a model is shown."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated

import pytest
from pydantic import BaseModel, Field, Secret, SecretBytes, SecretStr

from stepwell import tool
from stepwell.agents.schema import plain_schema
from tests.helpers import agent


class Letter(BaseModel):
    to: str
    bcc: str = Field("", exclude=True)


class Draft(BaseModel):
    default: str = Field("", exclude_if=lambda text: "@" in text)


@dataclass
class Login:
    password: SecretStr | None


class Machine(BaseModel):
    type: str = "generator"
    metadata: dict[str, str] = {"type": "generator"}
    parts: Sequence["Machine"] = ()


def taking(hint):
    def take(value): ...

    take.__annotations__ = {"value": hint}
    return tool(risk="write_review")(take)


@pytest.mark.parametrize(
    ("hint", "advice"),
    [
        *[(hint, "Take an id") for hint in (SecretStr, SecretBytes, Secret[int], list[Login])],
        (list[Letter] | None, "no reviewer sees"),
        (Draft, "no reviewer sees"),
        (Annotated[str, Field(exclude=True)], "no reviewer sees"),
        (Iterable[int], "Make it a list"),
        (dict[str, Iterable[int]], "Make it a list"),
    ],
)
def test_an_argument_that_a_reviewer_would_not_see_whole_is_refused(hint, advice):
    with pytest.raises(TypeError, match=advice):
        taking(hint)


def test_names_and_defaults_that_look_like_those_are_not():
    validated = taking(Machine).signature.validate({"value": {"parts": [{}]}})
    assert validated.shown["value"]["parts"][0]["type"] == "generator"


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"instructions": None}, "must be text"),
        ({"budget": {"steps": 3}}, r"Budget\(steps="),
        ({"notifiers": ["https://example.com/hook"]}, r"Webhook\(url\)"),
        ({"model": object()}, "by its name"),
        ({"side_model": object()}, "by its name"),
    ],
)
def test_an_option_of_the_wrong_type_is_refused_at_once(options, advice):
    with pytest.raises(TypeError, match=advice):
        agent(**options)


@pytest.mark.parametrize(
    ("reference", "rest"),
    [
        ("#/$defs/A/properties/b", {"$defs": {"A": {"properties": {"b": {"type": "string"}}}}}),
        ("#/$defs/A", {"$defs": {"A": True}}),
        ("#/definitions/title", {"definitions": {"title": {"type": "string"}}}),
        ("#", {"dependentRequired": {"title": ["a"]}}),
    ],
)
def test_a_plain_schema_keeps_what_it_cannot_inline(reference, rest):
    schema = {"properties": {"a": {"$ref": reference}}} | rest
    assert plain_schema(schema) == schema
