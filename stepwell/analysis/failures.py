"""Diagnostic rules for what failed or was refused: at which stage, and whether the run recovered."""

from collections.abc import Iterator

from stepwell.analysis.agents import spec_at
from stepwell.analysis.findings import Finding, Stage
from stepwell.analysis.long_processes import expired_callbacks
from stepwell.analysis.provenance import finding, invented
from stepwell.loop.rules.model_reply import HELD_WRITE
from stepwell.loop.rules.tool_calls import REPEAT
from stepwell.schemas import events as ev
from stepwell.schemas.base import dumps
from stepwell.schemas.trace import Trace

_EMPTY_RESULTS = ("", "null", "[]", "{}")


def _successes(trace: Trace) -> dict[str, int]:
    """For each tool, the `seq` of its last useful result."""
    return {
        event.observation.tool: event.seq
        for event in trace.events
        if isinstance(event, ev.Observed)
        and event.observation.status in ("ok", "noted")
        and event.observation.tool not in ("give_up", "update_plan")
        and event.observation.text.strip() not in _EMPTY_RESULTS
    }


def _blocks(trace: Trace) -> list[ev.GuardrailFired]:
    fired = (event for event in trace.events if isinstance(event, ev.GuardrailFired))
    return [event for event in fired if event.firing.effect == "block"]


def calls(trace: Trace) -> Iterator[Finding]:
    last, blocked = _successes(trace), {event.call for event in _blocks(trace)}
    written = {event.action.call for event in trace.events if isinstance(event, ev.Acted)}
    expired = {wait.call for _, wait in expired_callbacks(trace)}
    for event in trace.events:
        if not isinstance(event, ev.Observed) or event.observation.same_as:
            continue
        seen = event.observation
        if seen.id in blocked or (seen.id in written and seen.status == "ok"):
            continue
        if seen.id in expired and seen.status == "failed":  # It has a rule of its own.
            continue
        if blame := _blame(trace, event):
            stage, rule, what = blame
            since = max(last.values(), default=0) if rule == "unknown_tool" else last.get(seen.tool)
            recovered = seen.status != "unknown" and (since or 0) > event.seq
            yield finding(stage, event, rule, f"{seen.id} {seen.tool}: {what}", recovered)


def _blame(trace: Trace, event: ev.Observed) -> tuple[Stage, str, str] | None:
    seen = event.observation
    if seen.status == "invalid":
        spec = spec_at(trace.events, event.seq)
        if spec and spec.tool(seen.tool) is None:
            return "tool choice", "unknown_tool", seen.text
        return "arguments", "invalid_arguments", seen.text
    if seen.status == "held" and seen.text == HELD_WRITE:
        return "tool choice", "early_write", "It was asked for before a read's result was in."
    empty = seen.status == "ok" and seen.text.strip() in _EMPTY_RESULTS
    if not empty and seen.status not in ("error", "failed", "denied", "unknown"):
        return None
    outcome = "It returned nothing." if empty else seen.text
    if seen.status == "unknown":
        return "tool result", "unknown_outcome", outcome
    names = [] if seen.status == "failed" else invented(trace, dumps(seen.arguments), event)
    outcome += f" Nobody had given the model {', '.join(names)}." if names else ""
    if seen.status == "denied":
        return "permission", "denied", outcome
    if names:
        return "arguments", "invented_argument", outcome
    return "tool result", "empty_result" if empty else "tool_failed", outcome


def reviews(trace: Trace) -> Iterator[Finding]:
    """Edits and expired reviews. A rejection is normal, and counts only if it ended the run."""
    stopped = trace.result is not None and trace.result.stop.reason == "rejected"
    opened = {e.review.id: e.review for e in trace.events if isinstance(e, ev.ReviewOpened)}
    last = _successes(trace)
    for event in trace.events:
        if isinstance(event, ev.Edited):
            text = f"{event.by.id} changed {dumps(event.before)} to {dumps(event.arguments)}."
            yield finding("arguments", event, "edited_arguments", text, recovered=True)
        if not isinstance(event, ev.ReviewClosed):
            continue
        review = opened.get(event.review_id)
        if review is None or review.kind != "action":
            continue
        if event.closure == "expired" or (event.closure == "rejected" and stopped):
            how = "expired" if event.closure == "expired" else "was rejected"
            text = f"The review of {review.tool or review.subject} {how}. {event.comment or ''}"
            recovered = last.get(review.tool or "", 0) > event.seq
            yield finding("permission", event, f"review_{event.closure}", text.strip(), recovered)


def guardrails(trace: Trace) -> Iterator[Finding]:
    last = _successes(trace)
    replies = (event for event in trace.events if isinstance(event, ev.Decided))
    tools = {call.id: call.tool for reply in replies for call in reply.calls}
    for event in _blocks(trace):
        fired = event.firing
        recovered = last.get(tools.get(event.call or "", ""), 0) > event.seq
        if fired.on == "answer":
            recovered = trace.status == "completed"
        text = f"{fired.guardrail} blocked the {fired.on}: {fired.reason}"
        yield finding("guardrail", event, "blocked", text, recovered)


def answers(trace: Trace) -> Iterator[Finding]:
    blocked = {event.step for event in _blocks(trace) if event.firing.on == "answer"}
    for event in trace.events:
        if isinstance(event, ev.AnswerChecked) and event.problems and event.step not in blocked:
            text = f"Sent back by {event.by}: {' '.join(event.problems)}"
            yield finding("final answer", event, "failed_check", text, trace.status == "completed")
        elif isinstance(event, ev.Decided) and event.finish == "refusal":
            yield finding(
                "final answer", event, "refusal", f"The model refused. {event.text or ''}"
            )


def repeated_calls(trace: Trace) -> Iterator[Finding]:
    reported = set()
    for event in trace.events:
        if isinstance(event, ev.Observed) and (seen := event.observation).status == "ok":
            call = f"{seen.tool} {dumps(seen.arguments)}"
            if REPEAT in (seen.note or "") and call not in reported:
                reported.add(call)
                text = f"{seen.id} repeats {call}, which brought nothing new."
                yield finding(
                    "tool choice", event, "repeated_call", text, trace.status == "completed"
                )
