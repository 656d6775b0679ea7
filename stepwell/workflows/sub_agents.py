"""Runs a sub-agent as a child workflow, and tells a parent what its child is waiting for."""

import asyncio
from contextlib import suppress

from temporalio import workflow
from temporalio.common import RawValue
from temporalio.exceptions import FailureError, WorkflowAlreadyStartedError

from stepwell.loop.rules import stop_conditions, sub_agents, tool_calls, writes
from stepwell.loop.rules.interim import unanswered
from stepwell.schemas import events as ev
from stepwell.schemas import jobs, limits
from stepwell.schemas.payloads import pack
from stepwell.schemas.request import WORKFLOW
from stepwell.schemas.run import OpenCall, RunState
from stepwell.workflows import interim, shown_messages
from stepwell.workflows.executor import (
    ActivityFailed,
    ActivityOptions,
    ActivityRunner,
    as_code,
    cancel_requested,
    discard_outcome,
)
from stepwell.workflows.journal import Journal
from stepwell.workflows.tool_calls import job_for, still_allowed

START_ATTEMPTS = 30


_REVIEW_EVENTS = (
    *(ev.ReviewOpened, ev.DecisionJudged, ev.ReviewEscalated, ev.ReviewClosed),
    *(ev.CommittedLate, ev.ChildWaiting, ev.Returned),
)


async def delegate(runner: ActivityRunner, call: OpenCall, was_reset: bool) -> None:
    run = runner.run
    if not await still_allowed(runner, call):
        return
    if obstacle := sub_agents.obstacle(run):
        runner.record(tool_calls.settle(run, call, "denied", obstacle))
        return
    agent = writes.tool_of(run, call).agent or ""
    event = sub_agents.delegated(run, call, agent)
    args = [sub_agents.request(run, call, agent), sub_agents.parentage(run, event, was_reset)]
    told = len(run.shown or ())
    runner.record(event)
    await runner.flush()
    if child := await _start(event, [pack(each) for each in args]):
        await shown_messages.pass_down(runner, (run.shown or [])[told:])
        await _wait_for(runner, child)
        if not child.done():
            child.cancel()  # It stops in good order, and what it did is collected as ever.
            await workflow.wait([child])
        discard_outcome(child)
    await _collect(runner, call, event)


async def _wait_for(runner: ActivityRunner, child: asyncio.Future[RawValue]) -> None:
    run = runner.run

    def is_over() -> bool:
        return child.done() or cancel_requested() or run.stopping is not None or _history_is_full()

    while True:
        await workflow.wait_condition(lambda: is_over() or bool(unanswered(run)))
        if is_over():
            return
        await interim.reply(runner)
        await runner.flush()


async def _start(event: ev.Delegated, args: list[RawValue]) -> asyncio.Future[RawValue] | None:
    """A child from before a reset must end first: one under a new id would have new keys.

    None if it has not, and is then the one to collect.
    """
    for attempt in range(START_ATTEMPTS):
        with suppress(WorkflowAlreadyStartedError):
            return await workflow.start_child_workflow(
                WORKFLOW,
                args=args,
                id=event.run_id,
                result_type=RawValue,
                parent_close_policy=workflow.ParentClosePolicy.REQUEST_CANCEL,
                static_summary=as_code(f"Sub-agent {event.agent}"),
            )
        with suppress(FailureError):  # It has just ended.
            await workflow.get_external_workflow_handle(event.run_id).cancel()
        with suppress(TimeoutError):
            await workflow.wait_condition(
                cancel_requested,
                timeout=min(2**attempt / 4, 30),
                timeout_summary="Wait for the sub-agent from before a reset",
            )
            break
    return None


def _history_is_full() -> bool:
    """A child's reports fill a history that cannot continue as new until the child has ended."""
    info = workflow.info()
    return (
        info.get_current_history_length() > limits.PARENT_HISTORY_EVENTS
        or info.get_current_history_size() > limits.PARENT_HISTORY_BYTES
    )


async def _collect(runner: ActivityRunner, call: OpenCall, event: ev.Delegated) -> None:
    """From the child's history, which also tells what a child that was terminated had done."""
    run = runner.run
    job = jobs.CollectJob(**dict(job_for(runner, call.call, call)), child=event.run_id)
    summary = as_code(f"Collect {event.agent}")
    try:
        options = ActivityOptions(timeout=300, attempts=20, context="tool", summary=summary)
        collected = await runner.execute(jobs.COLLECT, job, jobs.ChildOutcome, options)
    except ActivityFailed as error:
        blocker = f"Run {event.run_id} could not be read, and may have written. {error.message}"
        runner.record(ev.Returned(call=event.call, run_id=event.run_id, status="failed"))
        runner.record(tool_calls.settle(run, call, "unknown", blocker))
        runner.record(stop_conditions.stop("blocked", "repeated_failure", blocker))
    else:
        runner.record(sub_agents.returned(run, call, collected))


def _is_of_a_long_wait(run: RunState, event: ev.Event) -> bool:
    if isinstance(event, ev.WaitClosed):
        return any(wait.id == event.wait_id for wait in sub_agents.waits_for_parent(run))
    return isinstance(event, ev.WaitOpened) and event.wait.kind in sub_agents.LONG_WAITS


class ParentReporter:
    """Keeps the parent's copy of this run's open reviews and long waits up to date."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._changed = self._sending = False
        journal.listeners.append(self._on_event)

    @property
    def idle(self) -> bool:
        return not (self._changed or self._sending)

    def _on_event(self, event: ev.Event) -> None:
        refused = isinstance(event, ev.DecisionJudged) and not event.applied
        run = self._journal.run
        if run.parent and not refused:
            self._changed |= isinstance(event, _REVIEW_EVENTS) or _is_of_a_long_wait(run, event)

    async def send(self) -> None:
        while True:
            await workflow.wait_condition(lambda: self._changed)
            self._changed, self._sending = False, True
            run = self._journal.run
            waiting = ev.ChildWaiting(run_id=run.run_id, reviews=sub_agents.reviews_for_parent(run))
            waiting.waits = sub_agents.waits_for_parent(run) or None
            with suppress(FailureError):  # The parent was terminated.
                parent = workflow.get_external_workflow_handle(run.parent or "")
                await parent.signal(jobs.CHILD_SIGNAL, pack(waiting))
            self._sending = False
