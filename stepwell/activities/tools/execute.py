"""Gate a call and run its tool, in one activity, so that nothing can come between the two."""

import asyncio
import time
from contextlib import suppress
from functools import partial
from typing import Any

from temporalio import activity
from temporalio.exceptions import ApplicationError

from stepwell.activities.heartbeat import Heartbeat
from stepwell.activities.reservations.settling import Settler, proves_nothing_happened
from stepwell.activities.runtime import ABSENT, Runtime, failure, is_last_attempt, timing
from stepwell.activities.tools import callbacks, gate, results
from stepwell.activities.tools.gate import GatedCall
from stepwell.agents.hooks import call_tool
from stepwell.agents.pending import Pending
from stepwell.agents.undo import UndoFunction
from stepwell.agents.verdicts import Denied, ToolError
from stepwell.schemas import jobs
from stepwell.schemas.base import brief, clip
from stepwell.schemas.call_results import (
    CallResult,
    NothingDone,
    Ruling,
    SkippedAfterReset,
    WriteInDoubt,
)
from stepwell.schemas.calls import LateCommit


async def call(runtime: Runtime, job: jobs.CallJob, heartbeat: Heartbeat) -> CallResult:
    try:
        gated = await gate.load_call(runtime, job)
    except ApplicationError as error:
        if error.type == jobs.NEWER_VERSION or not (job.attempt or is_last_attempt()):
            raise
        ruling = gate.removed(job) if error.type == ABSENT else None
        return _after_reset(job) or NothingDone(
            outcome="again", ruling=ruling, reason=error.message
        )
    if gated.tool.writes and not job.attempt:
        reason = f"{job.call.tool} has become a write since this run began. Start a new run."
        return NothingDone(outcome="refused", ruling=Ruling(verdict="deny", reason=reason))
    if not (job.attempt and gated.reserver and gated.reserver.wanted):
        return await _gate_and_run(gated, heartbeat, None)
    describe = partial(results.late_text, gated)
    settler = Settler(gated.reserver, describe, retry=job.attempt.in_doubt)
    try:
        result = await _gate_and_run(gated, heartbeat, settler)
        await settler.settle(result)
    except BaseException:
        settler.follow()
        raise
    return result


async def _gate_and_run(
    gated: GatedCall, heartbeat: Heartbeat, settler: Settler | None
) -> CallResult:
    job, ruling = gated.job, await gate.judge(gated)
    if ruling.obstacle and ruling.obstacle.kind == "own":
        return WriteInDoubt(reason=ruling.reason, idempotent=False, lost=True)
    if ruling.obstacle and settler:
        return NothingDone(outcome="refused", ruling=ruling)
    if ruling.verdict != "allow":
        # After a reset, the gate may be refusing the write just because it has been made.
        return _after_reset(job) or NothingDone(outcome="refused", ruling=ruling)
    ruling.arguments = ruling.fingerprint = None
    began = time.monotonic()
    result = await (_write(gated, heartbeat, settler) if job.attempt else _read(gated))
    result.ruling, result.timing = ruling, timing(time.monotonic() - began)
    if job.attempt and job.attempt.number > 1:
        result.timing.attempts = job.attempt.number
    return result


async def _run(gated: GatedCall) -> Any:
    tool, arguments = gated.tool, gated.values
    if name := tool.signature.context_name:
        arguments[name] = gated.ctx
    if isinstance(tool, UndoFunction) and (undoes := gated.job.undoes) and undoes.result:
        arguments["result"] = undoes.result["value"]
        with suppress(ValueError):  # Masking may have left what its type does not allow.
            returns = tool.write.signature.returns
            arguments["result"] = returns.validate_python(arguments["result"], by_name=True)
    try:
        return await call_tool(tool.function, arguments)
    except SystemExit:
        raise RuntimeError("the tool called sys.exit") from None


