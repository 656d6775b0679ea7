"""A run's trace, in the form that `stepwell trace --json` prints."""

from typing import Literal

from pydantic import Field

from stepwell.schemas.base import Json, Wire
from stepwell.schemas.events import CallbackReceived, CommittedLate, Event
from stepwell.schemas.request import Simulation
from stepwell.schemas.result import Interruption, Result, RunStatus, Usage
from stepwell.schemas.reviews import PendingReview
from stepwell.schemas.state import State
from stepwell.schemas.waits import Wait


class TimeSpent(Wire):
    """Sums over the run's own calls. Waiting for people is in `usage.waited_seconds`."""

    model_seconds: float = 0
    tool_seconds: float = 0
    """Calls that ran side by side each count in full."""
    retry_seconds: float = 0
    """Attempts that failed, and the pauses after them."""
    retries: int = 0


class Trace(Wire):
    """All that a run did: its events in order, and the state that they add up to."""

    version: Literal[1] = 1
    run_id: str
    agent: str | None = None
    user_id: str | None = None
    tenant: str | None = None
    """The user's tenant."""
    parent: str | None = None
    """The run that started this one as a sub-agent."""
    children: list[str] = Field(default_factory=list)
    """The runs of its own sub-agents."""
    after: str | None = None
    """The run that this one continues."""
    conversation: str | None = None
    """The id of its conversation, which is that of the conversation's first run."""
    context: Json | None = None
    """The caller's trusted data."""
    simulation: Simulation | None = None
    """Set for a fork or an eval, which makes no writes."""
    status: RunStatus | Interruption
    error: str | None = None
    """Why the workflow failed or was terminated."""
    state: State
    usage: Usage
    time: TimeSpent = Field(default_factory=TimeSpent)
    pending_reviews: list[PendingReview]
    waits: list[Wait] = Field(default_factory=list)
    result: Result | None = None
    events: list[Event]
    late_commits: list[CommittedLate] = Field(default_factory=list)
    """Writes that returned after the run had ended. Only the store has them."""
    late_callbacks: list[CallbackReceived] = Field(default_factory=list)
    """Likewise, the callbacks that came after its end."""
    earlier_execution: str | None = None
    """Set if the trace is of one history file, and the run's first events are in another."""
    later_execution: str | None = None
    """The same for its last events. `status` is then the status at the file's end."""


class Step(Wire):
    """One step, in the form that `stepwell trace --step N --json` prints."""

    version: Literal[1] = 1
    run_id: str
    step: int
    model: str
    state: State
    """As it was when the model was asked."""
    messages: list[Json]
    """What the model was sent, in the form of Chat Completions."""
    tools: list[Json]
    caveats: list[str] = Field(default_factory=list)
    """How the request may have differed from `messages`."""
    events: list[Event]
    state_after: State
