"""Ends a run: closes what is open, and builds the result from the record."""

from collections.abc import Iterator

from stepwell.loop.rules import callbacks, handoffs, tool_calls, undo, writes
from stepwell.loop.rules.describe import describe
from stepwell.loop.rules.statement import statement
from stepwell.schemas import events as ev
from stepwell.schemas.base import clip
from stepwell.schemas.calls import call_id
from stepwell.schemas.result import Result, StopReport, UnreadMessage
from stepwell.schemas.run import RunState

DONE_SHOWN = 20


def close_open_work(run: RunState) -> Iterator[ev.Event]:
    """Every call gets an observation, so that a run that continues this one has a whole context."""
    for review in list(run.reviews):
        yield ev.ReviewClosed(review_id=review.id, closure="abandoned")
    for wait in list(run.other_waits):
        yield ev.WaitClosed(wait_id=wait.id, closure="abandoned")
    for call in list(run.calls):
        if call.phase in ("done", "twin"):
            continue
        if doubted := callbacks.in_doubt(run, call, "The run ended before its callback came."):
            yield doubted
        if call.doubt and call.late_result is not None:
            yield from writes.confirmed_late(run, call)
        elif call.doubt:
            yield from tool_calls.observe(run, call, writes.in_doubt_observation(call))
        elif run.child and run.child.call == call.call.id:
            text = f"The run ended while run {run.child.run_id} was at it, and may have written."
            text = f"{text} {call.late_result}" if call.late_result else text
            yield from tool_calls.settle(run, call, "unknown", text)
        elif call.phase == "pending":
            yield from tool_calls.settle(run, call, "held", "The run ended during the wait.")
        elif call.withheld:
            yield from tool_calls.withhold(run, call, "The run ended before a person had looked.")
        else:
            yield from tool_calls.settle(
                run, call, "held", "The run ended before this call could run."
            )


def ended(run: RunState) -> ev.Ended:
    return ev.Ended(result=_result(run))


def _result(run: RunState) -> Result:
    assert run.stopping is not None
    draft = run.draft if run.stopping.status == "completed" else None
    ledger = run.ledger
    return Result(
        status=run.stopping.status,
        simulated=run.simulation is not None,
        answer=draft.answer if draft else None,
        output=draft.output if draft else None,
        evidence=list(run.evidence),
        actions=list(ledger.actions),
        actions_omitted=ledger.omitted,
        unsettled=list(ledger.unsettled),
        untrusted=run.state.untrusted,
        limits=_limits(run),
        unread_messages=_unread(run),
        usage=run.usage.model_copy(),
        stop=_report(run, run.stopping.stop),
        replies=run.replies or [],
        agent=run.spec.name if run.previous_agents else None,
    )


def final_result(run: RunState) -> Result | None:
    """The recorded result, with its statement, and the messages and late commits that came last."""
    if run.result is None:
        return None
    writes = {"actions": list(run.ledger.actions), "unsettled": list(run.ledger.unsettled)}
    update = {"unread_messages": _unread(run), "statement": statement(run), **writes}
    return run.result.model_copy(update=update)


def _unread(run: RunState) -> list[UnreadMessage]:
    refused = [UnreadMessage(id=key, reason=reason) for key, reason in run.turned_away.items()]
    return [*refused, *(UnreadMessage(id=key) for key in run.unread)]


def _limits(run: RunState) -> list[str]:
    state = run.state
    lines = [f"{tool} came to nothing: {why}" for tool, why in run.setbacks.items()]
    lines += [
        f"It is not known whether {w.tool} ({w.call}) happened." for w in run.ledger.unsettled
    ]
    lines += [
        f"{describe(a)} ({a.call}) repeats an earlier write."
        for a in run.ledger.actions
        if a.repeat
    ]
    lines += [f"{describe(a)} ({a.call}) was undone." for a in run.ledger.actions if a.undone]
    lines += undo.what_stands(run)
    lines += [f"No tool settled: {item}" for item in state.missing]
    lines += [f"The run saw untrusted text from {tool}." for tool in state.untrusted]
    return lines


def _report(run: RunState, report: StopReport) -> StopReport:
    ledger = run.ledger
    written = {action.call for action in ledger.actions if action.run_id == run.run_id}
    own = set(map(call_id, range(run.earlier_calls + 1, run.call_count + 1))) - written
    reads = [seen for seen in run.evidence if seen.id in own][-DONE_SHOWN:]
    done = [f"Read {describe(r)}" for r in reads]
    verb = "Simulated" if run.simulation else "Wrote"
    done += [
        f"{verb} {describe(action)}" + ", since undone" * action.undone
        for action in ledger.actions[-DONE_SHOWN:]
    ]
    update: dict[str, object] = {"done": done}
    if report.reason == "handoff":
        update["summary"] = handoffs.summary(run)
    if report.reason != "not_undone" and (left := undo.what_stands(run)):
        update |= {"who": "operator", "next": clip(" ".join(left), 2000)}
    if ledger.unsettled:
        listed = ", ".join(f"{write.tool} (key {write.key})" for write in ledger.unsettled[:10])
        update |= {"who": "operator", "next": f"Find out whether this write happened: {listed}."}
    return report.model_copy(update=update)
