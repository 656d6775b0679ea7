"""Finds out whether a write in doubt happened."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from typing import Any

from temporalio import activity

from stepwell.activities.reservations import look_up
from stepwell.activities.runtime import Runtime, failure, is_last_attempt, run_id
from stepwell.activities.tools import callbacks, gate
from stepwell.agents import internal
from stepwell.agents.context import Context
from stepwell.agents.verdicts import Denied, Review
from stepwell.history import traces
from stepwell.loop.rules.reviews import outcome_rules
from stepwell.loop.state import changed
from stepwell.schemas import events as ev
from stepwell.schemas import jobs
from stepwell.schemas.calls import LateCommit
from stepwell.schemas.errors import RunNotFound
from stepwell.schemas.request import same_person
from stepwell.schemas.reservations import Reservation
from stepwell.schemas.reviews import Rule
from stepwell.schemas.state import State
from stepwell.store import StoreError

STORE_SECONDS = 5


async def reconcile(runtime: Runtime, job: jobs.CallJob) -> jobs.Reconciled:
    reservation = job.attempt and job.attempt.reservation
    if reservation:
        found = await _reserved(runtime, job, reservation)
    else:
        found = await _look_up(runtime, job, next(iter(job.earlier_runs or ()), None))
    found.execution = activity.info().workflow_run_id
    return found


async def _reserved(
    runtime: Runtime, job: jobs.CallJob, reservation: Reservation
) -> jobs.Reconciled:
    row = await look_up.in_the_store(runtime, job, reservation)
    if isinstance(row, jobs.Reconciled):
        return row
    found = await _look_up(runtime, look_up.as_first_made(job, row), row.started_by)
    if found.happened is None and await look_up.watch_if_in_flight(runtime, row):
        found.too_early = True
    if found.pending:
        return found
    if found.happened is False and row.state == "overdue":
        found.happened, found.reason = None, "The attempt may still be running."
    # Once it has been retried, the row's state tells of one attempt, and not of all.
    all_ended = row.state == "doubt" and row.attempt is not None
    if found.happened is False and not all_ended and activity.info().started_time < row.deadline:
        found.in_flight_until = row.deadline
    return found


async def _look_up(runtime: Runtime, job: jobs.CallJob, made_by: str | None) -> jobs.Reconciled:
    """Only True and False are answers. An error, or anything else, leaves it unknown."""
    if late := await _stored_commit(runtime, job):
        return jobs.Reconciled(happened=True, reason=late.result)
    if pending := await callbacks.look_up(runtime, job):
        return pending
    gated = await gate.load_call(runtime, job)
    if made_by and made_by != run_id():
        gated.ctx = await _as_in(made_by, gated)
    tool = gated.tool
    rules = (
        outcome_rules([internal.rule_of(tool.review)]) if isinstance(tool.review, Review) else []
    )
    try:
        async with asyncio.timeout(tool.timeout):
            demands = await gate.prepare(gated)
            with suppress(Exception):  # A policy that now refuses must not stop the look-up.
                rules = outcome_rules([internal.rule_of(await gate.usual_review(gated))])
                rules = (
                    outcome_rules((await gate.rules_for(gated, demands))[0]) or rules or [Rule()]
                )
            if tool.reconcile is None:
                return jobs.Reconciled(reason="The tool has no reconcile function.", rules=rules)
            said = await tool.reconcile(gated.offered)
    except Exception as error:
        gated.served.log_failure(f"reconcile of {tool.name} failed", error)
        reason = f"Its reconcile function failed ({type(error).__name__})."
        if not is_last_attempt() and not isinstance(error, Denied):
            raise failure(reason, type(error).__name__) from None
        return jobs.Reconciled(reason=reason, rules=rules)
    if said is True:
        return jobs.Reconciled(happened=True, reason="The write happened, as a look-up confirmed.")
    if said is False:
        reason = "A look-up found that it certainly did not happen."
        return jobs.Reconciled(happened=False, reason=reason, rules=rules)
    return jobs.Reconciled(reason="Its reconcile function cannot tell.", rules=rules)


async def _as_in(made_by: str, gated: gate.GatedCall) -> Context[Any]:
    """The `ctx` with the caller's context and the files of the run that began the write.

    Asked about another ticket, `reconcile` would say that the write did not happen.
    """
    runtime, events, state = gated.runtime, list[ev.Event](), State()
    with suppress(RunNotFound):
        events = (await traces.find(runtime.temporal, lambda: runtime.store, made_by)).events
    first = events[0] if events else None
    if not (isinstance(first, ev.Started) and same_person(first.user, gated.job.user)):
        return replace(gated.ctx, context={})
    for event in events:
        if isinstance(event, ev.Inherited):
            state = State(files=event.state.files)
        elif isinstance(event, ev.StateChanged) and event.change.files:
            state = changed(state, event.change)
    state = gated.ctx.state.model_copy(update={"files": state.files})
    return replace(gated.ctx, context=first.context or {}, state=state)


async def _stored_commit(runtime: Runtime, job: jobs.CallJob) -> LateCommit | None:
    """An earlier run's write may have returned after that run's end."""
    assert job.attempt is not None
    with suppress(StoreError, TimeoutError):
        async with asyncio.timeout(STORE_SECONDS):
            for earlier in job.earlier_runs or ():
                for event in await runtime.store.late_commits(earlier):
                    if event.commit.key == job.attempt.key:
                        return event.commit
    return None
