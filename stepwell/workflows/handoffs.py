"""The move that hands a run off to another agent."""

from stepwell.loop.rules import handoffs, tool_calls
from stepwell.schemas import events as ev
from stepwell.schemas import jobs
from stepwell.schemas.request import Request
from stepwell.schemas.run import OpenCall
from stepwell.schemas.spec import RULES_VERSION
from stepwell.workflows import start
from stepwell.workflows.executor import ActivityFailed, ActivityOptions, ActivityRunner, as_code


async def hand_off(runner: ActivityRunner, call: OpenCall) -> None:
    """The next agent's input guardrails judge the user's words, or a handoff would get past them."""
    run = runner.run
    agent, words = handoffs.target_of(run, call) or "", handoffs.users_words(run)
    request = Request(agent=agent, input=".", user=run.user, simulation=run.simulation)
    request.budget = run.budget if run.budget.cost else None
    options = ActivityOptions(summary=as_code(f"Hand off to {agent}"))
    screened = jobs.Screened()
    try:
        job = jobs.StartJob(agent=agent, request=request, rules_version=RULES_VERSION)
        loaded = await runner.execute(jobs.START, job, jobs.StartResult, options)
        if loaded.to_tailor:
            await start.tailor(runner, loaded.spec, run.user, run.started.context)
        if loaded.screened is None:
            screen = jobs.ScreenJob(agent=agent, user=run.user, text=words)
            options = ActivityOptions(context="tool", summary="Screen the user's words again")
            screened = await runner.execute(jobs.SCREEN, screen, jobs.Screened, options)
    except ActivityFailed as error:
        runner.record(tool_calls.settle(run, call, "failed", error.message))
        return
    refusals = [firing for firing in screened.firings if firing.effect != "rewrite"]
    runner.record(ev.GuardrailFired(firing=firing, call=call.call.id) for firing in refusals)
    if refusals:
        why = f"Agent {agent} does not take this request. {refusals[-1].reason}"
        runner.record(tool_calls.settle(run, call, "denied", why))
    else:
        runner.record(handoffs.handed_off(run, call, loaded.spec))
