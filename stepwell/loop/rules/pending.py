"""Begins the wait of a call whose tool returned `Pending`. `callbacks.py` ends it."""

from collections.abc import Iterator
from datetime import timedelta

from stepwell.schemas import events as ev
from stepwell.schemas.call_results import ToolPending
from stepwell.schemas.callbacks import PendingCall
from stepwell.schemas.calls import Unsettled
from stepwell.schemas.run import OpenCall, RunState
from stepwell.schemas.waits import Wait


def returned(
    run: RunState, call: OpenCall, result: ToolPending, write: Unsettled | None = None
) -> Iterator[ev.Event]:
    yield from result.notes or ()
    expires_at = run.now + timedelta(seconds=result.expires_after)
    pending = PendingCall(ref=result.ref, call=call.call.id, expires_at=expires_at, write=write)
    yield from began(run, call, pending)


def began(run: RunState, call: OpenCall, pending: PendingCall) -> Iterator[ev.Event]:
    yield ev.CallPending(pending=pending)
    yield ev.WaitOpened(
        wait=Wait(
            id=f"callback-{pending.call}",
            kind="callback",
            run_id=run.run_id,
            ended_by="service",
            since=run.now,
            deadline=pending.expires_at,
            call=pending.call,
            tool=call.call.tool,
            ref=pending.ref,
        )
    )
