"""Redacts traces, events and reviews for everyone but auditors.

A trace holds text that the run itself kept from its user: the agent's instructions, answers that
had not passed their checks, and what a guardrail held back. For staff are the caller's context, what a
review rests on, a callback's ref, a provider's errors and the summary of a handoff. Events keep
their type and `seq`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, assert_never

from stepwell.console.access import Person
from stepwell.loop.rules.builtin_tools import BUILTIN_TOOLS, OPTIONAL_TOOLS
from stepwell.schemas import events as ev
from stepwell.schemas.base import clip
from stepwell.schemas.calls import Observation
from stepwell.schemas.request import User
from stepwell.schemas.result import Result, Status, StopReport
from stepwell.schemas.reviews import PendingReview
from stepwell.schemas.spec import AgentSpec
from stepwell.schemas.trace import Trace
from stepwell.schemas.undo import GroupWrite
from stepwell.schemas.waits import Wait

BLANK = "(for auditors only)"
FOR_STAFF = "(for staff only)"
HANDED_OFF = "It was handed to a person."

_ERRORS_OF_OURS = ("model_unavailable", "store_unavailable", "context_overflow")


def error_for(person: Person, error: str | None) -> str | None:
    """In a list. Why a workflow failed can name the worker's agents."""
    return error if person.is_auditor or person.is_service else error and FOR_STAFF


def outline_of(review: PendingReview) -> PendingReview:
    """For a list: what was asked, without what it rests on."""
    kept = {"id", "run_id", "kind", "tool", "arguments", "reason", "subject", "call", "rules"}
    return PendingReview(
        **{name: getattr(review, name) for name in (*kept, "opened_at", "expires_at")}
    )


