"""The rules of writes: one happens once, or a person is told that we do not know.

Once an attempt is in doubt, only proof ends the doubt: a later attempt that returns, the tool's
`reconcile` function, or a person. A later error proves nothing about the earlier attempt.
"""

from collections.abc import Iterator
from typing import Literal

from stepwell.loop import ids
from stepwell.loop.rules import group_writes, pending, repeats, reviews, tool_calls
from stepwell.schemas import events as ev
from stepwell.schemas.base import Json, brief, clip
from stepwell.schemas.call_results import (
    CallResult,
    NothingDone,
    Ruling,
    SkippedAfterReset,
    ToolPending,
    ToolReturned,
    WriteInDoubt,
)
from stepwell.schemas.calls import Action, LateCommit, Observation, Unsettled, WriteRef
from stepwell.schemas.jobs import Reconciled
from stepwell.schemas.reservations import Reservation, Settlement
from stepwell.schemas.reviews import Decision, Hold, PendingReview, Rule
from stepwell.schemas.run import LastWrite, OpenCall, RunState
from stepwell.schemas.spec import ToolSpec

ConfirmedBy = Literal["tool", "reconcile", "reviewer", "late"]

MADE_LATE = "An earlier attempt at this write has turned out to have happened."


def tool_of(run: RunState, call: OpenCall) -> ToolSpec:
    tool = run.spec.tool(call.call.tool)
    assert tool is not None
    return tool


def gated(run: RunState, call: OpenCall, ruling: Ruling) -> Iterator[ev.Event]:
    """Record the gate's first verdict on a write. A repeated write opens no review."""
    yield from tool_calls.verdict_events(call, ruling)
    if ruling.verdict != "deny" and not tool_of(run, call).repeatable:
        earlier = run.calls[: run.calls.index(call)]
        before = next((c for c in reversed(earlier) if c.clearance and c.phase != "twin"), None)
        if before is None and is_repeat(run, call):
            yield from repeat(run, call)
            return
        if before and before.first_fingerprint == ruling.fingerprint:
            yield ev.Twinned(call=call.call.id, same_as=before.call.id)
            return
    if ruling.verdict != "allow":
        yield from tool_calls.not_allowed(run, call, ruling)


def is_repeat(run: RunState, call: OpenCall) -> bool:
    last = run.ledger.last
    if call.clearance is None or call.undoes or tool_of(run, call).repeatable:
        return False
    if call.clearance.fingerprint in (run.ledger.already_made or ()):
        return True
    if last is None:
        return False
    # A reviewer's edit is meant as written, so it is held only against what really ran.
    return call.clearance.fingerprint in (last.fingerprints[:1] if call.edit else last.fingerprints)


def repeat(run: RunState, call: OpenCall) -> Iterator[ev.Event]:
    last = run.ledger.last
    assert call.clearance is not None
    if last is None or call.clearance.fingerprint not in last.fingerprints:
        last = LastWrite(call="earlier", fingerprints=[])
    made = tool_calls.observation(call, "ok", tool_calls.MADE_ALREADY)
    earlier = last.observation or made.model_copy(update={"id": last.call})
    return tool_calls.observe(run, call, tool_calls.shared_observation(call, earlier))


def started(run: RunState, call: OpenCall) -> ev.WriteStarted:
    assert call.clearance is not None
    again = call.key, call.reservation
    key, reservation = again if call.doubt else ids.next_attempt(run, call.clearance)
    assert key is not None
    return ev.WriteStarted(
        call=call.call.id,
        tool=call.call.tool,
        key=key,
        attempt=call.attempts + 1,
        reservation=reservation,
    )


def attempted(run: RunState, call: OpenCall, result: CallResult) -> Iterator[ev.Event]:
    """Record how an attempt ended: the write happened, certainly did not, or is in doubt."""
    assert call.key is not None
    tool = tool_of(run, call)
    more = call.attempts < tool.attempts
    if isinstance(result, ToolReturned):
        assert result.ruling
        yield from tool_calls.verdict_events(call, result.ruling)
        yield made(run, call, result)
        yield from tool_calls.call_finished(run, call, result)
    elif isinstance(result, ToolPending):
        assert result.ruling and call.clearance
        yield from tool_calls.verdict_events(call, result.ruling)
        write = Unsettled(
            **dict(_write(run, call)),
            reason="It is pending.",
            fingerprint=call.clearance.fingerprint,
            reservation=call.reservation,
        )
        yield from pending.returned(run, call, result, write)
    elif not isinstance(result, NothingDone) or call.doubt:
        if ruling := result.ruling:  # Bare, since the clearance of a write in doubt must stay.
            yield from tool_calls.verdict_events(
                call, ruling.model_copy(update={"arguments": None})
            )
        yield _doubted(run, call, result, tool.idempotent and more and _may_retry(result))
    else:
        if result.ruling:
            yield from tool_calls.verdict_events(call, result.ruling)
        yield not_made(call, result)
        if result.outcome == "refused" or not more:
            yield from tool_calls.call_finished(run, call, result)


