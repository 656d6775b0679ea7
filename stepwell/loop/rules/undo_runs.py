"""Begins a run that only undoes writes of an ended one. It calls no model."""

from collections.abc import Iterator, Sequence

from stepwell.loop import atomic
from stepwell.loop.rules import conversation, runtime_calls
from stepwell.schemas import events as ev
from stepwell.schemas.base import clip
from stepwell.schemas.calls import Unsettled
from stepwell.schemas.jobs import EarlierRun
from stepwell.schemas.request import UndoRequest
from stepwell.schemas.run import RunState
from stepwell.schemas.undo import GroupWrite


def taken_over(ended: RunState, events: Sequence[ev.Event], request: UndoRequest) -> EarlierRun:
    """What the new run begins with. Raises ValueError if it would have nothing to do."""
    cleared = {call.call.id: call.clearance for call in ended.calls}
    if ended.result is None:
        conversation.close_terminated(ended)
    to_settle = [
        write.model_copy(update={"arguments": c.arguments})
        if (c := cleared.get(write.call))
        else write
        for write in ended.ledger.unsettled
        if write.run_id == ended.run_id and _is_of_agent(ended, request.agent, write.tool)
    ]
    writes = ended.ledger.group_writes if request.partial else _chosen(events, request)
    state = ended.state.model_copy(update={"plan": [], "missing": [], "replan": None})
    inherited = ev.Inherited(
        state=state, entries=[], calls=ended.call_count, runs=[], group_writes=writes
    )
    return EarlierRun(inherited=inherited, context=ended.started.context, to_settle=to_settle)


def _is_of_agent(ended: RunState, agent: str, tool: str) -> bool:
    """An undo in doubt is left out. Its key keeps it from being made again."""
    spec = ended.spec.tool(tool)
    undos = {each.undo.tool for each in ended.spec.tools if each.undo}
    return ended.spec.name == agent and spec is not None and tool not in undos


def undoable(events: Sequence[ev.Event]) -> dict[str, tuple[str, GroupWrite]]:
    """By call, the run's writes that stand and have an undo, each with the agent that made it."""
    found, spec = dict[str, tuple[str, GroupWrite]](), None
    for event in events:
        if isinstance(event, ev.Started | ev.HandedOff):
            spec = event.spec
        elif isinstance(event, ev.Acted) and (write := event.group_write) and spec:
            if (tool := spec.tool(write.tool)) and tool.undo:
                found[write.call] = (spec.name, write)
        elif isinstance(event, ev.Undone):
            found.pop(event.call, None)
    return found


def choose(events: Sequence[ev.Event], calls: Sequence[str] | None) -> tuple[str, list[GroupWrite]]:
    """The chosen writes, oldest first, and their agent. Raises ValueError."""
    found = undoable(events)
    listed = ", ".join(f"{call} ({write.tool})" for call, (_, write) in found.items())
    if not found:
        raise ValueError("the run has no write of its own that stands and has an undo.")
    if wrong := [call for call in calls or () if call not in found]:
        raise ValueError(
            f"{clip(wrong[0], 60)} is no write that stands and has an undo. Those are: {clip(listed, 1000)}."
        )
    chosen = [each for call, each in found.items() if calls is None or call in calls]
    if len(agents := {agent for agent, _ in chosen}) > 1:
        raise ValueError(f"agents {' and '.join(sorted(agents))} made these writes. Choose one's.")
    return chosen[0][0], [write for _, write in chosen]


def _chosen(events: Sequence[ev.Event], request: UndoRequest) -> list[GroupWrite]:
    agent, writes = choose(events, request.writes)
    if agent != request.agent:
        raise ValueError(f"these writes are agent {agent}'s.")
    return [write.model_copy(update={"chosen": True}) for write in writes]


def left_a_part(ended: RunState) -> bool:
    """Whether a run that closed with no result may have left only a part of an atomic group."""
    only_undoes = ended.undoing and ended.undoing.of  # Whoever terminated it has been asked.
    if ended.result or ended.simulation or ended.recovery or only_undoes:
        return False
    conversation.close_terminated(ended)
    own = [write for write in ended.ledger.unsettled if write.run_id == ended.run_id]
    in_doubt = any(atomic.is_grouped(ended.spec, write.tool) for write in own)
    return in_doubt or bool(atomic.unfinished(ended))


def begin(run: RunState, request: UndoRequest, to_settle: list[Unsettled]) -> Iterator[ev.Event]:
    reason = f"{request.requested_by or 'An operator'} asks to undo writes of run {request.undo}."
    if request.partial:
        reason = (
            f"Run {request.undo} has ended with only a part of an atomic group made. "
            "Check that no later run has gone on with it."
        )
    yield ev.UndoStarted(reason=reason, of=request.undo)
    for write in to_settle:
        why = f"Run {write.run_id} left it in doubt, and it is settled before anything is undone."
        yield from runtime_calls.adopt(run, write, why)
