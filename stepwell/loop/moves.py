"""Chooses a run's next move. It reads only the `RunState`, so a run can resume at any point."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from itertools import takewhile

from stepwell.loop import atomic
from stepwell.loop.context import carried_by
from stepwell.loop.rules import (
    answers,
    budgets,
    callbacks,
    compaction,
    handoffs,
    held_writes,
    interim,
    model_reply,
    recovery,
    reset_groups,
    shown_messages,
    stop_conditions,
    store_sync,
    timers,
    undo,
    user_input,
    writes,
)
from stepwell.schemas import events as ev
from stepwell.schemas.calls import Unsettled
from stepwell.schemas.run import OpenCall, RunState


@dataclass(frozen=True)
class RecordEvent:
    """Record an event that follows from the run as it stands."""

    event: ev.Event


@dataclass(frozen=True)
class ApplyRule:
    """Record the events that a rule finds in the run as it stands."""

    rule: Callable[[RunState], Iterable[ev.Event]]


@dataclass(frozen=True)
class ReadMessage:
    """Screen the oldest unread message."""


@dataclass(frozen=True)
class ShowMessages:
    """Screen the unread messages, so that the reviews of the open calls can show them."""


@dataclass(frozen=True)
class RunIntake:
    """Turn the user's words into a goal."""


@dataclass(frozen=True)
class LoadCarried:
    """Fetch the entries that the conversation carries by reference, so that they can be compacted."""


@dataclass(frozen=True)
class Compact:
    """Make room in the model's context."""

    cut: compaction.Cut


@dataclass(frozen=True)
class CallModel:
    """Ask the model for the next step."""


@dataclass(frozen=True)
class RunReads:
    """Gate and run these reads together. Calls that need no worker are answered in their turn."""

    calls: list[OpenCall]


@dataclass(frozen=True)
class GateCall:
    """Ask the gate about a write or a sub-agent, before it may run."""

    call: OpenCall


@dataclass(frozen=True)
class HoldWrite:
    """Answer a write without running it, since one before it was not made."""

    call: OpenCall
    cause: OpenCall


@dataclass(frozen=True)
class ReuseWrite:
    """Give a write the result of the identical one before it."""

    call: OpenCall


@dataclass(frozen=True)
class AttemptWrite:
    """Make one attempt at a write."""

    call: OpenCall


@dataclass(frozen=True)
class RunSubAgent:
    """Run a sub-agent to its end."""

    call: OpenCall


@dataclass(frozen=True)
class SimulateCall:
    """In a fork or an eval: answer a call from the recording."""

    call: OpenCall


@dataclass(frozen=True)
class SkipReviews:
    """In a fork or an eval: close the open reviews, since nobody is asked."""


@dataclass(frozen=True)
class ReconcileWrite:
    """Find out whether a write in doubt happened."""

    call: OpenCall
    write: Unsettled


@dataclass(frozen=True)
class ExpectCallback:
    """Tell the store that a pending call's ref leads to this run."""

    call: OpenCall


@dataclass(frozen=True)
class ApplyCallback:
    """Make a pending call's result of its callback."""

    call: OpenCall


@dataclass(frozen=True)
class HandOff:
    """Load the agent that the model has passed the conversation to."""

    call: OpenCall


@dataclass(frozen=True)
class ReplyWhileWaiting:
    """Answer the messages that have come during a wait."""


@dataclass(frozen=True)
class SyncReservations:
    """Tell the store what the run has settled, and which reviews of reserved writes are open."""


@dataclass(frozen=True)
class CheckAnswer:
    """Run the agent's checks and guardrails on the draft answer."""


@dataclass(frozen=True)
class Reflect:
    """Have a separate model call hold the draft against the goal and the observations."""


@dataclass(frozen=True)
class Sleep:
    """Nothing can happen until one of the run's waits ends."""


@dataclass(frozen=True)
class Finish:
    """Close what is open, and return the result."""


Move = (
    RecordEvent
    | ApplyRule
    | ReadMessage
    | ShowMessages
    | RunIntake
    | LoadCarried
    | Compact
    | CallModel
    | RunReads
    | GateCall
    | HoldWrite
    | ReuseWrite
    | AttemptWrite
    | RunSubAgent
    | SimulateCall
    | SkipReviews
    | ReconcileWrite
    | ExpectCallback
    | ApplyCallback
    | HandOff
    | ReplyWhileWaiting
    | SyncReservations
    | CheckAnswer
    | Reflect
    | Sleep
    | Finish
)


def next_move(run: RunState) -> Move:
    move = _next_for_callbacks(run) or _next_for_undo(run) or _next_move(run)
    if isinstance(move, Sleep):
        move = _next_while_waiting(run)
    if run.other_waits and not run.stopping and store_sync.state(run).failures:
        return move
    # An approved write need not wait for the store to hear that its review has closed.
    at_rest = isinstance(move, Sleep | Finish) or not run.calls
    due = store_sync.is_due(run) if at_rest else store_sync.has_settlements(run)
    return SyncReservations() if due else move


