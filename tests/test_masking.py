"""Masking. Fake credentials are assembled from pieces, so that secret scanners stay quiet."""

import base64
import copy
import json
import random
import sys
import uuid
from dataclasses import dataclass
from datetime import date
from typing import Annotated, Any, Literal, get_args

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, ConfigDict, Field, PlainSerializer, TypeAdapter, field_serializer
from typing_extensions import TypedDict

from stepwell.masking import Kind, Masker, Sensitive, has_sensitive, hide_fields, sensitive_values
from stepwell.masking.scanner import CHUNK

DEFAULT, ALL = Masker(), Masker(get_args(Kind))
VISA, SPACED, CARD = "4242424242424242", "4242 4242 4242 4242", "[card ending 4242]"
RESIDENT = "11010519491231002X"
BODY = "aB3dE6gH9" * 8
KEY = "sk-" + "proj-" + BODY
JWT = ".".join(["eyJ" + BODY[:17], "eyJ" + BODY[:30], BODY[:43]])
PEM_START, PEM_END = (f"-----{edge} RSA PRIVATE" + " KEY-----" for edge in ("BEGIN", "END"))

CAUGHT = [
    (f"use {KEY}.", "use [api key]."),
    (f"密钥{KEY}请保管", "密钥[api key]请保管"),
    ("sk_" + "live_" + BODY[:24], "[api key]"),
    ("AK" + "IA" + BODY[:16].upper(), "[api key]"),
    ("AI" + "za" + BODY[:35], "[api key]"),
    ("gh" + "p_" + BODY[:36], "[api key]"),
    ("xo" + "xb-1234567890-" + BODY[:24], "[api key]"),
    ("LT" + "AI" + BODY[:20], "[api key]"),
    (f"got {JWT}.", "got [token]."),
    (f"Authorization: Bearer {BODY}", "Authorization: Bearer [token]"),
    (f"Authorization: Basic {BODY}==", "Authorization: Basic [token]"),
    (f"a\n{PEM_START}\n{BODY}\nab==\n{PEM_END}\nb", "a\n[private key]\nb"),
    (f"{PEM_START}\n{BODY}\n{BODY} and so on", "[private key] and so on"),
    ("postgres://app:" + "p@ss1@db/main", "postgres://app:[password]@db/main"),
    (f"AWS_SECRET_ACCESS_KEY={BODY}\n", "AWS_SECRET_ACCESS_KEY=[api key]\n"),
    (f"/v1?api_key={BODY}&page=2", "/v1?api_key=[api key]&page=2"),
    ("my password is hunter2.", "my password is [password]."),
    ("password=" + "ab(c)d1;x next", "password=[password];x next"),
    ("密码是abc123，谢谢", "密码是[password]，谢谢"),
    (f"order paid with {VISA}.", f"order paid with {CARD}."),
    (f"{SPACED} 12/29 123", f"{CARD} 12/29 123"),
    (f"{SPACED} 1229 123", f"{CARD} 1229 123"),
    (f"{SPACED} {SPACED}", f"{CARD} {CARD}"),
    (f"order 1234, {VISA}", f"order 1234, {CARD}"),
    (f"order\n{VISA}", f"order\n{CARD}"),
    (f"Thanks for the order. {SPACED} is mine", f"Thanks for the order. {CARD} is mine"),
    (f"charge it next time {SPACED}", f"charge it next time {CARD}"),
    ("4242-4242-4242-4242-12/29", f"{CARD}-12/29"),
    ("3782 822463 10005", "[card ending 0005]"),
    ("请转到6205500000000000004谢谢", "请转到[card ending 0004]谢谢"),
    ("6205 5000 0000 0000 004", "[card ending 0004]"),
    (f"我是{RESIDENT.lower()}谢谢", "我是[national id]谢谢"),
    ("１１０１０５１９４９１２３１００２Ｘ", "[national id]"),
    ("身份证号码：110105491231002", "身份证号码：[national id]"),
    ("it is 536-90-4399", "it is [national id]"),
    ("social security number is 536904399", "social security number is [national id]"),
    ("390.533.447-05", "[national id]"),
    ("SIN: 130 692 544", "SIN: [national id]"),
    ("Aadhaar 2341 2341 2346", "Aadhaar [national id]"),
    ("DNI 54362315K", "DNI [national id]"),
    ("BSN 111222333, PESEL 44051401359", "BSN [national id], PESEL [national id]"),
]
CONTACTS = [
    ("写信给li.wei+a@example.com.cn。", "写信给[email]。"),
    ("+44 20 7946 0958 24 hours", "[phone] 24 hours"),
    ("请打13812345678或010-62345678", "请打[phone]或[phone]"),
    ("(415) 555-2671 or 415.555.2671", "[phone] or [phone]"),
    ("phone: 4155552671", "phone: [phone]"),
]
ORDINARY = [
    f"order number is {VISA}",
    f"订单号：{VISA}",
    f"ORD-{VISA}",
    f"0.{VISA} {VISA}.5 ${VISA}",
    f"/orders/{VISA}",
    "4242424242424241 110105194912310021 123456789 4155552671",
    "9400 4242 4242 4242 4242 42",
    "DE89 4242 4242 4242 4242 00",
    "42424242-4242-4242-4242-424242424242",
    "2024-05-15 15:00:00 1715785200000 20240515150000",
    "task-management-for-very-busy-people sk-learn-is-a-library-for-python",
    "The password is incorrect. Password: required. password = read_password()",
    "api_key=${API_KEY} max_tokens: 100000000",
    f"next_page_token={JWT}",
    "logo@2x.png react@18.2.0 http://localhost:8080/a@b",
]


