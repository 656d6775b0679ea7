"""The grounding check: finds the figures and identifiers in an answer that no source gave."""

import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from decimal import Decimal
from typing import Any

from stepwell.checks import numbering
from stepwell.checks.arithmetic import Arithmetic
from stepwell.checks.date_arithmetic import DateArithmetic
from stepwell.checks.dates import WrittenDate, dates_in
from stepwell.checks.linear_text import blanked
from stepwell.checks.names import names_in
from stepwell.checks.numerals import readings
from stepwell.checks.quantities import Quantity, quantities_in
from stepwell.checks.sources import DAY_OF_MONTH, Sources, Values, prepared
from stepwell.checks.sources import value_of as value_of
from stepwell.checks.times import times_in
from stepwell.schemas.calls import Observation

MOST_WORKED_OUT = 300
"""The figures of one answer for which arithmetic is tried."""
EARLIER_CHARACTERS = 10_000
MOST_ROUNDING = Decimal("0.05")
"""How far off "about 1,200" or "1.2 million" may be."""

_TOKEN = re.compile(r"[A-Za-z0-9]+(?:[-_][A-Za-z0-9]+|(?<=\d)[.,]\d+)*+")
_MEASURE = re.compile(r"[\d.,_-]+(?:[A-Za-z]{1,4}|(?<=-)[a-z-]+)?")
_ENDING = re.compile(
    r"(?:\bend|\blast|\btermin|\bfinis|\bacaba|尾号|末尾|\0|[*•x.]{3})[^\d\n]{0,20}\Z",
    re.IGNORECASE,
)


def is_source(seen: Observation) -> bool:
    """Whether a tool, a policy or a person said this. Not a failed check, nor the model echoed."""
    spoken = seen.status in ("responded", "rejected", "denied", "error")
    return seen.is_evidence or (spoken and not seen.failed_its_check)


def identifiers(text: str) -> set[str]:
    """Tokens with both letters and digits, and long numbers."""
    tokens = _TOKEN.findall(text.casefold().replace("_", " "))
    named = {t for t in tokens if re.search(r"\d", t) and not _MEASURE.fullmatch(t)}
    return named | {token for token in tokens if token.isdigit() and len(token) >= 5}


def field_names(schema: Any) -> Iterator[str]:
    """The names of a JSON Schema's properties, at any depth."""
    if isinstance(schema, dict) and isinstance(schema.get("properties"), dict):
        yield from schema["properties"]
    if isinstance(schema, dict | list):
        for part in schema.values() if isinstance(schema, dict) else schema:
            yield from field_names(part)


def ungrounded(
    answer: str,
    sources: Iterable[str],
    background: Iterable[str] = (),
    now: datetime | None = None,
    earlier: Sequence[str] = (),
) -> list[str]:
    """The answer's figures and identifiers that the sources neither have nor give by arithmetic.

    Args:
        sources: Each is one result or message.
        background: Texts whose figures may be quoted, such as instructions.
        now: The time that the model was told, in the user's zone.
        earlier: The model's earlier answers. What they rightly worked out may be said again.
    """
    return loose_in(answer, Sources(sources, background, now), earlier)


def loose_in(answer: str, sources: Sources, earlier: Sequence[str] = ()) -> list[str]:
    loose = _Check(answer, sources, Values()).loose()
    if not (loose and earlier):
        return loose
    worked_out = Values()
    for text in earlier:
        _Check(text[:EARLIER_CHARACTERS], sources, worked_out).loose()
    return _Check(answer, sources, worked_out).loose()


