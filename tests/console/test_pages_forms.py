"""Forms from schemas, hidden characters, and the catalogues. No server is needed."""

import json
import re
from decimal import Decimal
from pathlib import Path
from string import Formatter
from typing import Literal, get_args

import pytest
from fastapi import Request
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

from stepwell import tool
from stepwell.console import pages
from stepwell.console.pages import forms, hidden_characters, language, timeline
from stepwell.schemas import audit, calls, events, result, reviews, spec, state
from stepwell.store.store import STATUSES


class Address(BaseModel):
    city: str
    floor: int | None = None


@tool(risk="write_review")
def ship(
    name: str,
    amount: Decimal,
    weight: float,
    count: int,
    gift: bool,
    speed: Literal["slow", "fast"],
    to: Address,
    tags: list[str],
    note: str | None = None,
    insured: bool | None = None,
) -> None:
    """Ship."""


ORIGINAL = {"name": "Ann", "amount": "10.50", "weight": 1.0, "count": 2, "gift": False}
ORIGINAL |= {"speed": "slow", "to": {"city": "Oslo", "floor": 3}, "tags": ["a"]}
ORIGINAL |= {"note": "Hi", "insured": None}


def leaves(field):
    return (
        [x for child in field.children for x in leaves(child)] if field.kind == "group" else [field]
    )


def edited(label, text):
    form = forms.form_of(ship.signature.schema, ORIGINAL)
    name = next(field.name for field in leaves(form) if field.label == label)
    arguments, problems = forms.read(form, {name: text})
    return arguments, problems.get(name)


@pytest.mark.parametrize(
    ("label", "text", "change"),
    [
        ("name", " 007 ", {"name": " 007 "}),
        ("amount", "５９．９０", {"amount": "59.90"}),
        ("amount", " 12345678901234567890.10 ", {"amount": "12345678901234567890.10"}),
        ("weight", "0.1", {"weight": 0.1}),
        ("count", "9007199254740993", {"count": 9007199254740993}),
        ("gift", "0", {"gift": True}),
        ("speed", "1", {"speed": "fast"}),
        ("city", "北京", {"to": {"city": "北京", "floor": 3}}),
        ("floor", "", {"to": {"city": "Oslo", "floor": None}}),
        ("tags", '["a",\r\n"b"]', {"tags": ["a", "b"]}),
        ("note", "", {"note": None}),
        ("insured", "1", {"insured": False}),
    ],
)
def test_an_edit_changes_one_value_exactly(label, text, change):
    arguments, problem = edited(label, text)
    assert (json.dumps(arguments), problem) == (json.dumps(ORIGINAL | change), None)
    ship.signature.validate(arguments)


@pytest.mark.parametrize(
    ("label", "text", "problem"),
    [
        ("amount", "1,200", "number"),
        ("amount", "NaN", "number"),
        ("amount", " ", "required"),
        ("name", "", "required"),
        ("weight", "1e999", "digits"),
        ("weight", "0.12345678901234567890", "digits"),
        ("count", "1.5", "integer"),
        ("count", "9" * 5000, "integer"),
        ("speed", "-1", "choice"),
        ("tags", "[NaN]", "json"),
        ("tags", "[" * 100_000, "json"),
        ("tags", '{"a": 1, "a": 2}', "repeated"),
    ],
    ids=lambda value: value[:12],
)
def test_a_value_that_would_not_arrive_as_written_is_refused(label, text, problem):
    assert edited(label, text)[1] == f"problem.{problem}"


TEXTS = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0"), max_size=8)
VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | TEXTS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS, inner, max_size=3),
    max_leaves=6,
)


@settings(deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow])
@given(st.dictionaries(st.sampled_from([*ORIGINAL, "other"]), VALUES))
def test_an_untouched_form_gives_back_any_arguments_even_if_they_do_not_fit(arguments):
    form = forms.form_of(ship.signature.schema, arguments)
    # A browser takes line breaks out of an input, and sends those of a textarea as CR LF.
    typed = {
        field.name: re.sub(
            "\r\n?|\n", "\r\n" if field.kind in ("lines", "json") else "", field.initial
        )
        for field in leaves(form)
    }
    assert json.dumps(forms.read(form, typed)) == json.dumps([arguments, {}])
    assert json.dumps(forms.read_json(hidden_characters.as_json(arguments))) == json.dumps(
        arguments
    )


@pytest.mark.parametrize("hidden", "\u202e\u2066\u200b\u00ad\u3164\u2028\x1b\U000e0041\U000e0100")
def test_a_hidden_character_is_shown_by_its_code(hidden):
    code = f"U+{ord(hidden):04X}"
    assert hidden_characters.exact(f"a{hidden}<").striptags() == f"a{code}<"
    assert hidden_characters.prose(f"a{hidden}") == f"a[{code}]"
    assert hidden_characters.as_json(hidden).isascii() and hidden_characters.has_hidden(
        {"a": [{hidden: 1}]}
    )


def test_ordinary_writing_is_left_alone_but_a_space_at_the_end_of_a_value_is_not():
    assert hidden_characters.prose(text := "é 退款\u3000❤\ufe0f\n") == text
    assert hidden_characters.exact("é 退款 ").striptags() == "é 退款U+0020"


def test_both_catalogues_have_the_same_keys_and_placeholders():
    english, chinese = (
        {
            key: {name for _, name, _, _ in Formatter().parse(words) if name}
            for key, words in language.catalogue(code).items()
        }
        for code in language.LANGUAGES
    )
    assert english == chinese


def test_every_key_in_use_and_every_word_of_the_schemas_is_in_the_catalogue():
    folder = Path(pages.__file__).parent
    source = "".join(p.read_text("utf-8") for p in [*folder.glob("*.py"), *folder.rglob("*.html")])
    groups = "|".join({key.split(".")[0] for key in language.catalogue("en")})
    used = set(re.findall(rf'"((?:{groups})\.[a-z_]*[a-z])"', source))
    assert len(used) > 100
    for group, words in {
        "status": STATUSES,
        "stop": get_args(result.StopReason),
        "advice": set(get_args(result.StopReason)) - {"answered"},
        "outcome": audit.WRITE_OUTCOMES,
        "aftermath": audit.WRITE_OUTCOMES,
        "origin": get_args(reviews.Origin),
        "closure": get_args(reviews.Closure),
        "decision": reviews.DECISIONS,
        "observation": get_args(calls.ObservationStatus),
        "purpose": get_args(events.Purpose),
        "risk": get_args(spec.Risk),
        "plan": get_args(state.PlanStep.model_fields["status"].annotation),
    }.items():
        used |= {f"{group}.{word}" for word in words}
    assert used - set(language.catalogue("en")) == set()


def test_the_timeline_knows_every_event():
    assert set(timeline.RENDERERS) == {*events.EVENT_CLASSES, events.UnknownEvent}


@pytest.mark.parametrize(
    ("header", "chosen"),
    [
        ("zh-CN,zh;q=0.9,en;q=0.8", "zh"),
        ("fr, en;q=0.3, ZH-Hans;q=0.5", "zh"),
        ("en-GB,zh", "en"),
        ("zh;q=0", "en"),
        ("zh;q=x,,;", "en"),
    ],
)
def test_the_browser_s_wish_chooses_the_language(header, chosen):
    scope = {
        "type": "http",
        "query_string": b"",
        "headers": [(b"accept-language", header.encode())],
    }
    assert language.language_of(Request(scope)) == chosen
