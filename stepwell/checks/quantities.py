"""Reads the numbers in a text, each with what its neighbouring words say of it."""

import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Literal, NamedTuple

from stepwell.checks.amounts import amounts_among
from stepwell.checks.numerals import Numeral, numerals, readings

Kind = Literal["money", "days", "percent", "units", "count", "cents", "label", "other"]
"""Of a source's number only: `units` is a quantity ordered, `count` any other count, `cents` an amount
in minor units, and `label` a year or a part of an identifier."""

_DAYS = (
    r"[*_]{0,2}[ -]?(?:(?:business|working|calendar|more|full|weitere) )?"
    r"(?:days?\b|(?:werk|arbeits|kalender)?t[aä]g(?:e|en|ig\w{0,2})?\b|jours?\b|d[ií]as?\b"
    r"|天|[个個]?(?:工作|営業|自然)?日)"
)
_TO = r" ?(?:[-–~〜至到]|to|bis|à|a|or|and|et|y) ?"
_UNIT = re.compile(
    rf"(?:{_TO}\d{{1,3}})?(?:(?P<days>{_DAYS})|(?P<percent> ?(?:%|per ?cent|prozent|pour cent"
    r"|por ciento|パーセント)))",
    re.IGNORECASE,
)
_RANGE_START, _RANGE_END = re.compile(rf"{_TO}\d"), re.compile(rf"\d{_TO}\Z")
_ROUGH_BEFORE = re.compile(
    r"(?:\b(?:about|around|approx\w{0,7}|roughly|nearly|almost|over|under|than|close to|rounded|etwa"
    r"|rund|ca|circa|knapp|fast|ungefähr|gut|über|environ|presque|près de|plus de|aproximadamente"
    r"|un[oa]s|casi|(?:cerca|alrededor|más) de)\b|[~≈约約近]|大概|およそ|ほぼ)"
    r"(?:[^\w\n]|[A-Z为是]){0,6}\Z|\b(?:About|Around|Roughly|Nearly|Almost|Etwa|Rund|Environ) \W?\Z"
)
_ROUGH_AFTER = re.compile(r"[^\d\n,.。]{0,4}(?:左右|ほど|くらい|ぐらい|程度|前後| or so)")


class Quantity(NamedTuple):
    start: int
    end: int
    digits: str
    values: tuple[Decimal, ...]
    kind: Kind = "other"
    scale: str = ""

    def parts(self) -> list[str]:
        """The numbers that it is, if its commas or spaces only part them."""
        parts = re.split("[, ]", self.digits)
        return parts if len(parts) > 1 and self.digits.isascii() else []

    def is_rough(self, text: str) -> bool:
        before = text[max(self.start - 24, 0) : self.start]
        return bool(_ROUGH_BEFORE.search(before) or _ROUGH_AFTER.match(text, self.end))

    def is_in_range(self, text: str) -> bool:
        before = text[max(self.start - 7, 0) : self.start]
        return bool(_RANGE_START.match(text, self.end) or _RANGE_END.search(before))


def quantities_in(text: str) -> list[Quantity]:
    """In order. Numbers in words count only if they are money. The text must be `plain`."""
    numbers = list(numerals(text))
    money = {amount.start: amount for amount in amounts_among(text, numbers)}
    found = [
        Quantity(start, amount.end, text[start : amount.end], amount.values, "money")
        for start, amount in money.items()
        if amount.spelled
    ]
    covered = {at for each in found for at in range(each.start, each.end)}
    for number in numbers:
        if number.start in covered:
            continue
        if not number.values and "," in number.digits and not number.scale:
            found += _listed(number)
            continue
        kind: Kind = "other"
        values = number.values
        if amount := money.get(number.start):
            kind, values = "money", amount.values
        elif unit := _UNIT.match(text, number.end):
            kind = "days" if unit["days"] else "percent"
        found.append(Quantity(number.start, number.end, number.digits, values, kind, number.scale))
    return sorted(found, key=lambda each: each.start)


def _listed(number: Numeral) -> Iterator[Quantity]:
    for part in dict.fromkeys(number.digits.split(",")):
        yield Quantity(number.start, number.end, part, readings(part))
