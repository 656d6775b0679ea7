"""Applies events to a run, one at a time.

The workflow applies each event as it records it, and a reader of the trace applies the same events
to get the same run. So nothing here decides: verdicts and state changes arrive ready-made.
"""

from collections.abc import Iterable
from datetime import datetime
from typing import assert_never

from stepwell.loop import context, waits
from stepwell.loop.reducer import (
    callbacks,
    calls,
    conversation,
    reservations,
    reviews,
    sub_agents,
    undo,
    unmade_writes,
    writes,
)
from stepwell.loop.reducer import waits as other_waits
from stepwell.loop.state import changed
from stepwell.schemas import events as ev
from stepwell.schemas.result import RunStatus, Status
from stepwell.schemas.run import RunState


def begin(event: ev.Started) -> RunState:
    run = RunState(
        run_id=event.run_id,
        origin=event.origin,
        user=event.user,
        spec=event.spec,
        budget=event.budget,
        started_at=event.at,
        now=event.at,
        seq=1,
        context=[event],
        context_tokens=context.tokens_of(event),
    )
    run.simulation, run.recorded_answers = event.simulation, list(event.recorded_answers or ())
    if parent := event.parent:
        sub_agents.on_started(run, parent)
    return run


def advance(run: RunState, now: datetime) -> None:
    """Move the run's clock on, and count the time as work or as waiting."""
    if now == run.now or run.result:
        return
    passed = (now - run.now).total_seconds()
    if waits.budget_is_paused(run):
        run.usage.waited_seconds = round(run.usage.waited_seconds + passed, 3)
    else:
        run.usage.seconds = round(run.usage.seconds + passed, 3)
    run.now = now


def apply(run: RunState, event: ev.Event) -> None:
    advance(run, event.at)
    run.seq = event.seq + 1
    if event.type not in run.event_types:
        run.event_types.append(event.type)
    _reduce(run, event)
    if entry := ev.as_entry(event):
        run.context.append(entry)
        run.context_tokens += context.tokens_of(entry)


def rebuild(events: Iterable[ev.Event]) -> RunState | None:
    """The run after these events, or None if it never started."""
    run = None
    for event in events:
        if isinstance(event, ev.Started):
            run = begin(event)
        elif run is not None:
            apply(run, event)
    return run


def status_word(run: RunState) -> RunStatus:
    if run.result:
        return run.result.status
    return "waiting" if waits.needs_a_person(run) else "running"


def status_of(run: RunState) -> Status:
    return Status(
        status=status_word(run),
        simulated=run.simulation is not None,
        pending_reviews=run.pending_reviews,
        waits=waits.waits_of(run),
        state=run.state,
        usage=run.usage,
        stop=run.result.stop if run.result else None,
        replies=run.replies or [],
    )


def _reduce(run: RunState, event: ev.Event) -> None:
    match event:  # The events of every step come first.
        case ev.Decided():
            conversation.on_decided(run, event)
        case ev.Gated():
            calls.on_gated(run, event)
        case ev.Observed():
            calls.on_observed(run, event)
        case ev.Said():
            conversation.on_said(run, event)
        case ev.FilesReceived():
            conversation.on_files_received(run, event)
        case ev.CarriedLoaded():
            conversation.on_carried_loaded(run, event)
        case ev.MessageQueued():
            conversation.on_message_queued(run, event)
        case ev.MessageShown():
            conversation.on_message_shown(run, event)
        case ev.MessageDropped() | ev.SignalRefused():
            conversation.on_message_refused(run, event)
        case ev.Consulted():
            conversation.on_consulted(run, event)
        case ev.Drafted():
            conversation.on_drafted(run, event)
        case ev.AnswerChecked():
            conversation.on_answer_checked(run, event)
        case ev.Compacted():
            conversation.on_compacted(run, event)
        case ev.Inherited():
            conversation.on_inherited(run, event)
        case ev.CallIssued():
            calls.on_issued(run, event)
        case ev.Twinned():
            calls.on_twinned(run, event)
        case ev.Edited():
            calls.on_edited(run, event)
        case ev.Withheld():
            calls.on_withheld(run, event)
        case ev.WriteStarted():
            writes.on_started(run, event)
        case ev.WriteDoubted():
            writes.on_doubted(run, event)
        case ev.WriteCleared():
            writes.on_cleared(run, event)
            reservations.on_settled(run, event.unstored)
        case ev.Acted():
            writes.on_acted(run, event)
            undo.on_acted(run, event)
            reservations.on_settled(run, event.unstored)
        case ev.WriteDeferred():
            reservations.on_deferred(run, event)
        case ev.WriteFound():
            reservations.on_found(run, event)
            undo.on_found(run, event)
            unmade_writes.on_found(run, event)
        case ev.WriteAdopted():
            reservations.on_adopted(run, event)
        case ev.RecheckRequested():
            reservations.on_recheck_requested(run)
        case ev.ReservationsSynced():
            reservations.on_synced(run, event)
        case ev.CommittedLate():
            writes.on_late(run, event)
        case ev.Continued():
            writes.on_continued(run, event)
        case ev.ResetNoticed():
            writes.on_reset_noticed(run, event)
            undo.keep(run, event.group_writes or ())
        case ev.ReviewOpened():
            reviews.on_opened(run, event)
        case ev.DecisionJudged():
            reviews.on_judged(run, event)
        case ev.ReviewEscalated():
            reviews.on_escalated(run, event)
        case ev.ReviewClosed():
            reviews.on_closed(run, event)
        case ev.Delegated():
            sub_agents.on_delegated(run, event)
        case ev.ChildWaiting():
            sub_agents.on_child_waiting(run, event)
        case ev.Returned():
            sub_agents.on_returned(run, event)
            unmade_writes.on_returned(run, event)
        case ev.WaitOpened():
            other_waits.on_opened(run, event)
        case ev.WaitClosed():
            other_waits.on_closed(run, event)
        case ev.CallPending():
            callbacks.on_pending(run, event)
        case ev.CallbackExpected():
            callbacks.on_expected(run, event)
        case ev.CallbackReceived():
            callbacks.on_received(run, event)
        case ev.UndoStarted():
            undo.on_started(run, event)
        case ev.Undone():
            undo.on_undone(run, event)
            reservations.on_settled(run, event.unstored)
        case ev.NotUndone():
            undo.on_not_undone(run, event)
        case ev.UndoEnded():
            run.undoing = None
        case ev.HandedOff():
            conversation.on_handed_off(run, event)
        case ev.Replied():
            conversation.on_replied(run, event)
        case ev.Told():
            run.warned |= event.about == "budget"
        case ev.Verified():
            run.progress.wrap_up |= event.verdict == "done"
        case ev.StateChanged():
            run.state = changed(run.state, event.change)
        case ev.Stopping():
            run.stopping = run.stopping or event
        case ev.Ended():
            run.result, run.usage = event.result, event.result.usage.model_copy()
        case ev.Started() | ev.GuardrailFired() | ev.Noted() | ev.ClaimsRead() | ev.UnknownEvent():
            pass
        case _:
            assert_never(event)
