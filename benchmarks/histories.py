"""What a run left in Temporal."""

from temporalio.client import Client


async def history_sizes(client: Client, run_id: str) -> list[int]:
    """The bytes of each of its executions, newest first."""
    sizes, execution = [], None
    while True:
        handle = client.get_workflow_handle(run_id, run_id=execution)
        sizes.append((await handle.describe()).raw_info.history_size_bytes)
        first = await anext(handle.fetch_history_events(page_size=1))
        execution = first.workflow_execution_started_event_attributes.continued_execution_run_id
        if not execution:
            return sizes
