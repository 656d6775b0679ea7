"""Applies or refuses a reviewer's decision, whether it came as a signal or as an update."""

from collections.abc import Iterator
from datetime import datetime

from stepwell.loop.reducer.reviews import approval_of, receipt_key, with_approval
from stepwell.loop.rules import (
    answers,
    approval_basis,
    reviews,
    stop_conditions,
    tool_calls,
    undo,
    user_input,
    writes,
)
from stepwell.loop.rules.same_values import same_values
from stepwell.loop.waits import escalations
from stepwell.schemas import events as ev
from stepwell.schemas import limits
from stepwell.schemas.base import Json, brief, dumps, size
from stepwell.schemas.call_results import (
    Ruling,
)
from stepwell.schemas.request import User
from stepwell.schemas.reviews import Closure, Decision, PendingReview, Receipt
from stepwell.schemas.run import RunState

NO_SUCH_REVIEW = "this run has no open review with that id"
TOO_EARLY = (
    "this decision first came before the review opened, as happens after a reset; "
    "if it still stands, send it with a new decision_id"
)
NOT_KEPT = "(not kept)"


def earlier_receipt(run: RunState, decision: Decision) -> Receipt | None:
    """The receipt that a decision with this id has had already, if any.

    A reset sends a run's decisions again at once, and so before their reviews open again.
    """
    receipt = run.receipts.get(receipt_key(decision)) if decision.decision_id else None
    if receipt and receipt.reason == NO_SUCH_REVIEW and run.review(decision.review_id):
        return Receipt(applied=False, reason=TOO_EARLY)
    return receipt


def refusal(run: RunState, decision: Decision) -> str | None:
    """Why the decision cannot apply, short of what the gate says of an edit."""
    review = run.review(decision.review_id)
    if review is None:
        if story := run.closed_reviews.get(decision.review_id):
            return f"this review is closed: it {story}"
        if owner := child_with(run, decision.review_id):
            return f"this review is a sub-agent's; send the decision to run {owner}"
        return NO_SUCH_REVIEW
    if run.stopping:
        return "the run is stopping"
    return (
        _other_tenant(run.user, decision.reviewer)
        or _wrong_kind(run, review, decision)
        or reviews.why_barred(review, decision.reviewer, run.user.id)
        or _redundant_approval(run, review, decision)
        or _too_large(run, review, decision)
    )


def child_with(run: RunState, review_id: str) -> str | None:
    return next((each.run_id for each in run.child_reviews if each.id == review_id), None)


def _other_tenant(user: User, reviewer: User) -> str | None:
    """Staff with no tenant decide for all. The rules compare ids, so a namesake cannot."""
    if reviewer.tenant == user.tenant:
        return None
    if reviewer.tenant is not None:
        return "the reviewer belongs to another tenant"
    if reviewer.id == user.id:
        return "the reviewer has the id of the run's own user, but not their tenant"
    return None


def _wrong_kind(run: RunState, review: PendingReview, decision: Decision) -> str | None:
    if decision.attachments and (review.kind, decision.decision) != ("question", "respond"):
        return "only the answer to a question takes attachments"
    if review.kind == "outcome":
        if decision.happened is None:
            return "only respond, with happened set to true or false, settles an outcome review"
        if review.late_result is not None and not decision.happened:
            return "the write did happen: its tool returned after the deadline"
    elif decision.happened is not None:
        return "only an outcome review takes happened"
    elif review.kind == "question" and decision.decision in ("approve", "edit"):
        return "a question takes respond or reject"
    elif review.subject == "answer" and run.spec.typed:
        if decision.decision in ("edit", "respond"):
            return "an answer with a typed output takes approve, or reject with what to change"
    elif review.subject != "call" and decision.decision == "edit":
        return "this review has no arguments to edit; respond replaces its text"
    return None


def _redundant_approval(run: RunState, review: PendingReview, decision: Decision) -> str | None:
    if decision.decision != "approve":
        return None
    if any(approval.reviewer.id == decision.reviewer.id for approval in review.approvals):
        # Escalation approves nothing by itself, but it can let this person count under more rules.
        approvals = with_approval(review, decision, run.now)
        if reviews.approvals_lacking(review.rules, approvals, run.user.id, review.escalated_to):
            return f"{decision.reviewer.id} has already approved; the quorum needs other people"
    if len(review.approvals) >= limits.SPARE_APPROVALS + sum(rule.quorum for rule in review.rules):
        return "this review has all the approvals that it can hold"
    return None


def _too_large(run: RunState, review: PendingReview, decision: Decision) -> str | None:
    if decision.arguments is None:
        return None
    others = [other.arguments for other in run.reviews if other is not review]
    if size(dumps([*others, decision.arguments])) > limits.OPEN_REVIEW_BYTES:
        return "with this edit, the run's open reviews would be too large to show"
    return None


