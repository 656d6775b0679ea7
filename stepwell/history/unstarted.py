"""Finds the runs that no worker has begun. Only Temporal knows of them."""

import asyncio
from contextlib import aclosing, suppress
from datetime import timedelta
from typing import TYPE_CHECKING

from temporalio.client import Client, WorkflowExecution

from stepwell.history import reader, traces
from stepwell.schemas.errors import RunNotFound
from stepwell.schemas.request import WORKFLOW
from stepwell.schemas.summaries import RunSummary
from stepwell.store import sweep_state

if TYPE_CHECKING:
    from stepwell.store import Store

NEWEST = 50


async def runs(temporal: Client, store: "Store") -> list[RunSummary]:
    """Among the namespace's newest open runs, those that the store has no event of."""
    query = f"WorkflowType = '{WORKFLOW}' AND ExecutionStatus = 'Running'"
    listing = temporal.list_workflows(
        query, limit=NEWEST, page_size=NEWEST, rpc_timeout=timedelta(seconds=5)
    )
    listed = {each.id: each async for each in listing}
    known = await sweep_state.known(store.database, listed)
    missing = [each for run_id, each in listed.items() if known[run_id].run is None]
    found = await asyncio.gather(*(_summary(temporal, each) for each in missing))
    return [each for each in found if each]


async def _summary(temporal: Client, listed: WorkflowExecution) -> RunSummary | None:
    if "status" in listed.raw_info.memo.fields:  # A worker has it.
        return None
    record = reader.History()
    with suppress(RunNotFound):
        async with aclosing(reader.fetch(temporal, listed.id, listed.run_id, wait=False)) as items:
            await reader.absorb(record, await anext(items), temporal.data_converter)
        trace = traces.trace_of(listed.id, record)
        return RunSummary(
            **{name: getattr(trace, name) for name in ("run_id", "agent", "user_id", "tenant")},
            status="running",
            started_at=listed.start_time,
            updated_at=listed.start_time,
        )
    return None
