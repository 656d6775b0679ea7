"""Reads a JSON result as records: what its fields measure, and what they add up to."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache
from itertools import combinations
from typing import Any, NamedTuple

from stepwell.checks.quantities import Kind

MOST_DEPTH = 30
MOST_FIELDS = 5
"""A record with more numbers of one kind has too many pairs of them."""
MOST_ROWS_NAMED = 12

_PLAIN = re.compile(r"-?(\d{1,18})(\.\d{1,30})?")
_EXPONENT = re.compile(r"-?\d(?:\.\d{1,17})?e[-+][01]?\d")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+|\d+")
_MONEY = {"price", "prices", "cost", "costs", "fee", "fees", "fare", "subtotal"}
_OFTEN_MONEY = {"amount", "total", "balance", "shipping", "tax", "discount", "refund", "paid"}
_COUNTS = {"count", "seats", "stock"}
_RATES = {"rate", "percent", "pct", "percentage", "ratio", "change", "per", "last"}
_LABELS = {"id", "zip", "phone", "last4", "sku"}
_WHOLE_CURRENCY = re.compile(r'"(?:jpy|krw|vnd|clp|isk)"', re.IGNORECASE)


class Field(NamedTuple):
    key: str
    value: Decimal
    kind: Kind

    @property
    def is_total(self) -> bool:
        return "total" in _words(self.key)


class Worked(NamedTuple):
    value: Decimal
    kind: Kind
    rows: tuple[frozenset[str], ...] = ()
    """For each row that went into it, the texts that tell that row from the others."""


@dataclass
class Result:
    """One source. If it is no JSON, it is one text."""

    texts: dict[Kind, list[str]] = field(default_factory=lambda: defaultdict(list))
    fields: list[Field] = field(default_factory=list)
    minor: list[Decimal] = field(default_factory=list)
    """What its whole amounts are, if they are in cents and do not say so."""
    row_values: list[Worked] = field(default_factory=list)
    worked: list[Worked] = field(default_factory=list)
    counts: set[int] = field(default_factory=set)
    moments: list[datetime] = field(default_factory=list)

    @classmethod
    def of(cls, text: str) -> "Result":
        result = cls()
        try:
            data = json.loads(text, parse_int=str, parse_float=str, parse_constant=str)
            result._read(data, "", "", 0)
        except (ValueError, RecursionError):
            result = cls()
            result.texts["other"].append(text)
        if _WHOLE_CURRENCY.search(text):
            result.minor = []
        return result

    def _read(self, data: Any, key: str, parent: str, depth: int) -> list[Field]:
        """Returns the numbers that belong to the row which holds this."""
        if depth > MOST_DEPTH:
            raise RecursionError
        if isinstance(data, str):
            return self._leaf(data, key, parent)
        if isinstance(data, list):
            self.counts.add(len(data))
            rows = [self._read(item, key, parent, depth + 1) for item in data]
            self._add_up(data, rows)
        if not isinstance(data, dict):
            return []
        self.texts["other"] += data
        below = {name: self._read(item, name[:80], key, depth + 1) for name, item in data.items()}
        if len(data) > 1 and all(isinstance(item, dict) for item in data.values()):
            self.counts.add(len(data))
            self._add_up(list(data.values()), list(below.values()))
            return []
        if all(isinstance(data.get(part), str) for part in ("year", "month", "day")):
            self.texts["other"].append(f"{data['year']}-{data['month']}-{data['day']}")
        own = [each for name, item in data.items() if isinstance(item, str) for each in below[name]]
        self.worked += _within(own)
        lines = list(_line_totals(own))
        self.worked += [Worked(line.value, line.kind) for line in lines]
        nested = [
            each._replace(key=f"{name[:80]}.{each.key}"[-160:])
            for name, item in data.items()
            if isinstance(item, dict)
            for each in below[name]
        ]
        return own + lines + nested

    def _leaf(self, text: str, key: str, parent: str) -> list[Field]:
        if _EXPONENT.fullmatch(text):
            self.texts["other"].append(text)
            text = f"{Decimal(text):f}"
        if not (match := _PLAIN.fullmatch(text)):
            self.texts["days" if _kind(key, parent, 0) == "days" else "other"].append(text)
            return []
        whole, fraction = match[1], (match[2] or "")[: 19 - len(match[1])]
        value, kind = Decimal(whole + fraction), _kind(key, parent, max(len(fraction) - 1, 0))
        if len(whole) >= 5 or len(fraction) == 4:  # It may be an identifier, or 1.234 a thousand.
            self.texts["label" if kind == "cents" or not fraction else "other"].append(text)
        if not fraction and len(whole) in (10, 13) and whole[0] in "12":
            self.moments.append(datetime.fromtimestamp(int(whole[:10]), UTC))
        if kind == "cents":
            self.fields.append(Field(key, value, kind))
            value, kind = value.scaleb(-2), "money"
        elif not fraction and _words(key) & (_MONEY | _OFTEN_MONEY):
            self.minor.append(value.scaleb(-2))
        self.fields.append(found := Field(key, value, kind))
        return [] if kind == "label" else [found]

    def _add_up(self, items: list[Any], rows: list[list[Field]]) -> None:
        """Each column's sum: of all rows, and of those that share a text, such as a type."""
        texts = [_texts_of(item) for item in items]
        uses = Counter(text for each in texts for text in each)
        names = [frozenset(text for _, text in each if uses[_, text] == 1) for each in texts]
        groups: dict[object, list[int]] = {None: list(range(len(rows)))}
        shared = [text for text, count in uses.items() if 1 < count < len(rows)]
        for text in shared if len(shared) <= MOST_FIELDS else ():
            groups[text] = [at for at, each in enumerate(texts) if text in each]
        for row, name in zip(rows, names, strict=True):
            self.row_values += [Worked(each.value, each.kind, (name,)) for each in row]
        for members in groups.values():
            self.counts.add(len(members))
            columns = defaultdict[str, list[Field]](list)
            for each in (each for at in members for each in rows[at]):
                columns[each.key].append(each)
            named = tuple(names[at] for at in members[:MOST_ROWS_NAMED])
            for column in columns.values():
                if len(column) > 1:
                    total = sum((each.value for each in column), Decimal(0))
                    self.worked.append(Worked(total, column[0].kind, named))


