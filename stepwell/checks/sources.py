"""All that an answer's figures may rest on, indexed by value."""

import re
import unicodedata
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date, datetime
from decimal import Decimal

from stepwell.checks import names
from stepwell.checks.dates import Day, dates_in
from stepwell.checks.linear_text import blanked
from stepwell.checks.numbering import list_numbers_in
from stepwell.checks.numerals import plain, readings
from stepwell.checks.quantities import Kind, Quantity, quantities_in
from stepwell.checks.records import Field, Result
from stepwell.checks.times import times_in

_NOT_A_NAME = re.compile(r"\\[nrt]|(?<=\d)t(?=\d\d:)", re.IGNORECASE)
_CODE = re.compile(r"\b(usd|eur|gbp|cny|rmb|jpy|chf)(?=\d)", re.IGNORECASE)
_MOMENT = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(?::\d\d(?:\.\d{1,9})?)?(?:Z|[+-]\d\d:?\d\d)")
_COMPACT_DATE = re.compile(r"(?<!\d)(20\d\d)(0\d|1[012])([0-3]\d)(?!\d)")
_SCALE_NAMED = re.compile(r"thousand|[mb]illion|_(?:k|m|mm|bn)\b|[万萬亿億]", re.IGNORECASE)
DAY_OF_MONTH = re.compile(r"(?:st|nd|rd|th|er)\b| ?[日号]|\. ")

_MAY_STAND_FOR: dict[Kind, tuple[Kind, ...]] = {
    "money": ("money", "other"),
    "days": ("days", "other", "units", "count"),
    "percent": ("percent", "other"),
    "other": ("money", "days", "percent", "units", "count", "cents", "label", "other"),
}
"""A price of 10.00 is no source for "10 days", nor a window of 30 days for "$30"."""


def prepared(text: str) -> str:
    """Without letters that touch a number and make no identifier of it."""
    return _CODE.sub(r"\1 ", _NOT_A_NAME.sub(" ", plain(text).replace("\u2011", "-")))


def value_of(number: str) -> str:
    """One spelling for all numbers that are equal, however long."""
    if not number.isascii():
        number = "".join(str(unicodedata.decimal(each, each)) for each in number)
    whole, _, fraction = number.replace(",", "").partition(".")
    return f"{whole.lstrip('0')}.{fraction.rstrip('0')}"


class Values:
    """Numbers by kind."""

    def __init__(self) -> None:
        self._sets = defaultdict[Kind, set[Decimal]](set)
        self._sorted: dict[Kind, list[Decimal]] = {}

    def add(self, kind: Kind, values: Iterable[Decimal]) -> None:
        self._sets[kind].update(values)
        self._sorted.pop(kind, None)

    def has(self, kind: Kind, value: Decimal, slack: Decimal | None = None) -> bool:
        kinds = _MAY_STAND_FOR[kind]
        if not slack:
            return any(value in self._sets[each] for each in kinds)
        for each in kinds:
            if each not in self._sorted:
                self._sorted[each] = sorted(self._sets[each])
            values = self._sorted[each]
            at = bisect_left(values, value - slack)
            if each != "label" and at < len(values) and values[at] <= value + slack:
                return True
        return False


@dataclass
class Observed:
    """What one result or message offers to arithmetic."""

    result: Result
    fields: list[Field]
    dates: set[date] = field(default_factory=set)


