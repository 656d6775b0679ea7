"""Reads numbers as people write them: 1,234.50, 1.234,50, 1 234,50, 12,34,567, 1.2万, 3 million.

A value's exponent keeps the precision that it was written with: 1.2万 is 1.2E+4.
"""

import re
import unicodedata
from collections.abc import Iterator
from decimal import Decimal
from typing import NamedTuple

from stepwell.checks import locales
from stepwell.checks.linear_text import normalized

MOST_DIGITS = 18
"""Longer numbers have no value. They overflow, and a text could make their hashes collide."""

HAN_DIGITS = "〇零一二两兩三四五六七八九壹贰貳叁參肆伍陆陸柒捌玖"
_HAN_POWERS = {
    unit: power
    for units, power in [
        ("十拾", 1),
        ("百佰", 2),
        ("千仟천", 3),
        ("万萬만", 4),
        ("亿億억", 8),
        ("兆", 12),
    ]
    for unit in units
}
HAN_UNITS = "".join(_HAN_POWERS)

_NUMBER = re.compile(
    rf"(?P<han>(?:\d[\d,.]{{0,12}}+ ?[{HAN_UNITS}]{{1,2}}+(?![克米瓦卡分])){{1,4}}+"
    r"(?:\d,\d{3}(?!\d)|\d{1,4}(?![\d.]))?)"
    r"|(?:[1-9]\d{0,2}(?P<gap>[ '’])\d{3}(?:(?P=gap)\d{3}){0,4}(?!\d)(?:[.,]\d++)?"
    r"|\d++(?:[.,]\d++)*+|(?<![\w.)\]])\.\d++)"
    r"(?=(?P<word> ?[^\W\d_]{1,12}\b)?)"
)
_WHOLE = r"\d*|[1-9]\d{0,2}(?:,\d{3})+|[1-9]\d?(?:,\d\d)+,\d{3}"
_WITH_POINT = re.compile(rf"(?:{_WHOLE})(?:\.\d+)?")
_SWAPPED = str.maketrans(".,", ",.")
_NO_GAPS = str.maketrans("", "", " '’")
_THOUSANDS = re.compile(r"[1-9]\d{0,2}(?:,\d\d0|\.000)")
"""Nobody who writes 1,500 or 5.000 means one and a half, or five."""
_FOREIGN_DIGIT = re.compile(r"[^\D0-9]|[٫٬]")
_HAN_PART = re.compile(rf"\d[\d,.]*|[{HAN_DIGITS}点]+|[{HAN_UNITS}]")


class Numeral(NamedTuple):
    start: int
    end: int
    digits: str
    """Without a word of scale."""
    values: tuple[Decimal, ...]
    """All that it may mean. None do for a list such as 1,2,3, or too many digits."""
    scale: str = ""


def plain(text: str) -> str:
    """With ASCII digits and ordinary spaces, as the other functions expect."""
    if text.isascii():
        return text
    return _FOREIGN_DIGIT.sub(_ascii_digit, normalized(text))


def _ascii_digit(match: re.Match[str]) -> str:
    return {"٫": ".", "٬": ","}.get(match[0]) or str(unicodedata.decimal(match[0]))


def numerals(text: str) -> Iterator[Numeral]:
    for match in _NUMBER.finditer(text):
        digits, (start, end) = match[0], match.span()
        if match["han"]:
            yield Numeral(start, end, digits, han_values(digits), digits[-1].strip("0123456789"))
            continue
        values, word = readings(digits), match["word"] or ""
        name = word.strip().lower()
        powers = locales.scales().get(name) if word else None
        if powers and (len(name) > 1 or word in ("k", "K", "m", "M", "B")):
            scaled = tuple(value.scaleb(power) for value in values for power in sorted(powers))
            values = scaled + values if len(name) == 1 else scaled  # 5m may be metres.
            yield Numeral(start, end + len(word), digits, values, name)
        else:
            yield Numeral(start, end, digits, values)


def readings(digits: str) -> tuple[Decimal, ...]:
    """With a decimal point, and with a decimal comma."""
    if digits.isdigit():
        return (Decimal(digits),) if len(digits) <= MOST_DIGITS else ()
    if len(digits) > 4 * MOST_DIGITS:
        return ()
    digits = digits.translate(_NO_GAPS)
    if _THOUSANDS.fullmatch(digits):
        return (Decimal(digits[:-4] + digits[-3:]),)
    found = []
    for form in (digits, digits.translate(_SWAPPED)):
        if _WITH_POINT.fullmatch(form):
            whole, _, fraction = form.replace(",", "").partition(".")
            if len(whole) <= MOST_DIGITS:
                found.append(Decimal(f"{whole or 0}.{fraction[: MOST_DIGITS - len(whole)]}"))
    return tuple(found)


def han_values(text: str) -> tuple[Decimal, ...]:
    """六十四, 一万二千八百, 1万2,800, 1.2万. 一百五 is 150 in Chinese, and 105 in Japanese."""
    parts = _HAN_PART.findall(text) if len(text) <= 4 * MOST_DIGITS else []
    terms: list[tuple[int, Decimal]] = []
    number: Decimal | None = None
    for part in parts:
        if (power := _HAN_POWERS.get(part)) is None:
            if not (values := readings(_in_digits(part))):
                return ()
            number = values[0]
            continue
        below = [] if number is None else [number]
        while terms and terms[-1][0] < power:
            below.append(terms.pop()[1])
        terms.append((power, (sum(below[1:], below[0]) if below else Decimal(1)).scaleb(power)))
        number = None
    addends = [value for _, value in terms] + ([] if number is None else [number])
    if not addends or (total := sum(addends[1:], addends[0])).adjusted() >= MOST_DIGITS:
        return ()
    if number and terms and terms[-1][0] > 1 and len(parts[-1]) == 1:
        return total, total - number + number.scaleb(terms[-1][0] - 1)
    return (total,)


def _in_digits(part: str) -> str:
    if part.isascii():
        return part
    special = {"点": ".", "两": "2", "兩": "2"}
    return "".join(special.get(each) or str(int(unicodedata.numeric(each))) for each in part)
