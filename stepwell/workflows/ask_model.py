"""Asks the model, then its fallbacks, and waits out an outage."""

from typing import Any

from stepwell.loop.rules import (
    budgets,
    outages,
    simulation,
)
from stepwell.schemas import events as ev
from stepwell.schemas import jobs
from stepwell.schemas.outages import Outage
from stepwell.workflows import model_job
from stepwell.workflows.executor import (
    ActivityInterrupted,
    ActivityOptions,
    ActivityRunner,
)
from stepwell.workflows.model_job import ModelFailed
from stepwell.workflows.outages import BudgetUsedUp, wait_out

OPTIONAL_ATTEMPTS = 2
"""For intake, summaries and interim replies, without which a run can go on."""


async def ask(
    runner: ActivityRunner, purpose: ev.Purpose, summary: str, **fields: Any
) -> jobs.Reply | None:
    """Try the model, then its fallbacks, and then wait out an outage.

    None if the run was cancelled, or used up a budget meanwhile.
    """
    run = runner.run
    job = jobs.ModelJob(agent=run.spec.name, purpose=purpose, **fields)
    try:
        return await _ask_each(runner, job, summary)
    except BudgetUsedUp as error:
        runner.record(error.stopping)
        return None
    except ActivityInterrupted:
        if not runner.journal.must_stop():
            runner.record(budgets.used_up(run, "seconds"))
        return None


async def _ask_each(runner: ActivityRunner, job: jobs.ModelJob, summary: str) -> jobs.Reply:
    run, optional = runner.run, job.purpose in outages.OPTIONAL
    models = list(enumerate(run.spec.models))
    if run.spec.side_model and job.purpose not in ("step", "interim"):
        models.insert(0, (jobs.SIDE_MODEL, run.spec.side_model))
    failures: list[ModelFailed] = []
    for position, model in models:
        own = job.model_copy(update={"model": position, "now": simulation.recorded_time(run)})
        if outages.would_wait(run, job.purpose, model):
            own.outage = Outage(models=[position])
        options = ActivityOptions(
            timeout=model.timeout + model_job.WAITING_SECONDS,
            attempts=min(model.attempts, OPTIONAL_ATTEMPTS) if optional else model.attempts,
            context="model",
            summary=summary,
        )
        try:
            return await model_job.execute(runner, own, options)
        except ModelFailed as error:
            if error.is_final:
                raise
            failures.append(error)
    if passing := [each for each in failures if each.failure.may_pass]:
        return await wait_out(runner, job, passing)
    raise failures[-1]