async def _read(gated: GatedCall) -> CallResult:
    tool = gated.tool
    try:
        async with asyncio.timeout(tool.timeout) as limit:
            value = await _run(gated)
    except (ToolError, Denied) as error:
        if isinstance(error, ToolError) and error.retry and not is_last_attempt():
            raise failure(gated.served.safe(error), "ToolError") from None
        return await results.refusal(gated, error)
    except Exception as error:
        reason = _timed_out(gated) if limit.expired() else _raised(gated, error)
        if not is_last_attempt():
            raise failure(reason, type(error).__name__) from None
        return NothingDone(outcome="again", reason=f"{reason} It has no attempts left.")
    return await _outcome(gated, value)


async def _outcome(gated: GatedCall, value: Any) -> CallResult:
    if isinstance(value, Pending):
        return await results.pending(gated, value)
    return await results.returned(gated.runtime, gated, value)


async def _write(gated: GatedCall, heartbeat: Heartbeat, settler: Settler | None) -> CallResult:
    runtime, tool = gated.runtime, gated.tool
    if gated.reserver and not await gated.reserver.still_holds():
        return NothingDone(outcome="again", reason="Its reservation could not be confirmed.")
    if held := _must_not_start(gated, heartbeat):
        return held
    # A task of its own: neither the deadline nor a cancellation interrupts a write.
    write = asyncio.create_task(_run(gated))
    if settler:
        settler.writing(write)
    runtime.late.watch(write, heartbeat, lambda value: _late_commit(gated, value))
    await asyncio.wait([write], timeout=tool.timeout)
    if not write.done():
        heartbeat.given_up = True
        reason = _timed_out(gated)
        return WriteInDoubt(reason=reason, running=True, idempotent=tool.idempotent)
    error = asyncio.CancelledError() if write.cancelled() else write.exception()
    if isinstance(error, ToolError | Denied):
        return await results.refusal(gated, error)
    if error and proves_nothing_happened(tool, error):
        return await results.refusal(gated, ToolError(f"{_raised(gated, error)} It did nothing."))
    if error is not None:
        return WriteInDoubt(reason=_raised(gated, error), idempotent=tool.idempotent)
    return await _outcome(gated, write.result())


def _must_not_start(gated: GatedCall, heartbeat: Heartbeat) -> CallResult | None:
    attempt = gated.job.attempt
    assert attempt is not None
    if heartbeat.late:
        late = NothingDone(outcome="again", reason="The attempt was late, so it was not started.")
        return _after_reset(gated.job) or late
    if gated.tool.idempotent:
        return None
    if attempt.in_doubt:
        return NothingDone(outcome="refused", reason="It is no longer idempotent.")
    if gated.reserver and not attempt.may_repeat:
        return None  # Its row would have shown.
    if skipped := _after_reset(gated.job):
        skipped.unreserved = attempt.may_repeat
    return skipped


def _after_reset(job: jobs.CallJob) -> SkippedAfterReset | None:
    attempt, execution = job.attempt, activity.info().workflow_run_id
    if attempt is None or attempt.in_doubt or attempt.execution == execution:
        return None
    reason = "The run was reset, and may have made this write before that."
    return SkippedAfterReset(reason=reason, execution=execution)


def _timed_out(gated: GatedCall) -> str:
    return f"{gated.tool.name} did not finish within {gated.tool.timeout:g} seconds."


def _raised(gated: GatedCall, error: BaseException) -> str:
    gated.served.log_failure(f"the tool {gated.tool.name} raised", error)
    return f"{gated.tool.name} raised {type(error).__name__}."


async def _late_commit(gated: GatedCall, value: Any) -> LateCommit | None:
    job = gated.job
    if isinstance(value, Pending):
        await callbacks.expect_after_timeout(gated, value)
        return None
    assert job.attempt and gated.arguments
    return LateCommit(
        run_id=gated.ctx.run_id,
        call=job.call.id,
        tool=job.call.tool,
        arguments=brief(gated.arguments.shown),
        key=job.attempt.key,
        attempt=job.attempt.number,
        result=clip(await results.late_text(gated, value), 1000),
        idempotent=gated.tool.idempotent,
    )
