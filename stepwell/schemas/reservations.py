"""Reservations: the rows in the store by which runs share keys, locks and limits."""

from typing import Literal

from pydantic import AwareDatetime

from stepwell.schemas.base import Json, Wire
from stepwell.schemas.request import User

RECOVERY_PREFIX = "settle-"
"""Begins the id of a recovery run, which settles a write whose own run is gone."""


class Reservation(Wire):
    """One turn at a row. The gate gives `id` and `generation`, and the run adds `holder`."""

    id: str | None = None
    """A digest of the tenant, the tool and the key. With no key, it is the holder."""
    generation: int
    """Rises each time the row is freed."""
    holder: str | None = None
    """Names the write within its run, and survives a reset."""


class Settlement(Wire):
    """What a run has learnt of a reserved write, and must still tell the store."""

    reservation: Reservation
    made: bool
    result: str | None = None
    unverified: bool | None = None
    undone: bool | None = None
    """It was made, and has been reversed."""
    undone_key: str | None = None
    """The key of the write, if a person or another run has reversed it. It may have no reservation."""


class WriteRecord(Wire):
    """The body of a row: all that a purge removes from it."""

    agent: str
    user: User
    key: str | None = None
    lock: str | None = None
    idempotency_key: str
    arguments: Json
    """As the gate cleared them."""
    asked: Json | None = None
    """As they were before validation, if that changed them."""
    fingerprint: str
    untrusted: bool | None = None
    """The run had seen untrusted text, or the tool returns some."""
    result: str | None = None
    unverified: bool | None = None
    """The tool's `verify` found fault with the result."""


class Release(Wire):
    """An operator's reason for freeing a write."""

    by: str
    reason: str


class MadeWrite(Wire):
    """A write that has used a key. After a purge, only `at` is left."""

    at: AwareDatetime
    run_id: str | None = None
    arguments: Json | None = None
    fingerprint: str | None = None
    result: str | None = None
    """Given only to the user for whom it was made."""
    untrusted: bool | None = None
    unverified: bool | None = None


ObstacleKind = Literal[
    "made",  # The key is used.
    "doubt",  # A person is being asked whether the key's write happened.
    "key",  # The key's write is in flight.
    "lock",  # Another write holds the lock.
    "database",  # The store cannot be reached.
    "moved",  # The run's reservation is out of date, and the ruling has the right one.
    "own",  # The run itself began this very write, before a reset.
]


class Obstacle(Wire):
    """Why a write cannot be reserved."""

    kind: ObstacleKind
    made: MadeWrite | None = None
    provisional: bool | None = None
    """The key's write is made, but its run may yet undo it."""


class Recovery(Wire):
    """The second argument of a recovery run: the write that it is to settle."""

    reservation: Reservation
    run_id: str
    """The run that began the write."""
    tool: str
    key: str
    arguments: Json
    fingerprint: str
    in_flight: bool
    """Its deadline has not passed."""
