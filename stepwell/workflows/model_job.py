"""One activity that asks a model, and the record of what came of it."""

from stepwell.loop.rules import budgets, model_reply
from stepwell.schemas import events as ev
from stepwell.schemas import jobs
from stepwell.schemas.outages import ModelFailure
from stepwell.schemas.result import Spend
from stepwell.schemas.run import RunState
from stepwell.schemas.spec import ModelSpec
from stepwell.workflows.executor import ActivityFailed, ActivityOptions, ActivityRunner

WAITING_SECONDS = 86_400
"""On top of a model's timeout, for the wait under a worker's cap on calls to it.

The worker keeps the timeout itself, and heartbeats show when a worker is lost.
"""


class ModelFailed(ActivityFailed):
    def __init__(self, error: ActivityFailed, position: int) -> None:
        super().__init__(error.kind, error.message, error.details)
        detail = error.details[0] if error.details else None
        if detail and "model" in detail:
            self.failure = ModelFailure.model_validate(detail)
        else:
            spent = None if detail is None else Spend.model_validate(detail)
            self.failure = ModelFailure(model=position, spend=spent)

    @property
    def is_final(self) -> bool:
        """No other model is asked after it."""
        return self.kind in ("overflow", "content_filter") and self.failure.model != jobs.SIDE_MODEL


def spec_at(run: RunState, position: int) -> ModelSpec:
    side = run.spec.side_model if position == jobs.SIDE_MODEL else None
    return side or run.spec.models[position]


async def execute(
    runner: ActivityRunner, job: jobs.ModelJob, options: ActivityOptions
) -> jobs.Reply:
    """Raises ModelFailed, or ActivityInterrupted. A reply during a wait cannot use the time up."""
    run = runner.run
    try:
        left = None if job.purpose == "interim" else budgets.seconds_left(run)
        reply = await runner.execute_unless_stopped(jobs.MODEL, job, jobs.Reply, options, left)
    except ActivityFailed as error:
        failed = ModelFailed(error, job.model)
        name, spent = spec_at(run, failed.failure.model).name, failed.failure.spend
        runner.record(
            ev.Consulted(purpose=job.purpose, model=name, spend=spent, error=error.message)
        )
        raise failed from None
    runner.record(model_reply.consulted(job.purpose, reply))
    return reply