def _texts_of(item: Any) -> set[tuple[str, str]]:
    return {
        (key, text.casefold())
        for key, text in (item.items() if isinstance(item, dict) else ())
        if isinstance(text, str) and 1 < len(text) <= 60 and not _PLAIN.fullmatch(text)
    }


def _within(fields: list[Field]) -> Iterator[Worked]:
    """Sums and differences of one record's fields. Nothing is added to a total."""
    kinds: tuple[Kind, ...] = ("money", "days", "count", "other")
    for kind in kinds if len(fields) > 1 else ():
        alike = [each for each in fields if each.kind == kind]
        if not 2 <= len(alike) <= MOST_FIELDS:
            continue
        for a, b in combinations(alike, 2):
            yield Worked(abs(a.value - b.value), kind)
        parts = [each.value for each in alike if not each.is_total]
        if len(parts) > 1 and kind != "days":
            yield Worked(sum(parts, Decimal(0)), kind)


def _line_totals(fields: list[Field]) -> Iterator[Field]:
    units = [each for each in fields if each.kind == "units"]
    for each in fields if len(units) == 1 else ():
        if each.kind == "money" and not each.is_total:
            yield Field(f"{each.key} each", each.value * units[0].value, "money")


@lru_cache(maxsize=1024)
def _words(key: str) -> frozenset[str]:
    return frozenset(word.lower() for word in [*_WORD.findall(key), key.rpartition("_")[2]])


@lru_cache(maxsize=1024)
def _kind(key: str, parent: str, decimals: int) -> Kind:
    words = _words(key)
    if words & {"cents", "pence", "minor"}:
        return "cents"
    if words & _LABELS or key in ("number", "code", "year", "last_four"):
        return "label"
    if words & _RATES or any(word.isdigit() for word in words):
        return "money" if words & _MONEY and "per" in words else "other"
    if "days" in words:
        return "other" if decimals or words & _MONEY else "days"
    if words & {"qty", "quantity", "nights"} and not words & (_MONEY | {"total"}):
        return "other" if decimals else "units"
    if (words | _words(parent)) & _COUNTS and not (decimals or words & (_MONEY | _OFTEN_MONEY)):
        return "count"
    if words & _MONEY or parent in _MONEY or (decimals in (1, 2) and words & _OFTEN_MONEY):
        return "money"
    return "other"
