"""What a sub-agent's run came to, for its parent."""

from stepwell.activities import gate, observing
from stepwell.activities.runtime import Runtime
from stepwell.agents.signature import Validated
from stepwell.agents.verdicts import ToolError
from stepwell.client import traces
from stepwell.loop import inheritance
from stepwell.loop.fold import rebuild
from stepwell.loop.replies import describe
from stepwell.schemas import events as ev
from stepwell.schemas import jobs
from stepwell.schemas.calls import Call
from stepwell.schemas.run import Run


async def collect(runtime: Runtime, job: jobs.CollectJob) -> jobs.Collected:
    record = await traces.find(runtime.temporal, lambda: runtime.store, job.child)
    passage, child = await gate.enter(runtime, job), rebuild(record.events)
    assert job.clearance is not None
    passage.arguments = Validated(job.clearance.arguments, job.clearance.arguments, None)
    returned = ev.Returned(
        call=job.call.id, run_id=job.child, status=record.interruption or "failed"
    )
    if child is None:
        refusal = ToolError(f"The sub-agent did not start. {record.error or ''}")
        return jobs.Collected(returned=returned, result=await observing.refusal(passage, refusal))
    if child.result is None:
        inheritance.wind_up(child)
    passage.ctx._said.untrusted = bool(set(child.state.untrusted) - set(job.untrusted or ()))
    if (ended := child.result) and ended.status == "completed":
        both = {"answer": ended.answer, "output": ended.output}
        result = await observing.returned(
            runtime, passage, ended.answer if ended.output is None else both
        )
    else:
        why = ended.stop.blocker if ended else "Its run was terminated."
        result = await observing.refusal(passage, ToolError(f"The sub-agent did not finish. {why}"))
    if seen := result.observation:
        seen.note = " ".join(filter(None, [seen.note, _writes(child)]))
    result.timing = ev.Timing(ms=round(child.usage.seconds * 1000))
    returned.status = ended.status if ended else returned.status
    returned.usage, returned.unsettled = child.usage, child.ledger.unsettled
    returned.actions_omitted = child.ledger.omitted
    return jobs.Collected(
        returned=returned,
        actions=child.ledger.actions,
        untrusted=child.state.untrusted,
        result=result,
    )


def _writes(child: Run) -> str:
    """By code, so that the parent's model need not take the child's word for it."""
    made = [describe(Call(tool=a.tool, arguments=a.arguments)) for a in child.ledger.actions[-20:]]
    text = f"The sub-agent's writes: {', '.join(made) or 'none'}."
    unknown = ", ".join(write.tool for write in child.ledger.unsettled[:20])
    return f"{text} It is not known whether these happened: {unknown}." if unknown else text
