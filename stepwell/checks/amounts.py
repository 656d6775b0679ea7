"""Finds amounts of money in a text, in digits or in words, and all that each may mean."""

import re
from collections.abc import Iterator
from decimal import Decimal
from typing import NamedTuple

from stepwell.checks import locales, number_words
from stepwell.checks.numerals import HAN_DIGITS, Numeral, han_values, numerals, plain

_SIGN = r"[$¢-¥֏؋৳฿៛₠-₿]"
_COMMON_CODE = "usd|eur|gbp|cny|rmb|jpy|chf"
_UNIT_WORD = (
    r"dollars?|d[oó]lar(?:es)?|dollar[oi]|bucks?|euros?|pounds?|pfund|livres?|libras?|yens?|yenes"
    r"|yuans?|francs?|franken|francos?|pesos?|rupees?|reais|kron(?:or|er|en)|kr|zł|руб\w{0,3}"
)
_HAN_UNIT = (
    r"[美欧歐日港]?(?:元(?![旦素件气月年])|[円圆圓])|(?<!一)[块塊]|[块塊][钱錢]"
    r"|人民币|英镑|美金|港币|ドル|ユーロ|원"
)
_UNIT = re.compile(
    rf"(?=[^\d\s.,-])(?:(?P<sign>{_SIGN})|(?P<han>{_HAN_UNIT})|(?<![A-Za-zÀ-ɏ])"
    rf"(?:(?P<word>(?i:{_UNIT_WORD}))(?!-)|(?P<code>[A-Z]{{3}}|(?i:{_COMMON_CODE}))"
    r"|(?P<minor>(?i:cents?|centimes?|c[eé]ntimos?|centavos?|pence)))(?![A-Za-zÀ-ɏ]))"
)
_BETWEEN = re.compile(
    r"(?:[.,][-–]{1,2})?[*_]{0,2}(?: (?:US|U\.S\.|de|di) ?-?| d['’]| ?)[*_]{0,2}-?"
)
_AND = re.compile(r",? (?:(?:and|und|et|con|y|e) )?")
_HAN_MINOR = re.compile(
    rf"零?(?:(?P<tenths>[\d{HAN_DIGITS}])(?:[角毛]|(?![\w,.]\d|\w)))?"
    rf"(?:零?(?P<hundredths>[\d{HAN_DIGITS}])(?:分(?![钟鐘])|(?<=[角毛].)(?!\w)))?"
)
_TWO_DECIMALS = re.compile(r"(?!0\d).*[.,]\d\d")
_NO_MONEY_BEFORE = re.compile(r"(?:[A-Za-z_#/]|\d:|\w-|\b(?:am|vom|um|version|no\.) )\Z", re.I)
_NO_MONEY_AFTER = re.compile(
    r"[A-Za-z_]|[-/:]\d| ?(?:[%°天日時时个個]|小时|公斤|(?:[ap]\.?m|uhr|h|kg|g|lbs?|k?m|cm|percent"
    r"|(?:business |working )?days?|hours?|\w{0,7}tagen?|stunden|jours?|heures?|días?|horas?)\b)",
    re.IGNORECASE,
)


class Amount(NamedTuple):
    start: int
    end: int
    values: tuple[Decimal, ...]
    spelled: bool = False
    """It is not one number in digits."""


def values_of(text: str) -> frozenset[Decimal]:
    """Each value that one written number or amount may mean. Its sign is ignored."""
    text = plain(text).strip()
    if first := next(amounts(text), None) or next(numerals(text), None):
        return frozenset(first.values)
    start, values = number_words.ending_at(text, len(text))
    return frozenset(values if start == 0 else ())


def money_in(text: str) -> list[frozenset[Decimal]]:
    """The values of each amount, in order. One with too many digits has an empty set."""
    return [frozenset(amount.values) for amount in amounts(plain(text))]


def amounts(text: str) -> Iterator[Amount]:
    """Numbers that have a currency, or exactly two decimals. The text must be `plain`."""
    return amounts_among(text, list(numerals(text)))


def amounts_among(text: str, numbers: list[Numeral]) -> Iterator[Amount]:
    found = {amount.start: amount for amount in _with_currency(text, numbers)}
    end = 0
    for number in numbers:
        if number.start not in found and _has_cents(text, number):
            found[number.start] = Amount(number.start, number.end, number.values)
    for _, amount in sorted(found.items()):
        if amount.start >= end:
            end = amount.end
            yield amount


def _has_cents(text: str, number: Numeral) -> bool:
    return bool(
        number.values
        and not number.scale
        and _TWO_DECIMALS.fullmatch(number.digits)
        and not _NO_MONEY_BEFORE.search(text[max(number.start - 9, 0) : number.start])
        and not _NO_MONEY_AFTER.match(text, number.end)
    )


def _with_currency(text: str, numbers: list[Numeral]) -> list[Amount]:
    by_start, by_end = {n.start: n for n in numbers}, {n.end: n for n in numbers}
    found: list[Amount] = []
    for unit in _UNIT.finditer(text):
        code = unit["code"]
        if code and code.upper() not in locales.currency_codes():
            continue
        amount = _amount_at(text, unit, by_start, by_end)
        last = found[-1] if found else None
        if not amount or (last and amount.start < last.end):
            continue
        if unit["minor"]:
            if amount.spelled and number_words.ending_at(text, amount.end)[0] <= amount.start:
                continue  # In French, deux cents is 200.
            cents = tuple(value.scaleb(-2) for value in amount.values)
            if last and _AND.fullmatch(text, last.end, amount.start):
                total = tuple(whole + part for whole in last.values for part in cents)
                found[-1] = Amount(last.start, amount.end, total[:4], spelled=True)
                continue
            amount = amount._replace(values=cents + amount.values)
        elif unit["han"]:
            amount = _with_han_minor(text, amount)
        found.append(amount)
    return found


def _amount_at(
    text: str, unit: re.Match[str], by_start: dict[int, Numeral], by_end: dict[int, Numeral]
) -> Amount | None:
    start, end = unit.span()
    ends = range(start, max(start - 8, 0), -1)
    before = next((by_end[at] for at in ends if at in by_end), None)
    if before and (
        not _BETWEEN.fullmatch(text, before.end, start)
        or re.search(
            r"(?<![A-Z]{3})(?<=[A-Za-z#])\Z", text[max(before.start - 3, 0) : before.start]
        )
    ):
        before = None
    after = None
    if unit["sign"] or unit["code"] or unit[0] == "人民币":
        gap = re.match(r" ?[*_]{0,2}-?", text[end : end + 4])
        after = by_start.get(end + len(gap[0])) if gap else None
    # In "2 $5 vouchers" the sign is the next number's, and in "5 € 2 days ago" it is not.
    if after and (not before or after.start == end or _has_cents(text, after)):
        return Amount(after.start, after.end, after.values)
    if before:
        return Amount(before.start, end, before.values)
    if unit["sign"]:
        return None
    begin, values = number_words.ending_at(text, start)
    return Amount(begin, end, values, spelled=True) if values else None


def _with_han_minor(text: str, amount: Amount) -> Amount:
    """六十四元八角九分."""
    minor = _HAN_MINOR.match(text, amount.end)
    if not (minor and (minor["tenths"] or minor["hundredths"])):
        return amount
    tenths, hundredths = (han_values(minor[name] or "0")[0] for name in ("tenths", "hundredths"))
    values = tuple(value + (10 * tenths + hundredths).scaleb(-2) for value in amount.values)
    return Amount(amount.start, minor.end(), values, spelled=True)
