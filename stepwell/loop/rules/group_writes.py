"""Records, with a write, what its undo would need, and which write it undoes."""

from stepwell.loop import atomic
from stepwell.loop.rules.same_values import same_values
from stepwell.schemas.base import Json
from stepwell.schemas.calls import Action
from stepwell.schemas.reviews import Rule
from stepwell.schemas.run import OpenCall, RunState
from stepwell.schemas.undo import GroupWrite, UndoSpec


def of(
    run: RunState, call: OpenCall | None, action: Action, result: Json | None
) -> GroupWrite | None:
    """`call` is the open call that made the write, if one did."""
    tool = run.spec.tool(action.tool)
    if tool is None or action.undoes or not (tool.undo or atomic.is_grouped(run.spec, tool.name)):
        return None
    cleared = call.clearance if call else None
    people = [approval.reviewer for approval in cleared.approvals] if cleared else []
    roles = sorted({role for each in people if each.id != run.user.id for role in each.roles})
    return GroupWrite(
        key=action.call if action.simulated else action.key,
        call=action.call,
        tool=action.tool,
        arguments=cleared.arguments if cleared else action.arguments,
        at=run.now,
        result=result,
        fingerprint=cleared.fingerprint if cleared else None,
        reservation=call.reservation if call else None,
        rules=[Rule(roles=roles)] if roles else None,
        unverified=bool(action.unverified) or None,
    )


def undo_of(run: RunState, write: GroupWrite) -> UndoSpec | None:
    tool = run.spec.tool(write.tool)
    return tool.undo if tool else None


def undo_arguments(undo: UndoSpec, write: GroupWrite | Action) -> Json:
    return {name: value for name, value in write.arguments.items() if name in undo.takes}


def reversed_by(run: RunState, call: OpenCall | None) -> str | None:
    """The key of the write that this call undoes. The model may call an undo's tool by itself."""
    if call and call.undoes:
        return call.undoes.key
    for write in reversed(run.ledger.group_writes or ()):
        undo = undo_of(run, write)
        if call and call.clearance and undo and undo.tool == call.call.tool and not write.stands:
            wanted, given = undo_arguments(undo, write), call.clearance.arguments
            # Another argument, such as an amount, may make it the reverse of only a part.
            only_these = all(given[name] is None for name in given.keys() - wanted.keys())
            if wanted and only_these and same_values(wanted, given):
                return write.key
    return None
