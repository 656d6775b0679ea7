"""Applies the events of writes, and keeps the run's ledger of them."""

from stepwell.loop import ids
from stepwell.loop.reducer.bounded import put_bounded
from stepwell.loop.reducer.phases import move_to
from stepwell.schemas import events as ev
from stepwell.schemas import limits
from stepwell.schemas.calls import Action
from stepwell.schemas.run import LastWrite, OpenCall, RunState


def on_started(run: RunState, event: ev.WriteStarted) -> None:
    if call := run.open_call(event.call):
        move_to(run, call, "started")
        call.key, call.attempts, call.reservation = event.key, event.attempt, event.reservation
        if call.clearance:  # So that a late commit's key can be traced.
            count(run, call.clearance.fingerprint, 0)


def on_doubted(run: RunState, event: ev.WriteDoubted) -> None:
    _forget(run, event.write.key)
    run.ledger.unsettled.append(event.write)
    if call := run.open_call(event.write.call):
        move_to(run, call, "doubt")
        call.doubt = event
        if event.reset:
            call.attempts -= 1


def on_cleared(run: RunState, event: ev.WriteCleared) -> None:
    _forget(run, event.key)
    call = run.open_call(event.call)
    if undone := run.ledger.before_reset:
        # With `key=`, a write with other arguments has the same key, and another reservation.
        held = call.reservation if call and call.key == event.key else None
        undone.unsettled = [
            write
            for write in undone.unsettled
            if write.key != event.key or (held and write.reservation != held)
        ]
        # A write that is made anew under this key is not the one that was undone.
        undone.undone = [key for key in undone.undone or () if key != event.key] or None
    if call and call.key == event.key:
        if call.doubt and call.doubt.reset:
            call.cleared_for = call.doubt.reset
        move_to(run, call, "ready")
        call.doubt = call.key = None


def on_acted(run: RunState, event: ev.Acted) -> None:
    action, ledger = event.action, run.ledger
    fingerprints = [write.fingerprint for write in ledger.unsettled if write.key == action.key]
    _forget(run, action.key)
    _come_to_again(run, action.key)
    if action.run_id != run.run_id:
        ledger.recent = None
    call = run.open_call(action.call)
    if call and call.clearance and (call.key == action.key or action.simulated):
        fingerprints = [call.clearance.fingerprint, call.first_fingerprint or ""]
        call.doubt = None
    # A write that was thought not to have happened is known by its key alone.
    fingerprints = fingerprints or [
        each for each in ledger.occurrences if ids.idempotency_key(run, each) == action.key
    ]
    if fingerprints:
        count(run, fingerprints[0], 1)
        ledger.last = LastWrite(call=action.call, fingerprints=fingerprints)
    _update_already_made(run, call, action)
    if action.tool not in ledger.tools and not (action.unverified or action.undone):
        ledger.tools.append(action.tool)
    action = _merged_with_late_report(run, action)
    ledger.actions.append(action)
    ledger.action_bytes += len(action.to_bytes())
    while ledger.action_bytes > limits.ACTION_BYTES:
        ledger.action_bytes -= len(ledger.actions.pop(0).to_bytes())
        ledger.omitted += 1
    run.progress.seen.clear()  # The world has changed, so an old question may have a new answer.


def _update_already_made(run: RunState, call: OpenCall | None, action: Action) -> None:
    """Off and then on again is no repeat, and nor is a write whose undo the model has called.

    A write that the runtime settles after a reset is one that the model has yet to ask for.
    """
    ledger = run.ledger
    if not (ledger.already_made or ledger.before_reset):
        return
    subject = ids.subject_of(action.tool, action.arguments)
    this = None if action.unverified else ids.call_digest(action.tool, action.arguments)
    undone = {each for each, undo in (ledger.their_undos or {}).items() if undo == this}
    made = {
        each: of
        for each, of in (ledger.already_made or {}).items()
        if of != subject and each not in undone
    }
    if call and call.issued and call.key == action.key and call.clearance and not call.undoes:
        made[call.clearance.fingerprint] = subject
    ledger.already_made = made or None


def _merged_with_late_report(run: RunState, action: Action) -> Action:
    """An attempt from before a reset reported this write, and the run has since come to it again.

    It is one write, unless a tool that is not idempotent has run a second time.
    """
    ledger, tool = run.ledger, run.spec.tool(action.tool)
    ran_again = action.confirmed_by in ("tool", "late") and not (tool and tool.idempotent)
    if ran_again or not run.spec.rules_version:
        return action
    late = next(
        (a for a in ledger.actions if (a.key, a.confirmed_by) == (action.key, "late")), None
    )
    if late is None:
        return action
    ledger.actions.remove(late)
    ledger.action_bytes -= len(late.to_bytes())
    if action.confirmed_by == "tool":
        return action
    return action.model_copy(update={"result": late.result})


def on_late(run: RunState, event: ev.CommittedLate) -> None:
    commit = event.commit
    for call in run.calls:
        if call.key == commit.key:
            call.late_result = commit.result
    for review in run.reviews:
        if review.key == commit.key:
            review.late_result = commit.result


def on_continued(run: RunState, event: ev.Continued) -> None:
    """What was known of the previous execution holds for this one, unless this one is reset."""
    for call in run.calls:
        if call.cleared_for == event.previous:
            call.cleared_for = event.execution
        if call.doubt and call.doubt.reset == event.previous:
            call.doubt = call.doubt.model_copy(update={"reset": event.execution})


def on_reset_noticed(run: RunState, event: ev.ResetNoticed) -> None:
    """The event has all that is known, since each look covers every execution that was undone."""
    run.ledger.before_reset = event.model_copy()


def _come_to_again(run: RunState, key: str) -> None:
    if undone := run.ledger.before_reset:
        undone.made = [write for write in undone.made if write.key != key]
        undone.unsettled = [write for write in undone.unsettled if write.key != key]


def _forget(run: RunState, key: str) -> None:
    run.ledger.unsettled = [write for write in run.ledger.unsettled if write.key != key]


def count(run: RunState, fingerprint: str, more: int) -> None:
    """Add to a write's occurrences. A dropped count raises the floor, so that no key can recur."""
    ledger = run.ledger
    times = ledger.occurrences.get(fingerprint, ledger.floor) + more
    forgotten = put_bounded(ledger.occurrences, fingerprint, times, limits.WRITES_COUNTED)
    ledger.floor = max(ledger.floor, forgotten or 0)
