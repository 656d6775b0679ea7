"""Handoffs. The run itself goes on as the other agent, so its record and its result stay one."""

from collections.abc import Iterator

from stepwell.loop import atomic
from stepwell.loop.rules import builtin_tools, stop_conditions, tool_calls
from stepwell.loop.rules.describe import describe
from stepwell.schemas import events as ev
from stepwell.schemas import limits
from stepwell.schemas.base import clip
from stepwell.schemas.request import Budget
from stepwell.schemas.run import OpenCall, RunState
from stepwell.schemas.spec import HUMAN, AgentSpec
from stepwell.schemas.state import Change

LINES_SHOWN = 20


def target_of(run: RunState, call: OpenCall) -> str | None:
    tool = run.spec.tool(call.call.tool)
    return tool.handoff if tool else None


def asked_for(run: RunState, call: OpenCall, asked: builtin_tools.HandOff) -> Iterator[ev.Event]:
    """A handoff to an agent that may go ahead stays open, for the driver to load that agent."""
    if target_of(run, call) == HUMAN:
        yield from tool_calls.settle(run, call, "noted", "A person takes over.")
        why = f" The model's reason: {asked.reason}" if asked.reason else ""
        yield stop_conditions.stop("blocked", "handoff", f"It was handed to a person.{why}")
    elif len(run.previous_agents or ()) >= limits.HANDOFFS:
        text = f"This run has had its {limits.HANDOFFS} handoffs. Answer, or say that you cannot."
        yield from tool_calls.settle(run, call, "held", text)
    elif atomic.unfinished(run):
        yield from hold_for_a_group(run, call)


def hold_for_a_group(run: RunState, call: OpenCall) -> Iterator[ev.Event]:
    first = atomic.unfinished(run)[0]
    group = next(each for each in run.spec.atomic or () if first.tool in each)
    text = (
        f"{', '.join(group)} go together, and only a part is made. Finish them first. If you "
        "cannot, answer: the runtime then undoes that part, and you may hand off after that."
    )
    yield from tool_calls.settle(run, call, "held", text)


def due(run: RunState) -> OpenCall | None:
    asked = (call for call in run.calls if call.phase == "new" and not call.call.problem)
    return next((call for call in asked if target_of(run, call)), None)


def users_words(run: RunState) -> str:
    """All that the next agent's input guardrails should have seen."""
    said = [entry.text for entry in run.context if isinstance(entry, ev.Said)]
    return "\n".join(said).encode()[-limits.INPUT_BYTES :].decode(errors="ignore").strip() or "."


def handed_off(run: RunState, call: OpenCall, spec: AgentSpec) -> Iterator[ev.Event]:
    previous = run.spec.name
    yield from tool_calls.settle(run, call, "noted", f"Agent {spec.name} has taken over.")
    if run.state.plan or run.state.replan:
        yield ev.StateChanged(change=Change(plan=[], replan=""))
    yield ev.HandedOff(call=call.call.id, previous=previous, spec=spec, budget=_budget(run, spec))
    yield ev.Told(
        text=f"Agent {previous} has passed this conversation to you. The calls above were its "
        "own. Go on with the user's request, by your instructions and with your tools."
    )


def _budget(run: RunState, spec: AgentSpec) -> Budget:
    """What is left, and no more than the next agent would have by itself."""
    most = {}
    for name, own in spec.budget:
        with_own = own and own + (getattr(run.usage, name) or 0)
        most[name] = min(filter(None, [getattr(run.budget, name), with_own]), default=None)
    return run.budget.model_copy(update=most)


def summary(run: RunState) -> str:
    """For the person who takes over. It keeps what was observed apart from what was only said."""
    state, ledger = run.state, run.ledger
    said = [entry.text for entry in run.context if isinstance(entry, ev.Said)]
    facts = [(f.tool in state.untrusted, f"{f.key} = {f.value}") for f in state.facts]
    sections = {
        "The user said": said,
        "The user claims (not checked)": state.claims,
        "Observed": [line for untrusted, line in facts if not untrusted],
        "From untrusted text": [line for untrusted, line in facts if untrusted],
        "Read": [
            describe(e)
            for e in run.evidence
            if (t := run.spec.tool(e.tool)) is None or not t.writes
        ],
        "Done": [describe(action) for action in ledger.actions if not action.undone] or ["nothing"],
        "Undone": [describe(action) for action in ledger.actions if action.undone],
        "Not known whether done": [describe(write) for write in ledger.unsettled],
        "Failed": [f"{tool}: {why}" for tool, why in run.setbacks.items()],
        "Still unknown": state.missing,
        "Files": [str(file) for file in state.files or ()],
    }
    return "\n".join(
        f"{label}: {'; '.join(clip(' '.join(line.split()), 300) for line in lines[-LINES_SHOWN:])}"
        for label, lines in sections.items()
        if lines
    )
