"""Has an answer checked against the record."""

from typing import Any

from stepwell.loop.context import time_told
from stepwell.loop.rules import answers, resets, stop_conditions, undo
from stepwell.schemas import jobs
from stepwell.workflows.executor import ActivityFailed, ActivityOptions, ActivityRunner

OPTIONS = ActivityOptions(timeout=180, context="tool", summary="Check the answer")


async def check_answer(runner: ActivityRunner) -> None:
    run = runner.run
    assert run.draft is not None
    try:
        checked = await check(runner, run.draft.answer, output=run.draft.output)
    except ActivityFailed as error:
        runner.record(stop_conditions.unverified([f"The checks could not run: {error.message}"]))
    else:
        runner.record(answers.checked(run, checked))


async def check(runner: ActivityRunner, answer: str, **fields: Any) -> jobs.CheckResult:
    run = runner.run
    unsettled = [write.tool for write in (*run.ledger.unsettled, *resets.in_doubt(run))]
    before_reset = [action for action in resets.made_before(run) if not action.undone]
    going = {write.tool for write in undo.being_undone(run)}
    written = [*run.ledger.tools, *(action.tool for action in before_reset)]
    job = jobs.CheckJob(
        agent=run.spec.name,
        user=run.user,
        answer=answer,
        observed=run.observed,
        written=[tool for tool in written if tool not in going],
        unreported=[*(run.ledger.unreported or ()), *before_reset][-20:] or None,
        unsettled=[*unsettled, *(run.ledger.doubted_below or ())] or None,
        earlier_runs=run.earlier_runs or None,
        time_told=time_told(run.context),
        previous_agents=[agent.name for agent in run.previous_agents or ()] or None,
        **fields,
    )
    return await runner.execute(jobs.CHECK, job, jobs.CheckResult, OPTIONS)
