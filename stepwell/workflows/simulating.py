"""A call in a fork or an eval. It never goes to a `tool:` activity, so no worker can run a write."""

from stepwell.loop import replies, simulation, writes
from stepwell.schemas import jobs
from stepwell.schemas.run import OpenCall
from stepwell.workflows import acting
from stepwell.workflows.work import Failed, Terms, Work, as_code


async def simulate(work: Work, call: OpenCall) -> None:
    run = work.run
    assert run.simulation is not None
    if refusal := replies.refusal(run, call):
        work.record(replies.refuse(run, call, *refusal))
        return
    job = jobs.SimulateJob(**dict(acting.job_for(work, call.call)), simulation=run.simulation)
    terms = Terms(
        timeout=writes.tool_of(run, call).timeout + acting.AROUND_A_TOOL,
        attempts=3,
        context="tool",
        summary=as_code(f"Simulate {replies.describe(call.call)}"),
    )
    try:
        found = await work.do(jobs.SIMULATE, job, jobs.Simulated, terms)
    except Failed as error:
        found = jobs.Simulated(result=jobs.CallResult(outcome="again", reason=error.message))
    work.record(simulation.settled(run, call, found))
