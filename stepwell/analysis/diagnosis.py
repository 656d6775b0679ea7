"""Applies the diagnostic rules to a trace, to find the stage of a run that looks broken."""

from collections.abc import Iterator

from stepwell.analysis import failures, long_processes, provenance
from stepwell.analysis.findings import Diagnosis
from stepwell.schemas import events as ev
from stepwell.schemas.trace import Trace

RULES = (
    provenance.goal,
    provenance.unused_tools,
    provenance.facts,
    provenance.answer,
    failures.calls,
    failures.reviews,
    failures.guardrails,
    failures.answers,
    failures.repeated_calls,
    long_processes.callbacks,
    long_processes.undo,
    long_processes.handoffs,
)


def diagnose(trace: Trace) -> Diagnosis:
    """Find the stage of a run that looks broken, such as tool choice, arguments or the answer.

    It applies fixed rules to a trace from `Run.trace`, and calls no model. The rules cannot tell
    whether a tool's data or the model's reasoning is right.

    Returns:
        The findings, earliest first, apart from those that the run recovered from.
    """
    found = sorted((each for rule in RULES for each in rule(trace)), key=lambda each: each.seq)
    return Diagnosis(
        run_id=trace.run_id,
        status=trace.status,
        steps=trace.usage.steps,
        findings=[each for each in found if not each.recovered],
        recovered=[each for each in found if each.recovered],
        notes=list(_notes(trace)),
    )


def _notes(trace: Trace) -> Iterator[str]:
    if trace.simulation:
        yield "This run is a simulation: none of its writes was made."
    if trace.result and trace.result.status != "completed":
        stop = trace.result.stop
        yield f"It ended {trace.result.status} ({stop.reason}). {stop.blocker or ''}".strip()
    elif trace.status in ("running", "waiting"):
        yield "It has not ended, so a later step may put a finding right."
    elif trace.result is None:
        yield f"Its workflow closed with no result ({trace.status}). {trace.error or ''}".strip()
    for event in trace.events:
        if isinstance(event, ev.Consulted) and event.error:
            yield f"The model {event.model} failed at {event.purpose}: {event.error}"
        elif isinstance(event, ev.HandedOff):
            yield f"At step {event.step}, agent {event.previous} handed it to {event.spec.name}."
        elif isinstance(event, ev.Undone) and event.call:
            yield f"The write {event.call} {event.tool} was undone."
    if trace.events and not provenance.has_all_sources(trace):
        yield "The trace lacks some of what the model saw, so figures and ids were not checked."
    for child in trace.children:
        yield f"The sub-agent's run {child} has a diagnosis of its own."