@pytest.mark.parametrize(("text", "expected"), CAUGHT + CONTACTS, ids=range(len(CAUGHT + CONTACTS)))
def test_masks_text_however_it_is_wrapped(text: str, expected: str) -> None:
    assert ALL.text(text)[0] == expected
    assert ALL.text(expected) == (expected, [])
    assert ALL.data({"note": [text]})[0] == {"note": [expected]}
    assert json.loads(ALL.text(json.dumps({"note": text}))[0]) == {"note": expected}


@pytest.mark.parametrize("text", ORDINARY, ids=range(len(ORDINARY)))
def test_leaves_ordinary_text(text: str) -> None:
    assert ALL.text(text) == (text, [])
    assert ALL.text(text)[0] is text


def test_leaves_generated_identifiers() -> None:
    rng = random.Random(1)
    for _ in range(2000):
        raw = rng.randbytes(48)
        text = (
            f"{raw.hex()} {base64.b64encode(raw).decode()} {uuid.UUID(bytes=raw[:16])}; "
            f"{rng.random() * 1000}; order {rng.randrange(10**15, 10**19)}"
        )
        assert ALL.text(text) == (text, [])


def test_masks_only_the_kinds_asked_for() -> None:
    text = f"{VISA}; {RESIDENT}; {VISA}; a@example.com; +8613812345678"
    assert DEFAULT.text(text)[1] == ["card", "national_id"]
    assert Masker(["national_id"]).text(text)[0] == text.replace(RESIDENT, "[national id]")
    assert Masker([]).data({"api_key": BODY}) == ({"api_key": BODY}, [])


def test_refuses_what_it_cannot_mask(monkeypatch: pytest.MonkeyPatch) -> None:
    with pytest.raises(ValueError, match=r"'cards'.*api_key, card"):
        Masker(["cards"])
    with pytest.raises(ValueError, match="not one string"):
        Masker("card")
    monkeypatch.setitem(sys.modules, "phonenumbers", None)
    assert Masker(["email"]).text("a@example.com")[0] == "[email]"
    with pytest.raises(ImportError, match=r"stepwell\[phones\]"):
        Masker(["phone"])


