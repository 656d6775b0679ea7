"""Tells whether a keyed write may yet be undone by the run that made it.

Until that run has made its atomic group whole, or has ended, no other may build on the write.
"""

from temporalio.client import WorkflowQueryFailedError
from temporalio.service import RPCError

from stepwell.activities.reservations.recovery import sees_to
from stepwell.activities.runtime import Runtime, run_id
from stepwell.loop.atomic import is_grouped
from stepwell.schemas import jobs
from stepwell.store.reservations import WriteRow


async def is_provisional(runtime: Runtime, job: jobs.Job, row: WriteRow) -> bool:
    """Also if that run cannot be asked. Raises StoreError."""
    served = runtime.agents.get(job.agent)
    if not (served and is_grouped(served.spec, row.tool) and row.started_by):
        return False
    if row.started_by == run_id() or row.namespace != runtime.temporal.namespace:
        return False
    try:
        if await sees_to(runtime.temporal, row.started_by, row.holder):
            return True
    except (RPCError, WorkflowQueryFailedError):
        return True
    latest, _ = await runtime.store.reservations.find(row.id)  # It may just have been undone.
    return latest is None or (latest.state, latest.reservation) != (row.state, row.reservation)
