"""Starts a run from its request. A request that cannot be served is all that fails the workflow."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from temporalio import workflow
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError

from stepwell.loop.rules import budgets, recovery, resume, undo_runs, user_input
from stepwell.loop.rules.statement import language_of
from stepwell.schemas import events as ev
from stepwell.schemas import jobs, limits
from stepwell.schemas.base import Json, explain
from stepwell.schemas.payloads import receive, unpack
from stepwell.schemas.request import Request, ResumeRequest, UndoRequest, User
from stepwell.schemas.reservations import RECOVERY_PREFIX, Recovery
from stepwell.schemas.spec import RULES_VERSION, AgentSpec
from stepwell.schemas.state import Change
from stepwell.workflows import model_calls
from stepwell.workflows.attachments import AttachmentIntake
from stepwell.workflows.executor import ActivityFailed, ActivityOptions, ActivityRunner, as_code

AnyRequest = Request | ResumeRequest | UndoRequest

PATIENT = ActivityOptions(timeout=300, attempts=20)
"""For runs that follow trouble, which may not be over yet. The retries last seven minutes."""


async def begin(runner: ActivityRunner, intake: AttachmentIntake, args: Sequence[RawValue]) -> None:
    info, parent, to_settle = workflow.info(), None, None
    try:
        if info.parent and len(args) == 2:
            parent, args = unpack(ev.Parentage, args[1]), args[:1]
        elif info.workflow_id.startswith(RECOVERY_PREFIX) and len(args) == 2:
            to_settle, args = unpack(Recovery, args[1]), args[:1]
        asked = _parsed(receive(args, limits.PAYLOAD_BYTES))
        earlier = await _load_earlier_run(runner, asked)
        request, to_undo = _as_request(asked), asked if isinstance(asked, UndoRequest) else None
        start = await _load_agent(runner, request, parent)
        context = earlier.context if request.context is None else request.context
        if start.to_tailor and not (to_settle or to_undo):
            await tailor(runner, start.spec, request.user, context)
        if request.attachments:
            earlier.files = await intake.take(request.agent, request.user, request.attachments)
    except ValueError as error:
        raise _refusal(f"The request is malformed: {explain(error)}") from None
    except ActivityFailed as error:
        raise _refusal(error.message) from None
    for write in [to_settle] if to_settle else earlier.to_settle or ():
        if start.spec.tool(write.tool) is None:
            raise _refusal(f"Agent {request.agent} no longer has the tool {write.tool}.")
    runner.journal.begin(
        ev.Started(
            run_id=info.workflow_id,
            origin=f"{info.namespace}/{parent.key if parent else info.first_execution_run_id}",
            user=request.user,
            after=request.after,
            parent=parent,
            simulation=request.simulation,
            recorded_answers=earlier.answers or None,
            recorded_files=earlier.answer_files,
            recorded_times=earlier.times,
            context=context or None,
            conversation=earlier.conversation,
            language="zh"
            if start.spec.rules_version and language_of(request.input) == "zh"
            else None,
            undoes_chosen=(to_undo and not to_undo.partial) or None,
            spec=start.spec,
            budget=budgets.lowered(start.spec.budget, request.budget),
        )
    )
    if parent and (parent.untrusted or parent.files):
        change = Change(untrusted=parent.untrusted or None, files=parent.files)
        runner.record(ev.StateChanged(change=change))
    if earlier.inherited:
        runner.record(earlier.inherited)
    if earlier.files:
        runner.record(ev.FilesReceived(files=earlier.files))
    if to_settle:
        runner.record(recovery.begin(runner.run, to_settle))
    elif to_undo:
        runner.record(undo_runs.begin(runner.run, to_undo, earlier.to_settle or []))
    elif isinstance(asked, ResumeRequest):
        runner.record(ev.Told(text=resume.RESUMED))
    elif not runner.run.heard:
        screened = start.screened or await model_calls.screen(runner, request.input)
        runner.record(user_input.input_screened(runner.run, request.input, screened))


def _parsed(body: Json) -> AnyRequest:
    if "resume" in body and workflow.patched("other-requests"):
        return ResumeRequest.model_validate(body)
    if "undo" in body and workflow.patched("other-requests"):
        return UndoRequest.model_validate(body)
    return Request.model_validate(body)


def _as_request(asked: AnyRequest) -> Request:
    """The others have no words from the user."""
    if isinstance(asked, Request):
        return asked
    request = Request(agent=asked.agent, user=asked.user, input=".")
    if isinstance(asked, ResumeRequest):
        request.after, request.budget = asked.resume, asked.budget
    return request


async def _load_agent(
    runner: ActivityRunner, request: Request, parent: ev.Parentage | None
) -> jobs.StartResult:
    """This worker is asked first, which saves a round trip. Another may have what it lacks."""
    bare = request.model_copy(update=dict.fromkeys(("context", "attachments", "history")))
    version = parent.rules_version if parent else RULES_VERSION
    job = jobs.StartJob(agent=request.agent, request=bare, rules_version=version)
    options = ActivityOptions(pause=1, longest_pause=1, summary=as_code(f"Load {request.agent}"))
    if runner.may_run_local:
        with suppress(ActivityFailed):
            short = replace(options, timeout=3)
            return await runner.execute_local(jobs.START, job, jobs.StartResult, short)
    return await runner.execute(jobs.START, job, jobs.StartResult, options)


async def tailor(runner: ActivityRunner, spec: AgentSpec, user: User, context: Json | None) -> None:
    job = jobs.TailorJob(agent=spec.name, user=user, context=context)
    options = ActivityOptions(summary="Make the instructions, and choose the tools")
    tailored = await runner.execute(jobs.TAILOR, job, jobs.Tailored, options)
    if tailored.instructions is not None:
        spec.instructions = tailored.instructions
    spec.tools = [
        tool.model_copy(update={"hidden": True}) if tool.name in tailored.hidden else tool
        for tool in spec.tools
    ]


async def _load_earlier_run(runner: ActivityRunner, request: AnyRequest) -> jobs.EarlierRun:
    who: Json = {"agent": request.agent, "user": request.user}
    if isinstance(request, ResumeRequest):
        options = replace(PATIENT, summary=as_code(f"Resume {request.resume}"))
        job = jobs.InheritJob(**who, after=request.resume)
        return await runner.execute(jobs.RESUME, job, jobs.EarlierRun, options)
    if isinstance(request, UndoRequest):
        options = replace(PATIENT, summary=as_code(f"Undo {request.undo}"))
        undo = jobs.PrepareUndoJob(agent=request.agent, request=request)
        return await runner.execute(jobs.PREPARE_UNDO, undo, jobs.EarlierRun, options)
    if request.after:
        options = ActivityOptions(timeout=300, summary=as_code(f"Continue {request.after}"))
        job = jobs.InheritJob(**who, after=request.after)
        return await runner.execute(jobs.INHERIT, job, jobs.EarlierRun, options)
    if simulation := request.simulation:
        options = ActivityOptions(timeout=300, summary=as_code(f"Simulate {simulation.source}"))
        return await runner.execute(
            jobs.SIMULATION,
            jobs.PrepareSimulationJob(**who, simulation=simulation),
            jobs.EarlierRun,
            options,
        )
    if request.history:
        imported = jobs.ImportJob(agent=request.agent, history=request.history)
        options = ActivityOptions(summary="Import the earlier turns")
        return await runner.execute(jobs.IMPORT, imported, jobs.EarlierRun, options)
    return jobs.EarlierRun()


def _refusal(message: str) -> ApplicationError:
    return ApplicationError(message, type="BadRequest", non_retryable=True)
