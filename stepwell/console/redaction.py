"""Redacts traces, events and reviews for everyone but auditors.

A trace holds text that the run itself kept from its user: the agent's instructions, answers that
had not passed their checks, and what a guardrail held back. The caller's context, and what a review
rests on, are for staff. Events keep their type and `seq`.
"""

from dataclasses import dataclass
from typing import Any, assert_never

from stepwell.console.access import Person
from stepwell.loop.rules.builtin_tools import BUILTIN_TOOLS
from stepwell.schemas import events as ev
from stepwell.schemas.base import clip
from stepwell.schemas.calls import Observation
from stepwell.schemas.request import User
from stepwell.schemas.result import Status
from stepwell.schemas.reviews import PendingReview
from stepwell.schemas.trace import Trace

BLANK = "(for auditors only)"


@dataclass
class Redactor:
    person: Person
    user_id: str
    tenant: str | None
    """With `user_id`, the run's own user."""

    def trace(self, trace: Trace) -> Trace:
        events = [self.event(event) for event in trace.events]
        reviews = [self.review(review) for review in trace.pending_reviews]
        context = trace.context if self._is_staff else None
        update = {"events": events, "pending_reviews": reviews, "context": context}
        return trace.model_copy(update=update)

    @property
    def _is_staff(self) -> bool:
        """Whoever else may see a run is one of its reviewers."""
        person = self.person
        return (
            person.is_auditor or person.is_service or not person.is_user(self.user_id, self.tenant)
        )

    def status(self, status: Status) -> Status:
        reviews = [self.review(review) for review in status.pending_reviews]
        return status.model_copy(update={"pending_reviews": reviews})

    def review(self, review: PendingReview) -> PendingReview:
        blanks = [] if self._is_staff else ["context", "related"]
        if not self.person.is_auditor and self.person.barred(review, self.user_id, self.tenant):
            blanks += ["content", "snapshot", "previous_snapshot", "limits"]
            blanks += ["files"] * (review.subject == "observation")
        return review.model_copy(update=dict.fromkeys(blanks))

    def event(self, event: ev.Event) -> ev.Event:
        return event if self.person.is_auditor else event.model_copy(update=self._blanks(event))

    def _blanks(self, event: ev.Event) -> dict[str, Any]:
        match event:
            case ev.Started():
                spec = event.spec.model_copy(update={"instructions": ""})
                context = event.context if self._is_staff else None
                return {"spec": spec, "user": _without_attributes(event.user), "context": context}
            case ev.Inherited():
                return {"entries": list(filter(_was_in_the_chat, event.entries)), "conclusions": ""}
            case ev.CarriedLoaded():
                return {"entries": []}
            case ev.Gated():
                return {"basis": None}
            case ev.ReservationsSynced():
                return {"related": {}, "error": event.error and BLANK}
            case ev.Compacted():
                return {"conclusions": ""}
            case ev.Decided():
                return _reply(event)
            case ev.Drafted():
                return {"answer": None, "output": None}
            case ev.AnswerChecked():
                return {"answer": None, "output": None, "problems": [BLANK] * len(event.problems)}
            case ev.Told():
                return {"text": BLANK}
            case ev.Withheld():
                observation = event.observation.model_copy(
                    update={"text": BLANK, "blob": None, "files": None}
                )
                return {"observation": observation, "change": None}
            case ev.Observed() if event.observation.tool in BUILTIN_TOOLS:
                return {"observation": _blank_builtin_result(event.observation)}
            case ev.ReviewOpened():
                return {"review": self.review(event.review)}
            case ev.ChildWaiting():
                return {"reviews": [self.review(review) for review in event.reviews]}
            case ev.DecisionJudged():
                reviewer = _without_attributes(event.decision.reviewer)
                return {"decision": event.decision.model_copy(update={"reviewer": reviewer})}
            case ev.Edited():
                return {"by": _without_attributes(event.by)}
            case ev.HandedOff():
                return {"spec": event.spec.model_copy(update={"instructions": ""})}
            case ev.Replied():
                return {"problems": event.problems and [BLANK] * len(event.problems)}
            case ev.ClaimsRead():  # They quote a draft.
                return {"claims": []}
            case ev.UnknownEvent():
                return {"fields": {}}
            case (
                ev.Said()
                | ev.MessageQueued()
                | ev.MessageShown()
                | ev.ResetNoticed()
                | ev.MessageDropped()
                | ev.SignalRefused()
                | ev.Consulted()
                | ev.CallIssued()
                | ev.FilesReceived()
                | ev.GuardrailFired()
                | ev.Observed()
                | ev.Verified()
                | ev.StateChanged()
                | ev.Noted()
                | ev.Twinned()
                | ev.ReviewEscalated()
                | ev.ReviewClosed()
                | ev.WaitOpened()
                | ev.WaitClosed()
                | ev.WriteStarted()
                | ev.WriteDeferred()
                | ev.WriteFound()
                | ev.WriteAdopted()
                | ev.RecheckRequested()
                | ev.WriteDoubted()
                | ev.WriteCleared()
                | ev.Acted()
                | ev.CommittedLate()
                | ev.Delegated()
                | ev.Returned()
                | ev.Continued()
                | ev.Stopping()
                | ev.Ended()
                | ev.CallPending()
                | ev.CallbackExpected()
                | ev.CallbackReceived()
                | ev.UndoStarted()
                | ev.Undone()
                | ev.NotUndone()
                | ev.UndoEnded()
            ):
                return {}
            case _:
                assert_never(event)


def _was_in_the_chat(entry: ev.Entry) -> bool:
    return isinstance(entry, ev.Said) or bool(isinstance(entry, ev.Decided) and entry.imported)


def _reply(event: ev.Decided) -> dict[str, Any]:
    """The model's words reach people through the result and through questions, once checked."""
    blank: dict[str, Any] = {"arguments": {}, "problem": None}
    calls = [c.model_copy(update=blank) if c.tool in BUILTIN_TOOLS else c for c in event.calls]
    if calls == event.calls:
        return {"text": None}
    summary = "Calls " + ", ".join(clip(call.tool, 80) for call in calls)
    return {"text": None, "calls": calls, "summary": summary}


def _blank_builtin_result(observation: Observation) -> Observation:
    text = observation.text if observation.status == "responded" else BLANK
    return observation.model_copy(update={"arguments": {}, "text": text, "note": None})


def _without_attributes(user: User) -> User:
    return User(id=user.id, roles=user.roles, tenant=user.tenant)