@pytest.mark.parametrize("indent", [None, 2])
def test_field_names_are_context_in_data_and_in_json_text(indent: int | None) -> None:
    kept = {
        "order_id": int(VISA),
        "trackingNumbers": [VISA] * 9,
        "订单号": VISA,
        "next_page_token": JWT,
        "idempotency_key": BODY,
        "others": [True, None, 1.5, -int(VISA)],
    }
    value = kept | {"n": [int(VISA)], "ssn": 123456789, "apiKey": "anything-long", "pwd": 'a"b\\c'}
    expected = kept | {"n": [CARD], "ssn": "[national id]", "apiKey": "[api key]"}
    expected["pwd"] = "[password]"
    original = copy.deepcopy(value)
    assert DEFAULT.data(value) == (expected, ["card", "national_id", "api_key"])
    assert value == original
    assert json.loads(DEFAULT.text(json.dumps(value, indent=indent))[0]) == expected


def test_a_numeric_password_leaves_json_valid() -> None:
    assert DEFAULT.text('{"password": 123456}')[0] == '{"password": "[password]"}'


def test_masked_keys_stay_distinct() -> None:
    masked, _ = ALL.data({"a@example.com": 1, "b@example.com": 2})
    assert masked == {"[email]": 1, "[email] (2)": 2}


@pytest.mark.parametrize("before_edge", [0, 1, 7, 20, 30, 60, 120])
def test_finds_what_lies_across_chunks(before_edge: int) -> None:
    padding = " " * (CHUNK - before_edge)
    masked, _ = DEFAULT.text(f"{padding}{SPACED}, order {VISA}; {KEY}{padding}")
    assert masked == f"{padding}{CARD}, order {VISA}; [api key]{padding}"


@pytest.mark.parametrize("unit", ["1", "1111 ", " ", "@", "a@", "eyJ", "key=", "\\", PEM_START])
def test_survives_long_repetition(unit: str) -> None:
    text = unit * (200_000 // len(unit))
    assert ALL.text(f"{text}; {VISA}") == (f"{text}; {CARD}", ["card"])


PIECES = [text for text, _ in CAUGHT + CONTACTS] + ORDINARY + list(' \n"\\:,-=') + ["password"]
TEXTS = st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=6).map("".join)


@settings(deadline=None, derandomize=True, database=None)
@given(TEXTS)
def test_masking_is_idempotent_and_keeps_json_valid(text: str) -> None:
    masked, _ = ALL.text(text)
    assert ALL.text(masked) == (masked, [])
    assert len(json.loads(ALL.text(json.dumps([text, {"a": text}]))[0])) == 2


Secret = Annotated[str, Sensitive]


class Address(BaseModel):
    street: str


class Customer(BaseModel):
    name: str
    born: Annotated[date, Sensitive]
    home: Annotated[Address, Sensitive]
    office: Address
    codes: dict[str, list[Secret | int]]
    pin: Annotated[int | None, Sensitive] = None


@dataclass
class Login:
    user: str
    pin: "Annotated[int, Sensitive]"
    spares: list[Secret]


class Row(TypedDict):
    iban: Secret


class Formatted(BaseModel):
    model_config = ConfigDict(serialize_by_alias=True)
    iban: Secret = Field(serialization_alias="IBAN")
    bic: Annotated[str, Sensitive, PlainSerializer(lambda bic: bic.upper())]

    @field_serializer("iban")
    def shout(self, iban: str) -> str:
        return iban.upper()


class Tree(BaseModel):
    children: list["Tree"]
    kind: Literal["Sensitive"]


CUSTOMER = Customer(
    name="Li",
    born=date(1990, 3, 7),
    home=Address(street="1 Elm Street"),
    office=Address(street="2 Oak Street"),
    codes={"door": ["x9", 7]},
)


