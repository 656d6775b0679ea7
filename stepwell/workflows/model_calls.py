"""The moves that involve the model, the user's words or the answer."""

from contextlib import suppress
from typing import Any, cast

from stepwell.loop.context import carried_by
from stepwell.loop.rules import (
    answers,
    budgets,
    compaction,
    model_reply,
    outages,
    simulation,
    stop_conditions,
    user_input,
)
from stepwell.schemas import events as ev
from stepwell.schemas import jobs
from stepwell.schemas.outages import Outage
from stepwell.schemas.request import Message
from stepwell.workflows import model_job
from stepwell.workflows.executor import (
    ActivityFailed,
    ActivityInterrupted,
    ActivityOptions,
    ActivityRunner,
)
from stepwell.workflows.model_job import ModelFailed
from stepwell.workflows.outages import BudgetUsedUp, wait_out

OPTIONAL_ATTEMPTS = 2
"""For intake, summaries and interim replies, without which a run can go on."""


async def call_model(runner: ActivityRunner) -> None:
    run = runner.run
    try:
        summary = f"Step {run.usage.steps + 1}: the model decides"
        reply = await ask(runner, "step", summary)
    except ActivityFailed as error:
        if error.kind == "overflow" and not await load_carried(runner):
            return
        if error.kind == "overflow" and (cut := compaction.after_overflow(run)):
            await compact(runner, cut)
        else:
            runner.record(
                stop_conditions.model_failed(cast(jobs.ModelFault, error.kind), error.message)
            )
        return
    if reply:
        runner.record(model_reply.replied(run, reply))


async def run_intake(runner: ActivityRunner) -> None:
    intake = None
    with suppress(ActivityFailed, ValueError):
        if reply := await ask(runner, "intake", "Read the goal from the user's words"):
            intake = user_input.Intake.model_validate_json(reply.text or "")
    runner.record(user_input.goal_set(runner.run, intake))


async def load_carried(runner: ActivityRunner) -> bool:
    """False if it fails, which stops the run."""
    if (carried := carried_by(runner.run.context)) is None:
        return True
    job = jobs.LoadCarriedJob(agent=runner.run.spec.name, carried=carried)
    options = ActivityOptions(attempts=8, summary="Fetch the earlier turns")
    try:
        found = await runner.execute(jobs.LOAD_CARRIED, job, jobs.Entries, options)
    except ActivityFailed as error:
        runner.record(stop_conditions.stop("blocked", "store_unavailable", error.message))
        return False
    runner.record(ev.CarriedLoaded(entries=found.entries))
    return True


async def compact(runner: ActivityRunner, cut: compaction.Cut) -> None:
    summary = None
    if cut.wants_summary:
        with suppress(ActivityFailed):
            reply = await ask(runner, "summary", "Sum up older steps", keep=cut.keep, room=cut.room)
            summary = reply.text if reply and reply.finish == "stop" else None
    runner.record(compaction.compacted(runner.run, cut, summary))


async def reflect(runner: ActivityRunner) -> None:
    run = runner.run
    assert run.draft is not None
    try:
        reply = await ask(runner, "reflect", "Reflect on the answer", answer=run.draft.answer)
        if reply:
            judged = answers.Reflection.model_validate_json(reply.text or "")
            problems = [] if judged.sound else judged.problems or ["It was found unsound."]
            runner.record(answers.reflected(run, problems))
    except ActivityFailed as error:
        runner.record(stop_conditions.unverified([f"Reflection failed: {error.message}"]))
    except ValueError:
        runner.record(answers.reflected(run, ["Reflection gave no verdict that could be read."]))


async def read_message(runner: ActivityRunner, message: Message) -> None:
    runner.record(
        user_input.input_screened(runner.run, message.text, await screen(runner, message.text))
    )


async def screen(runner: ActivityRunner, text: str, *, mask_only: bool = False) -> jobs.Screened:
    run = runner.run
    job = jobs.ScreenJob(agent=run.spec.name, user=run.user, text=text, mask_only=mask_only)
    options = ActivityOptions(
        context=None if mask_only else "tool", summary="Screen a person's words"
    )
    try:
        return await runner.execute(jobs.SCREEN, job, jobs.Screened, options)
    except ActivityFailed as error:
        return jobs.Screened(blocked=f"The guardrails could not run: {error.message}")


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
