"""Reads a sub-agent's outcome and writes from its history, for its parent."""

from contextlib import suppress

from temporalio.client import WorkflowFailureError
from temporalio.common import RawValue

from stepwell.activities.runtime import Runtime
from stepwell.activities.tools import gate, results
from stepwell.activities.versions import require_known
from stepwell.agents.signature import Validated
from stepwell.agents.verdicts import ToolError
from stepwell.checks.write_record import WriteRecord
from stepwell.history import traces
from stepwell.history.reader import History
from stepwell.loop.context import observations
from stepwell.loop.reducer import apply
from stepwell.loop.rules import conversation, sub_agents
from stepwell.loop.rules.describe import describe
from stepwell.loop.rules.statement import wordings_of
from stepwell.schemas import events as ev
from stepwell.schemas import jobs
from stepwell.schemas.call_results import NothingDone, ToolReturned
from stepwell.schemas.calls import SUB_AGENT_WRITES
from stepwell.schemas.errors import RunNotFound
from stepwell.schemas.files import FileRef
from stepwell.schemas.run import RunState


async def collect(runtime: Runtime, job: jobs.CollectJob) -> jobs.ChildOutcome:
    record, child = await _ended(runtime, job.child)
    gated, returned = (
        await gate.load_call(runtime, job),
        _returned(job.call.id, job.child, record, child),
    )
    assert job.clearance is not None
    gated.arguments = Validated(job.clearance.arguments, job.clearance.arguments, None)
    if child is None:
        refusal = ToolError(f"The sub-agent did not start. {record.error or ''}")
        return jobs.ChildOutcome(returned=returned, result=await results.refusal(gated, refusal))
    gated.statements.untrusted = bool(set(child.state.untrusted) - set(job.untrusted or ()))
    result: ToolReturned | NothingDone
    if (ended := child.result) and ended.status == "completed":
        both = {"answer": ended.answer, "output": ended.output}
        result = await results.returned(
            runtime, gated, ended.answer if ended.output is None else both
        )
    else:
        why = ended.stop.blocker if ended else "Its run was terminated."
        result = await results.refusal(gated, ToolError(f"The sub-agent did not finish. {why}"))
    if seen := result.observation:
        seen.note = " ".join(filter(None, [seen.note, _writes(child, returned)]))
        seen.files = _sent_by_the_user(child)
    result.timing = ev.Timing(ms=round(child.usage.seconds * 1000))
    return jobs.ChildOutcome(
        returned=returned,
        actions=child.ledger.actions,
        untrusted=child.state.untrusted,
        result=result,
    )


async def catch_up(runtime: Runtime, run: RunState) -> None:
    """Add to a terminated run what its sub-agent did before that cancelled it."""
    if (delegated := run.child) is None:
        return
    try:
        record, child = await _ended(runtime, delegated.run_id)
    except RunNotFound:  # It never started.
        return
    if child:
        returned = _returned(delegated.call, delegated.run_id, record, child)
        returned.last_write = [*(returned.last_write or ()), *_fingerprints_made(record)] or None
        actions, untrusted = child.ledger.actions, child.state.untrusted
        for event in sub_agents.adopt_child_record(run, returned, actions, untrusted):
            event.seq, event.at, event.step = run.seq, run.now, run.usage.steps
            apply.apply(run, event)
        run.child = delegated  # Its call is still to be closed.
        run.ledger.unreported = actions[-20:] or None
        if call := run.open_call(delegated.call):
            call.late_result = _writes(child, returned)


def _fingerprints_made(record: History) -> list[str]:
    made = {event.action.call for event in record.events if isinstance(event, ev.Acted)}
    gated = (event for event in record.events if isinstance(event, ev.Gated))
    return [event.fingerprint for event in gated if event.fingerprint and event.call in made]


async def _ended(runtime: Runtime, run_id: str) -> tuple[History, RunState | None]:
    """Waits for the run to end, if it has not."""
    record = await traces.find(runtime.temporal, lambda: runtime.store, run_id)
    if not record.interruption and not any(isinstance(e, ev.Ended) for e in record.events):
        with suppress(WorkflowFailureError):
            await runtime.temporal.get_workflow_handle(run_id, result_type=RawValue).result()
        record = await traces.find(runtime.temporal, lambda: runtime.store, run_id)
    require_known(record.events)
    run = apply.rebuild(record.events)
    if run and run.result is None:
        await catch_up(runtime, run)
        conversation.close_terminated(run)
    return record, run


def _returned(call: str, run_id: str, record: History, child: RunState | None) -> ev.Returned:
    returned = ev.Returned(call=call, run_id=run_id, status=record.interruption or "failed")
    if child:
        ledger = child.ledger
        returned.status = child.result.status if child.result else returned.status
        returned.usage, returned.unsettled = child.usage, ledger.unsettled
        returned.actions_omitted = ledger.omitted
        returned.last_write = ledger.last.fingerprints if ledger.last else None
        returned.unmade, returned.wordings = ledger.unmade, wordings_of(child) or None
        returned.found_made = _found_made(record) or None
        returned.found_in_doubt = _found_in_doubt(child) or None
    return returned


def _found_made(record: History) -> list[str]:
    tools: set[str] = set()
    for event in record.events:
        if isinstance(event, ev.WriteFound) and not event.write.unverified:
            tools.add(event.tool)
        elif isinstance(event, ev.Returned):
            tools.update(event.found_made or ())
    return sorted(tools)


def _found_in_doubt(child: RunState) -> list[str]:
    met = {seen.tool for seen in observations(child.context) if seen.by_key}
    records = {tool: WriteRecord.of(tool, child.context) for tool in met}
    tools = {tool for tool, record in records.items() if record.in_doubt or record.doubted}
    return sorted(tools.union(child.ledger.doubted_below or ()))


def _sent_by_the_user(child: RunState) -> list[FileRef] | None:
    """In answer to its questions. The parent's model is told of them, and can open them."""
    given = {file.id for file in (child.started.parent and child.started.parent.files) or ()}
    sent = [file for file in child.state.files or () if not file.tool and file.id not in given]
    return [file.model_copy(update={"tokens": None}) for file in sent] or None


def _writes(child: RunState, returned: ev.Returned) -> str:
    """A note on the child's writes, so that the parent's model need not take its word."""
    made = [describe(a) + " (since undone)" * a.undone for a in child.ledger.actions[-20:]]
    text = f"{SUB_AGENT_WRITES}{', '.join(made) or 'none'}."
    if returned.found_made:
        text += f" It found these made already: {', '.join(returned.found_made)}."
    doubted = [write.tool for write in child.ledger.unsettled[:20]]
    unknown = ", ".join([*doubted, *(returned.found_in_doubt or ())])
    return f"{text} It is not known whether these happened: {unknown}." if unknown else text
