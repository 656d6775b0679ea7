"""Calls, what came of them, and the writes among them."""

import json
from typing import Any, Literal

from pydantic import AwareDatetime, Field

from stepwell.schemas.base import Json, Wire
from stepwell.schemas.files import FileRef
from stepwell.schemas.reservations import Reservation

SUB_AGENT_WRITES = "The sub-agent's writes: "
"""Begins the note on a sub-agent's result."""


class Call(Wire):
    """One tool call, as the model asked for it."""

    id: str = ""
    """Ours, such as `c7`. It also names the observation."""
    tool: str
    arguments: Json = Field(default_factory=dict)
    problem: str | None = None
    """Why the arguments could not be read."""
    provider_id: str | None = None
    """Echoed to the provider, and used for nothing else."""


def call_id(number: int) -> str:
    """Calls are numbered from 1 through a whole conversation."""
    return f"c{number}"


ObservationStatus = Literal[
    "ok",  # The tool returned.
    "error",  # The tool raised ToolError, or its own check faulted the result.
    "failed",  # The tool kept raising or timing out.
    "invalid",  # No such tool, or bad arguments.
    "denied",  # The gate or a guardrail said no.
    "rejected",  # A reviewer said no, or nobody decided in time.
    "responded",  # A person answered in the tool's place.
    "held",  # Not run; the model may ask again.
    "unknown",  # A write that may or may not have happened.
    "noted",  # A call to the runtime itself, such as a new plan.
]


class Blob(Wire):
    """Text that lives in the store, addressed by its SHA-256."""

    digest: str
    size: int


class Observation(Wire):
    """What came of a call: the tool's result, or why there is none."""

    id: str
    tool: str
    arguments: Json = Field(default_factory=dict)
    status: ObservationStatus
    text: str
    """The result, or an excerpt of it if `blob` is set."""
    note: str | None = None
    """The runtime's own words to the model about this call."""
    blob: Blob | None = None
    untrusted: bool | None = None
    recalled: bool | None = None
    """Text from memory or from an earlier observation: no new evidence."""
    simulated: bool | None = None
    """In a fork or an eval: a write that did not run, or a read with no recorded result."""
    replayed: str | None = None
    """In a fork or an eval: the recorded observation that this repeats."""
    same_as: str | None = None
    """The call whose result this one was given, without running."""
    check_failed: bool | None = None
    """The tool's own `verify` found fault with this result."""
    files: list[FileRef] | None = None
    by_key: bool | None = None
    """The call did not run. This tells of an earlier write with its key, whatever its arguments."""
    attests: list[str] | None = None
    """The write tools of which this read shows an earlier write."""
    trusted: list[str] | None = None
    """In an untrusted result, the fields that outsiders cannot set."""

    @property
    def data(self) -> Any:
        """The result parsed as JSON, or its text if it is not JSON."""
        try:
            return json.loads(self.text)
        except (ValueError, RecursionError):
            return self.text

    @property
    def failed_its_check(self) -> bool:
        """`check_failed`, also for format 1, which recorded it only in the note's words."""
        return self.check_failed or "this result failed its check." in (self.note or "")

    @property
    def is_evidence(self) -> bool:
        """Whether a tool has just returned this, so that an answer may rest on it."""
        return self.status == "ok" and not self.recalled and self.same_as is None


class Evidence(Wire):
    """A real observation, in short."""

    id: str
    tool: str
    arguments: Json
    excerpt: str


class WriteRef(Wire):
    """Identifies one write."""

    run_id: str
    call: str
    tool: str
    arguments: Json
    key: str
    """The idempotency key."""


class Action(WriteRef):
    """A write that happened."""

    result: str
    confirmed_by: Literal["tool", "reconcile", "reviewer", "late", "simulation"]
    simulated: bool = False
    """In a fork or an eval. Nothing was written."""
    approved_by: list[str] = Field(default_factory=list)
    unverified: str | None = None
    """What the tool's own check found wrong with the result. An answer may not claim the write."""
    attempt: int = 1
    at: AwareDatetime | None = None
    repeat: bool | None = None
    """The run had made a write with the same arguments before."""
    undone: bool = False
    """It has since been reversed."""
    undoes: str | None = None
    """The key of the write that this one reverses."""


class Unsettled(WriteRef):
    """A write that may or may not have happened."""

    reason: str
    fingerprint: str
    reservation: Reservation | None = None


class LateCommit(WriteRef):
    """Word from a worker that a write returned, perhaps after the run had given up on it."""

    attempt: int
    result: str
    idempotent: bool = False
    reservation: Reservation | None = None
    """Set if the store has not been told."""


Stage = Literal["input", "arguments", "observation", "answer"]


class Firing(Wire):
    """A guardrail did something other than pass."""

    guardrail: str
    on: Stage
    effect: Literal["rewrite", "block", "review"]
    reason: str
