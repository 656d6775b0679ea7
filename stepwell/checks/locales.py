"""What Babel knows of how languages write figures. It is loaded when first needed."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING, Literal

from stepwell.checks.linear_text import normalized

if TYPE_CHECKING:
    from babel import Locale

LANGUAGES = ("en", "de", "fr", "es", "it", "pt", "nl", "sv", "da", "pl", "ru", "tr", "id")
"""Chinese, Japanese and Korean number their months, and so need no names."""

_ORDINARY = ("bin", "bio", "mia", "tri")
"""Words of scale in one language that mean something else in others."""
_WIDTHS: tuple[Literal["wide", "abbreviated"], ...] = ("wide", "abbreviated")


def _locales() -> Iterator["Locale"]:
    from babel import Locale

    return map(Locale, LANGUAGES)


def _key(name: str) -> str:
    return normalized(name).lower().strip(". ")


@cache
def months() -> dict[str, int]:
    """By lower-case name. Where languages differ, the earlier wins."""
    found: dict[str, int] = {}
    for place, locale in enumerate(_locales()):
        # Short names in many languages would take in English words: "set", "out", "ago", "sty".
        for width in _WIDTHS if place < 4 else _WIDTHS[:1]:
            for context in ("format", "stand-alone"):
                for number, name in locale.months[context][width].items():
                    found.setdefault(_key(name), number)
    return found


@cache
def scales() -> dict[str, frozenset[int]]:
    """The powers of ten that a word may stand for. A billion is 9 in English and 12 in French."""
    found = defaultdict(set, {"k": {3}, "m": {6}, "b": {9}, "bn": {9}, "lakh": {5}, "crore": {7}})
    for locale in _locales():
        for forms in locale.compact_decimal_formats.values():
            for form in forms.values():
                for size, pattern in form.items():
                    match = re.fullmatch(r"0\s?([^\W\d]{3,})\W*", pattern.pattern)
                    if match:
                        found[_key(match[1])].add(len(size) - 1)
    return {word: frozenset(powers) for word, powers in found.items() if word not in _ORDINARY}


@cache
def currency_codes() -> frozenset[str]:
    """Those in use, but for the ones that are also English words."""
    from babel.core import get_global

    used = {
        code
        for currencies in get_global("territory_currencies").values()
        for code, _, until, tender in currencies
        if tender and until is None
    }
    return frozenset(used - {"ALL", "CUP", "TOP", "SOS", "GEL", "MOP", "BOB"} | {"RMB"})
