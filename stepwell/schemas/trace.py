"""A run's trace, in the form that `stepwell trace --json` prints."""

from typing import Literal

from pydantic import Field

from stepwell.schemas.base import Wire
from stepwell.schemas.events import CommittedLate, Event
from stepwell.schemas.result import Result, RunStatus, Usage
from stepwell.schemas.reviews import PendingReview
from stepwell.schemas.state import State

Interruption = Literal["failed", "terminated", "timed_out"]
"""The ways for a workflow to close without a result."""


class Trace(Wire):
    version: Literal[1] = 1
    run_id: str
    agent: str | None = None
    user_id: str | None = None
    status: RunStatus | Interruption
    error: str | None = None
    """Why the workflow failed or was terminated."""
    state: State
    usage: Usage
    pending_reviews: list[PendingReview]
    result: Result | None = None
    events: list[Event]
    late_commits: list[CommittedLate] = Field(default_factory=list)
    """Writes that returned after the run had ended. Only the store has them."""
