"""What may be worked out from grounded dates: a date some days on, and the days between two."""

import re
from contextlib import suppress
from datetime import date, timedelta
from itertools import combinations, product
from typing import TypeVar

from stepwell.checks.dates import Day
from stepwell.checks.sources import Sources

_Item = TypeVar("_Item")

FEW = 3
LONGEST_SPAN = 1000

_NEXT_DAY = re.compile(
    r"tomorrow|(?:next|following) day|day after|\bmorgen\b|demain|mañana|明[日天]|翌日|次日",
    re.IGNORECASE,
)
_DAY_BEFORE = re.compile(r"yesterday|gestern|\bhier\b|\bayer\b|昨[日天]", re.IGNORECASE)
_WORKING = re.compile(
    r"business|working|werktag|arbeitstag|ouvr[éa]|hábil|laborable|営業日|工作日", re.IGNORECASE
)


class DateArithmetic:
    """For one answer, given the grounded dates and numbers of days that it names."""

    def __init__(self, sources: Sources, text: str, days: set[Day], spans: set[int]) -> None:
        today = {sources.now.date()} if sources.now else set()
        observed = {each for seen in sources.observed for each in seen.dates}
        named = _few({each for each in observed if not days.isdisjoint(Day.of(each).forms()[:2])})
        latest = _few({max(seen.dates) for seen in sources.observed if seen.dates})
        spans = _few(spans)
        steps = set(product(named | today | latest, spans | _few(sources.spans)))
        steps |= set(product(today, {-span for span in spans}))
        if _NEXT_DAY.search(text):
            steps |= set(product(named | today, [1]))
        texts = (text for seen in sources.observed for text in seen.result.texts.get("other", ()))
        if any(map(_NEXT_DAY.search, texts)):
            steps |= set(product(today | latest, [1]))
        if _DAY_BEFORE.search(text):
            steps |= set(product(today, [-1]))
        working = bool(_WORKING.search(text))
        self.days = set[Day]()
        for start, span in steps:
            with suppress(OverflowError):
                if abs(span) <= LONGEST_SPAN:
                    self.days.update(Day.of(start + timedelta(span)).forms()[:2])
                    if working and span in spans:
                        self.days.update(Day.of(_working_days_on(start, span)).forms()[:2])
        ends = named | today | _few(observed)
        self.spans = {abs((a - b).days) for a, b in combinations(ends, 2)}


def _few(items: set[_Item]) -> set[_Item]:
    return items if len(items) <= FEW else set()


def _working_days_on(day: date, count: int) -> date:
    while count > 0:
        day += timedelta(1)
        count -= day.weekday() < 5
    return day
