"""Calls that the runtime issues itself. They pass the same gate, get a key, and go on record."""

from collections.abc import Iterator

from stepwell.schemas import events as ev
from stepwell.schemas.base import Json
from stepwell.schemas.calls import Call, Unsettled, call_id
from stepwell.schemas.run import RunState
from stepwell.schemas.undo import UndoOf


def issue(run: RunState, tool: str, arguments: Json, reason: str) -> ev.CallIssued:
    """A call to one of the agent's tools. Record it between steps, when no model's call is open.

    The model made no such call, so its prompt gets a note on the outcome in place of a result.
    """
    spec = run.spec.tool(tool)
    if spec is None or spec.risk == "control":
        raise ValueError(f"Agent {run.spec.name} has no tool named {tool}.")
    call = Call(id=call_id(run.call_count + 1), tool=tool, arguments=arguments)
    return ev.CallIssued(call=call, reason=reason)


def adopt(
    run: RunState, write: Unsettled, reason: str, undoes: str | None = None
) -> Iterator[ev.Event]:
    """Take on a write in doubt that no open call has. `undoes` is the key of one that it reverses."""
    issued = issue(run, write.tool, write.arguments, reason)
    issued.undoes = UndoOf(key=undoes) if undoes else None
    yield issued
    adopted = write.model_copy(update={"run_id": run.run_id, "call": issued.call.id})
    yield ev.WriteAdopted(write=adopted, arguments=write.arguments, in_flight=True)
