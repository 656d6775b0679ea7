"""The writes that a run made before it was reset. A reset undoes history, and not them.

The run may come to such a write again, and then looks it up. The others join its result.
"""

from collections.abc import Iterator

from stepwell.loop.rules import writes
from stepwell.loop.rules.describe import describe
from stepwell.schemas import events as ev
from stepwell.schemas.calls import Action, Unsettled, WriteRef
from stepwell.schemas.jobs import Reconciled
from stepwell.schemas.run import RunState

WRITES_NAMED = 20


def noticed(run: RunState, found: ev.ResetNoticed) -> Iterator[ev.Event]:
    acted = {action.key for action in run.ledger.actions}
    known = acted | {write.key for write in run.ledger.unsettled}
    # A look-up cannot find a write that was undone since, because the undo has freed its key.
    found.made = [w for w in found.made if w.key not in (acted if w.undone else known)]
    found.unsettled = [write for write in found.unsettled if write.key not in known]
    if not (found.made or found.unsettled or found.undone):
        return
    yield found
    parts = ["This run was set back to an earlier point."]
    if standing := [write for write in found.made if not write.undone]:
        parts.append(f"Before that it had made these writes, which stand: {_named(standing)}.")
    if found.unsettled:
        parts.append(f"It is not known whether these happened: {_named(found.unsettled)}.")
    yield ev.Told(text=" ".join(parts))


def _named(found: list[Action] | list[Unsettled]) -> str:
    latest = found[-WRITES_NAMED:]
    return ", ".join(describe(each) for each in latest)


def made_before(run: RunState) -> list[Action]:
    return list(run.ledger.before_reset.made) if run.ledger.before_reset else []


def in_doubt(run: RunState) -> list[Unsettled]:
    undone, known = run.ledger.before_reset, {write.key for write in run.ledger.unsettled}
    return [write for write in undone.unsettled if write.key not in known] if undone else []


def may_repeat(run: RunState, started: ev.WriteStarted) -> bool:
    """Whether a reserved write could be one that a reset undid, asked for in other words.

    Only a key names a write whatever its arguments. A sub-agent does not know what its parent lost.
    """
    held, undone = started.reservation, run.ledger.before_reset
    if held is None or held.id != held.holder:
        return False
    lost = [*undone.made, *undone.unsettled] if undone else []
    return run.parent is not None or any(write.tool == started.tool for write in lost)


def looked_up(run: RunState, write: Unsettled, found: Reconciled) -> ev.Event:
    if found.happened:
        fields = {name: getattr(write, name) for name in WriteRef.model_fields}
        action = Action(**fields, result=found.reason, confirmed_by="reconcile", at=run.now)
        unstored = writes.settlement(None if found.stored else write.reservation, made=True)
        return ev.Acted(action=action, unstored=unstored)
    if found.happened is False:
        return writes.cleared(write, found.reason, found.stored)
    return ev.WriteDoubted(write=write)
