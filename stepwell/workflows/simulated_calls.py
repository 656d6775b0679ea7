"""A call in a fork or an eval. It never goes to a `tool:` activity, so no worker can run a write."""

from stepwell.loop.rules import model_reply, simulation, writes
from stepwell.loop.rules.describe import describe
from stepwell.schemas import jobs
from stepwell.schemas.call_results import NothingDone
from stepwell.schemas.run import OpenCall
from stepwell.workflows import tool_calls
from stepwell.workflows.executor import ActivityFailed, ActivityOptions, ActivityRunner, as_code


async def simulate(runner: ActivityRunner, call: OpenCall) -> None:
    run = runner.run
    assert run.simulation is not None
    if refusal := model_reply.refusal(run, call):
        runner.record(model_reply.refuse(run, call, *refusal))
        return
    job = jobs.SimulateCallJob(
        **dict(tool_calls.job_for(runner, call.call)), simulation=run.simulation
    )
    options = ActivityOptions(
        timeout=writes.tool_of(run, call).timeout + tool_calls.TOOL_OVERHEAD_SECONDS,
        attempts=3,
        context="tool",
        summary=as_code(f"Simulate {describe(call.call)}"),
    )
    try:
        found = await runner.execute(jobs.SIMULATE, job, jobs.Simulated, options)
    except ActivityFailed as error:
        found = jobs.Simulated(result=NothingDone(outcome="again", reason=error.message))
    runner.record(simulation.call_simulated(run, call, found))
