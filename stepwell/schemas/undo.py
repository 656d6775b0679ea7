"""Writes that can be undone, and the atomic groups that they belong to."""

from typing import Literal

from pydantic import AwareDatetime

from stepwell.schemas.base import Json, Wire
from stepwell.schemas.reservations import Reservation
from stepwell.schemas.reviews import Rule

UNDO_PREFIX = "undo-"
"""Begins the id of a run that only undoes the writes of an ended one."""


class UndoSpec(Wire):
    """A write's reverse."""

    tool: str
    takes: list[str]
    """The names of the write's arguments that it is given."""
    result: Literal["argument", "beside"] | None = None
    """How it is given the write's result, if it takes it."""
    needs_result: bool | None = None
    rules: list[Rule] | None = None
    """Who is asked if it cannot be made."""


class GroupWrite(Wire):
    """A write that has an undo or is in an atomic group, with all that its undo needs."""

    key: str
    call: str
    tool: str
    arguments: Json
    at: AwareDatetime
    result: Json | None = None
    """`{"value": ...}`, as masked. Absent if the undo does not take it, or it is not known."""
    fingerprint: str | None = None
    reservation: Reservation | None = None
    rules: list[Rule] | None = None
    """From the roles of those who approved it."""
    unverified: bool | None = None
    """It failed its check, so it does not complete its group."""
    stands: bool | None = None
    """It is not this run's to undo: another run made it, or a person has left it."""
    in_doubt: bool | None = None
    """Another run has it in doubt."""
    chosen: bool | None = None
    """A person has asked for it to be undone."""


class UndoOutcome(Wire):
    """What has come of the undo of one write."""

    key: str
    by: str | None = None
    """The call that has undone it."""
    problem: str | None = None
    seen_by: list[str] | None = None
    """The people who have rejected the undo, or said that it did not happen."""


class UndoOf(Wire):
    """Tells the gate that a call is the undo of a write."""

    key: str
    result: Json | None = None
    review: str | None = None
    """Why a person must approve it, whatever its tool declares."""
