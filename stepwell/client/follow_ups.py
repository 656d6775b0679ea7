"""Starts the runs that follow from an ended one: to resume it, or to undo its writes."""

import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING

from temporalio.client import Client
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError

from stepwell.history import reader
from stepwell.history.owner import owner_of
from stepwell.history.reader import History
from stepwell.loop.ids import digest
from stepwell.loop.reducer.apply import rebuild
from stepwell.loop.rules import resume as rules
from stepwell.loop.rules import undo_runs
from stepwell.schemas.errors import RunIdTaken
from stepwell.schemas.payloads import checked, pack
from stepwell.schemas.request import (
    RESUME_PREFIX,
    WORKFLOW,
    Budget,
    ResumeRequest,
    UndoRequest,
    same_person,
)
from stepwell.schemas.run import RunState
from stepwell.schemas.undo import UNDO_PREFIX
from stepwell.telemetry.caller import traced

if TYPE_CHECKING:
    from stepwell.store import Store


async def resume(
    temporal: Client,
    store: Callable[[], "Store | None"],
    history: History,
    queue: str,
    budget: Budget | None,
) -> str:
    """The new run's id is made from the old run, so that it is resumed once.

    A new run that failed before it began, as when the store was down, is started again.
    """
    run = _ended(history, "resumed")
    if problem := rules.obstacle(run):
        raise ValueError(problem[0].upper() + problem[1:])
    fields = {"agent": run.spec.name, "user": run.user, "resume": run.run_id, "budget": budget}
    new_id = RESUME_PREFIX + digest(run.origin, run.now.isoformat(), length=20)
    # Temporal has dropped the old run, and so may have dropped the new one.
    if history.started_at is None and (opened := store()) and await opened.events(new_id):
        return new_id
    start = partial(_start, temporal, run, checked(ResumeRequest, fields), new_id, queue)
    if not await start() and _failed_to_begin(await reader.read_one(temporal, new_id, None)):
        await start(WorkflowIDReusePolicy.ALLOW_DUPLICATE_FAILED_ONLY)
    return new_id


def _failed_to_begin(history: History) -> bool:
    """A run that was reset may have written before that, though it has no events now."""
    began = history.events or history.previous or history.was_reset
    return history.interruption == "failed" and not began


async def undo(
    temporal: Client, history: History, queue: str, writes: Sequence[str] | None, by: str | None
) -> str:
    run = _ended(history, "undone")
    if isinstance(writes, str):
        raise ValueError(f"writes: must be a list of call ids, such as [{writes!r}]")
    if writes is not None and not writes:
        raise ValueError("writes: choose at least one, or leave it out for all")
    try:
        agent, chosen = undo_runs.choose(history.events, writes)
    except ValueError as error:
        raise ValueError(f"Run {run.run_id} cannot be undone as asked: {error}") from None
    fields = {"agent": agent, "user": run.user, "undo": run.run_id, "requested_by": by}
    request = checked(UndoRequest, fields | {"writes": [write.call for write in chosen]})
    new_id = UNDO_PREFIX + uuid.uuid4().hex[:20]
    await _start(temporal, run, request, new_id, queue)
    return new_id


def _ended(history: History, verb: str) -> RunState:
    run = rebuild(history.events)
    if run is None or not (run.result or history.interruption):
        state = "never began" if history.interruption else "has not ended"
        raise ValueError(f"The run {state}, so it cannot be {verb}.")
    if run.simulation:
        raise ValueError(f"Run {run.run_id} is a simulation, so it cannot be {verb}.")
    return run


async def _start(
    temporal: Client,
    run: RunState,
    request: ResumeRequest | UndoRequest,
    new_id: str,
    queue: str,
    reuse: WorkflowIDReusePolicy = WorkflowIDReusePolicy.REJECT_DUPLICATE,
) -> bool:
    """On the ended run's task queue, if Temporal still has that run. False if it was started before."""
    with suppress(RPCError):
        queue = (await temporal.get_workflow_handle(run.run_id).describe()).task_queue
    try:
        await traced(temporal).start_workflow(
            WORKFLOW,
            pack(request),
            id=new_id,
            task_queue=queue,
            id_reuse_policy=reuse,
            rpc_timeout=timedelta(seconds=30),
        )
    except WorkflowAlreadyStartedError:
        owner = await owner_of(temporal, new_id)
        if owner is None or not same_person(owner, request.user):
            raise RunIdTaken(new_id) from None
        return False
    return True
