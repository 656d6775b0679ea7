"""The move that checks a draft answer."""

from stepwell.loop.context import time_told
from stepwell.loop.rules import answers, resets, stop_conditions
from stepwell.schemas import jobs
from stepwell.workflows.executor import ActivityFailed, ActivityOptions, ActivityRunner


async def check_answer(runner: ActivityRunner) -> None:
    run = runner.run
    assert run.draft is not None
    unsettled = [write.tool for write in (*run.ledger.unsettled, *resets.in_doubt(run))]
    job = jobs.CheckJob(
        agent=run.spec.name,
        user=run.user,
        answer=run.draft.answer,
        output=run.draft.output,
        observed=run.observed,
        written=[*run.ledger.tools, *(action.tool for action in resets.made_before(run))],
        unreported=[*(run.ledger.unreported or ()), *resets.made_before(run)][-20:] or None,
        unsettled=[*unsettled, *(run.ledger.doubted_below or ())] or None,
        earlier_runs=run.earlier_runs or None,
        time_told=time_told(run.context),
    )
    options = ActivityOptions(timeout=180, context="tool", summary="Check the answer")
    try:
        runner.record(
            answers.checked(run, await runner.execute(jobs.CHECK, job, jobs.CheckResult, options))
        )
    except ActivityFailed as error:
        runner.record(stop_conditions.unverified([f"The checks could not run: {error.message}"]))
