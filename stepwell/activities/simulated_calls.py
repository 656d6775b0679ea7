"""Answers the calls of a fork or an eval. Nothing here can run a write."""

from temporalio import activity

from stepwell.activities import guardrails
from stepwell.activities.heartbeat import Heartbeat
from stepwell.activities.runtime import Runtime, failure, is_last_attempt, run_id
from stepwell.activities.tools import execute, gate, results
from stepwell.activities.tools.archive import TOOLS as ARCHIVE_TOOLS
from stepwell.activities.tools.gate import GatedCall
from stepwell.activities.versions import require_known
from stepwell.agents import internal
from stepwell.analysis import recordings
from stepwell.history import carried, traces
from stepwell.loop.rules import simulation
from stepwell.schemas import events as ev
from stepwell.schemas import jobs
from stepwell.schemas.base import Json, brief, clip
from stepwell.schemas.call_results import (
    CallResult,
    NothingDone,
    Ruling,
    ToolPending,
    ToolReturned,
)
from stepwell.schemas.calls import Action, Observation
from stepwell.schemas.cases import RecordedCall, Recording
from stepwell.schemas.errors import RunNotFound
from stepwell.schemas.request import Simulation, same_person

RECORDINGS_KEPT = 4
NOT_RECORDED = "This call is not in the recording, and reads do not run here."
NO_CALLBACK = "Its result would come by a callback, and nothing is waited for here."
NOT_MADE = "Done. (Simulated: nothing was really written.)"


async def prepare(runtime: Runtime, job: jobs.PrepareSimulationJob) -> jobs.EarlierRun:
    """Where the run begins, and the answers that its questions will get."""
    wanted = job.simulation
    if wanted.recording:
        recording = await _recording(runtime, wanted)
        return jobs.EarlierRun(
            inherited=recording.inherited,
            answers=recording.answers[:20],
            answer_files=recording.answer_files,
            context=recording.context,
            times=recording.times,
            files=recording.files,
        )
    events = await _events(runtime, wanted.source)
    first = events[0] if events else None
    if not isinstance(first, ev.Started) or not same_person(first.user, job.user):
        raise _no_source(wanted.source)
    try:
        inherited = simulation.forked(events, wanted.from_step)
    except ValueError as error:
        raise failure(str(error), "request", retry=False) from None
    later = recordings.recording_of([event for event in events if event.step >= wanted.from_step])
    return jobs.EarlierRun(
        inherited=inherited,
        answers=later.answers[:20],
        answer_files=later.answer_files,
        context=first.context,
        times=recordings.times_of(events),
    )


async def simulate(runtime: Runtime, job: jobs.SimulateCallJob) -> jobs.Simulated:
    if job.call.tool not in runtime.served(job).tools and is_last_attempt():
        return jobs.Simulated(result=NothingDone(outcome="refused", ruling=gate.removed(job)))
    gated = await gate.load_call(runtime, job)
    ruling = await gate.judge(gated)
    if ruling.verdict == "deny":
        return jobs.Simulated(result=NothingDone(outcome="refused", ruling=ruling))
    tool, entries = gated.tool, (await runtime.contexts.load(job)).entries
    recorded = recordings.find(
        await _recording(runtime, job.simulation),
        tool.name,
        [job.call.arguments, brief(ruling.arguments or {})],
        from_step=job.simulation.from_step,
        used={entry.observation.replayed for entry in entries if isinstance(entry, ev.Observed)},
        reviewed=ruling.verdict == "review",
    )
    harmless = not (tool.writes or internal.sub_agent_of(tool)) and ruling.verdict == "allow"
    if recorded:
        found = await _replayed(gated, recorded)
    elif harmless and (job.simulation.live_reads or tool in ARCHIVE_TOOLS):
        return jobs.Simulated(result=await _read_for_real(runtime, job))
    else:
        found = _placeholder(gated, ruling)
    found.result.ruling = ruling
    return found


