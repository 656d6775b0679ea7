"""The moves that involve tools: gate, read, write, reconcile."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta

from temporalio import workflow

from stepwell.loop.rules import callbacks, model_reply, obstacles, resets, tool_calls, writes
from stepwell.loop.rules.describe import describe
from stepwell.schemas import jobs, limits
from stepwell.schemas.base import Json, dumps, size
from stepwell.schemas.call_results import (
    CALL_RESULT,
    CallResult,
    NothingDone,
    Ruling,
    WriteInDoubt,
)
from stepwell.schemas.calls import Call, Unsettled
from stepwell.schemas.run import Clearance, OpenCall, RunState
from stepwell.workflows.executor import (
    OVERSIZED,
    ActivityFailed,
    ActivityOptions,
    ActivityRunner,
    as_code,
    cancel_requested,
)

TOOL_OVERHEAD_SECONDS = 120
"""Seconds on top of a tool's own timeout, for the gate, the guardrails and the store."""

INLINE_TOOL_OVERHEAD_SECONDS = 3

LOST_LOOK_UPS = 30
"""Once a reserved write has been put off this often, a look-up that is lost goes to a person."""


def job_for(runner: ActivityRunner, call: Call, open_call: OpenCall | None = None) -> jobs.CallJob:
    run = runner.run
    tool, current = run.spec.tool(call.tool), run.open_call(call.id)
    undoes = current.undoes if current else None  # The model has had no say in an undo.
    return jobs.CallJob(
        agent=run.spec.name,
        user=run.user,
        call=Call(id=call.id, tool=call.tool, arguments=call.arguments),
        untrusted=None if undoes else run.state.untrusted or None,
        clearance=open_call.clearance if open_call else None,
        earlier_runs=run.earlier_runs if tool and tool.archive else None,
        unedited=_unedited(run, open_call),
        hidden=tool.hidden if tool and not undoes else None,
        undoes=undoes,
        files_taken=run.files_taken,
    )


def _unedited(run: RunState, call: OpenCall | None) -> Json | None:
    asked = tool_calls.as_asked(run, call) if call and call.edit else None
    return asked if asked and size(dumps(asked)) < limits.DECISION_BYTES else None


def _options(runner: ActivityRunner, call: Call) -> ActivityOptions:
    tool = runner.run.spec.tool(call.tool)
    assert tool is not None
    return ActivityOptions(
        timeout=tool.timeout + TOOL_OVERHEAD_SECONDS,
        attempts=tool.attempts,
        context="tool",
        summary=as_code(describe(call)),
    )


async def run_reads(runner: ActivityRunner, batch: list[OpenCall]) -> None:
    """Run the reads at once, and record them in the order asked for, whichever finishes first."""
    run = runner.run
    refusals = [model_reply.refusal(run, call) if call.phase == "new" else None for call in batch]
    running = [call for call, refusal in zip(batch, refusals, strict=True) if not refusal]
    if len(running) == 1:
        results = iter([await _read(runner, running[0], alone=True)])
    else:
        results = iter(
            await asyncio.gather(*(_read(runner, call, alone=False) for call in running))
        )
    for call, refusal in zip(batch, refusals, strict=True):
        if refusal:
            runner.record(model_reply.refuse(run, call, *refusal))
        else:
            runner.record(tool_calls.read_finished(run, call, next(results)))


async def _read(runner: ActivityRunner, call: OpenCall, *, alone: bool) -> CallResult:
    tool, options = writes.tool_of(runner.run, call), _options(runner, call.call)
    name = jobs.TOOL + tool.name
    # Concurrent local activities can replay in another order, so only a lone read runs inline.
    if tool.inline and alone and runner.may_run_local:
        with suppress(ActivityFailed):
            short = replace(options, timeout=tool.timeout + INLINE_TOOL_OVERHEAD_SECONDS)
            return await runner.execute_local(
                name, job_for(runner, call.call, call), CALL_RESULT, short
            )
    try:
        return await runner.execute(name, job_for(runner, call.call, call), CALL_RESULT, options)
    except ActivityFailed as error:
        return NothingDone(outcome="again", reason=error.message)


async def ruling_on(
    runner: ActivityRunner, call: Call, arguments: Json, cleared: OpenCall | None = None
) -> Ruling:
    asked = call.model_copy(update={"arguments": arguments})
    options = ActivityOptions(context="tool", summary=as_code(f"Gate {describe(asked)}"))
    try:
        return await runner.execute(jobs.GATE, job_for(runner, asked, cleared), Ruling, options)
    except ActivityFailed as error:
        return Ruling(verdict="deny", reason=f"The gate could not judge it. {error.message}")


async def gate(runner: ActivityRunner, call: OpenCall) -> None:
    run, rechecks = runner.run, _rechecks(runner)
    ruling = await ruling_on(runner, call.call, call.call.arguments)
    if ruling.obstacle:
        runner.record(obstacles.met(run, call, ruling, woken=_rechecks(runner) > rechecks))
    else:
        runner.record(writes.gated(run, call, ruling))


def _rechecks(runner: ActivityRunner) -> int:
    return sync.rechecks if (sync := runner.run.ledger.sync) else 0


