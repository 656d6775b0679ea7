"""Tells whether a keyed write may yet be undone, as a part of its run's atomic group.

No other run may build on it until that group is whole, or it is settled what stands of it.
"""

from temporalio.client import Client, WorkflowQueryFailedError
from temporalio.client import WorkflowExecutionStatus as Status
from temporalio.service import RPCError, RPCStatusCode

from stepwell.activities import partial_groups
from stepwell.activities.reservations.recovery import RPC_TIMEOUT, sees_to
from stepwell.activities.runtime import Runtime, run_id
from stepwell.loop.atomic import is_grouped
from stepwell.schemas import jobs
from stepwell.store.reservations import WriteRow

OPEN = (Status.RUNNING, Status.CONTINUED_AS_NEW)


async def is_provisional(runtime: Runtime, job: jobs.Job, row: WriteRow) -> bool:
    """Also if its run cannot be asked. Raises StoreError."""
    served = runtime.agents.get(job.agent)
    if not (served and is_grouped(served.spec, row.tool) and row.started_by):
        return False
    if row.started_by == run_id() or row.namespace != runtime.temporal.namespace:
        return False
    try:
        if await _may_be_undone(runtime, row.started_by, row):
            return True
    except (RPCError, WorkflowQueryFailedError):
        return True
    latest, _ = await runtime.store.reservations.find(row.id)  # It may just have been undone.
    return latest is None or (latest.state, latest.reservation) != (row.state, row.reservation)


async def _may_be_undone(runtime: Runtime, made_by: str, row: WriteRow) -> bool:
    temporal = runtime.temporal
    if await sees_to(temporal, made_by, row.holder):
        return True
    if await _status(temporal, made_by) not in (Status.TERMINATED, Status.FAILED, Status.TIMED_OUT):
        return False
    undoing = await partial_groups.flag(runtime, row.task_queue, made_by)
    return undoing is not None and await _status(temporal, undoing) in OPEN


async def _status(temporal: Client, workflow_id: str) -> Status | None:
    handle = temporal.get_workflow_handle(workflow_id)
    try:
        return (await handle.describe(rpc_timeout=RPC_TIMEOUT)).status
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
        return None
