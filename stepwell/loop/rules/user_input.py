"""The user's words: those that begin a run, later messages, and the goal that is read from them."""

from collections.abc import Iterator

from pydantic import Field

from stepwell.loop import context
from stepwell.loop.rules import files, interim, reviews, stop_conditions, tool_calls
from stepwell.schemas import events as ev
from stepwell.schemas import limits
from stepwell.schemas.base import Wire, clip
from stepwell.schemas.jobs import Screened
from stepwell.schemas.reviews import Closure, Decision, PendingReview
from stepwell.schemas.run import RunState
from stepwell.schemas.state import Change, Flag, Goal


class Intake(Wire):
    """What the intake call answers. None of it is a fact."""

    goal: str = Field(min_length=1)
    kind: str = "other"
    criteria: list[str] = Field(default_factory=list)
    claims: list[str] = Field(default_factory=list)
    missing: list[str] = Field(default_factory=list)
    risks: list[str] = Field(default_factory=list)


def input_screened(run: RunState, text: str, screened: Screened) -> Iterator[ev.Event]:
    """Accept, hold or refuse the run's input or, after that, its oldest unread message."""
    for firing in screened.firings:
        yield ev.GuardrailFired(firing=firing)
    text = text if screened.text is None else screened.text
    if screened.blocked:
        yield _input_refused(run, screened.blocked)
    elif screened.hold:
        yield reviews.opened(run, "action", screened.hold, subject="input", content=text)
    else:
        yield from _said(run, text)


def review_closed(
    run: RunState, review: PendingReview, closure: Closure, decision: Decision | None
) -> Iterator[ev.Event]:
    if closure in ("approved", "responded"):
        yield from _said(run, (decision and decision.message) or review.content or "")
    else:
        yield _input_refused(run, tool_calls.refusal_text(closure, decision))


def _said(run: RunState, text: str) -> Iterator[ev.Event]:
    message_id = run.unread[0] if run.heard else None
    attached = run.files_received(message_id)
    yield ev.Said(text=text, message_id=message_id, files=attached)
    yield from interim.replied_to(run, message_id)
    if attached:
        yield ev.StateChanged(change=Change(**files.change_fields(run, attached)))


def _input_refused(run: RunState, reason: str) -> ev.Event:
    if run.heard:
        return ev.MessageDropped(message_id=run.unread[0], reason=reason)
    return stop_conditions.input_blocked(reason)


def goal_set(run: RunState, intake: Intake | None) -> ev.StateChanged:
    """Set the goal from the intake. Without one, the user's own words are the goal."""
    if intake is None or not intake.goal.strip():
        task = context.task_of(run.context)
        assert task is not None
        return ev.StateChanged(change=Change(goal=Goal(text=clip(task.text, 2000))))
    known = {fact.key.casefold() for fact in run.state.facts}
    known |= {s.casefold() for t in run.spec.tools if t.name in run.observed for s in t.settles}
    goal = Goal(
        text=clip(intake.goal, 1000),
        kind=clip(intake.kind, 60) or "other",
        criteria=_short(intake.criteria),
    )
    return ev.StateChanged(
        change=Change(
            goal=goal,
            claims=_short(intake.claims) or None,
            missing=[m for m in _short(intake.missing) if m.casefold() not in known] or None,
            flags=[Flag(text=risk, source="intake") for risk in _short(intake.risks)] or None,
        )
    )


def _short(items: list[str]) -> list[str]:
    return list(dict.fromkeys(clip(item.strip(), 200) for item in items if item.strip()))[
        : limits.INTAKE_ITEMS
    ]
