"""All that a run is waiting for, as one list.

The driver's timer, the time budget, the status and the pages read this list, and know no kind of
wait. A new kind records `WaitOpened` and `WaitClosed`; `rules/waits.py` says what its deadline does.
"""

from datetime import datetime, timedelta

from stepwell.schemas.reviews import PendingReview
from stepwell.schemas.run import RunState
from stepwell.schemas.waits import PERSON, Wait


def waits_of(run: RunState) -> list[Wait]:
    waits = [*map(_for_review, run.pending_reviews), *run.other_waits, *(run.child_waits or ())]
    if child := run.child:
        waits.append(
            Wait(
                id=child.run_id,
                kind="child",
                run_id=run.run_id,
                ended_by="child",
                since=child.at,
                uses_time_budget=True,
            )
        )
    return waits


def needs_a_person(run: RunState) -> bool:
    return any(wait.ended_by == PERSON for wait in waits_of(run))


def budget_is_paused(run: RunState) -> bool:
    return not all(wait.uses_time_budget for wait in waits_of(run))


def deadlines(run: RunState) -> list[tuple[datetime, Wait]]:
    """Those that this run keeps. A sub-agent keeps its own."""
    return [(w.deadline, w) for w in waits_of(run) if w.deadline and w.run_id == run.run_id]


def next_deadline(run: RunState) -> datetime | None:
    return min((at for at, _ in deadlines(run)), default=None)


def escalations(review: PendingReview) -> list[tuple[datetime, list[str]]]:
    """When each escalation that is still to come is due, and the roles that it lets in."""
    return [
        (review.opened_at + timedelta(seconds=rule.escalate_after), rule.escalate_to)
        for rule in review.rules
        if rule.escalate_after and not set(rule.escalate_to) <= set(review.escalated_to)
    ]


def _for_review(review: PendingReview) -> Wait:
    times = [*(at for at, _ in escalations(review)), review.expires_at]
    return Wait(
        id=review.id,
        kind="review",
        run_id=review.run_id,
        ended_by=PERSON,
        since=review.opened_at,
        deadline=min(filter(None, times), default=None),
    )
