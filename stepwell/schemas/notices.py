"""What notifiers are sent."""

from datetime import datetime
from typing import Literal

from stepwell.schemas.base import Wire
from stepwell.schemas.jobs import Job
from stepwell.schemas.result import Ending, InterimReply, StopReport
from stepwell.schemas.reviews import Closure, PendingReview

NOTICE_WORKFLOW = "StepwellNotice"


class Notice(Wire):
    """What a notifier is told: of a review, a reply during a wait, a handoff to a person, or an end."""

    id: str
    """The same on every delivery of this notice."""
    type: Literal[
        "review.opened",
        "review.escalated",
        "review.closed",
        "run.replied",
        "run.handed_off",
        "run.ended",
    ]
    at: datetime
    seq: int
    """Orders the notices of one run, which may arrive in any order."""
    run_id: str
    agent: str
    user_id: str
    tenant: str | None = None
    """The user's tenant."""
    review: PendingReview | None = None
    closure: Closure | None = None
    by: list[str] | None = None
    status: Ending | None = None
    stop: StopReport | None = None
    statement: str | None = None
    reply: InterimReply | None = None


class NotifyJob(Job):
    notice: Notice
    notifier: int
    """The position in the agent's list of notifiers."""