def _next_for_callbacks(run: RunState) -> Move | None:
    if call := callbacks.to_apply(run):
        return ApplyCallback(call)
    call = callbacks.to_expect(run)
    return ExpectCallback(call) if call else None


def _next_for_undo(run: RunState) -> Move | None:
    if undo.has_outcome(run):
        return ApplyRule(undo.record_outcome)
    if reset_groups.undone_before(run):
        return ApplyRule(reset_groups.record_undone)
    if reset_groups.must_hold_calls(run):
        return ApplyRule(reset_groups.hold_calls)
    if (unsettled := reset_groups.to_settle(run)) and not (run.stopping or run.calls):
        return ApplyRule(reset_groups.adopt)
    if run.stopping or run.draft:
        return ApplyRule(undo.start) if unsettled or undo.is_due(run) else None
    if run.undoing and undo.unwanted_calls(run):
        return ApplyRule(undo.close_unwanted_calls)
    if run.undoing and not (run.calls or run.reviews or run.other_waits):
        return ApplyRule(undo.next_step)
    return None


def _next_while_waiting(run: RunState) -> Move:
    if interim.unanswered(run):
        return ReplyWhileWaiting()
    return ApplyRule(timers.interrupted) if run.unread and timers.open_timer(run) else Sleep()


def _next_move(run: RunState) -> Move:
    if run.stopping:
        doubted = next((call for call in run.calls if call.phase == "doubt"), None)
        return (
            ReconcileWrite(doubted, doubted.doubt.write) if doubted and doubted.doubt else Finish()
        )
    if held := held_writes.first_to_hold(run):
        return HoldWrite(*held)
    if shown_messages.unshown(run):
        return ShowMessages()
    if run.other_waits:
        return Sleep()
    if call := handoffs.due(run):
        if atomic.unfinished(run):  # A reset has shown it since the model asked.
            return ApplyRule(partial(handoffs.hold_for_a_group, call=call))
        return HandOff(call)
    if run.simulation and (run.reviews or run.calls):
        due = (call for call in run.calls if call.phase not in ("done", "twin"))
        return SkipReviews() if run.reviews else SimulateCall(next(due))
    if run.calls:
        return _next_for_calls(run)
    if run.reviews:
        return Sleep()
    if run.recovery:
        return RecordEvent(recovery.conclusion(run))
    if run.draft:
        return _next_for_draft(run)
    if run.state.goal is None:
        return RunIntake() if run.spec.intake else RecordEvent(user_input.goal_set(run, None))
    if ending := (None if run.unread else stop_conditions.stuck(run)) or budgets.exhausted(run):
        return RecordEvent(ending)
    if run.unread:
        return ReadMessage()
    if warning := budgets.warning(run):
        return RecordEvent(warning)
    if carried_by(run.context) and compaction.is_full(run):
        return LoadCarried()
    cut = compaction.due(run)
    return Compact(cut) if cut else CallModel()


def reviews_may_change(run: RunState) -> bool:
    """Whether the run is still opening, or about to withdraw, the reviews of one reply."""
    return isinstance(
        next_move(run), GateCall | RunReads | HoldWrite | ShowMessages | SyncReservations
    )


def _next_for_calls(run: RunState) -> Move:
    """Calls go in the order asked for: neighbouring reads together, the others one at a time."""
    live = [call for call in run.calls if call.phase not in ("done", "twin")]
    reads = takewhile(lambda call: not _runs_alone(run, call), live)
    if due := [call for call in reads if call.phase in ("new", "ready")]:
        return RunReads(due)
    head = live[0]
    if head.doubt and head.phase == "doubt":
        retry = head.doubt.retry and head.late_result is None
        return AttemptWrite(head) if retry else ReconcileWrite(head, head.doubt.write)
    if head.phase == "ready" and writes.tool_of(run, head).agent:
        return RunSubAgent(head)
    if head.phase == "ready":
        return ReuseWrite(head) if writes.is_repeat(run, head) else AttemptWrite(head)
    # While the head waits, later writes are gated too, so that their reviews open together.
    for call in live:
        if call.phase == "new" and _runs_alone(run, call):
            left = next((w for w in run.ledger.unsettled if w.tool == call.call.tool), None)
            if left is None:
                return GateCall(call)
            return ReconcileWrite(call, left) if call is head else Sleep()
    return Sleep()


def _runs_alone(run: RunState, call: OpenCall) -> bool:
    tool = run.spec.tool(call.call.tool)
    if tool is None or not (tool.writes or tool.agent):
        return False
    return call.phase != "new" or model_reply.refusal(run, call) is None


def _next_for_draft(run: RunState) -> Move:
    draft = run.draft
    assert draft is not None
    if "checks" not in draft.passed:
        return CheckAnswer()
    if run.spec.reflect and "reflection" not in draft.passed:
        ending = budgets.exhausted(run, next_step=False)
        return RecordEvent(ending) if ending else Reflect()
    if draft.hold and "reviewer" not in draft.passed:
        return RecordEvent(answers.review(run))
    return RecordEvent(stop_conditions.answered())
