"""Spans and metrics made from events, for what outlasts an activity: runs, waits and undoing."""

from stepwell.schemas import events as ev
from stepwell.schemas.spec import HUMAN
from stepwell.telemetry import content
from stepwell.telemetry.scope import Scope
from stepwell.telemetry.spans import Attributes, usage
from stepwell.telemetry.trace_context import Opening


def report(scope: Scope, event: ev.Event) -> None:
    opening = (scope.spans.trace_context.openings or {}).get(event.seq)
    if isinstance(event, ev.Ended) and opening:
        _run(scope, event, opening)
    elif isinstance(event, ev.ReviewClosed) and opening:
        _review(scope, event, opening)
    elif isinstance(event, ev.Returned) and opening:
        _sub_agent(scope, event, opening)
    elif isinstance(event, ev.WaitClosed) and opening:
        _wait(scope, event, opening)
    elif isinstance(event, ev.UndoEnded) and opening:
        _span(scope, event, "undo", {}, opening)
    elif isinstance(event, ev.Undone | ev.NotUndone):
        _undo_outcome(scope, event)
    elif isinstance(event, ev.HandedOff):
        _handoff(scope, event, event.spec.name)
    elif scope.real:
        _count(scope, event)


def _count(scope: Scope, event: ev.Event) -> None:
    meters = scope.meters
    if isinstance(event, ev.Observed):
        seen = event.observation
        meters.calls.add(1, scope.labels({"stepwell.call.status": seen.status}, seen.tool))
        if seen.status == "denied":
            meters.denials.add(1, scope.labels({}, seen.tool))
    elif (
        isinstance(event, ev.Acted) and event.action.run_id == scope.run_id
    ):  # Not a sub-agent's again.
        meters.actions.add(1, scope.labels({}, event.action.tool))
    elif isinstance(event, ev.CallbackReceived):
        meters.callbacks.add(1, scope.labels({"stepwell.callback.verdict": event.verdict}))
    elif isinstance(event, ev.GuardrailFired):
        firing = event.firing
        about = {
            "stepwell.guardrail.name": firing.guardrail,
            "stepwell.guardrail.on": firing.on,
            "stepwell.guardrail.effect": firing.effect,
        }
        meters.firings.add(1, scope.labels(about))


def _run(scope: Scope, event: ev.Ended, opening: Opening) -> None:
    result, spans = event.result, scope.spans
    ending = {"stepwell.run.status": result.status, "stepwell.run.stop_reason": result.stop.reason}
    error = {"error.type": result.stop.reason} if result.status in ("blocked", "exhausted") else {}
    attributes = {
        "gen_ai.operation.name": "invoke_agent",
        "stepwell.run.steps": result.usage.steps,
        "stepwell.run.waited": result.usage.waited_seconds,
        **ending,
        **error,
        **usage(result.usage),
    }
    if scope.content and result.answer:
        attributes["gen_ai.output.messages"] = content.output(result.answer, [], "stop")
    if result.stop.reason == "handoff":
        _handoff(scope, event, HUMAN)
    during = opening.at, event.at
    name = f"invoke_agent {scope.agent}"
    spans.record_finished(
        name, spans.trace_context.span, during, attributes, spans.parent_context()
    )
    if scope.real:
        scope.meters.runs.add(1, scope.labels(ending))
        scope.meters.run_steps.record(result.usage.steps, scope.labels({}))
        scope.meters.run_time.record(_seconds(opening, event), scope.labels(error))


def _review(scope: Scope, event: ev.ReviewClosed, opening: Opening) -> None:
    about = {"stepwell.review.kind": opening.kind, "stepwell.review.closure": event.closure}
    attributes = about | {"stepwell.review.id": event.review_id, "gen_ai.tool.name": opening.tool}
    name, span_id = f"review {opening.tool or opening.kind}", event.review_id
    scope.spans.record_finished(
        name, scope.spans.trace_context.span_of(span_id), (opening.at, event.at), attributes
    )
    if scope.real:
        scope.meters.review_wait.record(_seconds(opening, event), scope.labels(about, opening.tool))
    _count_wait(scope, event, opening, "review", event.closure)


def _sub_agent(scope: Scope, event: ev.Returned, opening: Opening) -> None:
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": opening.tool,
        "gen_ai.tool.call.id": event.call,
        "gen_ai.tool.type": "function",
        "error.type": None if event.status == "completed" else event.status,
    }
    span_id = scope.spans.trace_context.span_of(event.call)
    scope.spans.record_finished(
        f"execute_tool {opening.tool}", span_id, (opening.at, event.at), attributes
    )
    _count_wait(scope, event, opening, "child", event.status)


def _wait(scope: Scope, event: ev.WaitClosed, opening: Opening) -> None:
    about = {
        "stepwell.wait.id": event.wait_id,
        "stepwell.wait.kind": opening.kind,
        "stepwell.wait.closure": event.closure,
        "gen_ai.tool.name": opening.tool,
    }
    _span(scope, event, f"wait {opening.kind}", about, opening)
    _count_wait(scope, event, opening, opening.kind, event.closure)


def _count_wait(
    scope: Scope, event: ev.Event, opening: Opening, kind: str | None, closure: str
) -> None:
    if scope.real:
        about = {"stepwell.wait.kind": kind, "stepwell.wait.closure": closure}
        scope.meters.wait_time.record(_seconds(opening, event), scope.labels(about, opening.tool))


def _undo_outcome(scope: Scope, event: ev.Undone | ev.NotUndone) -> None:
    if isinstance(event, ev.Undone):
        if not event.call:  # The write had been undone already.
            return
        about = {"gen_ai.tool.name": event.tool, "gen_ai.tool.call.id": event.call}
        _span(scope, event, f"undone {event.tool}", about)
        count, labels = 1, scope.labels({"stepwell.undo.outcome": "undone"}, event.tool)
    else:
        reason = content.text(event.reason) if scope.content else None
        _span(scope, event, "not undone", {"error.type": "not_undone", "stepwell.reason": reason})
        count, labels = len(event.keys), scope.labels({"stepwell.undo.outcome": "not_undone"})
    if scope.real:
        scope.meters.undos.add(count, labels)


def _handoff(scope: Scope, event: ev.Event, to: str) -> None:
    about = {"stepwell.handoff.to": to}
    _span(scope, event, f"handoff {to}", about)
    if scope.real:
        scope.meters.handoffs.add(1, scope.labels(about))


def _span(
    scope: Scope, event: ev.Event, name: str, about: Attributes, opening: Opening | None = None
) -> None:
    """One that this event ends. With no opening, it is a mark with no length."""
    span_id = scope.spans.trace_context.span_of(f"event-{event.seq}")
    scope.spans.record_finished(name, span_id, ((opening or event).at, event.at), about)


def _seconds(opening: Opening, event: ev.Event) -> float:
    return max((event.at - opening.at).total_seconds(), 0.0)
