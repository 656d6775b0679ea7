"""What a run does when a write's key or lock is not to be had."""

from collections.abc import Iterator
from datetime import timedelta

from stepwell.loop import atomic
from stepwell.loop.rules import tool_calls
from stepwell.schemas import events as ev
from stepwell.schemas.base import dumps
from stepwell.schemas.call_results import Ruling
from stepwell.schemas.calls import Observation, ObservationStatus
from stepwell.schemas.jobs import Reconciled
from stepwell.schemas.reservations import MadeWrite
from stepwell.schemas.run import OpenCall, RunState
from stepwell.schemas.waits import Wait

WAITS = ("key", "lock", "database")
PAUSES = (1, 2, 4, 8, 15, 15, 30, 30, 30, 60, 60, 120, 300, 600)
"""Between looks. A run is woken sooner when what it waits for is settled."""

UNVERIFIED = "That write returned, so do not repeat it, but its result failed its check."
IN_FLIGHT = "An earlier attempt may still be under way."
IN_DOUBT = (
    "This call was not run: an earlier call asked for the same write, and it is not known whether "
    "that happened. A person is being asked. Do not say that it did, or that it did not."
)


def met(run: RunState, call: OpenCall, ruling: Ruling, woken: bool) -> Iterator[ev.Event]:
    """`woken`: word of a change came while the store was being asked, so there is no wait."""
    assert ruling.obstacle is not None
    kind, tries = ruling.obstacle.kind, call.deferrals or 0
    if call.phase == "started" or kind in WAITS:
        yield ev.WriteDeferred(
            call=call.call.id, obstacle=kind, reason=ruling.reason, reservation=ruling.reservation
        )
    if made := ruling.obstacle.made:
        yield from found_made(run, call, made, ruling.fingerprint)
    elif kind == "doubt":
        yield from tool_calls.observe(run, call, _by_key(call, "unknown", IN_DOUBT))
    elif ruling.obstacle.provisional and (run.parent or atomic.unfinished(run)):
        # The other run may be waiting for this one.
        yield from tool_calls.settle(run, call, "held", f"{ruling.reason} Do not build on it.")
    elif kind in WAITS and not woken:
        yield wait(run, kind, tries)


def look_up_deferred(run: RunState, call: OpenCall, found: Reconciled) -> Iterator[ev.Event]:
    """A write in doubt waits while its reservation cannot be read, or shows it as in flight."""
    kind, reason = ("key", IN_FLIGHT) if found.too_early else ("database", found.reason)
    tries = call.deferrals or 0
    yield ev.WriteDeferred(call=call.call.id, obstacle=kind, reason=reason)
    yield wait(run, kind, tries)


def pause(tries: int) -> float:
    return PAUSES[min(tries, len(PAUSES) - 1)]


def wait(run: RunState, kind: str, tries: int) -> ev.WaitOpened:
    return ev.WaitOpened(
        wait=Wait(
            id=f"{kind}-{run.seq}",
            kind=kind,
            run_id=run.run_id,
            ended_by="database" if kind == "database" else "run",
            since=run.now,
            deadline=run.now + timedelta(seconds=pause(tries)),
        )
    )


def _by_key(call: OpenCall, status: ObservationStatus, text: str) -> Observation:
    return tool_calls.observation(call, status, text).model_copy(update={"by_key": True})


def found_made(
    run: RunState, call: OpenCall, made: MadeWrite, fingerprint: str | None
) -> Iterator[ev.Event]:
    """Tell the model what was done, when, and with which arguments."""
    same = made.fingerprint == fingerprint
    yield ev.WriteFound(call=call.call.id, tool=call.call.tool, write=made, same_arguments=same)
    when = f"{made.at:%Y-%m-%d %H:%M} UTC"
    text = f"This call was not run: the write was made already, at {when}"
    if made.arguments is None:
        text += ". Its arguments are no longer on record."
    else:
        text += f", with {'the same' if same else 'other'} arguments: {dumps(made.arguments)}."
    if made.result:
        text += f" Its result was: {made.result}"
    seen = _by_key(call, "error" if made.unverified else "ok", text)
    seen.untrusted = made.untrusted
    if made.unverified:
        seen.check_failed, seen.note = True, UNVERIFIED
    yield from tool_calls.observe(run, call, seen)
