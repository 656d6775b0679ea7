"""Runs a sub-agent as a child workflow, and tells a parent what its child is waiting for."""

from contextlib import suppress

from temporalio import workflow
from temporalio.common import RawValue
from temporalio.exceptions import FailureError, WorkflowAlreadyStartedError

from stepwell.loop import calls, delegation, stopping, writes
from stepwell.schemas import events as ev
from stepwell.schemas import jobs
from stepwell.schemas.payloads import pack
from stepwell.schemas.request import WORKFLOW
from stepwell.schemas.run import OpenCall
from stepwell.workflows import acting
from stepwell.workflows.journal import Journal
from stepwell.workflows.work import Failed, Terms, Work, as_code, cancelled, ignore

_REVIEW_EVENTS = (
    *(ev.ReviewOpened, ev.DecisionJudged, ev.ReviewEscalated, ev.ReviewClosed),
    *(ev.CommittedLate, ev.ChildWaiting, ev.Returned),
)


async def delegate(work: Work, call: OpenCall, was_reset: bool) -> None:
    run = work.run
    if not await acting.still_allowed(work, call):
        return
    if obstacle := delegation.obstacle(run):
        work.record(calls.answer(run, call, "denied", obstacle))
        return
    agent = writes.tool_of(run, call).agent or ""
    event = delegation.delegated(run, call, agent)
    args = [delegation.request(run, call, agent), delegation.parentage(run, event, was_reset)]
    work.record(event)
    await work.flush()
    try:
        child = await workflow.start_child_workflow(
            WORKFLOW,
            args=[pack(each) for each in args],
            id=event.run_id,
            result_type=RawValue,
            parent_close_policy=workflow.ParentClosePolicy.REQUEST_CANCEL,
            static_summary=as_code(f"Sub-agent {agent}"),
        )
    except WorkflowAlreadyStartedError:
        work.record(ev.Returned(call=event.call, run_id=event.run_id, status="failed"))
        busy = "The sub-agent is still winding up the same task, from before a reset."
        work.record(calls.answer(run, call, "error", busy))
        return
    await workflow.wait_condition(lambda: child.done() or cancelled() or run.stopping is not None)
    if not child.done():
        child.cancel()  # It stops in good order, and what it did is collected like any other time.
        await workflow.wait([child])
    ignore(child)
    await _collect(work, call, event)


async def _collect(work: Work, call: OpenCall, event: ev.Delegated) -> None:
    """From the child's history, which also tells what a child that was terminated had done."""
    run = work.run
    job = jobs.CollectJob(**dict(acting.job_for(work, call.call, call)), child=event.run_id)
    summary = as_code(f"Collect {event.agent}")
    try:
        terms = Terms(timeout=300, attempts=20, context="tool", summary=summary)
        collected = await work.do(jobs.COLLECT, job, jobs.Collected, terms)
    except Failed as error:
        blocker = f"Run {event.run_id} could not be read, and may have written. {error.message}"
        work.record(ev.Returned(call=event.call, run_id=event.run_id, status="failed"))
        work.record(calls.answer(run, call, "unknown", blocker))
        work.record(stopping.stop("blocked", "repeated_failure", blocker))
    else:
        work.record(delegation.returned(run, call, collected))


class Reports:
    """Keeps the parent's copy of this run's open reviews up to date."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._changed = self._sending = False
        journal.listeners.append(self._hear)

    @property
    def idle(self) -> bool:
        return not (self._changed or self._sending)

    def _hear(self, event: ev.Event) -> None:
        refused = isinstance(event, ev.DecisionJudged) and not event.applied
        if self._journal.run.parent and isinstance(event, _REVIEW_EVENTS) and not refused:
            self._changed = True

    async def send(self) -> None:
        while True:
            await workflow.wait_condition(lambda: self._changed)
            self._changed, self._sending = False, True
            run = self._journal.run
            waiting = ev.ChildWaiting(run_id=run.run_id, reviews=delegation.for_the_parent(run))
            with suppress(FailureError):  # The parent was terminated.
                parent = workflow.get_external_workflow_handle(run.parent or "")
                await parent.signal(jobs.CHILD_SIGNAL, pack(waiting))
            self._sending = False
