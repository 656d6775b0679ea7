"""Finds the dates in a text, in any usual order and language, and all that each may mean."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import date
from functools import cache
from itertools import groupby
from typing import NamedTuple

from stepwell.checks import locales
from stepwell.checks.numerals import han_values


class Day(NamedTuple):
    """A part that was not written is 0."""

    year: int
    month: int
    day: int

    @classmethod
    def of(cls, whole: date) -> "Day":
        return cls(whole.year, whole.month, whole.day)

    def whole(self) -> date | None:
        with suppress(ValueError):
            return date(*self)
        return None

    def forms(self) -> tuple["Day", ...]:
        """The ways to name it, in full or in part."""
        return self, self._replace(year=0), self._replace(day=0), Day(0, self.month, 0)


class WrittenDate(NamedTuple):
    start: int
    end: int
    readings: tuple[Day, ...]
    doubtful: bool = False
    """It may as well be numbers: 3/5, or 12.05. at the end of a sentence."""


_YEAR = r"(?:1[89]|2[01])\d\d"
_ORDINAL = r"(?:st|nd|rd|th|er|\.?[º°o]|\.)?"
_TO = r"(?: ?[-–~〜] ?| (?:to|and|or|through|bis(?: zum)?|und|au|et|al|y) )"
_ENDS = r"(?![\dA-Za-z]|[.,:]\d\d(?!\d\d)| ?[%€])"
_IN_DIGITS = re.compile(
    r"(?<![A-Za-z\d])(?<!\d[.,/:])(?=\d)(?:"
    rf"(?P<y>{_YEAR})(?P<mark>[-/.])(?P<m>\d\d?)(?P=mark)(?P<d>\d\d?)"
    r"|(?P<a>\d\d?)(?P<gap>[-/.]|\. )(?P<b>\d\d?)(?P=gap)"
    rf"(?P<year>{_YEAR}|(?<! )\d\d)(?!(?P=gap)\d)"
    rf"|(?P<y2>{_YEAR})-(?P<m2>\d\d)(?!-\d)|(?P<m3>\d\d?)/(?P<y3>{_YEAR})"
    r"|(?P<a2>\d\d?)(?:/(?P<b2>\d\d?)(?!/|[.,]\d)|\.(?P<b3>\d\d?)\.)"
    r")(?!\d)"
)
_BEFORE_A_DATE = re.compile(r"\b(?:on|until|since|am|vom|zum|le|el) \Z", re.IGNORECASE)
_HAN = "[〇零一二三四五六七八九十]"
_IN_HAN = re.compile(
    rf"(?<!\d)(?:(?P<year>{_YEAR}|{_HAN}{{4}}) ?[年년] ?)?(?P<month>\d\d?|{_HAN}{{1,2}}) ?[月월]"
    rf"(?: ?(?P<day>\d\d?|{_HAN}{{1,3}}) ?(?:[日号號일]|(?=[-–~〜至到]\d))"
    r"(?:(?:[-–~〜至到]|から)(?P<last>\d\d?)[日号號일])?)?"
)


@cache
def _with_names() -> tuple[re.Pattern[str], re.Pattern[str]]:
    # By first letter, since a flat list of all names would be tried in full at each word.
    by_letter = groupby(sorted(locales.months()), key=lambda name: name[0])
    names = "|".join(f"{a}(?:{'|'.join(re.escape(n[1:]) for n in rest)})" for a, rest in by_letter)
    month = rf"(?P<month>{names})(?![A-Za-zÀ-ɏ])"
    year = rf"(?:\.?(?:,? |-| del? | of )(?P<year>{_YEAR})(?!\d)|(?:(?<=[a-z])-| ['’])(?P<short>\d\d)\b)"
    day_first = (
        rf"(?<![A-Za-z\d])(?<!\d[.,:])(?=\d)(?:(?P<last>\d\d?){_ORDINAL}{_TO})?"
        rf"(?P<day>\d\d?)(?P<link>{_ORDINAL}(?: of | de |[ -])?){month}"
        rf"(?:{year}|(?!\.? \d\d?(?:st|nd|rd|th)?{_ENDS}(?! ?(?:[ap]m|uhr)\b)))"
    )
    month_first = (
        rf"(?<![A-Za-zÀ-ɏ])(?=[^\W\d]{{3,12}}+[., ]{{1,2}}[\ddot]){month}"
        rf"(?:\.? (?:the )?(?P<day>\d\d?)(?:st|nd|rd|th)?{_ENDS}"
        rf"(?:{_TO}(?P<last>\d\d?)(?:st|nd|rd|th)?{_ENDS}(?=[^\w ]|\Z| \d|(?<=[a-z])|(?<=[-–]\d)"
        rf"|(?<=[-–]\d\d)))?)?{year}?"
    )
    return re.compile(day_first, re.IGNORECASE), re.compile(month_first, re.IGNORECASE)


def dates_in(text: str) -> list[WrittenDate]:
    """In order. Both ends of "May 5-7" have the same place. The text must be `plain`."""
    found = [*_in_digits(text), *_in_han(text)]
    for pattern in _with_names():
        found += [each for match in pattern.finditer(text) for each in _named(match)]
    kept: list[WrittenDate] = []
    for each in sorted(found, key=lambda each: (each.start, -each.end)):
        if not kept or each.start >= kept[-1].end or each[:2] == kept[-1][:2]:
            kept.append(each)
    return kept


def _in_digits(text: str) -> Iterator[WrittenDate]:
    for match in _IN_DIGITS.finditer(text):
        if match["y"]:
            days = [Day(int(match["y"]), int(match["m"]), int(match["d"]))]
        elif match["a"]:
            a, b, last = int(match["a"]), int(match["b"]), int(match["year"])
            years = [last] if last > 99 else [2000 + last, 1900 + last]
            days = [Day(year, b, a) for year in years]
            if "." not in match["gap"] or b > 12:
                days += [Day(year, a, b) for year in years]
            if last <= 99:
                days.append(Day(2000 + a, b, last))
        elif match["a2"]:
            a, b = int(match["a2"]), int(match["b2"] or match["b3"])
            days = [Day(0, b, a), *([Day(0, a, b)] if match["b2"] else [])] if a and b else []
        else:
            days = [Day(int(match["y2"] or match["y3"]), int(match["m2"] or match["m3"]), 0)]
        if days := [day for day in days if 1 <= day.month <= 12 and day.day <= 31]:
            before = text[max(match.start() - 7, 0) : match.start()]
            doubtful = bool(match["a2"]) and not _BEFORE_A_DATE.search(before)
            yield WrittenDate(*match.span(), tuple(days), doubtful)


def _in_han(text: str) -> Iterator[WrittenDate]:
    for match in _IN_HAN.finditer(text):
        year, month, *days = (int((han_values(part or "0") or [0])[0]) for part in match.groups())
        if 1 <= month <= 12 and max(days) <= 31 and (days[0] or match["month"].isdigit()):
            for day in days if days[1] else days[:1]:
                yield WrittenDate(*match.span(), (Day(year, month, day),))


def _named(match: re.Match[str]) -> Iterator[WrittenDate]:
    name, short = match["month"], match["short"]
    year = 2000 + int(short) if short else int(match["year"] or 0)
    month = locales.months().get(name.lower(), 0)
    if not (month and (year or match["day"])):
        return
    if not year and name == "May" and match.groupdict().get("link") == ". ":
        return  # 1. May I ask...
    doubtful = not year and name in ("may", "march", "ago", "mar")
    for day in filter(None, (match["day"] or "0", match["last"])):
        if int(day) <= 31:
            yield WrittenDate(*match.span(), (Day(year, month, int(day)),), doubtful)
