"""Applies the events of sub-agents."""

from stepwell.loop import ids
from stepwell.loop.reducer import writes
from stepwell.schemas import events as ev
from stepwell.schemas.run import LastWrite, RunState


def on_started(run: RunState, parent: ev.Parentage) -> None:
    run.parent, run.depth = parent.run_id, parent.depth
    run.ledger.unsettled = list(parent.unsettled)
    run.shown = parent.messages
    if parent.last_write:
        run.ledger.last = LastWrite(call="earlier", fingerprints=parent.last_write)


def on_delegated(run: RunState, event: ev.Delegated) -> None:
    run.child = event
    if (call := run.open_call(event.call)) and call.clearance:
        writes.count(run, call.clearance.fingerprint, 1)


def on_child_waiting(run: RunState, event: ev.ChildWaiting) -> None:
    run.child_reviews, run.child_waits = event.reviews, event.waits


def on_returned(run: RunState, event: ev.Returned) -> None:
    if run.child and event.last_write:
        marked = [ids.sub_agent_scope(run.child.agent) + each for each in event.last_write]
        run.ledger.last = LastWrite(call=event.run_id, fingerprints=marked)
    run.child, run.child_reviews, run.child_ended_at = None, [], run.now
    run.child_waits = None
    usage, spent = run.usage, event.usage
    usage.add(spent)
    usage.steps += spent.steps
    usage.model_calls += spent.model_calls
    usage.tool_calls += spent.tool_calls
    run.ledger.omitted += event.actions_omitted
    if event.unsettled is not None:
        run.ledger.unsettled = list(event.unsettled)
    ledger, made = run.ledger, event.found_made or []
    ledger.tools += [tool for tool in made if tool not in ledger.tools]
    still = {tool for tool in ledger.doubted_below or () if tool not in made}
    ledger.doubted_below = sorted(still.union(event.found_in_doubt or ())) or None
