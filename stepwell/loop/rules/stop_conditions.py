"""Stop conditions: when a run stops, and what it then tells people to do.

One that is checked before each step goes in `stuck`, with its `StopReason` and its advice.
"""

from typing import Literal

from stepwell.loop.rules.builtin_tools import GiveUp
from stepwell.schemas import events as ev
from stepwell.schemas.base import clip
from stepwell.schemas.calls import Observation
from stepwell.schemas.jobs import ModelFault
from stepwell.schemas.result import Ending, StopReason, StopReport
from stepwell.schemas.reviews import Decision, PendingReview
from stepwell.schemas.run import RunState

STALE_STEPS = 3
DENIED_STEPS = 3

Who = Literal["user", "reviewer", "operator"]

_ADVICE: dict[StopReason, tuple[Who, str]] = {
    "cancelled": ("user", "Start a run with `after` set to this one to go on."),
    "steps": ("operator", "Continue with `after`, or raise the budget's steps."),
    "tokens": ("operator", "Continue with `after`, or raise the budget's tokens."),
    "time": ("operator", "Continue with `after`, or raise the budget's seconds."),
    "cost": ("operator", "Continue with `after`, or raise the budget's cost."),
    "no_permission": ("user", "Check what was asked for, or ask someone who has the permission."),
    "no_data": ("user", "Check the details that were given, or supply what is missing."),
    "gave_up": ("user", "Say more about the task, or hand it to a person."),
    "repeated_failure": ("operator", "Find the cause in the trace and the worker's log."),
    "no_progress": ("operator", "Read the trace: a tool or an instruction may be missing."),
    "rejected": ("user", "Take the matter up with the reviewer."),
    "guardrail": ("user", "Rephrase the request."),
    "unverified": ("operator", "Read the trace, and answer the user by hand."),
    "model_unavailable": ("operator", "Check the model's endpoint, key and quota, then continue."),
    "model_refused": ("user", "Rephrase the request."),
    "content_filter": ("user", "Rephrase the request."),
    "context_overflow": ("operator", "Shorten the input, or use a model with a larger window."),
    "store_unavailable": ("operator", "Restore the database, then continue with `after`."),
    "handoff": ("operator", "Take the conversation over. The summary says where it stands."),
    "not_undone": ("operator", "Reverse or complete what stands. `stepwell undo` tries again."),
}


def stop(status: Ending, reason: StopReason, blocker: str) -> ev.Stopping:
    who, advice = _ADVICE[reason]
    report = StopReport(reason=reason, blocker=clip(blocker, 2000), next=advice, who=who)
    return ev.Stopping(status=status, stop=report)


def usual_advice(reason: StopReason) -> str | None:
    return _ADVICE[reason][1] if reason in _ADVICE else None


def stuck(run: RunState) -> ev.Stopping | None:
    """Stop a run that keeps failing, keeps being denied, or learns nothing new."""
    progress = run.progress
    if seen := progress.stuck:
        blocker = f"The same call to {seen.tool} failed again and again: {seen.text}"
        reason: StopReason = "no_permission" if seen.status == "denied" else "repeated_failure"
        return stop("blocked", reason, blocker)
    if len(progress.denied_steps) >= DENIED_STEPS:
        return stop("blocked", "no_permission", _with_cause("Calls keep being denied.", run))
    if progress.stale_steps >= STALE_STEPS:
        return stop("blocked", "no_progress", f"{STALE_STEPS} steps in a row brought nothing new.")
    return None


def gave_up(run: RunState, said: GiveUp) -> ev.Stopping:
    """The model says that it cannot go on. The reason comes from what was observed."""
    event = stop(
        "blocked",
        _cause(run.progress.last_failure),
        _with_cause(f"The model says that it cannot go on: {said.reason}", run),
    )
    event.stop.next = said.next or event.stop.next
    return event


def _cause(failure: Observation | None) -> StopReason:
    causes: dict[str, StopReason] = {
        "denied": "no_permission",
        "error": "no_data",
        "failed": "no_data",
        "rejected": "rejected",
    }
    return causes.get(failure.status, "gave_up") if failure else "gave_up"


def _with_cause(text: str, run: RunState) -> str:
    failure = run.progress.last_failure
    return f"{text} Last failure, {failure.tool}: {failure.text}" if failure else text


def answered() -> ev.Stopping:
    return ev.Stopping(status="completed", stop=StopReport(reason="answered"))


def cancelled(reason: str) -> ev.Stopping:
    return stop("cancelled", "cancelled", f"The run was cancelled. {reason}".strip())


def rejected(review: PendingReview, decision: Decision) -> ev.Stopping:
    what = review.tool or f"the {review.subject}"
    blocker = f"{decision.reviewer.id} rejected {what} and ended the run. {decision.comment or ''}"
    return stop("blocked", "rejected", blocker.strip())


def input_blocked(reason: str) -> ev.Stopping:
    return stop("blocked", "guardrail", reason)


def unverified(problems: list[str]) -> ev.Stopping:
    return stop("blocked", "unverified", "No answer passed its checks. " + " ".join(problems))


def model_refused(text: str | None) -> ev.Stopping:
    return stop("blocked", "model_refused", f"The model refused. {text or ''}".strip())


def model_failed(fault: ModelFault, message: str) -> ev.Stopping:
    reasons: dict[ModelFault, StopReason] = {
        "overflow": "context_overflow",
        "content_filter": "content_filter",
        "store": "store_unavailable",
    }
    return stop("blocked", reasons.get(fault, "model_unavailable"), message)
