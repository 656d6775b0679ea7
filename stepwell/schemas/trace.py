"""A run's trace, in the form that `stepwell trace --json` prints."""

from typing import Literal

from pydantic import Field

from stepwell.schemas.base import Wire
from stepwell.schemas.events import CommittedLate, Event
from stepwell.schemas.result import Interruption, Result, RunStatus, Usage
from stepwell.schemas.reviews import PendingReview
from stepwell.schemas.state import State


class Trace(Wire):
    version: Literal[1] = 1
    run_id: str
    agent: str | None = None
    user_id: str | None = None
    parent: str | None = None
    """The run that started this one as a sub-agent. Its children are in `delegated` events."""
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
