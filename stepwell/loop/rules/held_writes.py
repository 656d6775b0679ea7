"""After a write that was not made, its reply's later writes of other tools are held.

They may rest on it, as shipping rests on the charge. Calls of one tool are taken to be a batch.
"""

from collections.abc import Iterator

from stepwell.loop.rules import model_reply, tool_calls
from stepwell.schemas import events as ev
from stepwell.schemas.run import OpenCall, RunState


def first_to_hold(run: RunState) -> tuple[OpenCall, OpenCall] | None:
    """A call that must be held, and the one before it that was not made."""
    if not (run.spec.rules_version and run.spec.hold_writes):
        return None
    unmade: list[OpenCall] = []
    for call in run.calls:
        tool = run.spec.tool(call.call.tool)
        if tool is None or call.issued or not (tool.writes or tool.agent):
            continue
        cause = next((each for each in unmade if each.call.tool != tool.name), None)
        if call.unmade:
            unmade.append(call)
        elif cause and has_not_begun(run, call):
            return call, cause
    return None


def has_not_begun(run: RunState, call: OpenCall) -> bool:
    if call.phase == "new":
        return model_reply.refusal(run, call) is None
    settling = any(r.kind == "outcome" and r.call == call.call.id for r in run.reviews)
    return call.phase in ("review", "ready") and not (call.key or call.withheld or settling)


def hold(run: RunState, call: OpenCall, cause: OpenCall) -> Iterator[ev.Event]:
    why = f"{cause.call.tool} ({cause.call.id}), which came before it, did not succeed."
    for review in [review for review in run.reviews if review.call == call.call.id]:
        yield ev.ReviewClosed(review_id=review.id, closure="abandoned", comment=why)
    text = f"This call was not run, since {why} Ask again if it is still right."
    yield from tool_calls.settle(run, call, "held", text)
