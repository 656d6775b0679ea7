"""What a run tells the outside: its status while it lives, its result when it ends."""

from typing import Any, Generic, Literal, cast

from pydantic import AwareDatetime, Field
from typing_extensions import TypeVar

from stepwell.schemas.base import Wire
from stepwell.schemas.calls import Action, Evidence, Unsettled
from stepwell.schemas.reviews import PendingReview
from stepwell.schemas.state import State
from stepwell.schemas.waits import Wait

Output = TypeVar("Output", default=Any)

Ending = Literal["completed", "blocked", "exhausted", "cancelled"]
RunStatus = Literal["running", "waiting", Ending]

Interruption = Literal["failed", "terminated", "timed_out"]
"""The ways for a workflow to close without a result."""

StopReason = Literal[
    "answered",
    "cancelled",
    "steps",
    "tokens",
    "time",
    "cost",
    "no_permission",
    "no_data",
    "gave_up",
    "repeated_failure",
    "no_progress",
    "rejected",
    "guardrail",
    "unverified",
    "model_unavailable",
    "model_refused",
    "content_filter",
    "context_overflow",
    "store_unavailable",
    "handoff",
    "not_undone",
]


class Spend(Wire):
    """What model calls used."""

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int | None = None
    """Of the input tokens, those that the provider's cache served."""
    cache_write_tokens: int | None = None
    """Of the input tokens, those that were written to that cache."""
    reasoning_tokens: int | None = None
    """Of the output tokens, those spent on reasoning."""
    cost: float | None = None
    """In US dollars. A call to a model with no known price adds nothing."""
    estimated: bool | None = None
    """The provider gave no counts, at least once."""

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def add(self, more: "Spend") -> None:
        self.input_tokens += more.input_tokens
        self.output_tokens += more.output_tokens
        self.estimated = self.estimated or more.estimated
        for name in ("cached_tokens", "cache_write_tokens", "reasoning_tokens", "cost"):
            if (amount := getattr(more, name)) is not None:
                setattr(self, name, round((getattr(self, name) or 0) + amount, 9))


class Usage(Spend):
    steps: int = 0
    model_calls: int = 0
    tool_calls: int = 0
    seconds: float = 0
    """Working time, up to the latest event."""
    waited_seconds: float = 0


class StopReport(Wire):
    reason: StopReason
    done: list[str] = Field(default_factory=list)
    """The work that was done, in short."""
    blocker: str | None = None
    """Where the run stuck."""
    next: str | None = None
    """What to do next."""
    who: Literal["user", "reviewer", "operator"] | None = None
    """Who should do it."""
    summary: str | None = None
    """For the person who takes over in a handoff. Code writes it from the record."""


class InterimReply(Wire):
    """What the run told its user while it was waiting. It has passed the answer checks."""

    text: str
    messages: list[str]
    """The ids of the messages that it answers."""
    at: AwareDatetime


class UnreadMessage(Wire):
    id: str
    text: str = ""
    """Empty in a trace: the text was never screened, so only the run's own result holds it."""
    reason: str = "the run ended first"


class Status(Wire):
    """Where a run stands now. It is the answer to the `status` query."""

    status: RunStatus
    simulated: bool = False
    """The run is a fork or an eval."""
    pending_reviews: list[PendingReview] = Field(default_factory=list)
    waits: list[Wait] = Field(default_factory=list)
    """All that the run is waiting for, its reviews included."""
    state: State = Field(default_factory=State)
    usage: Usage = Field(default_factory=Usage)
    stop: StopReport | None = None
    replies: list[InterimReply] = Field(default_factory=list)


class Result(Wire, Generic[Output]):
    """How a run ended: its answer, evidence and writes. It is the `AgentRun` workflow's result."""

    status: Ending
    simulated: bool = False
    """The run is a fork or an eval. Whatever its answer says, it wrote nothing."""
    answer: str | None = None
    """Set only if the run completed, which means that the answer passed its checks."""
    statement: str | None = None
    """A few lines for the user on what was done, not done and still open. Code writes it from the
    record, for every run that has ended. The `ended` event leaves it out."""
    output: Output = Field(default=cast(Any, None))
    evidence: list[Evidence] = Field(default_factory=list)
    actions: list[Action] = Field(default_factory=list)
    actions_omitted: int = 0
    """How many of the earliest actions only the trace holds, for lack of room."""
    unsettled: list[Unsettled] = Field(default_factory=list)
    untrusted: list[str] = Field(default_factory=list)
    """The tools through which the run saw untrusted text."""
    limits: list[str] = Field(default_factory=list)
    """What the answer does not rest on: calls that failed, information still missing."""
    unread_messages: list[UnreadMessage] = Field(default_factory=list)
    usage: Usage
    stop: StopReport
    replies: list[InterimReply] = Field(default_factory=list)
    agent: str | None = None
    """The agent that had the conversation last, if there was a handoff."""
