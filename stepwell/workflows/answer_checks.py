"""Has an answer checked against the record."""

from typing import Any

from stepwell.loop.context import observations, time_told
from stepwell.loop.rules import answers, read_claims, reset_groups, resets, stop_conditions, undo
from stepwell.loop.rules.builtin_tools import USER_FACING_ARGUMENTS
from stepwell.schemas import jobs
from stepwell.workflows.ask_model import ask
from stepwell.workflows.executor import ActivityFailed, ActivityOptions, ActivityRunner

READINGS = 2
UNREAD = "What it says of writes could not be read."
OPTIONS = ActivityOptions(timeout=180, context="tool", summary="Check the answer")


async def check_answer(runner: ActivityRunner) -> None:
    run = runner.run
    assert run.draft is not None
    try:
        checked = await check(runner, run.draft.answer, output=run.draft.output)
    except ActivityFailed as error:
        runner.record(stop_conditions.unverified([f"The checks could not run: {error.message}"]))
    else:
        runner.record(answers.checked(run, checked) if checked else [])


async def check(runner: ActivityRunner, answer: str, **fields: Any) -> jobs.CheckResult | None:
    """None if the run was cancelled, or used up a budget, meanwhile. Raises ActivityFailed."""
    checked = await _run_checks(runner, answer, **fields)
    if checked.to_read is None:
        return checked
    problems = await _read_and_judge(runner, checked.to_read, extra=fields.get("extra"))
    return None if problems is None else checked.model_copy(update={"problems": problems})


async def check_asides(runner: ActivityRunner, reply: jobs.Reply) -> None:
    """A question, or a reason for giving up, reaches the user too."""
    if reply.to_read is None:
        return
    goes_on = all(call.tool != "give_up" for call in reply.calls)
    try:
        problems = await _read_and_judge(runner, reply.to_read, aside=goes_on)
    except ActivityFailed:
        problems = None
    for call in reply.calls if problems != [] else ():
        if call.tool in USER_FACING_ARGUMENTS and not call.problem:
            call.problem = f"The user may not be shown this. {' '.join(problems or [UNREAD])}"


async def _read_and_judge(
    runner: ActivityRunner, asked: jobs.ToRead, **fields: Any
) -> list[str] | None:
    for _ in range(READINGS):
        summary = "Read what the answer says of writes"
        reply = await ask(runner, "claims", summary, answer=asked.text, claimable=asked.tools)
        if reply is None:
            return None
        try:
            read = read_claims.parsed(reply, asked)
        except ValueError:
            continue
        runner.record(read)
        if not read.claims:
            return []
        return (await _run_checks(runner, asked.text, claims=read.claims, **fields)).problems
    raise ActivityFailed("error", UNREAD)


async def _run_checks(runner: ActivityRunner, answer: str, **fields: Any) -> jobs.CheckResult:
    run = runner.run
    unsettled = [write.tool for write in (*run.ledger.unsettled, *resets.in_doubt(run))]
    going = {write.tool for write in (*undo.being_undone(run), *reset_groups.being_undone(run))}
    before_reset = [a for a in resets.made_before(run) if not (a.undone or a.tool in going)]
    written = [*run.ledger.tools, *(action.tool for action in before_reset)]
    seen = {(each.id, each.tool) for each in observations(run.context)}
    unobserved = [
        a for a in run.ledger.actions if a.run_id != run.run_id or (a.call, a.tool) not in seen
    ]
    refused = (w for w in run.ledger.unmade or () if w.why in ("rejected", "denied", "failed"))
    unmade = [write for write in refused if (write.call, write.tool) not in seen]
    is_first = not (run.earlier_runs or run.ledger.omitted)
    job = jobs.CheckJob(
        agent=run.spec.name,
        user=run.user,
        answer=answer,
        observed=run.observed,
        written=[tool for tool in written if tool not in going],
        unreported=[*(run.ledger.unreported or ()), *before_reset][-20:] or None,
        unsettled=[*unsettled, *(run.ledger.doubted_below or ())] or None,
        unobserved=unobserved[-20:] or None,
        unmade=unmade or None,
        knows_all=(bool(unobserved) and len(unobserved) <= 20 and is_first) or None,
        earlier_runs=run.earlier_runs or None,
        time_told=time_told(run.context),
        previous_agents=[agent.name for agent in run.previous_agents or ()] or None,
        **fields,
    )
    return await runner.execute(jobs.CHECK, job, jobs.CheckResult, OPTIONS)
