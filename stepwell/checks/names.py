"""Identifiers: tokens of letters and digits, which may be written with spaces or hyphens."""

import re
from collections.abc import Iterator
from functools import cached_property

from stepwell.checks.linear_text import first_places

_TOKEN = re.compile(r"[A-Za-z0-9]++(?:[-_][A-Za-z0-9]++|(?<=\d)\.\d++)*+")
_MEASURE = re.compile(
    r"[\d._-]++(?:[A-Za-z]{1,4}|(?<=-)[A-Za-z][a-z]*+(?:-[A-Za-z]++)*+)?|x\d\d?|\d\d?x[\d.]+"
    r"|\d++[a-z]{1,2}-\d++[a-z]{1,2}|[a-z]{3,}-\d{1,3}(?=-[a-z])-[a-z]+"
)
"""A number, perhaps with a unit: 7, 3rd, 10kg, 7-day, x2."""
_DIGIT = re.compile(r"\d")
_JOINED = re.compile(r"[a-z0-9][a-z\d.,_-]*")
_PART = re.compile(r"[a-z0-9]+|.")
_GROUP = r"(?:[A-Za-z]{0,8}+\d[A-Za-z\d]{0,40}+|[A-Z]{1,5}+)(?![A-Za-z\d])"
_GROUPS = re.compile(rf"(?<![A-Za-z\d])(?<!\d[.,]){_GROUP}(?:\)?[ _-]\(?{_GROUP}){{0,9}}(?![.,]\d)")
_LONG_DIGITS = re.compile(r"\d{4,}")
MOST_ENDING = 6


def names_in(text: str) -> Iterator[re.Match[str]]:
    for match in _TOKEN.finditer(text):
        if _DIGIT.search(match[0]) and not _MEASURE.fullmatch(match[0]):
            yield match


def digits_of(name: str) -> list[str]:
    """The 30 in c30 or in a hash is no figure, but order A1001 may be called 1001."""
    return _LONG_DIGITS.findall(name)


def _is_distinctive(joined: str) -> bool:
    """Else 5-7 would be 57."""
    return len(joined) >= (7 if joined.isdigit() else 4)


class KnownNames:
    """The identifiers in the sources."""

    def __init__(self, text: str) -> None:
        self._text = text

    def among(self, names: set[str]) -> set[str]:
        """Those with no letter or digit next to them: AB-1 is in X-AB-1, and not in AB-12."""
        if not names:
            return names
        parts = {name: tuple(_PART.findall(name.casefold())) for name in names}
        found = first_places(parts.values(), (match[0] for match in _PART.finditer(self._words)))
        return {name for name in names if parts[name] in found}

    def regrouped_in(self, text: str) -> Iterator[tuple[int, int]]:
        """Where the text has a known identifier, whatever its spaces and hyphens."""
        for run in _GROUPS.finditer(text):
            groups = list(_PART.finditer(run[0].lower()))
            groups, first = [group for group in groups if group[0].isalnum()], 0
            if len(groups) == 1 and run[0].isdigit() and len(run[0]) < 10:
                continue  # It may be an amount.
            while first < len(groups):
                joined, last = "", first
                for at in range(first, len(groups)):
                    joined += groups[at][0]
                    is_whole = not run[0].startswith(("-", "_"), groups[at].end())
                    if is_whole and joined in self._joined:
                        last = at + 1
                if last > first and not run[0].endswith(("-", "_"), 0, groups[first].start()):
                    yield run.start() + groups[first].start(), run.start() + groups[last - 1].end()
                first = max(last, first + 1)

    def has_ending(self, digits: str) -> bool:
        return digits in self._endings

    @cached_property
    def _words(self) -> str:
        return " ".join(set(_JOINED.findall(self._text.casefold())))

    @cached_property
    def _joined(self) -> set[str]:
        found = set[str]()
        for run in set(_GROUPS.findall(self._text)):
            groups = re.findall(r"[a-z\d]+", run.lower())
            for at, group in enumerate(groups):
                found.update((group, "".join(groups[:at]), "".join(groups[at:])))
        return set(filter(_is_distinctive, found))

    @cached_property
    def _endings(self) -> set[str]:
        long = {*self._joined, *re.findall(r"\d{5,}", self._words)}
        return {name[-size:] for name in long for size in range(3, MOST_ENDING + 1)}
