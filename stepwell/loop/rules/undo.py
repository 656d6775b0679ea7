"""Undoes the part of an atomic group that a run would leave, or the writes that a person chose.

Writes in doubt are settled first. Then each undo is a call that the runtime issues, latest write
first. If one stands, so do the writes of its set that came before it, since it rests on them.
"""

from collections.abc import Iterator

from stepwell.loop import atomic
from stepwell.loop.rules import (
    group_writes,
    reviews,
    runtime_calls,
    stop_conditions,
    tool_calls,
)
from stepwell.loop.rules.describe import describe
from stepwell.schemas import events as ev
from stepwell.schemas.reservations import Reservation, Settlement
from stepwell.schemas.reviews import Decision, Hold, PendingReview, Rule
from stepwell.schemas.run import OpenCall, RunState
from stepwell.schemas.undo import GroupWrite, UndoOf, UndoSpec

ANSWER_AGAIN = (
    "Your answer was not delivered. Writes that go together were made only in part, so the runtime "
    "has undone that part. Write a new answer for the user, who has seen neither that answer nor "
    "this message: say what failed, and what was undone."
)
NOT_RUN = "The run is ending, so this call was not run."


def stop_is_deferred(run: RunState) -> bool:
    return bool(run.undoing and run.undoing.then)


def is_due(run: RunState) -> bool:
    """Whether a run that is about to answer or stop has to undo first."""
    if run.undoing and run.undoing.of:  # It begins no more, but hears how the one under way ends.
        return any(call.undoes and _is_unknown(call) for call in run.calls)
    if not (run.spec.atomic and run.context) or run.recovery:
        return False
    unknown = any(_is_unknown(c) and atomic.is_grouped(run.spec, c.call.tool) for c in run.calls)
    under_way = any(c.undoes and c.phase != "done" for c in run.calls)
    return unknown or under_way or bool(_sets(run))


def _is_unknown(call: OpenCall) -> bool:
    return bool(call.key) and call.phase != "done" and (call.phase == "pending" or bool(call.doubt))


def _sets(run: RunState) -> list[list[GroupWrite]]:
    """The sets that have writes to undo."""
    if run.started.undoes_chosen:
        sets = [[write] for write in run.ledger.group_writes or () if write.chosen]
    else:
        sets = atomic.partial_sets(run)
    return [each for each in sets if not all(write.stands for write in each)]


def start(run: RunState) -> Iterator[ev.Event]:
    if run.undoing and run.undoing.of:
        yield ev.UndoStarted(reason=run.undoing.reason, of=run.undoing.of, then=run.stopping)
        return
    groups = " or ".join(", ".join(group) for group in run.spec.atomic or ())
    yield ev.UndoStarted(reason=f"The run would leave only a part of {groups}.", then=run.stopping)
    calls = {call.call.id for call in run.calls}
    for review in [r for r in run.reviews if r.call not in calls and r.subject != "undo"]:
        yield ev.ReviewClosed(review_id=review.id, closure="abandoned")
    for wait in [wait for wait in run.other_waits if wait.call is None]:
        yield ev.WaitClosed(wait_id=wait.id, closure="abandoned")


def unwanted_calls(run: RunState) -> list[OpenCall]:
    """The model's open calls, but for writes whose outcome has to be found out."""
    left = (call for call in run.calls if call.phase not in ("done", "twin"))
    return [c for c in left if not (_is_unknown(c) or (c.undoes and not _is_called_off(run)))]


def _is_called_off(run: RunState) -> bool:
    """Whether a run that only undoes another's writes has been stopped."""
    return bool(run.undoing and run.undoing.of and run.undoing.then)


def being_undone(run: RunState) -> list[GroupWrite]:
    return [w for each in _sets(run) for w in each if not w.stands] if run.undoing else []


def close_unwanted_calls(run: RunState) -> Iterator[ev.Event]:
    for call in unwanted_calls(run):
        yield from tool_calls.abandon(run, call, NOT_RUN)


def has_outcome(run: RunState) -> bool:
    """Whether an undo, the runtime's or the model's, has been made and is yet to be recorded."""
    return bool((outcome := run.ledger.undo_outcome) and outcome.by)


def record_outcome(run: RunState) -> Iterator[ev.Event]:
    outcome = run.ledger.undo_outcome
    assert outcome and outcome.by
    return undone(run, outcome.key, outcome.by)


def _write(run: RunState, key: str) -> GroupWrite | None:
    return next((each for each in run.ledger.group_writes or () if each.key == key), None)


def undone(run: RunState, key: str, by: str, *, by_hand: bool = False) -> Iterator[ev.Event]:
    if (write := _write(run, key)) is None:  # It was undone twice: by hand, and by a late commit.
        yield ev.Undone(key=key, call="", tool="", by=by)
        return
    held = write.reservation or Reservation(generation=1)
    on_record = by_hand or bool(run.undoing and run.undoing.of)
    freed = Settlement(
        reservation=held, made=False, undone=True, undone_key=key if on_record else None
    )
    yield ev.Undone(
        key=key,
        call=write.call,
        tool=write.tool,
        by=by,
        unstored=freed if held.id or on_record else None,
    )
    text = f"{describe(write)} has been undone, and no longer stands. Do not report it as done."
    yield ev.Told(text=text, undone=write.call)


