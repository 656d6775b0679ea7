"""Sends a run an update, or failing that a signal."""

import asyncio

from temporalio.client import (
    WorkflowHandle,
    WorkflowUpdateFailedError,
    WorkflowUpdateRPCTimeoutOrCancelledError,
    WorkflowUpdateStage,
)
from temporalio.common import RawValue
from temporalio.service import RPCError, RPCStatusCode

from stepwell.schemas.base import Wire
from stepwell.schemas.payloads import pack, read_payload
from stepwell.schemas.reviews import Receipt

WORKER_SECONDS = 6
"""How long a worker has to show itself, before the client goes on without one."""

JUDGING_SECONDS = 60
UPDATE_ATTEMPTS = 5
QUEUED = Receipt(
    applied=False, queued=True, reason="queued: no worker has judged it yet, but one will"
)


async def deliver(
    handle: WorkflowHandle[object, RawValue], update: str, signal: str, body: Wire
) -> Receipt | None:
    """None if Temporal has no such open run.

    An update that times out may still apply, so the run must count the body once.
    """
    for _ in range(UPDATE_ATTEMPTS):
        try:
            return await _update(handle, update, body)
        except (TimeoutError, WorkflowUpdateRPCTimeoutOrCancelledError):
            if (task := asyncio.current_task()) and task.cancelling():
                raise asyncio.CancelledError from None
            break
        except (RPCError, WorkflowUpdateFailedError) as error:
            if isinstance(error, RPCError) and error.status == RPCStatusCode.NOT_FOUND:
                break
            await asyncio.sleep(0.1)  # The server turns updates away as a run continues as new.
    try:
        await handle.signal(signal, pack(body))
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
        return None
    return QUEUED.model_copy()


async def _update(handle: WorkflowHandle[object, RawValue], name: str, body: Wire) -> Receipt:
    async with asyncio.timeout(WORKER_SECONDS):
        accepted = await handle.start_update(
            name, pack(body), wait_for_stage=WorkflowUpdateStage.ACCEPTED, result_type=RawValue
        )
    return read_payload(Receipt, await asyncio.wait_for(accepted.result(), JUDGING_SECONDS))
