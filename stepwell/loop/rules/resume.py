"""Resuming: a new run that carries a blocked or exhausted one on, with its goal and its plan."""

from collections.abc import Sequence

from stepwell.loop import ids
from stepwell.loop.rules import group_writes, repeats
from stepwell.schemas import events as ev
from stepwell.schemas import limits
from stepwell.schemas.calls import Action
from stepwell.schemas.run import RunState

RESUMED = (
    "The run had stopped, and is now resumed with a fresh budget. What was done above stands, so do "
    "not repeat it, except what was undone, which must be made again if it is still wanted. "
    "Go on with the user's request."
)


def obstacle(ended: RunState) -> str | None:
    """Why this run cannot be resumed."""
    if ended.result is None or ended.result.status not in ("blocked", "exhausted"):
        how = f"is {ended.result.status}" if ended.result else "has no result"
        return f"run {ended.run_id!r} {how}, and only a blocked or exhausted run can be resumed."
    if ended.parent or ended.simulation:
        return f"run {ended.run_id!r} is a sub-agent's or a simulation, so it cannot be resumed."
    if not ended.heard:
        return f"run {ended.run_id!r} never took a request from its user, so it has no goal."
    return None


def inherited(ended: RunState, events: Sequence[ev.Event], usual: ev.Inherited) -> ev.Inherited:
    """`usual` is what any later turn would take over."""
    made = dict(ended.ledger.already_made or {})
    undos = dict(ended.ledger.their_undos or {})
    asked_as = repeats.fingerprints_by_key(events)
    for action in ended.ledger.actions:
        if action.run_id == ended.run_id and not (action.undone or action.undoes):
            fingerprints = asked_as.get(action.key, ())
            made |= dict.fromkeys(fingerprints, ids.subject_of(action.tool, action.arguments))
            if undo := _undo_digest(ended, action):
                undos |= dict.fromkeys(fingerprints, undo)
    latest = dict(list(made.items())[-limits.WRITES_COUNTED :])
    undos = {each: undo for each, undo in undos.items() if each in latest}
    return usual.model_copy(
        update={
            "state": ended.state,
            "resumed": True,
            "made": latest or None,
            "undos": undos or None,
        }
    )


def _undo_digest(run: RunState, action: Action) -> str | None:
    tool = run.spec.tool(action.tool)
    if tool is None or tool.undo is None:
        return None
    return ids.call_digest(tool.undo.tool, group_writes.undo_arguments(tool.undo, action))
