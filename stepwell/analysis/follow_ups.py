"""What may follow from a run that has ended: resuming it, or undoing its writes."""

from stepwell.loop.reducer.apply import rebuild
from stepwell.loop.rules import resume, undo_runs
from stepwell.schemas.trace import Trace
from stepwell.schemas.undo import GroupWrite


def can_resume(trace: Trace) -> bool:
    if trace.status not in ("blocked", "exhausted") or trace.earlier_execution:
        return False
    run = rebuild(trace.events)
    return run is not None and resume.obstacle(run) is None


def undoable_writes(trace: Trace) -> list[GroupWrite]:
    """Oldest first. The trace does not show what a later run has undone."""
    if trace.status in ("running", "waiting") or trace.simulation:
        return []
    return [write for _, write in undo_runs.undoable(trace.events).values()]
