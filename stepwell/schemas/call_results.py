"""What the gate and a tool's activity answer: one of five outcomes."""

from typing import Annotated, Literal

from pydantic import Field, TypeAdapter

from stepwell.schemas.base import Json, Wire
from stepwell.schemas.calls import Firing, Observation
from stepwell.schemas.events import Noted, Timing, Verified
from stepwell.schemas.reservations import Obstacle, Reservation
from stepwell.schemas.reviews import Basis, Hold, Rule
from stepwell.schemas.state import Change


class Ruling(Wire):
    """The gate's verdict, with its reason and the arguments that it judged."""

    verdict: Literal["allow", "deny", "review"]
    reason: str
    invalid: bool | None = None
    """Denied because the call is malformed, not for lack of permission."""
    arguments: Json | None = None
    fingerprint: str | None = None
    rules: list[Rule] | None = None
    firings: list[Firing] | None = None
    basis: Basis | None = None
    reservation: Reservation | None = None
    obstacle: Obstacle | None = None
    """Denied for what the store says of its key or lock, not for lack of permission."""


class _Outcome(Wire):
    ruling: Ruling | None = None
    """Absent if the call did not reach the gate."""
    timing: Timing | None = None
    """Absent if the gate did not let it through."""
    unstored: bool | None = None
    """The write's reservation could not be told of this outcome."""


class ToolReturned(_Outcome):
    """The tool ran to its end. For a write: it happened."""

    outcome: Literal["returned"] = "returned"
    observation: Observation
    change: Change | None = None
    verified: Verified | None = None
    firings: list[Firing] | None = None
    notes: list[Noted] | None = None
    hold: Hold | None = None
    """A person must see the observation before the model does."""
    for_undo: Json | None = None
    """`{"value": the result}`, if the write's undo takes it."""


class ToolPending(_Outcome):
    """The tool has handed the work over, and a callback will bring the outcome."""

    outcome: Literal["pending"] = "pending"
    ref: str
    expires_after: float
    notes: list[Noted] | None = None


class NothingDone(_Outcome):
    """The gate or the tool said no (`refused`), or another attempt may do better (`again`)."""

    outcome: Literal["refused", "again"]
    reason: str | None = None
    observation: Observation | None = None
    """Set if the tool itself said no, as are the fields below."""
    firings: list[Firing] | None = None
    notes: list[Noted] | None = None


class WriteInDoubt(_Outcome):
    """A write may or may not have happened."""

    outcome: Literal["unknown"] = "unknown"
    reason: str
    idempotent: bool | None = None
    """As the worker's tool now is."""
    running: bool | None = None
    """The attempt is known to be running still."""
    lost: bool | None = None
    """The worker fell silent."""


class SkippedAfterReset(_Outcome):
    """A write was not attempted, since it may have happened before the run was reset."""

    outcome: Literal["reset"] = "reset"
    reason: str
    execution: str | None = None
    unreserved: bool | None = None
    """Its reservation cannot tell whether it did."""


CallResult = Annotated[
    ToolReturned | ToolPending | NothingDone | WriteInDoubt | SkippedAfterReset,
    Field(discriminator="outcome"),
]
CALL_RESULT: TypeAdapter[CallResult] = TypeAdapter(CallResult)