def made(run: RunState, call: OpenCall, result: ToolReturned) -> ev.Acted:
    verified = result.verified
    fault = verified.reason if verified and verified.verdict == "adjust" else None
    text = "(withheld)" if result.hold else result.observation.text
    acted = _acted(run, _write(run, call), text, "tool", fault, result.for_undo)
    acted.unstored = settlement(call.reservation, made=True) if result.unstored else None
    if acted.unstored and fault is not None:
        acted.unstored.unverified = True
    return acted


def not_made(call: OpenCall, result: NothingDone) -> ev.WriteCleared:
    assert call.key is not None
    reason = result.reason or (result.ruling.reason if result.ruling else "")
    unstored = settlement(call.reservation, made=False) if result.unstored else None
    return ev.WriteCleared(call=call.call.id, key=call.key, reason=reason, unstored=unstored)


def settlement(
    reservation: Reservation | None, *, made: bool, result: str | None = None
) -> Settlement | None:
    """What the store must be told, if the write was reserved."""
    if reservation is None:
        return None
    return Settlement(reservation=reservation, made=made, result=result and clip(result, 1000))


def cleared(write: Unsettled, reason: str, stored: bool | None = None) -> ev.WriteCleared:
    unstored = None if stored else settlement(write.reservation, made=False)
    return ev.WriteCleared(call=write.call, key=write.key, reason=reason, unstored=unstored)


def _may_retry(result: CallResult) -> bool:
    if isinstance(result, WriteInDoubt):
        return result.idempotent is not False
    return result.outcome == "again"


def _write(run: RunState, call: OpenCall) -> WriteRef:
    assert call.clearance and call.key
    return WriteRef(
        run_id=run.run_id,
        call=call.call.id,
        tool=call.call.tool,
        arguments=brief(call.clearance.arguments),
        key=call.key,
    )


def _doubted(
    run: RunState,
    call: OpenCall,
    result: NothingDone | WriteInDoubt | SkippedAfterReset,
    retry: bool,
) -> ev.WriteDoubted:
    assert call.clearance is not None
    earlier = call.doubt
    doubts = [
        each for each in (earlier, result) if isinstance(each, ev.WriteDoubted | WriteInDoubt)
    ]
    reason = earlier.write.reason if earlier else result.reason or ""
    unreserved = isinstance(result, SkippedAfterReset) and result.unreserved
    return ev.WriteDoubted(
        write=Unsettled(
            **dict(_write(run, call)),
            reason=reason,
            fingerprint=call.clearance.fingerprint,
            reservation=None if unreserved else call.reservation,
        ),
        retry=retry,
        running=any(each.running for each in doubts),
        lost=any(each.lost for each in doubts),
        reset=result.execution if isinstance(result, SkippedAfterReset) else None,
    )


def _acted(
    run: RunState,
    write: WriteRef,
    result: str,
    confirmed_by: ConfirmedBy,
    unverified: str | None = None,
    for_undo: Json | None = None,
) -> ev.Acted:
    call = run.open_call(write.call) if write.run_id == run.run_id else None
    approvers = [a.reviewer.id for a in call.clearance.approvals] if call and call.clearance else []
    if call and call.edit and not approvers:
        approvers = [call.edit.by.id]
    given = call.clearance if call else None
    action = Action(
        **{name: getattr(write, name) for name in WriteRef.model_fields},
        result=clip(result, 1000),
        confirmed_by=confirmed_by,
        approved_by=approvers,
        unverified=unverified,
        attempt=call.attempts if call else 1,
        at=run.now,
        repeat=(call and given and repeats.was_made(run, call, given.fingerprint)) or None,
        undoes=group_writes.reversed_by(run, call),
    )
    own = write.run_id == run.run_id
    return ev.Acted(
        action=action, group_write=group_writes.of(run, call, action, for_undo) if own else None
    )


