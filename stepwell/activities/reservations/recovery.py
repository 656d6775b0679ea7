"""Finds the reserved writes that no run is seeing to, and starts a recovery run for each.

Time alone frees nothing. The recovery run asks the tool's `reconcile`, and else a person.
"""

import asyncio
import random
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from temporalio.client import Client, WorkflowExecutionStatus, WorkflowQueryFailedError
from temporalio.common import RawValue
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from stepwell.activities.reservations.recheck import request_rechecks
from stepwell.activities.runtime import Runtime, log
from stepwell.schemas import jobs
from stepwell.schemas.payloads import pack, unpack
from stepwell.schemas.request import WORKFLOW, Request
from stepwell.schemas.reservations import RECOVERY_PREFIX, Recovery
from stepwell.store import StoreError, write_watchers
from stepwell.store.reservations import WriteRow

RPC_TIMEOUT = timedelta(seconds=3)


async def sweep_forever(runtime: Runtime, task_queue: str, seconds: float) -> None:
    failing = False
    while True:
        try:
            await sweep(runtime, task_queue, datetime.now(UTC))
            failing = False
        except Exception as error:
            if not failing:
                log.warning("Writes in doubt could not be looked for. %s", error)
            failing = True
        await asyncio.sleep(seconds * random.uniform(1, 1.2))


async def sweep(runtime: Runtime, task_queue: str, now: datetime) -> None:
    namespace, store = runtime.temporal.namespace, runtime.store
    for row in await store.reservations.unsettled(namespace=namespace, task_queue=task_queue):
        await runtime.reservations()
        await start_if_abandoned(runtime, row, now)
    stale = await write_watchers.out_of_date(store.database, namespace, task_queue)
    await request_rechecks(runtime, stale)


async def start_if_abandoned(runtime: Runtime, row: WriteRow, now: datetime) -> None:
    """If it cannot be told whether the write is abandoned, the next look will try again."""
    temporal = runtime.temporal
    if row.namespace != temporal.namespace or (row.state == "started" and now <= row.deadline):
        return
    with suppress(RPCError, WorkflowQueryFailedError, StoreError):
        _, watchers = await runtime.store.reservations.find(row.id)
        asking = [each.run_id for each in watchers if each.kind == "outcome"]
        for run_id in dict.fromkeys([*asking, row.started_by or ""]):
            if await sees_to(temporal, run_id, row.holder):
                return
        latest, _ = await runtime.store.reservations.find(row.id)  # Its run may just have ended.
        if latest and latest.unsettled and latest.reservation == row.reservation:
            await _start(runtime, latest, now)


async def sees_to(temporal: Client, run_id: str, holder: str) -> bool:
    """An open run may have lost all memory of its write, in a reset."""
    handle = temporal.get_workflow_handle(run_id)
    try:
        status = (await handle.describe(rpc_timeout=RPC_TIMEOUT)).status
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
        return False
    if status not in (WorkflowExecutionStatus.RUNNING, WorkflowExecutionStatus.CONTINUED_AS_NEW):
        return False
    answer = await handle.query(jobs.HOLDERS_QUERY, result_type=RawValue, rpc_timeout=RPC_TIMEOUT)
    return holder in unpack(jobs.Holders, answer).holders


async def _start(runtime: Runtime, row: WriteRow, now: datetime) -> None:
    record = row.record
    if not (record and row.started_by):
        log.error(
            "Run %s left a write of %s in doubt, under an encryption key that this worker lacks. "
            "See `stepwell writes`.",
            *(row.started_by, row.tool),
        )
        return
    served = runtime.agents.get(record.agent)
    if served and row.tool not in served.tools:
        log.error(
            "Run %s left a write of %s in doubt, and agent %s no longer has that tool. "
            "See `stepwell writes`.",
            *(row.started_by, row.tool, record.agent),
        )
        return
    words = f"Find out whether run {row.started_by} made its write with {row.tool}."
    recovery = Recovery(
        reservation=row.reservation,
        run_id=row.started_by,
        tool=row.tool,
        key=record.idempotency_key,
        arguments=record.arguments,
        fingerprint=record.fingerprint,
        in_flight=now <= row.deadline,
    )
    run_id = f"{RECOVERY_PREFIX}{row.id}-{row.generation}"
    with suppress(WorkflowAlreadyStartedError):
        await runtime.temporal.start_workflow(
            WORKFLOW,
            args=[pack(Request(agent=record.agent, input=words, user=record.user)), pack(recovery)],
            id=run_id,
            task_queue=row.task_queue,
            rpc_timeout=RPC_TIMEOUT,
        )
        log.warning("Run %s left a write in doubt. Run %s will settle it.", row.started_by, run_id)