@dataclass
class Redactor:
    person: Person
    user_id: str
    tenant: str | None
    """With `user_id`, the run's own user."""
    spec: AgentSpec | None = None
    """The agent that has the run, as of the last event that passed through here."""

    def trace(self, trace: Trace) -> Trace:
        events = [self.event(event) for event in trace.events]
        reviews = [self.review(review) for review in trace.pending_reviews]
        context = trace.context if self._is_staff else None
        update: dict[str, Any] = {"events": events, "pending_reviews": reviews, "context": context}
        update |= {"waits": self._waits(trace.waits), "result": self.result(trace.result)}
        update["late_callbacks"] = [self.event(event) for event in trace.late_callbacks]
        update["error"] = trace.error and self._for_staff(trace.error)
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
        update = {"pending_reviews": reviews, "waits": self._waits(status.waits)}
        return status.model_copy(update=update | {"stop": status.stop and self._stop(status.stop)})

    def result(self, result: Result | None) -> Result | None:
        return result and result.model_copy(update={"stop": self._stop(result.stop)})

    def _stop(self, stop: StopReport) -> StopReport:
        """Unlike that of `give_up`, the model's reason for a handoff has passed no check."""
        if stop.reason in _ERRORS_OF_OURS and not self._is_staff:
            return stop.model_copy(update={"blocker": FOR_STAFF})
        if self.person.is_auditor or stop.reason != "handoff":
            return stop
        summary = stop.summary if self._is_staff else None
        return stop.model_copy(update={"blocker": HANDED_OFF, "summary": summary})

    def _waits(self, waits: list[Wait]) -> list[Wait]:
        if self.person.is_auditor:
            return waits
        return [wait.model_copy(update=self._wait_blanks(wait)) for wait in waits]

    def _wait_blanks(self, wait: Wait) -> dict[str, None]:
        """A provider's reason is its error. Any other is the model's words."""
        if not self._is_staff:
            return {"reason": None, "ref": None}
        return {} if wait.kind == "provider" else {"reason": None}

    def _for_staff(self, text: str) -> str:
        return text if self._is_staff else FOR_STAFF

    def _is_builtin(self, name: str) -> bool:
        """Whether the runtime answers this tool, so that its arguments are only the model's words."""
        if tool := self.spec.tool(name) if self.spec else None:
            return tool.risk == "control"
        return name in BUILTIN_TOOLS | OPTIONAL_TOOLS or name.startswith("handoff_to_")

    def review(self, review: PendingReview) -> PendingReview:
        blanks = [] if self._is_staff else ["context", "related"]
        if not self.person.is_auditor and self.person.barred(review, self.user_id, self.tenant):
            blanks += ["content", "snapshot", "previous_snapshot", "limits", "targets"]
            blanks += ["files"] * (review.subject == "observation")
        return review.model_copy(update=dict.fromkeys(blanks))

    def event(self, event: ev.Event) -> ev.Event:
        if isinstance(event, ev.Started | ev.HandedOff):
            self.spec = event.spec
        return event if self.person.is_auditor else event.model_copy(update=self._blanks(event))

    def _blanks(self, event: ev.Event) -> dict[str, Any]:
        match event:
            case ev.Started():
                spec = event.spec.model_copy(update={"instructions": ""})
                context = event.context if self._is_staff else None
                return {"spec": spec, "user": _without_attributes(event.user), "context": context}
            case ev.Inherited():
                entries = list(filter(_was_in_the_chat, event.entries))
                writes = _without_results(event.group_writes)
                return {"entries": entries, "conclusions": "", "group_writes": writes}
            case ev.ResetNoticed():
                return {"group_writes": _without_results(event.group_writes)}
            case ev.Acted():
                return {"group_write": event.group_write and _without_result(event.group_write)}
            case ev.CallIssued():
                return {"undoes": event.undoes and event.undoes.model_copy(update={"result": None})}
            case ev.WaitOpened():
                return {"wait": self._waits([event.wait])[0]}
            case ev.CallPending():
                update = {"ref": self._for_staff(event.pending.ref), "arrival": None}
                return {"pending": event.pending.model_copy(update=update)}
            case ev.CallbackReceived():  # The digest is of the content before it was masked.
                update = {"ref": self._for_staff(event.arrival.ref), "digest": ""}
                return {"arrival": event.arrival.model_copy(update=update)}
            case ev.Consulted():
                return {"error": event.error and self._for_staff(event.error)}
            case ev.Stopping():
                return {"stop": self._stop(event.stop)}
            case ev.UndoStarted():
                return {"then": event.then and self.event(event.then)}
            case ev.Ended():
                return {"result": self.result(event.result)}
            case ev.CarriedLoaded():
                return {"entries": []}
            case ev.Gated():
                return {"basis": None}
            case ev.ReservationsSynced():
                return {"related": {}, "error": event.error and BLANK}
            case ev.Compacted():
                return {"conclusions": ""}
            case ev.Decided():
                return _reply(event, self._is_builtin)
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
            case ev.Observed() if self._is_builtin(event.observation.tool):
                return {"observation": _blank_builtin_result(event.observation)}
            case ev.ReviewOpened():
                return {"review": self.review(event.review)}
            case ev.ChildWaiting():
                reviews = [self.review(review) for review in event.reviews]
                return {"reviews": reviews, "waits": event.waits and self._waits(event.waits)}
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
                | ev.MessageDropped()
                | ev.SignalRefused()
                | ev.FilesReceived()
                | ev.GuardrailFired()
                | ev.Observed()
                | ev.Verified()
                | ev.StateChanged()
                | ev.Noted()
                | ev.Twinned()
                | ev.ReviewEscalated()
                | ev.ReviewClosed()
                | ev.WaitClosed()
                | ev.WriteStarted()
                | ev.WriteDeferred()
                | ev.WriteFound()
                | ev.WriteAdopted()
                | ev.RecheckRequested()
                | ev.WriteDoubted()
                | ev.WriteCleared()
                | ev.CommittedLate()
                | ev.Delegated()
                | ev.Returned()
                | ev.Continued()
                | ev.CallbackExpected()
                | ev.Undone()
                | ev.NotUndone()
                | ev.UndoEnded()
            ):
                return {}
            case _:
                assert_never(event)


def _was_in_the_chat(entry: ev.Entry) -> bool:
    return isinstance(entry, ev.Said) or bool(isinstance(entry, ev.Decided) and entry.imported)


def _without_result(write: GroupWrite) -> GroupWrite:
    """It is kept for the undo even if a guardrail has held it back."""
    return write.model_copy(update={"result": None})


def _without_results(writes: list[GroupWrite] | None) -> list[GroupWrite] | None:
    return writes and [_without_result(write) for write in writes]


def _reply(event: ev.Decided, is_builtin: Callable[[str], bool]) -> dict[str, Any]:
    """The model's words reach people through the result and through questions, once checked."""
    blank: dict[str, Any] = {"arguments": {}, "problem": None}
    calls = [c.model_copy(update=blank) if is_builtin(c.tool) else c for c in event.calls]
    if calls == event.calls:
        return {"text": None}
    summary = "Calls " + ", ".join(clip(call.tool, 80) for call in calls)
    return {"text": None, "calls": calls, "summary": summary}


def _blank_builtin_result(observation: Observation) -> Observation:
    text = observation.text if observation.status == "responded" else BLANK
    return observation.model_copy(update={"arguments": {}, "text": text, "note": None})


def _without_attributes(user: User) -> User:
    return User(id=user.id, roles=user.roles, tenant=user.tenant)
