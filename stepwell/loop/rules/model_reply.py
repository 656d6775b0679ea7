"""Turns the model's reply into events, and settles the calls that need no activity."""

from collections.abc import Iterator

from stepwell.loop.context import observations
from stepwell.loop.ids import fingerprint
from stepwell.loop.rules import (
    answers,
    builtin_tools,
    handoffs,
    plan,
    reviews,
    stop_conditions,
    timers,
    tool_calls,
)
from stepwell.loop.rules.describe import describe
from stepwell.schemas import events as ev
from stepwell.schemas.base import clip, explain
from stepwell.schemas.call_results import (
    Ruling,
)
from stepwell.schemas.calls import Call, ObservationStatus, call_id
from stepwell.schemas.jobs import Reply
from stepwell.schemas.reviews import Hold, Rule
from stepwell.schemas.run import OpenCall, RunState

HELD_WRITE = (
    "A write is not run in the same reply as a read. "
    "Look at the results first, then ask again if it is still right."
)
NOT_ALONE = "This must be the only call in its reply. Look at the other results first."


def _summary(reply: Reply) -> str:
    if reply.calls:
        more = f", and {len(reply.calls) - 3} more" if len(reply.calls) > 3 else ""
        return "Calls " + ", ".join(describe(call, 80) for call in reply.calls[:3]) + more
    if reply.finish == "stop":
        return "Answers" if reply.text else "Gives an empty reply"
    return {"length": "Is cut off", "refusal": "Refuses", "oversized": "Says too much"}[
        reply.finish
    ]


def consulted(purpose: ev.Purpose, reply: Reply) -> Iterator[ev.Consulted]:
    """What a model call spent that its `Decided` event, if it has one, will not count."""
    if spend := reply.failed_spend:
        error = "Earlier attempts at this call failed."
        yield ev.Consulted(
            purpose=purpose, model=reply.model, spend=spend, error=error, retried=True
        )
    if purpose != "step":
        yield ev.Consulted(
            purpose=purpose, model=reply.model, spend=reply.spend, timing=reply.timing
        )


def replied(run: RunState, reply: Reply) -> Iterator[ev.Event]:
    for firing in reply.firings or ():
        yield ev.GuardrailFired(firing=firing)
    numbered = enumerate(reply.calls, run.call_count + 1)
    yield ev.Decided(
        summary=_summary(reply),
        text=reply.text,
        calls=[call.model_copy(update={"id": call_id(n)}) for n, call in numbered],
        finish=reply.finish,
        model=reply.model,
        endpoint=reply.endpoint,
        echo=reply.echo,
        note=reply.note,
        spend=reply.spend,
        timing=reply.timing,
        unseen_files=reply.unseen_files,
    )
    if not reply.calls:
        yield from answers.proposed(run, reply)
        return
    for call in list(run.calls):
        tool = run.spec.tool(call.call.tool)
        if tool and tool.risk == "control" and not call.call.problem:
            yield from _builtin_call(run, call, reply)
    yield from _made_already(run)
    yield from _twins(run)


def _made_already(run: RunState) -> Iterator[ev.Event]:
    """A reply that repeats the writes before it gets their results."""
    for call in list(run.calls):
        tool = run.spec.tool(call.call.tool)
        if call.made_by and tool and not tool.repeatable and not refusal(run, call):
            found = (seen for seen in observations(run.context) if seen.id == call.made_by)
            made = tool_calls.observation(call, "ok", tool_calls.MADE_ALREADY)
            earlier = next(found, made.model_copy(update={"id": call.made_by}))
            yield from tool_calls.observe(run, call, tool_calls.shared_observation(call, earlier))


def refusal(run: RunState, call: OpenCall) -> tuple[ObservationStatus, str] | None:
    """Why a new call is answered without asking a worker."""
    tool = run.spec.tool(call.call.tool)
    if tool is None:
        names = ", ".join(each.alias for each in run.spec.offered if not each.archive)
        asked = clip(call.call.tool, 80)
        return "invalid", f"There is no tool named {asked}. The tools are: {clip(names, 4000)}."
    if call.call.problem:
        lead = "" if tool.risk == "control" else "The arguments could not be read: "
        return "invalid", lead + call.call.problem
    if call.issued:  # What follows holds back the model only.
        return None
    if obstacle := plan.obstacle(run):
        return "held", obstacle
    if run.progress.wrap_up and not call.clearance:
        return "held", tool_calls.WRAP_UP
    if tool.writes and run.spec.hold_writes and any(_is_lookup(run, c.call) for c in run.calls):
        return "held", HELD_WRITE
    return None


def refuse(
    run: RunState, call: OpenCall, status: ObservationStatus, text: str
) -> Iterator[ev.Event]:
    if status == "invalid":
        yield from tool_calls.verdict_events(call, Ruling(verdict="deny", reason=text))
    yield from tool_calls.settle(run, call, status, text)


def _is_lookup(run: RunState, call: Call) -> bool:
    """Is it meant to find something out? A tool that does not exist may have been."""
    tool = run.spec.tool(call.tool)
    return tool is None or tool.risk == "read" or tool.name == "ask_user"


def _twins(run: RunState) -> Iterator[ev.Event]:
    """Identical calls run once, unless a different write stands between them."""
    first: dict[str, str] = {}
    for call in run.calls:
        tool = run.spec.tool(call.call.tool)
        if call.phase != "new" or tool is None or refusal(run, call):
            continue
        key = fingerprint(tool.name, call.call.arguments)
        if key in first and not (tool.writes and tool.repeatable):
            yield ev.Twinned(call=call.call.id, same_as=first[key])
            continue
        if tool.writes or tool.agent:
            first.clear()
        first[key] = call.call.id


def _builtin_call(run: RunState, call: OpenCall, reply: Reply) -> Iterator[ev.Event]:
    tool = run.spec.tool(call.call.tool)
    assert tool is not None
    try:
        asked = builtin_tools.arguments_of(tool).model_validate(call.call.arguments)
        change = plan.revised(run, asked) if isinstance(asked, builtin_tools.UpdatePlan) else None
    except ValueError as error:
        yield from refuse(run, call, "invalid", f"Invalid arguments. {explain(error)}")
        return
    if change:
        yield from tool_calls.settle(run, call, "noted", "The plan is set.")
        yield ev.StateChanged(change=change)
    elif isinstance(asked, builtin_tools.AskUser):
        hold = Hold(reason=asked.question, rules=[Rule(by="user")])
        yield reviews.opened(
            run, "question", hold, tool="ask_user", arguments=call.call.arguments, call=call.call.id
        )
    elif isinstance(asked, builtin_tools.Withdraw):
        yield from tool_calls.settle(run, call, "invalid", "No call is waiting now.")
    elif sum(other.tool != "update_plan" for other in reply.calls) > 1:
        yield from tool_calls.settle(run, call, "held", NOT_ALONE)
    elif isinstance(asked, builtin_tools.GiveUp):
        yield from tool_calls.settle(run, call, "noted", "The run stops here.")
        yield stop_conditions.gave_up(run, asked)
    elif isinstance(asked, builtin_tools.FinalAnswer):
        yield from tool_calls.settle(run, call, "noted", "Received.")
        yield from answers.drafted(run, ev.Drafted(answer=asked.answer, output=asked.output))
    elif isinstance(asked, builtin_tools.WaitFor):
        yield from timers.began(run, call, asked)
    elif isinstance(asked, builtin_tools.HandOff):
        yield from handoffs.asked_for(run, call, asked)
