"""Applies the events of reviews and decisions."""

from datetime import datetime

from stepwell.loop import ids
from stepwell.loop.reducer import undo
from stepwell.loop.reducer.bounded import put_bounded
from stepwell.loop.reducer.phases import move_to
from stepwell.schemas import events as ev
from stepwell.schemas import limits
from stepwell.schemas.base import clip
from stepwell.schemas.reviews import Approval, Decision, PendingReview, Receipt
from stepwell.schemas.run import RunState


def receipt_key(decision: Decision) -> str:
    who = decision.reviewer.id
    return ids.digest(decision.decision_id, decision.review_id, who, decision.decision, length=16)


def on_opened(run: RunState, event: ev.ReviewOpened) -> None:
    run.review_count, run.last_refusal = run.review_count + 1, None
    run.reviews.append(event.review.model_copy())
    if call := run.open_call(event.review.call):
        move_to(run, call, "review")


def on_judged(run: RunState, event: ev.DecisionJudged) -> None:
    decision = event.decision
    run.last_refusal = None if event.applied else clip(f"{decision.decision}: {event.reason}", 300)
    if decision.decision_id:
        receipt = Receipt(applied=event.applied, reason=clip(event.reason, 300))
        put_bounded(run.receipts, receipt_key(decision), receipt, limits.RECEIPTS)
    review = run.review(decision.review_id)
    if review and event.applied and decision.decision == "approve":
        review.approvals = with_approval(review, decision, event.at)


def with_approval(review: PendingReview, decision: Decision, at: datetime) -> list[Approval]:
    """The review's approvals with this one. A person has one at most."""
    others = [each for each in review.approvals if each.reviewer.id != decision.reviewer.id]
    return [*others, approval_of(decision, at)]


def approval_of(decision: Decision, at: datetime) -> Approval:
    who = decision.reviewer.model_copy(update={"attributes": {}})
    return Approval(reviewer=who, at=at, comment=decision.comment and clip(decision.comment, 500))


def on_escalated(run: RunState, event: ev.ReviewEscalated) -> None:
    if review := run.review(event.review_id):
        review.escalated_to = list(dict.fromkeys([*review.escalated_to, *event.roles]))


def on_closed(run: RunState, event: ev.ReviewClosed) -> None:
    review = run.review(event.review_id)
    if review is None:
        return
    run.reviews = [other for other in run.reviews if other is not review]
    story = f"was {event.closure} by {', '.join(event.by)}" if event.by else f"was {event.closure}"
    story = "has expired" if event.closure == "expired" else story
    if event.closure == "abandoned" and event.comment:
        story = f"was withdrawn. {event.comment}"
    put_bounded(run.closed_reviews, review.id, clip(story, 200), limits.CLOSED_REVIEWS)
    undo.on_review_closed(run, review, event)
    call = run.open_call(review.call)
    if call is None or review.subject != "call":
        return
    if review.kind == "outcome":
        move_to(run, call, "doubt" if call.key == review.key else "new")
    elif event.closure == "approved" and call.clearance:
        move_to(run, call, "ready")
        call.clearance.approvals = review.approvals
        call.clearance.escalated_to = review.escalated_to
