"""Diagnostic rules for callbacks, undo and handoffs."""

from collections.abc import Iterator

from stepwell.analysis.agents import specs_of
from stepwell.analysis.findings import Finding
from stepwell.analysis.provenance import finding
from stepwell.schemas import events as ev
from stepwell.schemas.trace import Trace
from stepwell.schemas.waits import Wait


def expired_callbacks(trace: Trace) -> Iterator[tuple[ev.WaitClosed, Wait]]:
    waits: dict[str, Wait] = {}
    for event in trace.events:
        if isinstance(event, ev.WaitOpened) and event.wait.kind == "callback":
            waits[event.wait.id] = event.wait
        elif isinstance(event, ev.WaitClosed):
            wait = waits.pop(event.wait_id, None)
            if wait and event.closure == "expired":
                yield event, wait


def callbacks(trace: Trace) -> Iterator[Finding]:
    observed = (event for event in trace.events if isinstance(event, ev.Observed))
    last = {e.observation.tool: e.seq for e in observed if e.observation.status == "ok"}
    for closed, wait in expired_callbacks(trace):
        text = f"{wait.call} {wait.tool}: No callback for the ref {wait.ref} came in time."
        if any(late.arrival.ref == wait.ref for late in trace.late_callbacks):
            text += " One came after the run had ended."
        recovered = last.get(wait.tool or "", 0) > closed.seq
        yield finding("tool result", closed, "callback_expired", text, recovered)
    for event in trace.events:
        if isinstance(event, ev.CallbackReceived) and event.verdict == "conflict":
            text = f"Callbacks for the ref {event.arrival.ref} disagree. The first one counted."
            yield finding("tool result", event, "conflicting_callback", text)


def undo(trace: Trace) -> Iterator[Finding]:
    for event in trace.events:
        if isinstance(event, ev.NotUndone):
            text = f"Not undone: {', '.join(event.writes)}. {event.reason}"
            yield finding("tool result", event, "not_undone", text)


def handoffs(trace: Trace) -> Iterator[Finding]:
    tools = {tool.name for spec in specs_of(trace.events) for tool in spec.tools if tool.handoff}
    for event in trace.events:
        if isinstance(event, ev.Observed) and (seen := event.observation).tool in tools:
            if seen.status == "held":
                text = f"{seen.id} {seen.tool}: {seen.text}"
                recovered = trace.status == "completed"
                yield finding("tool choice", event, "handoff_held", text, recovered)
        elif isinstance(event, ev.Ended) and event.result.stop.reason == "handoff":
            text = f"There is no answer. {event.result.stop.blocker or ''}".strip()
            yield finding("final answer", event, "handed_to_a_person", text)
