"""Sub-agents. A child run acts for the same user, on the parent's budget, one at a time."""

from collections.abc import Iterator

from stepwell.loop import ids
from stepwell.loop.rules import budgets, tool_calls
from stepwell.schemas import events as ev
from stepwell.schemas import limits
from stepwell.schemas.base import Json, brief, clip, tidy
from stepwell.schemas.calls import Action
from stepwell.schemas.jobs import ChildOutcome
from stepwell.schemas.request import Budget, Request
from stepwell.schemas.reviews import PendingReview
from stepwell.schemas.run import OpenCall, RunState
from stepwell.schemas.state import Change
from stepwell.schemas.waits import Wait

LONG_WAITS = ("callback", "timer", "provider")


def obstacle(run: RunState) -> str | None:
    """Why no sub-agent may start now, if none may."""
    if run.depth >= limits.SUB_AGENT_DEPTH:
        return f"Sub-agents go at most {limits.SUB_AGENT_DEPTH} deep. Do it yourself, or say that you cannot."
    if any(amount <= 0 for amount in budgets.left(run).values()):
        return "The budget has nothing left for a sub-agent."
    return None


def delegated(run: RunState, call: OpenCall, agent: str) -> ev.Delegated:
    """Name the child run. Its id, and so its writes' keys, are the same after a reset."""
    assert call.clearance is not None
    key = ids.idempotency_key(run, call.clearance.fingerprint)
    return ev.Delegated(
        call=call.call.id, agent=agent, run_id=f"{clip(run.run_id, 200)}.{key[:10]}", key=key
    )


def request(run: RunState, call: OpenCall, agent: str) -> Request:
    assert call.clearance is not None
    budget = Budget.model_validate(budgets.left(run))
    return Request(
        agent=agent,
        input=call.clearance.arguments["task"],
        user=run.user,
        budget=budget,
        context=run.started.context,
    )


def parentage(run: RunState, event: ev.Delegated, was_reset: bool) -> ev.Parentage:
    scope = ids.sub_agent_scope(event.agent)
    last = run.ledger.last.fingerprints if run.ledger.last else []
    return ev.Parentage(
        run_id=run.run_id,
        key=event.key,
        depth=run.depth + 1,
        untrusted=run.state.untrusted,
        unsettled=run.ledger.unsettled,
        was_reset=was_reset,
        last_write=[each.removeprefix(scope) for each in last if each.startswith(scope)] or None,
        messages=run.shown,
        files=run.state.files,
        rules_version=run.spec.rules_version,
    )


def child_reported(run: RunState, body: Json) -> list[ev.Event]:
    """The child says which reviews are open in it. A report from an earlier child is dropped."""
    report = ev.ChildWaiting.model_validate(body)
    return [report] if run.child and run.child.run_id == report.run_id else []


def returned(run: RunState, call: OpenCall, collected: ChildOutcome) -> Iterator[ev.Event]:
    yield from adopt_child_record(run, collected.returned, collected.actions, collected.untrusted)
    yield from tool_calls.call_finished(run, call, collected.result)


def adopt_child_record(
    run: RunState, event: ev.Returned, actions: list[Action], untrusted: list[str]
) -> Iterator[ev.Event]:
    yield event
    yield from (ev.Acted(action=action) for action in actions)
    if marks := [tool for tool in untrusted if tool not in run.state.untrusted]:
        yield ev.StateChanged(change=Change(untrusted=marks))


def reviews_for_parent(run: RunState) -> list[PendingReview]:
    """The open reviews of this run and those below it, as far as one signal can hold them."""
    shown, room = [], limits.CHILD_REVIEW_BYTES
    for review in [*run.reviews, *run.child_reviews]:
        copy = (
            review
            if len(review.to_bytes()) < limits.CHILD_REVIEW_BYTES // 4 and _shallow(review)
            else _cut(review)
        )
        if (room := room - len(copy.to_bytes())) >= 0:
            shown.append(copy)
    return shown


def waits_for_parent(run: RunState) -> list[Wait]:
    """The long waits of this run and those below it, which its parent's time budget must know of."""
    return [w for w in (*run.other_waits, *(run.child_waits or ())) if w.kind in LONG_WAITS]


def _shallow(review: PendingReview) -> bool:
    try:
        tidy(review.arguments, limits.ARGUMENT_DEPTH - 4)
        tidy(review.context, limits.ARGUMENT_DEPTH - 4)
    except ValueError:
        return False
    return True


def _cut(review: PendingReview) -> PendingReview:
    reason = f"Too large to show here: read it on run {review.run_id}. {review.reason}"
    content = review.content and clip(review.content, 1000)
    cut = {"arguments": brief(review.arguments, 100), "content": content, "reason": reason}
    return review.model_copy(update=cut | {"context": None})
