"""Calls that finish later, and the callbacks that finish them."""

import hashlib
import json
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, AwareDatetime, BeforeValidator, Field, model_validator

from stepwell.schemas import limits
from stepwell.schemas.base import Inbound, Wire
from stepwell.schemas.calls import Unsettled

RESOLVE = "resolve"


def _as_text(ref: Any) -> Any:
    """Gateways give numbers too."""
    return str(ref) if type(ref) is int else ref


def _printable(ref: str) -> str:
    if not (ref.strip() and ref.isprintable()):
        raise ValueError("must be printable text")
    return ref.strip()


Ref = Annotated[
    str,
    Field(min_length=1, max_length=limits.REF_CHARACTERS),
    BeforeValidator(_as_text),
    AfterValidator(_printable),
]


class Resolution(Inbound):
    """The body of the `resolve` signal or update: what came of a call that returned `Pending`."""

    ref: Ref
    result: Any = None
    """What the tool would have returned."""
    error: str | None = Field(default=None, min_length=1, max_length=8000)
    """Why it failed. For a write, this says that it certainly was not made."""

    @model_validator(mode="after")
    def _one_outcome(self) -> Self:
        if self.error is None and "result" not in self.model_fields_set:
            raise ValueError("give result or error")
        if self.error is not None and self.result is not None:
            raise ValueError("give result or error, not both")
        return self

    def to_bytes(self) -> bytes:
        """A null result is a result."""
        return self.model_dump_json().encode()


class Arrival(Wire):
    """A callback without its content, which no event may hold until it has been masked."""

    ref: str
    digest: str
    failed: bool
    stored: bool | None = None
    """Its content is in the store."""
    key: str | None = None
    """The idempotency key of the write that the store has this ref for."""
    inconclusive: bool | None = None
    """It is an error for one attempt at a write, and a later attempt may have been made."""


class Callback(Arrival):
    """A callback with its content."""

    result: Any = None
    error: str | None = None

    @classmethod
    def of(cls, given: Resolution) -> Self:
        text = json.dumps([given.result, given.error], sort_keys=True)
        digest = hashlib.sha256(text.encode()).hexdigest()[:24]
        return cls(**dict(given), digest=digest, failed=given.error is not None)

    @property
    def arrival(self) -> Arrival:
        return Arrival(**{name: getattr(self, name) for name in Arrival.model_fields})


CallbackVerdict = Literal[
    "accepted",  # It finishes its call.
    "kept",  # No call has returned its ref yet.
    "repeat",  # It has come before, and counts once.
    "conflict",  # Another outcome came first.
    "late",  # Its call is over.
]


class PendingCall(Wire):
    """A call whose tool returned `Pending`."""

    ref: str
    call: str
    expires_at: AwareDatetime
    write: Unsettled | None = None
    """Absent for a read."""
    registered: bool | None = None
    """The store can find the run by the ref."""
    retried: bool | None = None
    """The attempt returned it after its timeout, and the run has gone on to another."""
    arrival: Arrival | None = None
