"""Reads a number that is spelled out, through text2num, which is given a few words at a time."""

import re
from decimal import Decimal
from functools import lru_cache

from stepwell.checks.numerals import HAN_DIGITS, HAN_UNITS, han_values

LANGUAGES = ("en", "de", "fr", "es", "it", "pt", "nl")
MOST_WORDS = 12
REACH = 120

_JOINERS = {"and", "und", "et", "y", "e", "en"}
_ONE = {"a": "one", "eine": "ein"}
_WORD = re.compile(r"[^ -]+")
_TRAILING_LINK = re.compile(r"(?: de| d['’]| di| US| U\.S\.)?[ -]?\Z")
_HAN = f"{HAN_DIGITS}{HAN_UNITS}点"


def ending_at(text: str, end: int) -> tuple[int, tuple[Decimal, ...]]:
    """Where the longest number in words that ends here begins, and what it may mean."""
    begin = max(end - REACH, 0)
    before = text[begin:end]
    if han := before.rstrip()[len(before.rstrip().rstrip(_HAN)) :].lstrip("点"):
        return begin + len(before.rstrip()) - len(han), han_values(han)
    tail = _TRAILING_LINK.search(before, max(len(before) - 6, 0))
    before = before[: tail.start()] if tail else before
    words, starts, languages = list[str](), list[int](), set(LANGUAGES)
    for match in list(_WORD.finditer(before))[: -MOST_WORDS - 1 : -1]:
        word = re.split(r"[\W\d_]", match[0])[-1]
        known = word.lower()
        known = _ONE.get(known, known) if words else known
        if known not in _JOINERS:
            languages &= _languages_of(known)
        if not languages:
            break
        words.insert(0, known)
        starts.insert(0, begin + match.end() - len(word))
        if word != match[0]:
            break
    for at, start in enumerate(starts):
        if values := _values(" ".join(words[at:])):
            return start, values
    return end, ()


def of(word: str) -> tuple[Decimal, ...]:
    """What one short word may mean."""
    return _values(word.lower())


@lru_cache(maxsize=4096)
def _languages_of(word: str) -> frozenset[str]:
    # Some words, such as "millions" and "cents", are numbers only after another.
    two = dict(zip(LANGUAGES, ["two", "zwei", "deux", "dos", "due", "dois", "twee"], strict=True))
    return frozenset(
        language
        for language in (LANGUAGES if word else ())
        if _parsed(word, language) is not None or _parsed(f"{two[language]} {word}", language)
    )


@lru_cache(maxsize=4096)
def _values(words: str) -> tuple[Decimal, ...]:
    languages = _languages_of(words.rpartition(" ")[2])
    found = {_parsed(words, language) for language in languages}
    return tuple(Decimal(value) for value in found if value is not None)


def _parsed(words: str, language: str) -> int | None:
    from text_to_num import text2num

    try:
        return int(text2num(words, language))
    except ValueError:
        return None
