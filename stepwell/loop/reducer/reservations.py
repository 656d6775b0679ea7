"""Applies the events of keys, locks and limits."""

from stepwell.loop.reducer.phases import move_to
from stepwell.schemas import events as ev
from stepwell.schemas.reservations import Settlement
from stepwell.schemas.run import Clearance, RunState, StoreSync


def _sync(run: RunState) -> StoreSync:
    run.ledger.sync = run.ledger.sync or StoreSync()
    return run.ledger.sync


def on_deferred(run: RunState, event: ev.WriteDeferred) -> None:
    if (call := run.open_call(event.call)) is None:
        return
    call.deferrals = (call.deferrals or 0) + 1
    if call.phase == "started":
        move_to(run, call, "ready")
        call.key, call.attempts = None, call.attempts - 1
    if event.obstacle == "moved" and call.clearance:
        call.clearance.reservation = event.reservation


def on_found(run: RunState, event: ev.WriteFound) -> None:
    """An answer may say that the write is made, though this run did not make it."""
    if event.tool not in run.ledger.tools and not event.write.unverified:
        run.ledger.tools.append(event.tool)
    if (call := run.open_call(event.call)) and not event.same_arguments:
        call.unmade = True


def on_adopted(run: RunState, event: ev.WriteAdopted) -> None:
    write = event.write
    call, tool = run.open_call(write.call), run.spec.tool(write.tool)
    assert call and tool
    move_to(run, call, "doubt")
    call.clearance = Clearance(arguments=event.arguments, fingerprint=write.fingerprint)
    call.key, call.reservation = write.key, write.reservation
    call.attempts = tool.attempts  # None are left, so it is never made here.
    call.doubt = ev.WriteDoubted(write=write, lost=event.in_flight, at=event.at)
    run.ledger.unsettled.append(write)
    run.recovery = not (run.undoing or run.ledger.before_reset) or None


def on_settled(run: RunState, unstored: Settlement | None) -> None:
    if unstored:
        _sync(run).unstored.append(unstored)


def on_recheck_requested(run: RunState) -> None:
    _sync(run).rechecks += 1


def on_synced(run: RunState, event: ev.ReservationsSynced) -> None:
    sync = _sync(run)
    if event.error:
        sync.failures += 1
        return
    sync.unstored, sync.watching = sync.unstored[event.stored :], list(event.related)
    sync.checked, sync.failures = event.rechecks, 0
    for review in run.reviews:
        if review.id in event.related:
            review.related = event.related[review.id] or None
