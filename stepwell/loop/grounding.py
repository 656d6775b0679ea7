"""Which figures and identifiers of an answer come from nowhere."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import Any

from stepwell.schemas.calls import Observation

FAILED_CHECK = "this result failed its check."

_TOKEN = re.compile(r"[A-Za-z0-9]+(?:[-_][A-Za-z0-9]+|(?<=\d)[.,]\d+)*")
_NUMBER = re.compile(r"\d{1,3}(?:,\d{3})+(?![\d,])(?:\.\d+)?|\d+(?:\.\d+)?")
_MEASURE = re.compile(r"[\d.,_-]+(?:[A-Za-z]{1,4}|(?<=-)[a-z-]+)?")
"""A number, perhaps with a unit: 7, 1,299.00, 2026-01-05, 3rd, 10kg, 7-day."""
_LIST_MARKER = re.compile(r"^[\s#*>-]*\d{1,2}(?:[.)](?!\d)|、)", re.MULTILINE)
_NOT_A_NAME = re.compile(r"\\[nrt]|(?<=\d)t(?=\d\d:)|\b(?:usd|eur|gbp|cny|rmb|jpy)(?=\d)")
"""Letters that touch a number without making an identifier of it."""


def is_source(seen: Observation) -> bool:
    """What a tool, a policy or a person said. Not a failed check, nor the model's words echoed."""
    spoken = seen.status in ("responded", "rejected", "denied", "error")
    return seen.is_evidence or (spoken and FAILED_CHECK not in (seen.note or ""))


def identifiers(text: str) -> set[str]:
    """Tokens with both letters and digits, and long numbers."""
    tokens = _TOKEN.findall(text.casefold().replace("_", " "))
    named = {t for t in tokens if re.search(r"\d", t) and not _MEASURE.fullmatch(t)}
    return named | {token for token in tokens if token.isdigit() and len(token) >= 5}


def leaves(value: Any) -> Iterator[str]:
    """The texts and numbers in parsed JSON."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from leaves(item)
    elif value is not None and not isinstance(value, bool):
        yield str(value)


def ungrounded(answer: str, sources: Iterable[str]) -> list[str]:
    """Signs, thousands separators and trailing zeros do not matter, and 0.8 grounds 80%."""
    known = unicodedata.normalize("NFKC", "\n".join(sources)).casefold()
    known = _NOT_A_NAME.sub(" ", known)
    numbers = set[Decimal]()
    for token in set(_TOKEN.findall(known)):
        figures = [*_NUMBER.findall(token), *re.findall(r"\d+(?:\.\d+)?", token)]
        # The 30 in c30 or in a hash is no figure, but order A1001 may be called 1001.
        numbers |= {_value(f) for f in figures if len(f) >= 4 or _MEASURE.fullmatch(token)}
    answer = _LIST_MARKER.sub("", unicodedata.normalize("NFKC", answer))
    answer = re.sub(_NOT_A_NAME.pattern, " ", answer, flags=re.IGNORECASE)
    loose = []
    for match in _TOKEN.finditer(answer):
        token = match.group()
        if not any(letter.isdigit() for letter in token):
            continue
        if not _MEASURE.fullmatch(token):
            if not re.search(rf"(?<![a-z0-9]){re.escape(token.casefold())}(?![a-z0-9])", known):
                loose.append(token)
            continue
        share = answer[match.end() : match.end() + 2].lstrip().startswith("%")
        for text in _NUMBER.findall(token):
            if _value(text) not in numbers and not (share and _value(text) / 100 in numbers):
                loose.append(text)
    return list(dict.fromkeys(loose))


def mentions(text: str, item: str, most: int = 200) -> list[str]:
    """The places where a long text has this item, with enough around each to judge it."""
    places, at = list[str](), text.find(item)
    while at >= 0 and len(places) < most:
        places.append(text[max(at - 40, 0) : at + len(item) + 40])
        at = text.find(item, at + 1)
    return places


def _value(text: str) -> Decimal:
    return Decimal(text.replace(",", ""))
