"""What a run left in Temporal."""

from collections.abc import AsyncIterator
from typing import Any

from temporalio.client import Client, WorkflowHandle

LOCAL_ACTIVITY = "core_local_activity"


async def history_sizes(client: Client, run_id: str) -> list[int]:
    """The bytes of each of its executions, newest first."""
    handles = _executions(client, run_id)
    return [(await handle.describe()).raw_info.history_size_bytes async for handle in handles]


async def activity_count(client: Client, run_id: str) -> int:
    """Local ones too, over all of its executions."""
    count = 0
    async for handle in _executions(client, run_id):
        async for event in handle.fetch_history_events():
            count += event.HasField("activity_task_scheduled_event_attributes")
            count += event.marker_recorded_event_attributes.marker_name == LOCAL_ACTIVITY
    return count


async def _executions(client: Client, run_id: str) -> AsyncIterator[WorkflowHandle[Any, Any]]:
    execution = None
    while execution != "":
        yield (handle := client.get_workflow_handle(run_id, run_id=execution))
        first = await anext(handle.fetch_history_events(page_size=1))
        execution = first.workflow_execution_started_event_attributes.continued_execution_run_id