def next_step(run: RunState) -> Iterator[ev.Event]:
    """Call it while the run is undoing, and has no open call or review."""
    if run.undoing and run.undoing.then and _is_called_off(run):
        yield run.undoing.then.model_copy()
        return
    order = {write.key: n for n, write in enumerate(run.ledger.group_writes or ())}
    due = [(write, each) for each in _sets(run) for write in each if not write.stands]
    if not due:
        yield from _end(run)
        return
    write, its_set = max(due, key=lambda pair: order[pair[0].key])
    outcome, undo = run.ledger.undo_outcome, group_writes.undo_of(run, write)
    if outcome and outcome.key == write.key and outcome.seen_by:
        yield _left_standing(run, write, f"{', '.join(outcome.seen_by)} decided: {outcome.problem}")
    elif outcome and outcome.key == write.key:
        yield _to_a_person(run, write, f"Its undo did not succeed: {outcome.problem}")
    elif any(each.in_doubt for each in its_set):
        yield _to_a_person(run, write, "Another run has a write of its group in doubt.")
    elif undo is None:
        yield _to_a_person(run, write, "Its tool has no undo.")
    elif undo.needs_result and write.result is None and not run.simulation:
        yield _to_a_person(run, write, "Its undo takes its result, which is not on record.")
    else:
        yield _issue(run, write, undo)


def _issue(run: RunState, write: GroupWrite, undo: UndoSpec) -> ev.CallIssued:
    arguments = group_writes.undo_arguments(undo, write)
    if undo.result == "argument" and write.result:
        arguments["result"] = write.result["value"]
    issued = runtime_calls.issue(run, undo.tool, arguments, f"It is the undo of {describe(write)}.")
    result = write.result if undo.result == "beside" else None
    issued.undoes = UndoOf(key=write.key, result=result, review=_why_review(run, write, undo))
    return issued


def _why_review(run: RunState, write: GroupWrite, undo: UndoSpec) -> str | None:
    assert run.undoing is not None
    this = f"This undoes {describe(write)}."
    if run.undoing.of:
        return f"{run.undoing.reason} {this}"
    if write.unverified:
        return f"{this} That write failed its check, so there may be nothing to undo."
    if any(action.tool == undo.tool and not action.undoes for action in run.ledger.actions):
        return f"{this} The model has called {undo.tool} too, so a part may be undone already."
    return None


def _to_a_person(run: RunState, write: GroupWrite, why: str) -> ev.Event:
    if run.simulation:
        return _left_standing(run, write, why)
    assert run.undoing is not None
    undo = group_writes.undo_of(run, write)
    reason = (
        f"{run.undoing.reason} This write should be undone, and stands. {why.rstrip('.')}. "
        "Reverse it by hand and say that this happened, or say that it did not."
    )
    hold = Hold(reason=reason, rules=(undo and undo.rules) or write.rules or [Rule()])
    fields = {"tool": write.tool, "arguments": write.arguments, "undoes": write.key}
    return reviews.opened(run, "outcome", hold, salt=write.key, subject="undo", **fields)


def review_closed(run: RunState, review: PendingReview, decision: Decision) -> Iterator[ev.Event]:
    if (write := _write(run, review.undoes or "")) is None:
        return
    if decision.happened:
        yield from undone(run, write.key, decision.reviewer.id, by_hand=True)
    else:
        said = " ".join(filter(None, [decision.message, decision.comment]))
        yield _left_standing(run, write, f"{decision.reviewer.id} has left it. {said}".strip())


def _left_standing(run: RunState, write: GroupWrite, reason: str) -> ev.NotUndone:
    its_set = next((each for each in _sets(run) if write in each), [write])
    left = [each for each in its_set if not each.stands]
    keys, writes = [each.key for each in left], [describe(each) for each in left]
    return ev.NotUndone(keys=keys, writes=writes, reason=reason)


def _end(run: RunState) -> Iterator[ev.Event]:
    began = run.undoing
    assert began is not None
    yield ev.UndoEnded()
    if began.then:
        yield began.then.model_copy()
    elif left := what_stands(run):
        yield stop_conditions.stop("blocked", "not_undone", " ".join(left))
    elif began.of:
        made = ", ".join(action.tool for action in run.ledger.actions if action.undoes)
        answer = f"Nothing is left to undo of run {began.of}."
        yield ev.Drafted(answer=f"Made: {made}. {answer}" if made else answer, unchecked=True)
        yield stop_conditions.answered()
    else:
        yield ev.Told(text=ANSWER_AGAIN)


def what_stands(run: RunState) -> list[str]:
    """A line for each set of writes that should have been undone, and was not."""
    lines = [f"Not undone: {', '.join(e.writes)}. {e.reason}" for e in run.ledger.not_undone or ()]
    open_sets = _sets(run) if run.context and not run.recovery else []
    left = [describe(write) for each in open_sets for write in each if not write.stands]
    return [*lines, f"Not undone: {', '.join(left)}."] if left else lines
