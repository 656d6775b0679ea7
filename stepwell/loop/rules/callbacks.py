"""Judges callbacks, and finishes the calls that waited for them.

The first outcome for a ref counts. A pending write is neither made nor not made until then, and at
its expiry it is in doubt. A callback still settles that doubt, if nothing else has.
"""

from collections.abc import Iterator
from datetime import datetime

from stepwell.loop.rules import obstacles, tool_calls, writes
from stepwell.schemas import events as ev
from stepwell.schemas.call_results import CallResult, NothingDone, ToolReturned
from stepwell.schemas.callbacks import Arrival, CallbackVerdict, PendingCall
from stepwell.schemas.calls import LateCommit, WriteRef
from stepwell.schemas.reviews import Receipt
from stepwell.schemas.run import OpenCall, RunState

REASONS: dict[CallbackVerdict, str] = {
    "accepted": "it finishes its call",
    "kept": "kept: no call has returned this ref yet",
    "repeat": "this callback had arrived already, and counts once",
    "conflict": "another outcome for this ref came first, and stands; this one is recorded",
    "late": "its call is over; the callback is recorded",
}
REPORTED = "A callback has reported that the write was made."
INCONCLUSIVE = "one attempt failed, which says nothing of the later ones; the callback is recorded"
CAME = "Its callback has come."


def received(
    arrival: Arrival, verdict: CallbackVerdict, call: str | None = None
) -> ev.CallbackReceived:
    return ev.CallbackReceived(arrival=arrival, verdict=verdict, reason=REASONS[verdict], call=call)


def receipt(verdict: CallbackVerdict, run_id: str | None = None) -> Receipt:
    applied = verdict in ("accepted", "repeat")
    return Receipt(
        applied=applied, reason=REASONS[verdict], queued=verdict == "kept", run_id=run_id
    )


def judge(run: RunState, arrival: Arrival) -> ev.CallbackReceived:
    known = [each for each in run.pending_calls or () if each.ref == arrival.ref]
    taken = [each for each in known if each.arrival and each.arrival.digest == arrival.digest]
    waiting = [each for each in known if not each.arrival and _can_be_finished(run, each)]
    # A gateway's repeat of one write's callback must not finish another write with the same ref.
    if waiting and not (waiting[0].write and any(each.write for each in taken)):
        return received(arrival, "accepted", waiting[0].call)
    if taken:
        return received(arrival, "repeat", taken[-1].call)
    if known:
        last = known[-1]
        made = last.write and any(action.key == last.write.key for action in run.ledger.actions)
        differs = last.arrival or (made and arrival.failed)
        return received(arrival, "conflict" if differs else "late", last.call)
    if arrival.inconclusive:
        return ev.CallbackReceived(arrival=arrival, verdict="late", reason=INCONCLUSIVE)
    if call := next((c for c in run.calls if c.doubt and c.key == arrival.key), None):
        return received(arrival, "accepted", call.call.id)
    return received(arrival, "late" if arrival.stored or run.result else "kept")


def arrived(run: RunState, event: ev.CallbackReceived) -> Iterator[ev.Event]:
    """Nobody need be asked about a call whose callback has come, and its deadline is void."""
    yield event
    if event.verdict != "accepted":
        return
    for wait in list(run.other_waits):
        if wait.call == event.call or wait.kind in obstacles.WAITS:
            yield ev.WaitClosed(wait_id=wait.id, closure="resolved" if wait.call else "woken")
    yield from _close_reviews(run, event.call)


def _close_reviews(run: RunState, call: str | None) -> Iterator[ev.Event]:
    for review in [each for each in run.reviews if each.call == call]:
        yield ev.ReviewClosed(review_id=review.id, closure="abandoned", comment=CAME)


def late_commit(run: RunState, event: ev.CallbackReceived) -> LateCommit | None:
    """A write that had been taken for not made was made after all."""
    pending = run.pending_call(event.call or "")
    write = pending.write if pending else None
    if event.verdict != "late" or event.arrival.failed or write is None:
        return None
    if any(action.key == write.key for action in run.ledger.actions):
        return None
    fields = {name: getattr(write, name) for name in WriteRef.model_fields}
    return LateCommit(**fields, attempt=1, result=REPORTED, reservation=write.reservation)


def _can_be_finished(run: RunState, pending: PendingCall) -> bool:
    call = run.open_call(pending.call)
    return (
        call is not None and call.phase != "done" and (call.phase == "pending" or bool(call.doubt))
    )


def has_come(run: RunState, call: OpenCall) -> bool:
    pending = run.pending_call(call.call.id)
    return bool(pending and pending.arrival and _can_be_finished(run, pending))


def to_apply(run: RunState) -> OpenCall | None:
    return next((c for c in _due(run) if has_come(run, c)), None)


def to_expect(run: RunState) -> OpenCall | None:
    for call in _due(run):
        pending = run.pending_call(call.call.id)
        if pending and not pending.registered and _can_be_finished(run, pending):
            return call
    return None


def _due(run: RunState) -> list[OpenCall]:
    """None while the run waits for the store. One that is stopping then ends without it."""
    if not run.pending_calls or any(wait.kind == "database" for wait in run.other_waits):
        return []
    return run.calls


def store_failed(run: RunState, call: OpenCall, reason: str) -> Iterator[ev.Event]:
    tries = call.deferrals or 0
    yield ev.WriteDeferred(call=call.call.id, obstacle="database", reason=reason)
    yield obstacles.wait(run, "database", tries)


def without_content(call: OpenCall, pending: PendingCall, why: str) -> CallResult:
    """The outcome alone, if no worker could check the callback's content."""
    assert pending.arrival is not None
    if pending.arrival.failed:
        seen = tool_calls.observation(call, "error", f"A callback says that it failed. {why}")
        return NothingDone(outcome="refused", observation=seen, reason=seen.text, unstored=True)
    made = "The write was made, but its result is not shown." if pending.write else "No result."
    seen = tool_calls.observation(call, "ok" if pending.write else "failed", f"{made} {why}")
    return ToolReturned(observation=seen, unstored=True, timing=ev.Timing())


def applied(run: RunState, call: OpenCall, result: CallResult) -> Iterator[ev.Event]:
    for wait in [each for each in run.other_waits if each.call == call.call.id]:
        yield ev.WaitClosed(wait_id=wait.id, closure="resolved")
    yield from _close_reviews(run, call.call.id)
    if call.key and isinstance(result, ToolReturned):
        yield writes.made(run, call, result)
    elif call.key and isinstance(result, NothingDone):
        yield writes.not_made(call, result)
    yield from tool_calls.call_finished(run, call, result)


def expired(run: RunState, wait_id: str, now: datetime) -> Iterator[ev.Event]:
    call = run.open_call(next(wait.call for wait in run.other_waits if wait.id == wait_id))
    assert call is not None
    yield ev.WaitClosed(wait_id=wait_id, closure="expired")
    if has_come(run, call):
        return
    if doubted := in_doubt(run, call, "No callback came in time."):
        yield doubted
    else:
        yield from tool_calls.settle(run, call, "failed", "No result came in time.")


def in_doubt(run: RunState, call: OpenCall, why: str) -> ev.WriteDoubted | None:
    """None unless the call is a pending write."""
    pending = run.pending_call(call.call.id)
    if not (pending and pending.write and call.phase == "pending"):
        return None
    reason = f"It was accepted with the ref {pending.ref}. {why}"
    return ev.WriteDoubted(write=pending.write.model_copy(update={"reason": reason}))
