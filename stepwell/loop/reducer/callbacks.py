"""Applies the events of calls that finish later."""

from stepwell.schemas import events as ev
from stepwell.schemas import limits
from stepwell.schemas.callbacks import PendingCall
from stepwell.schemas.run import RunState


def on_pending(run: RunState, event: ev.CallPending) -> None:
    pending = event.pending.model_copy()
    if (earlier := run.pending_call(pending.call)) and earlier.ref == pending.ref:
        pending.arrival = earlier.arrival
    _remember(run, pending)
    if (call := run.open_call(pending.call)) and call.doubt:
        call.doubt = None
        run.ledger.unsettled = [write for write in run.ledger.unsettled if write.key != call.key]


def on_expected(run: RunState, event: ev.CallbackExpected) -> None:
    if pending := run.pending_call(event.call):
        pending.registered = True


def on_received(run: RunState, event: ev.CallbackReceived) -> None:
    if event.verdict not in ("accepted", "late") or event.call is None:
        return
    pending, call = run.pending_call(event.call), run.open_call(event.call)
    if pending is None and call and call.doubt:  # The run never heard the tool return.
        pending = PendingCall(
            ref=event.arrival.ref, call=event.call, expires_at=event.at, write=call.doubt.write
        )
        _remember(run, pending)
    if pending:
        pending.arrival = event.arrival


def _remember(run: RunState, pending: PendingCall) -> None:
    others = [each for each in run.pending_calls or () if each.call != pending.call]
    run.pending_calls = [*others, pending][-limits.PENDING_CALLS :]
