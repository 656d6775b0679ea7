"""Finds the runs that were terminated with only a part of an atomic group made.

Such a run can run no code. So a new one is started, which undoes that part under review.
"""

import asyncio
import random
from contextlib import suppress

from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError

from stepwell.activities.runtime import Runtime, log
from stepwell.history import traces
from stepwell.loop.ids import digest
from stepwell.loop.reducer.apply import rebuild
from stepwell.loop.rules import store_sync, undo_runs
from stepwell.schemas.errors import RunNotFound
from stepwell.schemas.payloads import pack
from stepwell.schemas.request import WORKFLOW, UndoRequest
from stepwell.schemas.undo import UNDO_PREFIX
from stepwell.store import sweep_state
from stepwell.store.reservations import Place


async def sweep_forever(runtime: Runtime, task_queue: str, seconds: float) -> None:
    failing = False
    while True:
        try:
            await sweep(runtime, task_queue)
            failing = False
        except Exception as error:
            if not failing:
                log.warning("Terminated runs could not be looked at. %s", error)
            failing = True
        await asyncio.sleep(seconds * random.uniform(1, 1.2))


async def sweep(runtime: Runtime, task_queue: str) -> None:
    """The store's own sweep is what marks a run as terminated."""
    agents = [name for name, served in runtime.agents.items() if served.spec.atomic]
    database, namespace = runtime.store.database, runtime.temporal.namespace
    for run_id, ended_at in await sweep_state.interrupted(database, namespace, agents):
        await flag(runtime, task_queue, run_id)
        await sweep_state.note_groups_checked(database, run_id, ended_at)


async def flag(runtime: Runtime, task_queue: str, run_id: str) -> str | None:
    """The id of the run that asks a person about the part that this one has left, if it has left one."""
    try:
        record = await traces.find(runtime.temporal, lambda: runtime.store, run_id)
    except RunNotFound:
        return None
    run = rebuild(record.events)
    if not (run and record.interruption):
        return None
    place = Place(run.user.tenant, runtime.temporal.namespace, task_queue)
    for settlement in store_sync.undone_in(run):
        await runtime.store.reservations.settle_undone(settlement, place, run.now)
    if not undo_runs.left_a_part(run):
        return None
    new_id = UNDO_PREFIX + digest(run.origin, run.seq, length=20)
    with suppress(WorkflowAlreadyStartedError):
        await runtime.temporal.start_workflow(
            WORKFLOW,
            pack(UndoRequest(agent=run.spec.name, user=run.user, undo=run_id, partial=True)),
            id=new_id,
            task_queue=task_queue,
            id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
        )
        log.warning("Run %s left a part of an atomic group. Run %s asks a person.", run_id, new_id)
    return new_id