class Sources:
    """`background` is text such as instructions, whose figures may be quoted but not combined."""

    def __init__(
        self, texts: Iterable[str], background: Iterable[str] = (), now: datetime | None = None
    ) -> None:
        self.now = now
        self.numbers, self.minor = Values(), set[Decimal]()
        self.valueless = set[str]()
        """Numbers that are too long, versions and the like."""
        self.days, self.days_of_month, self.ordinals = set[Day](), set[int](), set[int]()
        self.yearless, self.minutes, self.spans = set[Day](), set[int](), set[int]()
        self.observed: list[Observed] = []
        self._texts: list[str] = []
        for text in dict.fromkeys(texts):
            self.observed.append(self._read(Result.of(text)))
        for text in dict.fromkeys(background):
            text = prepared(text)
            self._scan(blanked(text, list_numbers_in(text)), "other", Observed(Result(), []))
        if now:
            self._add_moment(now, set())
        whole = "\n".join(self._texts)
        self.names = names.KnownNames(whole)
        self.has_scale = bool(_SCALE_NAMED.search(whole))

    def _read(self, result: Result) -> Observed:
        seen = Observed(result, [each for each in result.fields if each.kind != "cents"])
        for each in result.fields:
            self.numbers.add(each.kind, [each.value])
            if each.kind == "days":
                self.spans.add(int(each.value))
        self._texts += {str(each.value) for each in result.fields}
        self.minor.update(result.minor)
        for moment in result.moments:
            self._add_moment(moment, seen.dates)
        for kind, texts in result.texts.items():
            self._scan("\n".join(dict.fromkeys(texts)), kind, seen)
        return seen

    def _scan(self, text: str, kind: Kind, seen: Observed) -> None:
        for written in set(_MOMENT.findall(text)) if self.now else ():
            with suppress(ValueError):
                self._add_moment(datetime.fromisoformat(written), set())
        self._texts.append(text := prepared(text))
        for parts in _COMPACT_DATE.findall(text):
            self._add_day(Day(*map(int, parts)), set())
        dates = dates_in(text)
        for day in {day for each in dates for day in each.readings}:
            self._add_day(day, seen.dates)
        text = blanked(text, (each[:2] for each in dates if not each.doubtful))
        times = list(times_in(text))
        self.minutes.update(minute for each in times for minute in each.minutes)
        text = blanked(text, (each[:2] for each in times if not each.doubtful))
        named = list(names.names_in(text))
        for digits in {digits for name in named for digits in names.digits_of(name[0])}:
            self._add_number("label", digits, readings(digits))
        text = blanked(text, (name.span() for name in named))
        for each in quantities_in(text):
            self._add_quantity(
                each if each.kind != "other" else each._replace(kind=kind), text, seen
            )

    def _add_quantity(self, each: Quantity, text: str, seen: Observed) -> None:
        self._add_number(each.kind, each.digits, each.values)
        for part in each.parts():
            self._add_number("other", part, readings(part))
        if each.scale or each.digits.endswith(".000"):
            self.numbers.add("other", readings(each.digits.removesuffix(".000")))
        if not each.values:
            return
        value = each.values[0]
        seen.fields.append(Field("", value, each.kind))
        if each.kind == "percent":
            self.numbers.add("percent", [value.scaleb(-2)])
        if each.kind == "days" and not each.is_in_range(text):
            self.spans.add(int(value))
        if value <= 31 and DAY_OF_MONTH.match(text, each.end) and text[each.end] != ".":
            self.ordinals.add(int(value))

    def _add_number(self, kind: Kind, digits: str, values: tuple[Decimal, ...]) -> None:
        self.numbers.add(kind, values)
        if not values:
            self.valueless.add(value_of(digits))

    def _add_moment(self, moment: datetime, dates: set[date]) -> None:
        """As it is written, and in the user's zone."""
        with suppress(OverflowError):
            for each in (moment, moment.astimezone(self.now.tzinfo) if self.now else moment):
                self._add_day(Day.of(each), dates)
                self.minutes.add(60 * each.hour + each.minute)

    def _add_day(self, day: Day, dates: set[date]) -> None:
        self.days.update(day.forms())
        self.days_of_month.add(day.day)
        if not day.year:
            self.yearless.update(day.forms())
            return
        self.numbers.add("label", [Decimal(day.year)])
        if whole := day.whole():
            dates.add(whole)

    def has_day(self, day: Day) -> bool:
        """As a whole. A source that leaves the year or the month unsaid lets any known one stand."""
        if day in self.days:
            return True
        if day.year and not self.numbers.has("other", Decimal(day.year)):
            return False
        in_month = day.day in self.ordinals and day._replace(day=0) in self.days
        return in_month or day._replace(year=0) in self.yearless