@pytest.mark.parametrize("annotation", [list[Customer], list[Customer | None], list, Any])
def test_hides_marked_fields(annotation: Any) -> None:
    adapter = TypeAdapter(annotation)
    assert hide_fields(adapter, [CUSTOMER]) == [
        {
            "name": "Li",
            "born": "[sensitive]",
            "home": "[sensitive]",
            "office": {"street": "2 Oak Street"},
            "codes": {"door": ["[sensitive]", 7]},
            "pin": None,
        }
    ]
    assert sensitive_values(adapter, [CUSTOMER]) == ["1 Elm Street", "1990-03-07", "x9"]


def test_the_marker_changes_nothing_for_its_user() -> None:
    assert CUSTOMER.model_dump()["born"] == date(1990, 3, 7)
    assert Customer.model_validate_json(CUSTOMER.model_dump_json()) == CUSTOMER
    assert TypeAdapter(Secret).json_schema(mode="serialization") == {"type": "string"}


@pytest.mark.parametrize("annotation", [dict[str, Login], Any])
def test_hides_dataclass_fields(annotation: Any) -> None:
    adapter, value = TypeAdapter(annotation), {"a": Login("li", 1234, ["abc"])}
    hidden = {"user": "li", "pin": "[sensitive]", "spares": ["[sensitive]"]}
    assert hide_fields(adapter, value) == {"a": hidden}
    assert sensitive_values(adapter, value) == ["1234", "abc"]


def test_hides_typed_dict_fields_and_whole_values() -> None:
    assert hide_fields(TypeAdapter(Row), {"iban": "de89"}) == {"iban": "[sensitive]"}
    assert hide_fields(TypeAdapter(Secret), "de89") == "[sensitive]"


def test_hides_a_value_that_does_not_match_its_type() -> None:
    assert hide_fields(TypeAdapter(Row), {"iban": 89}) == {"iban": "[sensitive]"}
    assert hide_fields(TypeAdapter(Row | None), {"iban": 89}) == {"iban": "[sensitive]"}
    as_dict = {"user": "li", "pin": 1234, "spares": []}
    assert hide_fields(TypeAdapter(Login), as_dict) == as_dict | {"pin": "[sensitive]"}


def test_a_fields_own_serializer_does_not_reveal_it() -> None:
    hidden = hide_fields(TypeAdapter(Formatted), Formatted(iban="de89", bic="coba"))
    assert hidden == {"IBAN": "[sensitive]", "bic": "[sensitive]"}


def test_finds_the_marker_anywhere_in_a_type() -> None:
    assert all(map(has_sensitive, [Secret, Customer, list[Login] | None, dict[str, Row]]))
    assert not any(map(has_sensitive, [str, Any, None, Tree, Annotated[Address, "note"]]))


def test_a_prompt_for_a_password_is_not_one() -> None:
    text = json.dumps({"prompt": "Enter password:", "next": "login"}, indent=4)
    assert DEFAULT.text(text) == (text, [])


@pytest.mark.parametrize(
    ("value", "masked"),
    [
        ("Reset your password: https://shop.example/reset?u=1", False),
        ("重置密码：https://shop.example/reset", False),
        ({"reset_password": "sent"}, False),
        ({"changePassword": "email_sent", "forgot_password": "https://shop.example/f"}, False),
        ({"id": "123-45-6789", "customerId": "123-45-6789", "part_ids": ["123-45-6789"]}, False),
        ('{"id": "123-45-6789", "reset_password": "sent"}', False),
        ({"reset_password": "Xk29!qq"}, True),
        ({"password": "sent"}, True),
        ("password: https://bob:hunter22@shop.example", True),
        ({"tax_id": "123-45-6789"}, True),
        ({"ssn": "123-45-6789"}, True),
        ("My ID is 123-45-6789.", True),
        ("123-45-6789", True),
    ],
)
def test_what_only_stands_beside_a_sensitive_word_is_left_alone(value, masked):
    assert (Masker(["api_key", "national_id"]).data(value)[0] != value) == masked
