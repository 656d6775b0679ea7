"""Waits out a provider's outage, in one activity, since Temporal's retries add no history."""

from contextlib import suppress

from temporalio import workflow

from stepwell.loop.rules import budgets, outages
from stepwell.schemas import events as ev
from stepwell.schemas import jobs
from stepwell.schemas.outages import Outage
from stepwell.workflows import model_job, web_ui
from stepwell.workflows.executor import (
    ActivityInterrupted,
    ActivityOptions,
    ActivityRunner,
    cancel_requested,
)
from stepwell.workflows.model_job import ModelFailed


class BudgetUsedUp(ActivityInterrupted):
    def __init__(self, stopping: ev.Stopping) -> None:
        super().__init__()
        self.stopping = stopping


async def wait_out(
    runner: ActivityRunner, job: jobs.ModelJob, failures: list[ModelFailed]
) -> jobs.Reply:
    """Ask the models that failed so, in turn. Raises ModelFailed, or ActivityInterrupted."""
    run, models = runner.run, [each.failure.model for each in failures]
    specs = [model_job.spec_at(run, position) for position in models]
    wait = outages.wait_for(run, specs, failures[0].message)
    runner.record(ev.WaitOpened(wait=wait))
    workflow.set_current_details(web_ui.details(run))

    def close(closure: str) -> None:
        runner.record(outages.closed(run, wait, closure))
        workflow.set_current_details(web_ui.details(run))

    asked = max(each.failure.pause or 0 for each in failures)
    try:
        reply = await _keep_asking(runner, job, Outage(models=models, until=wait.deadline), asked)
    except ActivityInterrupted:
        close("abandoned")
        raise
    except ModelFailed as error:
        close("expired" if error.failure.may_pass else "failed")
        raise
    close("answered")
    return reply


async def _keep_asking(
    runner: ActivityRunner, job: jobs.ModelJob, outage: Outage, asked: float | None
) -> jobs.Reply:
    """A model whose failure turns into one that will not pass leaves the others to go on."""
    while True:
        chance = workflow.random().random()
        await _sleep(runner, outages.pause(outage.tries, _left(outage), asked, chance))
        try:
            return await _ask_in_turn(runner, job, outage)
        except ModelFailed as error:
            if error.failure.may_pass:
                _require_budget(runner)
            others = [each for each in outage.models if each != error.failure.model]
            if error.failure.may_pass or error.is_final or not others or _left(outage) <= 0:
                raise
            outage.models, outage.tries, asked = others, error.failure.tries, None


async def _ask_in_turn(runner: ActivityRunner, job: jobs.ModelJob, outage: Outage) -> jobs.Reply:
    run, budget = runner.run, budgets.left(runner.run)
    outage.tokens, outage.cost = budget.get("tokens"), budget.get("cost")
    timeout = max(model_job.spec_at(run, position).timeout for position in outage.models)
    options = ActivityOptions(
        timeout=timeout + model_job.WAITING_SECONDS,
        attempts=outages.most_requests(_left(outage)),
        pause=outages.PAUSES[0],
        longest_pause=outages.BACKED_OFF,
        context="model",
        summary="Ask until the provider is back",
    )
    turn = job.model_copy(update={"model": outage.model_for(1), "outage": outage})
    return await model_job.execute(runner, turn, options)


async def _sleep(runner: ActivityRunner, seconds: float) -> None:
    """Raises ActivityInterrupted on a cancellation, or once a budget is used up."""
    _require_budget(runner)
    await runner.flush()
    left = budgets.seconds_left(runner.run)
    with suppress(TimeoutError):
        await workflow.wait_condition(
            cancel_requested,
            timeout=seconds if left is None else min(seconds, max(left, 0) + 0.001),
            timeout_summary="Pause before asking the provider again",
        )
    if cancel_requested():
        raise ActivityInterrupted
    runner.journal.tick()
    _require_budget(runner)


def _require_budget(runner: ActivityRunner) -> None:
    if stopping := budgets.exhausted(runner.run, next_step=False):
        raise BudgetUsedUp(stopping)


def _left(outage: Outage) -> float:
    assert outage.until is not None
    return (outage.until - workflow.now()).total_seconds()