def judge(run: RunState, decision: Decision, ruling: Ruling | None = None) -> Iterator[ev.Event]:
    """Apply or refuse a decision. An edit comes with the gate's ruling on its arguments."""
    if reason := refusal(run, decision):
        yield judged(decision, False, reason)
        return
    review = run.review(decision.review_id)
    assert review is not None
    if decision.decision == "approve":
        yield from _approve(run, review, decision)
    elif decision.decision == "edit":
        assert ruling is not None
        yield from _edit(run, review, decision, ruling)
    else:
        closure: Closure = "rejected" if decision.decision == "reject" else "responded"
        yield judged(decision, True, closure)
        yield from _close(run, review, closure, [decision.reviewer.id], decision)
        if decision.stop:
            yield stop_conditions.rejected(review, decision)


def review_deadline_passed(run: RunState, review_id: str, now: datetime) -> Iterator[ev.Event]:
    """Expire the review, or escalate it. Expiry never approves."""
    review = run.review(review_id)
    assert review is not None
    if review.expires_at and review.expires_at <= now:
        yield from _close(run, review, "expired", [], None)
        return
    for at, roles in escalations(review):
        if at <= now:
            yield ev.ReviewEscalated(review_id=review.id, roles=roles)


def judged(
    decision: Decision, applied: bool, reason: str, *, screened: bool = False
) -> ev.DecisionJudged:
    """What a refused decision says is not kept, unless it has been screened."""
    update: Json = {"reviewer": decision.reviewer.model_copy(update={"attributes": {}})}
    update["attachments"] = None  # They may be inline. `files_received` has what was taken.
    if decision.arguments:
        update["arguments"] = brief(decision.arguments)
    if not (applied or screened):
        update |= {"comment": None, "message": decision.message and NOT_KEPT}
        update["arguments"] = decision.arguments and {"…": NOT_KEPT}
    decision = decision.model_copy(update=update)
    return ev.DecisionJudged(decision=decision, applied=applied, reason=reason)


def _approve(run: RunState, review: PendingReview, decision: Decision) -> Iterator[ev.Event]:
    approvals = with_approval(review, decision, run.now)
    lacking = reviews.approvals_lacking(review.rules, approvals, run.user.id, review.escalated_to)
    yield judged(decision, True, f"counted; {lacking} more must approve" if lacking else "approved")
    if not lacking:
        yield from _close(run, review, "approved", [a.reviewer.id for a in approvals], decision)


def _edit(
    run: RunState, review: PendingReview, decision: Decision, ruling: Ruling
) -> Iterator[ev.Event]:
    call = run.open_call(review.call)
    assert call is not None and decision.arguments is not None
    shown = call.clearance.basis if call.clearance else None
    yield from tool_calls.verdict_events(call, ruling, edit=True)
    if ruling.verdict == "deny":
        yield judged(decision, False, f"the gate refused the edit: {ruling.reason}", screened=True)
        return
    editor = approval_of(decision, run.now)
    # The editor approves what they wrote, and not what validation may have made of it.
    as_written = same_values(decision.arguments, ruling.arguments)
    if not as_written and ruling.verdict == "allow":
        held = {"verdict": "review", "rules": review.rules, "reason": "Validation changed an edit."}
        ruling = ruling.model_copy(update=held)
    rules = ruling.rules or []
    escalated_to = review.escalated_to if rules == review.rules else []
    counts = any(
        not reviews.objection(r, editor.reviewer, run.user.id, escalated_to) for r in rules
    )
    unseen = approval_basis.why_void(shown, ruling.basis)
    approvals = [editor] if counts and as_written and not unseen else []
    lacking = rules and reviews.approvals_lacking(rules, approvals, run.user.id, escalated_to)
    changed = "" if as_written else ", and changed by validation"
    if unseen and ruling.basis:
        changed += ", with another snapshot or past a limit"
        if unseen == approval_basis.CHANGED:
            ruling.basis = ruling.basis.model_copy(update={"previous_snapshot": review.snapshot})
    waits = (
        f"edited{changed}; the new arguments wait for {lacking} more to approve, in a new review"
    )
    yield judged(decision, True, waits if lacking else "edited and approved")
    by = [decision.reviewer.id]
    yield ev.ReviewClosed(review_id=review.id, closure="edited", by=by, comment=decision.comment)
    yield ev.Edited(
        call=call.call.id,
        by=editor.reviewer,
        before=brief(review.arguments),
        arguments=decision.arguments,
    )
    if ruling.verdict == "review":
        opening = tool_calls.action_review(
            run, call, ruling, approvals=approvals, escalated_to=escalated_to
        )
        yield opening
        if not lacking:
            yield ev.ReviewClosed(review_id=opening.review.id, closure="approved", by=by)


def _close(
    run: RunState, review: PendingReview, closure: Closure, by: list[str], decision: Decision | None
) -> Iterator[ev.Event]:
    comment = decision.comment if decision else None
    yield ev.ReviewClosed(review_id=review.id, closure=closure, by=by, comment=comment)
    if review.subject == "undo":
        assert decision is not None
        yield from undo.review_closed(run, review, decision)
    elif review.kind == "outcome":
        assert decision is not None  # An outcome review never expires.
        yield from writes.outcome_given(run, review, decision)
    elif review.subject == "input":
        yield from user_input.review_closed(run, review, closure, decision)
    elif review.subject == "answer":
        yield from answers.review_closed(run, closure, decision)
    else:
        yield from tool_calls.review_closed(run, review, closure, decision)
