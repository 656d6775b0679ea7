"""What the store says of writes, decisions and totals, across runs."""

from datetime import date, datetime
from typing import Literal, get_args

from pydantic import Field

from stepwell.schemas.base import Json, Wire
from stepwell.schemas.reviews import Closure, DecisionKind, PendingReview
from stepwell.schemas.summaries import RunSummary

WriteOutcome = Literal["made", "failed", "in_doubt", "pending", "undone", "under_way"]
WRITE_OUTCOMES: tuple[WriteOutcome, ...] = get_args(WriteOutcome)


class LoggedWrite(Wire):
    """A write that a run has attempted, and what is known of it now."""

    run_id: str
    call: str
    tool: str
    key: str
    """The idempotency key."""
    at: datetime
    """When it was first attempted."""
    outcome: WriteOutcome
    """`failed`: it certainly was not made."""
    arguments: Json | None = None
    """Absent if they cannot be read."""
    approved_by: list[str] = Field(default_factory=list)
    detail: str | None = None
    """Why it failed or is in doubt, or what its check found."""
    agent: str | None = None
    user_id: str | None = None
    tenant: str | None = None


class LoggedReview(Wire):
    """A review, open or closed."""

    review: PendingReview
    closure: Closure | None = None
    closed_at: datetime | None = None
    closed_by: str | None = None


class RunDigest(Wire):
    """What a run was about, and what it did."""

    run: RunSummary
    request: str | None = None
    """The beginning of the user's first words, as the guardrails left them."""
    parent: str | None = None
    """Set for a sub-agent's run, whose `request` a model wrote."""
    writes: list[LoggedWrite] = Field(default_factory=list)
    """The first ten, with those that its sub-agents have made."""
    reviews: list[LoggedReview] = Field(default_factory=list)
    """The latest ten."""


class PastDecision(Wire):
    """A decision that was applied, and what came of it."""

    at: datetime
    decision: DecisionKind
    review: LoggedReview
    write: LoggedWrite | None = None
    asked_again: bool = False
    """The call has had a later review, so nothing rests on this one."""


class Overview(Wire):
    """Totals over the runs that started in some days, in UTC, and what runs wait for now."""

    days: dict[date, dict[str, int]]
    """For each day, its runs by their present status."""
    cost_by_day: dict[date, float]
    stop_reasons: dict[date, dict[str, int]]
    input_tokens: int
    cached_tokens: int
    closures: dict[str, dict[str, int]]
    """For each tool, its calls' reviews by how they closed."""
    decided_within: dict[int, int]
    """Reviews that a person closed, by the least of some bounds in seconds. 0: later than all."""
    decision_seconds: int
    """The sum of those reviews' times."""
    waits: dict[str, int]
    oldest_review: datetime | None = None
