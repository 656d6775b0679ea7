"""The geometry of the overview's charts, in percent. Templates draw it as SVG."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple


class Part(NamedTuple):
    name: str
    amount: float
    start: float
    length: float


def stacked(amounts: Mapping[str, float], full: float, order: Iterable[str] = ()) -> list[Part]:
    """One after another, where `full` would fill the bar."""
    parts, start = [], 0.0
    for name in dict.fromkeys([*order, *sorted(amounts)]):
        if amount := amounts.get(name):
            parts.append(Part(name, amount, round(start, 2), round(100 * amount / full, 2)))
            start += 100 * amount / full
    return parts


def summed(days: Mapping[object, Mapping[str, int]]) -> dict[str, int]:
    """The largest first."""
    return dict(sum(map(Counter, days.values()), Counter[str]()).most_common())


def highest(days: Mapping[object, Mapping[str, float]]) -> float:
    return max((sum(day.values()) for day in days.values()), default=0)