def reconciled(
    run: RunState, call: OpenCall, write: Unsettled, found: Reconciled
) -> Iterator[ev.Event]:
    """Record a look-up of the call's own write, or of one that an earlier run left in doubt."""
    own = write.key == call.key
    running = own and call.doubt and call.doubt.running
    if own and call.late_result is not None:
        yield from confirmed_late(run, call)
    elif own and found.pending and call.doubt and not run.stopping:
        again = {"call": call.call.id, "write": call.doubt.write}
        yield from pending.began(run, call, found.pending.model_copy(update=again))
    elif found.happened:
        yield from _happened(run, call, write, found.reason, "reconcile", found.stored)
    elif found.happened is False and (found.stored or not running):
        yield cleared(write, found.reason, found.stored)
        if own and (call.attempts >= tool_of(run, call).attempts or run.pending_call(write.call)):
            yield from tool_calls.settle(run, call, "failed", f"It did not happen. {write.reason}")
    else:
        why = found.reason if found.happened is None else "The attempt may still be running."
        if (undone := run.ledger.before_reset) and any(a.key == write.key for a in undone.made):
            why += " By the history from before the reset, it was made."
        yield reviews.opened(
            run,
            "outcome",
            Hold(
                reason=f"It is not known whether this write happened. {write.reason} {why}",
                rules=found.rules or [_rule_from_approvers(run, call)],
            ),
            salt=found.execution or (call.doubt.reset if call.doubt else None),
            tool=write.tool,
            arguments=call.clearance.arguments if own and call.clearance else write.arguments,
            call=call.call.id,
            key=write.key,
        )


def _rule_from_approvers(run: RunState, call: OpenCall) -> Rule:
    """For when no worker can say who reviews this tool."""
    people = [each.reviewer for each in call.clearance.approvals] if call.clearance else []
    return Rule(roles=sorted({role for p in people if p.id != run.user.id for role in p.roles}))


def outcome_given(run: RunState, review: PendingReview, decision: Decision) -> Iterator[ev.Event]:
    call = run.open_call(review.call)
    write = next(write for write in run.ledger.unsettled if write.key == review.key)
    assert call is not None
    said = " ".join(filter(None, [decision.message, decision.comment]))
    if decision.happened:
        text = review.late_result or f"A reviewer confirmed that the write happened. {said}".strip()
        yield from _happened(run, call, write, text, "reviewer")
        return
    tried = write.key == call.key and not (call.doubt and call.doubt.reset)
    text = f"A reviewer confirmed that the write did not happen. {said}".strip()
    yield cleared(write, text)
    if tried:
        yield from tool_calls.settle(run, call, "error", text)


def _happened(
    run: RunState,
    call: OpenCall,
    write: Unsettled,
    text: str,
    confirmed_by: ConfirmedBy,
    stored: bool | None = None,
) -> Iterator[ev.Event]:
    acted = _acted(run, write, text, confirmed_by)
    acted.unstored = None if stored else settlement(write.reservation, made=True, result=text)
    yield acted
    if write.key == call.key:
        yield from tool_calls.observe(
            run, call, tool_calls.observation(call, "ok", text), timing=ev.Timing()
        )
    else:
        yield ev.Told(
            text=f"The write {write.call} ({write.tool}), which was in doubt, did happen."
        )


def confirmed_late(run: RunState, call: OpenCall) -> Iterator[ev.Event]:
    assert call.doubt and call.late_result is not None
    return _happened(run, call, call.doubt.write, call.late_result, "late")


def in_doubt_observation(call: OpenCall) -> Observation:
    """What the model is left with when a run ends before a write is settled."""
    text = (
        "It is not known whether this write happened. Do not say that it did, or that it did not."
    )
    return tool_calls.observation(call, "unknown", text)


def committed_late(run: RunState, commit: LateCommit) -> Iterator[ev.Event]:
    """Put a late commit on record. An open outcome review shows it, and a person closes that."""
    known = [action for action in run.ledger.actions if action.key == commit.key]
    heard = [a for a in known if a.confirmed_by in ("tool", "late")]
    if any((a.call, a.attempt) == (commit.call, commit.attempt) for a in heard):
        return
    yield ev.CommittedLate(commit=commit)
    if any(call.key == commit.key and call.doubt for call in run.calls):
        return
    if known and (commit.idempotent or not heard):
        return
    # The run had been told that it did not happen, or has made it again. It happened all the same.
    acted = _acted(run, commit, commit.result, "late")
    acted.action.attempt = commit.attempt
    acted.unstored = settlement(commit.reservation, made=True)
    if acted.group_write and commit.reservation:
        acted.group_write.reservation = commit.reservation
    call = next((c for c in run.calls if _would_make_it_again(run, c, commit)), None)
    yield acted
    if call:
        for review in [review for review in run.reviews if review.call == call.call.id]:
            yield ev.ReviewClosed(review_id=review.id, closure="abandoned", comment=MADE_LATE)
        yield from tool_calls.observe(run, call, tool_calls.observation(call, "ok", commit.result))
    else:
        yield ev.Told(text=f"The write {commit.call} ({commit.tool}) did happen, late.")


def _would_make_it_again(run: RunState, call: OpenCall, commit: LateCommit) -> bool:
    if call.phase not in ("ready", "review") or call.key or call.clearance is None:
        return False
    return ids.next_attempt(run, call.clearance)[0] == commit.key
