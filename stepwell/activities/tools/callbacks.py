"""The activities of a call that finishes later: expecting its callback, and applying it."""

import asyncio
from contextlib import suppress
from datetime import timedelta

from temporalio import activity
from temporalio.service import RPCError

from stepwell.activities.reservations.recheck import request_rechecks
from stepwell.activities.reservations.settling import stored_result
from stepwell.activities.runtime import Runtime, failure, log, run_id
from stepwell.activities.tools import gate, results
from stepwell.activities.tools.gate import GatedCall
from stepwell.agents.pending import Pending
from stepwell.agents.signature import Validated
from stepwell.agents.verdicts import ToolError
from stepwell.loop.rules.callbacks import REPORTED
from stepwell.schemas import jobs
from stepwell.schemas.base import brief
from stepwell.schemas.call_results import NothingDone, ToolReturned
from stepwell.schemas.callbacks import Arrival, Callback, PendingCall
from stepwell.schemas.calls import Unsettled
from stepwell.schemas.events import Timing
from stepwell.schemas.payloads import pack
from stepwell.schemas.request import User
from stepwell.store import StoreError
from stepwell.store.callbacks import Callbacks, Waiter

STORE_SECONDS = 5
GONE = "The callback's content is no longer in the store."


def _callbacks(runtime: Runtime) -> Callbacks:
    return Callbacks(runtime.store.database, runtime.temporal.namespace)


def _waiter(user: User, pending: PendingCall, run: str | None = None) -> Waiter:
    bare = pending.model_copy(update={"arrival": None, "registered": None})
    return Waiter(run or run_id(), user.tenant, bare)


async def expect(runtime: Runtime, job: jobs.ExpectCallbackJob) -> jobs.Arrivals:
    try:
        return jobs.Arrivals(arrivals=await _expect(runtime, _waiter(job.user, job.pending)))
    except StoreError as error:
        raise failure(str(error), "store") from None


async def _expect(runtime: Runtime, waiter: Waiter) -> list[Arrival]:
    """A reserved write counts as in flight until it expires."""
    reservations, write = await runtime.reservations(), waiter.pending.write
    if write and write.reservation:
        await reservations.extend(write.reservation, waiter.pending.expires_at)
    return await _callbacks(runtime).expect(waiter)


async def expect_after_timeout(gated: GatedCall, value: Pending) -> None:
    """The run has the write in doubt. Its callback can still settle that."""
    job, run = gated.job, gated.ctx.run_id
    assert job.attempt and job.clearance
    write = Unsettled(
        run_id=run,
        call=job.call.id,
        tool=job.call.tool,
        arguments=brief(job.clearance.arguments),
        key=job.attempt.key,
        reason="It is pending.",
        fingerprint=job.clearance.fingerprint,
        reservation=job.attempt.reservation,
    )
    expires_at = activity.info().started_time + timedelta(
        seconds=gated.tool.timeout + value.expires_after
    )
    pending = PendingCall(ref=value.ref, call=write.call, expires_at=expires_at, write=write)
    pending.retried = (gated.tool.idempotent and job.attempt.number < gated.tool.attempts) or None
    try:
        for arrival in await _expect(gated.runtime, _waiter(job.user, pending, run)):
            handle = gated.runtime.temporal.get_workflow_handle(run)
            await handle.signal(jobs.STORED_CALLBACK, pack(arrival))
    except (StoreError, RPCError) as error:
        log.warning("Run %s: %s returned Pending(%r) late. %s", run, write.tool, value.ref, error)


async def apply(runtime: Runtime, job: jobs.ApplyCallbackJob) -> ToolReturned | NothingDone:
    store, callback = _callbacks(runtime), job.callback
    try:
        found = await store.content(run_id(), callback) if callback.stored else callback
    except StoreError as error:
        raise failure(str(error), "store") from None
    if found is None:
        raise failure(GONE, "error", retry=False)
    if isinstance(found, Callback):
        result = await _as_the_tools(await gate.load_call(runtime, job), found)
    else:  # An earlier attempt has made this of it.
        result = found
        assert result.observation is not None
        result.observation.id = job.call.id
    result.timing, result.unstored = Timing(), True
    with suppress(StoreError):
        await store.applied(_waiter(job.user, job.pending), callback.arrival, result)
        if reservation := job.attempt and job.attempt.reservation:
            rows, now = await runtime.reservations(), activity.info().started_time
            if isinstance(result, ToolReturned):
                unverified = bool(result.observation.check_failed)
                woken = await rows.made(reservation, stored_result(result), now, unverified)
            else:
                woken = await rows.free(reservation)
            await request_rechecks(runtime, [each for each in woken if each != run_id()])
        result.unstored = None
    return result


async def _as_the_tools(gated: GatedCall, callback: Callback) -> ToolReturned | NothingDone:
    """As if the tool had returned the result, or raised the error."""
    try:
        await gate.prepare(gated)
    except Exception:  # The call has been made, whatever the gate now says of its arguments.
        job = gated.job
        given = job.clearance.arguments if job.clearance else job.call.arguments
        gated.arguments = Validated(given, given, None)
    if callback.error is not None:
        return await results.refusal(gated, ToolError(callback.error))
    return await results.returned(gated.runtime, gated, callback.result)


async def look_up(runtime: Runtime, job: jobs.CallJob) -> jobs.Reconciled | None:
    """What callbacks say of a write in doubt, if its tool returned `Pending`."""
    assert job.attempt is not None
    waiter = None
    with suppress(StoreError, TimeoutError):
        async with asyncio.timeout(STORE_SECONDS):
            waiter = await _callbacks(runtime).of_write(job.attempt.key)
    if waiter is None:
        return None
    if waiter.outcome:
        reason = "A callback has reported that it failed." if waiter.failed else REPORTED
        return jobs.Reconciled(happened=not waiter.failed, reason=reason, pending=waiter.pending)
    if activity.info().started_time < waiter.pending.expires_at:
        reason = "It was accepted, and its callback may yet come."
        return jobs.Reconciled(reason=reason, too_early=True, pending=waiter.pending)
    return None