async def still_allowed(runner: ActivityRunner, call: OpenCall) -> bool:
    """Gate a sub-agent's call again just before it starts, and settle the call if refused."""
    ruling = await ruling_on(runner, call.call, call.call.arguments, call)
    if ruling.verdict == "allow":
        ruling.arguments = ruling.fingerprint = None
    runner.record(tool_calls.verdict_events(call, ruling))
    if ruling.verdict != "allow":
        runner.record(tool_calls.not_allowed(runner.run, call, ruling))
    return ruling.verdict == "allow" and not cancel_requested()


def repeat(runner: ActivityRunner, call: OpenCall) -> None:
    runner.record(writes.repeat(runner.run, call))


async def attempt_write(runner: ActivityRunner, call: OpenCall, was_reset: bool) -> None:
    """One attempt. Temporal never retries a write: the rules decide whether there is another."""
    run, rechecks = runner.run, _rechecks(runner)
    started = writes.started(run, call)
    runner.record(started)
    job = job_for(runner, call.call, call)
    # Only the activity may compare this with the current run id, which differs on replay.
    original = None if was_reset else workflow.info().original_execution_run_id
    job.attempt = jobs.Attempt(
        key=started.key,
        number=started.attempt,
        in_doubt=call.doubt is not None,
        execution=call.cleared_for or original,
        reservation=started.reservation,
        may_repeat=resets.may_repeat(run, started) or None,
    )
    options = replace(_options(runner, call.call), attempts=1)
    if len(job.to_bytes()) > limits.PAGE_BYTES:
        await (
            runner.drain()
        )  # This job has no room for events, and history must know that it started.
    result: CallResult
    try:
        result = await runner.execute(jobs.TOOL + started.tool, job, CALL_RESULT, options)
    except ActivityFailed as error:
        result = WriteInDoubt(reason=error.message, lost=True)
        no_worker_began_it = error.kind in (OVERSIZED, jobs.NEWER_VERSION)
        if no_worker_began_it and all(each.key != started.key for each in resets.in_doubt(run)):
            result = NothingDone(outcome="refused", reason=error.message)
    if result.ruling and result.ruling.obstacle and not call.doubt:
        runner.record(obstacles.met(run, call, result.ruling, woken=_rechecks(runner) > rechecks))
        return
    runner.record(writes.attempted(run, call, result))
    if call.phase == "ready" or (call.doubt and call.doubt.retry):
        await _pause(runner, min(2 ** (call.attempts - 1), 30), "Pause before another attempt")


async def reconcile(runner: ActivityRunner, call: OpenCall, unsettled: Unsettled) -> None:
    run, own = runner.run, unsettled.key == call.key
    asked = workflow.now()
    found = await look_up(runner, unsettled, call if own else None)
    if callbacks.has_come(run, call):
        return
    if (found.unavailable or found.too_early) and not (run.stopping or (own and found.pending)):
        runner.record(obstacles.look_up_deferred(run, call, found))
        return
    deadline = None if found.stored else _deadline_if_lost(runner, call, own)
    deadline = max(filter(None, [deadline, found.in_flight_until]), default=None)
    if found.happened is False and deadline and asked < deadline and not found.pending:
        # A silent worker may still be at it. Ask again once the attempt's deadline has passed.
        if not runner.journal.must_stop() and not run.stopping:
            left = max((deadline - workflow.now()).total_seconds(), 0)
            await _pause(runner, left + 0.01, "Wait out the deadline of a lost attempt")
            return
        found.happened, found.reason = None, "The attempt may still be running."
    runner.record(writes.reconciled(run, call, unsettled, found))


async def look_up(
    runner: ActivityRunner, write: Unsettled, own: OpenCall | None = None
) -> jobs.Reconciled:
    """Ask whether a write happened: an open call's own, or one from another run."""
    asked = own.call if own else Call(id=write.call, tool=write.tool, arguments=write.arguments)
    job = job_for(runner, asked, own)
    if own is None:
        job.clearance = Clearance(arguments=write.arguments, fingerprint=write.fingerprint)
        job.earlier_runs = [write.run_id]
    job.attempt = jobs.Attempt(
        key=write.key,
        number=own.attempts if own else 0,
        in_doubt=True,
        reservation=write.reservation,
    )
    options = replace(_options(runner, asked), summary=as_code(f"Did {write.tool} happen?"))
    try:
        return await runner.execute(jobs.RECONCILE, job, jobs.Reconciled, options)
    except ActivityFailed as error:
        found = jobs.Reconciled(reason=f"It could not be looked up. {error.message}")
        # Only the store knows whose write has the key. A person would find any run's at the backend.
        if error.kind == "lost" and own and write.reservation:
            found.unavailable = (own.deferrals or 0) < LOST_LOOK_UPS or None
        return found


def _deadline_if_lost(runner: ActivityRunner, call: OpenCall, own: bool) -> datetime | None:
    """When a lost attempt must be over. It may have waited for a worker, so count from its loss."""
    timeout = timedelta(seconds=writes.tool_of(runner.run, call).timeout)
    if not own:
        return (runner.run.child_ended_at or runner.run.started_at) + timeout
    doubt = call.doubt  # A reset, too, may have cut off an attempt that is still under way.
    return doubt.at + timeout if doubt and (doubt.lost or doubt.reset) else None


async def _pause(runner: ActivityRunner, seconds: float, summary: str) -> None:
    await runner.flush()
    with suppress(TimeoutError):
        await workflow.wait_condition(
            runner.journal.must_stop, timeout=seconds, timeout_summary=summary
        )