async def _read_for_real(runtime: Runtime, job: jobs.SimulateCallJob) -> CallResult:
    """With no `attempt` in the job, `tools.call` refuses anything but a read."""
    job.attempt = None
    with Heartbeat() as heartbeat:
        result = await execute.call(runtime, job, heartbeat)
    if isinstance(result, ToolReturned):
        result.hold = None
    if isinstance(result, ToolPending):
        return NothingDone(outcome="refused", ruling=result.ruling, reason=NO_CALLBACK)
    if result.ruling and result.ruling.verdict == "review":
        result.ruling = Ruling(verdict="deny", reason=result.ruling.reason)
    return result


async def _replayed(gated: GatedCall, recorded: RecordedCall) -> jobs.Simulated:
    """Today's guardrails see the recorded text, as they would a fresh one."""
    call, old = gated.job.call.id, recorded.observation
    offered = {"ctx": gated.ctx, "tool": old.tool, "arguments": gated.values}
    outcome = await guardrails.masked(gated.served, "observation", old.text, len(old.text))
    await guardrails.guard(gated.served, "observation", outcome, offered)
    seen = old.model_copy(update={"id": call, "replayed": old.id, "text": outcome.value})
    seen.simulated = gated.tool.writes or bool(recorded.actions) or None
    seen.untrusted = seen.untrusted or gated.tool.untrusted or None
    if outcome.blocked:
        seen.status, seen.text, seen.blob, seen.files = "denied", outcome.blocked, None, None
    change = recorded.change and recorded.change.model_copy(deep=True)
    for stated in [*(change.facts or ()), *(change.flags or ())] if change else ():
        stated.source = call
    result = ToolReturned(observation=seen, change=change)
    result.firings = outcome.firings or None
    if seen.status == "ok":
        result.for_undo = results.for_undo(gated, seen.data, seen.text)
    result.verified = recorded.verified and recorded.verified.model_copy(update={"call": call})
    actions = [_action(gated, made.tool, made.arguments, made.result) for made in recorded.actions]
    for action, made in zip(actions, recorded.actions, strict=True):
        action.unverified = made.unverified
    return jobs.Simulated(result=result, actions=actions)


def _placeholder(gated: GatedCall, ruling: Ruling) -> jobs.Simulated:
    tool, arguments = gated.tool, brief(ruling.arguments or {})
    seen = Observation(
        id=gated.job.call.id,
        tool=tool.name,
        arguments=arguments,
        status="ok" if tool.writes else "error",
        text=NOT_MADE if tool.writes else NOT_RECORDED,
        simulated=True,
    )
    actions = [_action(gated, tool.name, arguments, NOT_MADE)] if tool.writes else []
    return jobs.Simulated(result=ToolReturned(observation=seen), actions=actions)


def _action(gated: GatedCall, tool: str, arguments: Json, result: str) -> Action:
    return Action(
        run_id=run_id(),
        call=gated.job.call.id,
        tool=tool,
        arguments=arguments,
        key=simulation.NOBODY,
        result=clip(result, 1000),
        confirmed_by="simulation",
        simulated=True,
    )


async def _recording(runtime: Runtime, wanted: Simulation) -> Recording:
    kept = runtime.recordings
    if (name := activity.info().workflow_run_id or "") not in kept:
        if wanted.recording is None:
            kept[name] = recordings.recording_of(await _events(runtime, wanted.source))
        elif text := await runtime.store.blob(wanted.recording):
            kept[name] = Recording.model_validate_json(text)
        else:
            raise failure(
                "The case's recording is not in the worker's store.", "request", retry=False
            )
    recording = kept[name]
    while len(kept) > RECORDINGS_KEPT:
        kept.popitem(last=False)
    return recording


async def _events(runtime: Runtime, source: str) -> list[ev.Event]:
    try:
        record = await traces.find(runtime.temporal, lambda: runtime.store, source)
    except RunNotFound:
        raise _no_source(source) from None
    events = (await carried.expand(record, lambda: runtime.store)).events
    require_known(events)
    return events


def _no_source(source: str) -> Exception:
    return failure(f"This user has no run {source!r} that can be forked.", "request", retry=False)
