"""Digests, keys and ids. Changing any of these breaks runs that are under way."""

import hashlib
import json
import re
from typing import Any

from stepwell.schemas.base import Json
from stepwell.schemas.reservations import Reservation
from stepwell.schemas.run import Clearance, RunState


def digest(*parts: Any, length: int = 32) -> str:
    text = json.dumps(parts, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()[:length]


def fingerprint(tool: str, arguments: Json) -> str:
    return digest(tool, arguments, length=24)


def call_digest(tool: str, arguments: Json) -> str:
    """The same whether an argument is null or left out."""
    return fingerprint(tool, {name: v for name, v in arguments.items() if v is not None})


def idempotency_key(run: RunState, write: str) -> str:
    """The key for the next occurrence of the write with this fingerprint.

    An attempt that certainly did not happen is no occurrence, so the next one reuses its key.
    """
    occurrence = run.ledger.occurrences.get(write, run.ledger.floor) + 1
    return digest("write", run.origin, write, occurrence)


def next_attempt(run: RunState, cleared: Clearance) -> tuple[str, Reservation | None]:
    """The idempotency key and the reservation with which a write would be attempted now.

    With `key=`, the idempotency key is the same in every run, until the row is freed.
    """
    own, seen = idempotency_key(run, cleared.fingerprint), cleared.reservation
    if seen is None:
        return own, None
    key = digest("write", seen.id, seen.generation) if seen.id else own
    return key, Reservation(id=seen.id or own, generation=seen.generation, holder=own)


def sub_agent_scope(agent: str) -> str:
    """Goes before a sub-agent's fingerprints: another agent's tool may have the same name."""
    return f"{digest(agent, length=8)}:"


def review_id(run: RunState, *subject: Any) -> str:
    return "rv-" + digest("review", run.origin, run.review_count, *subject, length=16)


_IDENTIFIER = re.compile(r"(?i:(?:^|_)(?:id|ids|ref|reference|number|no|sku))$|[a-z]I[dD]s?$")


def names_an_identifier(argument: str) -> bool:
    return bool(_IDENTIFIER.search(argument))


def subject_of(tool: str, arguments: Json) -> str:
    """What a write is about, as far as can be told: its identifiers, or else its first text."""
    named = [value for name, value in sorted(arguments.items()) if names_an_identifier(name)]
    return digest(tool, named or [v for v in arguments.values() if isinstance(v, str)][:1])
