"""What may be worked out from grounded numbers.

Any two of a hundred numbers make almost any third. So operands must stand close to the figure in
the answer, or together in one result.
"""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from decimal import Decimal
from itertools import accumulate, combinations, product

from stepwell.checks import number_words
from stepwell.checks.linear_text import first_places
from stepwell.checks.quantities import Kind, Quantity
from stepwell.checks.records import Field, Worked
from stepwell.checks.sources import Sources, Values

FEW = 8
"""So few values of one kind may be used without the answer pointing at them."""
LONGEST_SUM = 20
NEIGHBOURS = 3
REACH = 200
"""Characters between a figure and an operand that the answer names."""


def _is_few(values: Iterable[Decimal]) -> bool:
    return len(set(values)) <= FEW


class Arithmetic:
    """For one answer."""

    def __init__(self, sources: Sources, text: str) -> None:
        self._text = text
        self._worked, self._counts = Values(), set[int]()
        self._named = defaultdict[Kind, list[Quantity]](list)
        results = [seen.result for seen in sources.observed]
        rows = {row for r in results for each in [*r.worked, *r.row_values] for row in each.rows}
        said = first_places({name for row in rows for name in row}, text.casefold()).keys()
        self._rows_named = {row for row in rows if not said.isdisjoint(row)}
        for result in results:
            self._add_worked(result.worked)
            self._counts |= result.counts if len(result.counts) <= FEW else set()
        self._pools = {kind: self._pool(sources, kind) for kind in ("money", "days")}
        by_name = [
            v for r in results for v in r.row_values if v.kind == "money" and self._is_named(v)
        ]
        self._by_name = (
            {each.value for each in by_name} if _is_few(v.value for v in by_name) else set()
        )

    def _is_named(self, worked: Worked) -> bool:
        return bool(worked.rows) and self._rows_named.issuperset(worked.rows)

    def _add_worked(self, worked: list[Worked]) -> None:
        for kind in {each.kind for each in worked}:
            alike = [each for each in worked if each.kind == kind]
            if not _is_few(each.value for each in alike):
                alike = list(filter(self._is_named, alike))
            self._worked.add(kind, (each.value for each in alike))

    @staticmethod
    def _pool(sources: Sources, kind: str) -> list[Field]:
        """All observed values of this kind, if they are few."""
        fields = {f for seen in sources.observed for f in seen.fields if f.kind == kind}
        distinct = {(each.value, each.is_total): each for each in fields}
        return list(distinct.values()) if _is_few(each.value for each in fields) else []

    def name(self, grounded: Iterable[Quantity]) -> None:
        """Makes these figures of the answer operands."""
        for each in grounded:
            named = self._named[each.kind]
            if each.values:
                named.insert(bisect_left(named, each.start, key=lambda q: q.start), each)

    def gives(self, figure: Quantity, slack: Decimal) -> bool:
        for value in figure.values:
            if self._worked.has(figure.kind, value, slack) and figure.kind != "percent":
                return True
            if figure.kind == "other" and value in self._counts:
                return True
        if figure.kind == "percent":
            made: Iterable[Decimal] = self._shares(figure)
        else:
            made = [*self._sums(figure), *self._products(figure), *self._with_observed(figure)]
        return any(abs(each - value) <= slack for each in made for value in figure.values)

    def _around(self, figure: Quantity, kind: Kind, most: int) -> tuple[list[Quantity], ...]:
        """Those before it and those after it, the nearest first."""
        named = self._named[kind]
        at = bisect_left(named, figure.start, key=lambda each: each.start)
        return named[max(at - most, 0) : at][::-1], named[at : at + most]

    def _near(self, figure: Quantity, kind: Kind, most: int = NEIGHBOURS) -> list[Decimal]:
        before, after = self._around(figure, kind, most)
        near = sorted([*before, *after], key=lambda each: abs(each.start - figure.start))
        return [q.values[0] for q in near[:most] if abs(q.start - figure.start) <= REACH]

    def _sums(self, figure: Quantity) -> Iterator[Decimal]:
        # Small whole numbers are so dense that long sums of them reach everything.
        longest = LONGEST_SUM if figure.kind == "money" or figure.values[0] > 20 else NEIGHBOURS
        for side in self._around(figure, figure.kind, longest):
            values = [each.values[0] for each in side]
            yield from list(accumulate(values))[1:]
            if len(values) > 2 and figure.kind == "money":
                yield values[2] - values[1] - values[0]
        for a, b in combinations(self._near(figure, figure.kind), 2):
            yield from (a + b, abs(a - b))

    def _products(self, figure: Quantity) -> Iterator[Decimal]:
        if figure.kind == "days":
            return
        around = self._text[max(figure.start - REACH // 2, 0) : figure.end + REACH // 4]
        spelled = [v for word in re.findall(r"[^\W\d]{3,8}", around) for v in number_words.of(word)]
        factors = [*self._near(figure, "other", 2), *self._near(figure, "days", 1), *spelled[:2]]
        for value in self._near(figure, figure.kind, 2):
            for factor in factors:
                if factor and (figure.kind == "money" or factor != value):
                    yield from (value * factor, _in_cents(value / factor))
            for share in self._near(figure, "percent", 1):
                part = value * share / 100
                yield from map(_in_cents, (part, value + part, value - part))

    def _with_observed(self, figure: Quantity) -> Iterator[Decimal]:
        """One operand is named, by its value or its row, and the other is one of few."""
        named = set(self._near(figure, figure.kind, 2))
        if figure.kind == "money":
            named |= self._by_name
        for value, other in product(named, self._pools.get(figure.kind, ())):
            yield abs(other.value - value)
            is_total = any(f.is_total and f.value == value for f in self._pools[figure.kind])
            if figure.kind == "money" and not (other.is_total or is_total or other.value == value):
                yield other.value + value
        for share in self._near(figure, "percent", 1) if figure.kind == "money" else ():
            yield from (_in_cents(each.value * share / 100) for each in self._pools["money"])

    def _shares(self, figure: Quantity) -> Iterator[Decimal]:
        for kind in ("money", "other"):
            for a, b in combinations(self._near(figure, kind), 2):
                low, high = sorted((a, b))
                if low:
                    yield from (100 * low / high, 100 - 100 * low / high, 100 * high / low - 100)
        for a, b in combinations(self._near(figure, "percent", 2), 2):
            yield from (a + b, abs(a - b))


def _in_cents(value: Decimal) -> Decimal:
    return (value * 100).to_integral_value("ROUND_HALF_UP") / 100
