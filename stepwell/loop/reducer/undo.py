"""Keeps the writes that a run may have to undo, and applies the events of undoing them."""

from collections.abc import Iterable

from stepwell.loop import atomic, ids
from stepwell.loop.reducer.bounded import put_bounded
from stepwell.schemas import events as ev
from stepwell.schemas import limits
from stepwell.schemas.base import brief, clip
from stepwell.schemas.calls import Action, Observation
from stepwell.schemas.reviews import PendingReview
from stepwell.schemas.run import OpenCall, RunState
from stepwell.schemas.undo import GroupWrite, UndoOutcome

KEY_IS_USED = "It was not run, because its own key has been used, perhaps for an earlier write."


def keep(run: RunState, new: Iterable[GroupWrite]) -> None:
    writes = {write.key: write for write in (*(run.ledger.group_writes or ()), *new)}
    run.ledger.group_writes = list(writes.values()) or None
    if len(writes) > limits.GROUP_WRITES:
        needed = {write.key for each in atomic.partial_sets(run) for write in each}
        run.ledger.group_writes = [w for w in writes.values() if w.key in needed or w.chosen]


def on_acted(run: RunState, event: ev.Acted) -> None:
    action = event.action
    if event.group_write:
        keep(run, [event.group_write])
    if action.undoes and not action.unverified and action.run_id == run.run_id:
        run.ledger.undo_outcome = UndoOutcome(key=action.undoes, by=action.call)


def on_found(run: RunState, event: ev.WriteFound) -> None:
    """Another run's write can complete a group, or be the undo that this run was about to make."""
    call, made, outcome = run.open_call(event.call), event.write, run.ledger.undo_outcome
    if call and call.undoes and outcome:
        write = next((w for w in run.ledger.group_writes or () if w.key == outcome.key), None)
        if write and event.same_arguments and not made.unverified and made.at >= write.at:
            outcome.by = event.call
        else:
            outcome.problem = KEY_IS_USED
    elif call and made.run_id != run.run_id:
        _keep_anothers(run, call, unverified=made.unverified)


def on_observed(run: RunState, seen: Observation) -> None:
    call, outcome = run.open_call(seen.id), run.ledger.undo_outcome
    if call and call.undoes and outcome:
        if outcome.problem != KEY_IS_USED:
            outcome.problem = clip(f"{seen.text} {seen.note or ''}".strip(), 500)
    elif call and seen.by_key and seen.status == "unknown":
        _keep_anothers(run, call, in_doubt=True)


def _keep_anothers(run: RunState, call: OpenCall, **marks: bool | None) -> None:
    asked = call.call
    if atomic.is_grouped(run.spec, asked.tool):
        write = GroupWrite(
            key=asked.id, call=asked.id, tool=asked.tool, arguments=asked.arguments, at=run.now
        )
        keep(run, [write.model_copy(update={"stands": True, **marks})])


def on_issued(run: RunState, event: ev.CallIssued) -> None:
    if event.undoes:
        run.ledger.undo_outcome = UndoOutcome(key=event.undoes.key)


def on_review_closed(run: RunState, review: PendingReview, event: ev.ReviewClosed) -> None:
    call, outcome = run.open_call(review.call), run.ledger.undo_outcome
    if call and call.undoes and outcome and event.closure in ("rejected", "responded"):
        outcome.seen_by = event.by


def on_started(run: RunState, event: ev.UndoStarted) -> None:
    """The run goes on as one that is not stopping, until the stop is recorded again."""
    if not (run.undoing and run.undoing.then):
        run.undoing = event
    run.stopping = run.draft = None


def on_undone(run: RunState, event: ev.Undone) -> None:
    ledger = run.ledger
    write = next((w for w in ledger.group_writes or () if w.key == event.key), None)
    ledger.group_writes = [w for w in ledger.group_writes or () if w is not write]
    ledger.actions = [_marked(action, event) for action in ledger.actions]
    ledger.undo_outcome = ledger.recent = ledger.last = None
    if ledger.before_reset:
        ledger.before_reset.made = [_marked(action, event) for action in ledger.before_reset.made]
    if write and ledger.already_made:
        subject = ids.subject_of(write.tool, brief(write.arguments))
        ledger.already_made = {
            each: of for each, of in ledger.already_made.items() if of != subject
        }
    if write and write.fingerprint:
        ledger.undone = ledger.undone or {}
        times = ledger.undone.get(write.fingerprint, 0) + 1
        put_bounded(ledger.undone, write.fingerprint, times, limits.WRITES_COUNTED)
    others = [a for a in ledger.actions if a.tool == event.tool and not (a.undone or a.unverified)]
    if not (others or ledger.omitted):
        ledger.tools = [tool for tool in ledger.tools if tool != event.tool]
    run.evidence = [each for each in run.evidence if each.id != event.call]
    run.progress.seen.clear()
    run.progress.wrap_up = False


def _marked(action: Action, event: ev.Undone) -> Action:
    key = action.call if action.simulated else action.key
    return action.model_copy(update={"undone": True}) if key == event.key else action


def on_not_undone(run: RunState, event: ev.NotUndone) -> None:
    ledger = run.ledger
    ledger.group_writes = [
        write.model_copy(update={"stands": True}) if write.key in event.keys else write
        for write in ledger.group_writes or ()
    ]
    ledger.undo_outcome = None
    ledger.not_undone = [*(ledger.not_undone or ()), event][-limits.STATE_ITEMS :]
