"""The terms by which a run is found. No I/O.

A term is stored as a 64-bit digest, which is keyed if the store is encrypted.
"""

import hashlib
import re
import unicodedata
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from stepwell.schemas import events as ev
from stepwell.schemas.calls import Observation
from stepwell.store import note_search
from stepwell.store.codec import Codec

TEXT_CHARACTERS = 2000
"""How much of each message, and of each call's arguments, can be searched."""
STEPS_OF_READS = 20
"""After this many steps, only messages, reviews and writes add terms."""
FOR_STAFF = "staff "
"""Goes before a term that the run's own user may not find it by."""

_AMOUNT = re.compile(
    r"(?<![0-9a-z.,])(\d{1,3}(?:[.,]\d{3}){1,5}|\d{1,18})(?:[.,](\d{1,2}))?(?![0-9a-z]|[.,]\d)"
)
_CURRENCY = re.compile(r"(?<=\d)[a-z]{2,3}\b|\b[a-z]{3}(?=\d)")
_NUMBER_IN_A_NAME = re.compile(r"\d{3,}")


def of_query(text: str) -> set[str]:
    """An amount counts by its value, so that 59.9 finds 59,90."""
    text = unicodedata.normalize("NFKC", text).casefold()
    return _amounts(text) | note_search.terms(_AMOUNT.sub(" ", text))


def of_text(text: str) -> set[str]:
    """1001 finds A1001 too."""
    text = unicodedata.normalize("NFKC", text[:TEXT_CHARACTERS]).casefold()
    return (
        _amounts(_CURRENCY.sub(" ", text))
        | note_search.terms(text)
        | set(_NUMBER_IN_A_NAME.findall(text))
    )


def _amounts(text: str) -> set[str]:
    found = ((re.sub("[.,]", "", whole), part) for whole, part in _AMOUNT.findall(text))
    return {f"{Decimal(f'{whole}.{part or 0}').normalize():f}" for whole, part in found}


def of_event(event: ev.Event) -> set[str]:
    if isinstance(event, ev.Said):
        return of_text(event.text)
    if isinstance(event, ev.Observed) and _is_an_answer(event.observation):
        return of_text(event.observation.text)
    if isinstance(event, ev.Observed) and event.timing and event.step <= STEPS_OF_READS:
        return _of_values(event.observation.tool, event.observation.arguments)
    if isinstance(event, ev.Started) and event.context:
        return {FOR_STAFF + term for term in _of_values(event.context)}
    if isinstance(event, ev.HandedOff):
        return of_text(event.spec.name)
    if isinstance(event, ev.ReviewOpened):
        return _of_values(event.review.id, event.review.tool, event.review.arguments)
    if isinstance(event, ev.DecisionJudged) and event.applied:
        return of_text(event.decision.reviewer.id)
    if isinstance(event, ev.Acted):
        made = event.action
        return _of_values(made.key, made.tool, made.approved_by, made.arguments)
    if isinstance(event, ev.WriteDoubted):
        return _of_values(event.write.key, event.write.tool, event.write.arguments)
    if isinstance(event, ev.CallPending) and (write := event.pending.write):
        ref = {FOR_STAFF + term for term in of_text(event.pending.ref)}
        return ref | _of_values(write.key, write.tool, write.arguments)
    return set()


def _is_an_answer(seen: Observation) -> bool:
    return seen.tool == "ask_user" and seen.status == "responded"


def of_tenant(tenant: str) -> str:
    return f"tenant {tenant}"


def _of_values(*values: Any) -> set[str]:
    return of_text(" ".join(_leaves(list(values))))


def _leaves(value: Any) -> Iterator[str]:
    """Unlike `json_values.leaves`, with the booleans, which are terms too."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    elif value is not None:
        yield str(value)


def secrets_of(codec: Codec) -> list[bytes]:
    """The one to write with comes first. Older rows may be under any other, or under none."""
    return [*(codec.keys.search_secrets if codec.keys else ()), b""]


def digest(term: str, secret: bytes) -> int:
    hashed = hashlib.blake2b(term.encode(errors="replace"), digest_size=8, key=secret)
    return int.from_bytes(hashed.digest(), signed=True)
