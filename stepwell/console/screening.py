"""What is blanked for everyone but auditors.

A trace holds text that the run itself kept from its user: the agent's instructions, answers that
had not passed their checks, and what a guardrail held back. Events keep their type and `seq`.
"""

from dataclasses import dataclass
from typing import Any

from stepwell.console.access import Person
from stepwell.loop.reviews import barred
from stepwell.schemas import events as ev
from stepwell.schemas.result import Status
from stepwell.schemas.reviews import PendingReview
from stepwell.schemas.trace import Trace


@dataclass
class Screen:
    person: Person
    user_id: str
    """The run's own user."""

    def trace(self, trace: Trace) -> Trace:
        events = [self.event(event) for event in trace.events]
        reviews = [self.review(review) for review in trace.pending_reviews]
        return trace.model_copy(update={"events": events, "pending_reviews": reviews})

    def status(self, status: Status) -> Status:
        reviews = [self.review(review) for review in status.pending_reviews]
        return status.model_copy(update={"pending_reviews": reviews})

    def review(self, review: PendingReview) -> PendingReview:
        if self.person.is_auditor or not barred(review, self.person.user, self.user_id):
            return review
        return review.model_copy(update={"content": None})

    def event(self, event: ev.Event) -> ev.Event:
        return event if self.person.is_auditor else event.model_copy(update=self._blanks(event))

    def _blanks(self, event: ev.Event) -> dict[str, Any]:
        match event:
            case ev.ReviewOpened():
                return {"review": self.review(event.review)}
            case ev.ChildWaiting():
                return {"reviews": [self.review(review) for review in event.reviews]}
        return {}