class _Check:
    """Strikes out what is no figure and what is grounded, kind by kind."""

    def __init__(self, answer: str, sources: Sources, worked_out: Values) -> None:
        self.sources, self.worked_out = sources, worked_out
        self.whole = self.text = prepared(numbering.CIRCLED.sub(" ", answer))
        self.found: list[tuple[int, str]] = []

    def loose(self) -> list[str]:
        self._strike(numbering.idioms_in(self.text))
        dates = [d for d in dates_in(self.text) if not d.doubtful or self._has_date(d)]
        self._strike(each[:2] for each in dates)
        self._times()
        self._strike(numbering.list_numbers_in(self.text))
        self._names()
        figures = quantities_in(self.text)
        grounded, loose = list[Quantity](), list[Quantity]()
        for each in figures:
            (grounded if self._has_number(each) else loose).append(each)
        new_dates = [each for each in dates if not self._has_date(each)]
        if new_dates or any(each.kind == "days" for each in loose):
            days = {day for each in dates if self._has_date(each) for day in each.readings}
            spans = {int(v) for each in grounded if each.kind == "days" for v in each.values}
            calendar = DateArithmetic(self.sources, self.whole, days, spans)
            new_dates = [each for each in new_dates if calendar.days.isdisjoint(each.readings)]
            loose = [
                q for q in loose if not self._is_span(q) or calendar.spans.isdisjoint(q.values)
            ]
        self.found += [(each.start, self.whole[each.start : each.end]) for each in new_dates]
        for each in self._not_worked_out(loose, grounded) if loose else ():
            shown = self.whole[each.start : each.end] if each.scale else each.digits
            self.found.append((each.start, shown))
        return list(dict.fromkeys(text for _, text in sorted(self.found, key=lambda f: f[0])))

    def _strike(self, spans: Iterable[tuple[int, int]]) -> None:
        self.text = blanked(self.text, spans)

    def _has_date(self, written: WrittenDate) -> bool:
        return any(map(self.sources.has_day, written.readings))

    def _is_span(self, figure: Quantity) -> bool:
        """An estimate, such as 3-5 days, is not worked out from dates."""
        return figure.kind == "days" and not figure.is_in_range(self.text)

    def _times(self) -> None:
        spans = []
        for each in times_in(self.text):
            known = not self.sources.minutes.isdisjoint(each.minutes)
            if known or not each.doubtful:
                spans.append(each[:2])
                self.found += [] if known else [(each.start, self.text[each.start : each.end])]
        self._strike(spans)

    def _names(self) -> None:
        self._strike(self.sources.names.regrouped_in(self.text))
        named = list(names_in(self.text))
        known = self.sources.names.among({name[0] for name in named})
        self.found += [(name.start(), name[0]) for name in named if name[0] not in known]
        self._strike(name.span() for name in named)

    def _has_number(self, figure: Quantity) -> bool:
        sources, kind, digits = self.sources, figure.kind, figure.digits
        if not figure.values:
            forms = [value_of(digits), *([_hundredth(digits)] if kind == "percent" else [])]
            return not sources.valueless.isdisjoint(forms)
        values = figure.values + (readings(digits) if figure.scale and sources.has_scale else ())
        if any(sources.numbers.has(kind, v) or self.worked_out.has(kind, v) for v in values):
            return True
        for value in values:
            slack = self._slack(figure, value)
            if slack and sources.numbers.has(kind, value, slack):
                return True
            if kind == "percent" and sources.numbers.has("other", value / 100, slack / 100):
                return True
            if kind == "money" and value.as_tuple().exponent == -2 and value in sources.minor:
                return True
        if kind == "money":
            return False
        if DAY_OF_MONTH.match(self.text, figure.end) and values[0] in sources.days_of_month:
            before = self.text[max(figure.start - 4, 0) : figure.start]
            if self.text[figure.end] != "." or before.endswith(("m ", "den ")):  # Am 5.
                return True
        if sources.names.has_ending(digits):
            return bool(_ENDING.search(self.text[max(figure.start - 30, 0) : figure.start]))
        parts = [readings(part) for part in figure.parts()]
        is_list = parts and (" " in digits or len(parts) > 2)
        return bool(is_list) and all(p and p[0] and sources.numbers.has(kind, p[0]) for p in parts)

    def _slack(self, figure: Quantity, value: Decimal) -> Decimal:
        """How far from the figure a value may be, and still be rounded to it."""
        exponent, rough = int(value.as_tuple().exponent), figure.is_rough(self.whole)
        if exponent == 0 and not rough and figure.kind in ("money", "days"):
            return Decimal(0)
        if exponent == 0 and not rough and figure.kind == "other" and value < 10:
            return Decimal(0)
        half = Decimal(5).scaleb(exponent - 1)
        if exponent > 0:
            return min(half, value * MOST_ROUNDING)
        if rough and value:
            zeros = Decimal(5).scaleb(int(value.normalize().as_tuple().exponent) - 1)
            return max(half, min(zeros, value * MOST_ROUNDING))
        return half

    def _not_worked_out(self, loose: list[Quantity], grounded: list[Quantity]) -> list[Quantity]:
        arithmetic = Arithmetic(self.sources, self.whole)
        arithmetic.name(grounded)
        tried, rest = loose[:MOST_WORKED_OUT], loose[MOST_WORKED_OUT:]
        for _ in range(2):  # A total may stand before the subtotals that it is made of.
            left = []
            for each in tried:
                if each.values and arithmetic.gives(each, self._slack(each, min(each.values))):
                    arithmetic.name([each])
                    self.worked_out.add(each.kind, each.values)
                else:
                    left.append(each)
            tried = left
        return tried + rest


def _hundredth(number: str) -> str:
    whole, _, fraction = value_of(number).partition(".")
    return value_of(f"{whole[:-2]}.{whole[-2:]:0>2}{fraction}")


def spellings(item: str) -> list[str]:
    """What to search stored results for, to find a source of this loose item."""
    found = [item]
    if dates := dates_in(item):
        found += [f"-{day.month:02}-{day.day:02}" for day in dates[0].readings]
    elif time := next(times_in(item), None):
        found += [f"{minute // 60:02}:{minute % 60:02}" for minute in time.minutes]
    else:
        found += (
            [f"{value.normalize():f}" for value in readings(item)] if item[:1].isdigit() else []
        )
    found = list(dict.fromkeys(found))[:3]
    return [each for each in found if not any(other in each for other in found if other != each)]


def mentions(text: str, item: str, most: int = 200) -> list[str]:
    """The places where a long text has this item, with enough around each to judge it."""
    places, at = list[str](), text.find(item)
    while at >= 0 and len(places) < most:
        places.append(text[max(at - 40, 0) : at + len(item) + 40])
        at = text.find(item, at + max(len(item) - 40, 1))
    return places
