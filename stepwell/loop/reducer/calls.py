"""Applies the events of a call's way from the reply to its observation. Writes are in `writes.py`."""

from stepwell.loop.reducer import progress, recent_writes, undo, unmade_writes
from stepwell.loop.reducer.phases import move_to
from stepwell.schemas import events as ev
from stepwell.schemas.run import Clearance, OpenCall, RunState


def on_issued(run: RunState, event: ev.CallIssued) -> None:
    run.call_count += 1
    run.calls.append(OpenCall(call=event.call, issued=event))
    undo.on_issued(run, event)


def on_gated(run: RunState, event: ev.Gated) -> None:
    call = run.open_call(event.call)
    if call is None or event.arguments is None or event.fingerprint is None:
        return
    call.clearance = Clearance(
        arguments=event.arguments,
        fingerprint=event.fingerprint,
        basis=event.basis,
        reservation=event.reservation,
    )
    call.first_fingerprint = call.first_fingerprint or event.fingerprint
    if event.verdict == "allow":
        move_to(run, call, "ready")


def on_twinned(run: RunState, event: ev.Twinned) -> None:
    if call := run.open_call(event.call):
        move_to(run, call, "twin")
        call.same_as = event.same_as


def on_edited(run: RunState, event: ev.Edited) -> None:
    if call := run.open_call(event.call):
        call.edit = event
        call.call = call.call.model_copy(update={"arguments": event.arguments})


def on_withheld(run: RunState, event: ev.Withheld) -> None:
    if call := run.open_call(event.observation.id):
        call.withheld = event


def on_observed(run: RunState, event: ev.Observed) -> None:
    seen = event.observation
    if event.timing:
        run.usage.tool_calls += 1
    if seen.tool == "ask_user" and seen.status == "responded":
        del run.recorded_answers[:1]
    if returned := run.new_files_in(seen):
        run.files_taken = (run.files_taken or 0) + len(returned)
    progress.on_observed(run, seen)
    recent_writes.on_observed(run, seen)
    undo.on_observed(run, seen)
    unmade_writes.on_observed(run, seen)
    if (last := run.ledger.last) and last.call == seen.id:
        last.observation = seen
    if call := run.open_call(seen.id):
        move_to(run, call, "done")
        call.withheld = call.clearance = None
        call.unmade = call.unmade or seen.status != "ok" or None
    if all(call.phase == "done" for call in run.calls):
        run.calls = []
