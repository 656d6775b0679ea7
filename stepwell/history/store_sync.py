"""Repairs the store from the histories that Temporal retains.

A full sync reads every history. A sweep reads few. It lists the open workflows, and those closed
since the last sweep, and reads the ones that the list shows to differ from their rows. An event
lost with a worker need not show in a list, so it also looks at the length of some quiet runs'
histories, in turn, and reads those that have grown since it last looked.
"""

import asyncio
import json
import logging
import random
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import partial

from temporalio.client import Client, WorkflowExecution
from temporalio.service import RPCError, RPCStatusCode

from stepwell.history import reader
from stepwell.schemas.base import clip, to_seconds
from stepwell.schemas.errors import RunNotFound
from stepwell.schemas.request import WORKFLOW
from stepwell.schemas.summaries import SyncReport
from stepwell.store import Store, StoreUnavailable, rebuild, reindex, sweep_state
from stepwell.store.errors import StoreMisconfigured

log = logging.getLogger("stepwell.store")

PAGE = 500
AT_ONCE = 4
RPC_TIMEOUT = timedelta(seconds=30)
READ_SECONDS = 300
CHECKS_A_SWEEP = 200
QUIET = timedelta(seconds=5)
"""A run with a newer event than this is left to the workers."""
OVERLAP = timedelta(minutes=2)
"""Allows for the lag of Temporal's lists, and for clocks that differ."""
CLOSING = timedelta(seconds=5)
"""A workflow that closes this long after its run's end may hold another ending."""

GONE = "Temporal no longer has this run, and its end was never stored."


async def repair(temporal: Client, store: Store, run_id: str) -> bool:
    """Make one run's rows agree with its history, and say whether they changed."""
    try:
        async with asyncio.timeout(READ_SECONDS):
            found = await reader.read(temporal, run_id)
    except RunNotFound:
        return False
    return await store.restore(run_id, found)


async def sync(
    temporal: Client, store: Store, *, task_queue: str | None = None, full: bool = True
) -> SyncReport:
    """Repair the runs of one task queue, or of all. With `full=False`, this is one sweep."""
    began = datetime.now(UTC)
    scope = f"{temporal.namespace}/{task_queue or ''}"
    last = await sweep_state.last_sweep(store.database, scope)
    work = _Sync(temporal, store, full)
    async for page in _listed(temporal, task_queue, None if full else last):
        await work.compare(page)
    quiet, most = (began, None) if full else (began - QUIET, CHECKS_A_SWEEP)
    live = await sweep_state.live_runs(store.database, temporal.namespace, quiet, most)
    for start in range(0, len(live), PAGE):
        await work.check(live[start : start + PAGE])
    await reindex.catch_up(store.database)
    if not work.report.failed:
        await sweep_state.note_sweep(store.database, scope, began)
    work.report.seen = len(work.seen)
    return work.report


async def sweep_forever(
    temporal: Client, store: Store, task_queue: str | None, interval: float | timedelta
) -> None:
    """Sweep until cancelled. The workers of a queue take turns, and no failure ends it."""
    seconds = to_seconds(interval)
    scope = f"{temporal.namespace}/{task_queue or ''}"
    failing = False
    while True:
        problem = None
        try:
            last = await sweep_state.last_sweep(store.database, scope)
            if last is None or abs((datetime.now(UTC) - last).total_seconds()) >= seconds:
                report = await sync(temporal, store, task_queue=task_queue, full=False)
                problem = next((f"run {r!r}: {why}" for r, why in report.failed.items()), None)
        except Exception as error:
            problem = _why(error)
        if problem and not failing:
            log.warning("The store's sweep failed, and will be tried again: %s", problem)
        failing = problem is not None
        await asyncio.sleep(seconds * random.uniform(1, 1.2))


async def _listed(
    temporal: Client, task_queue: str | None, since: datetime | None
) -> AsyncIterator[dict[str, WorkflowExecution]]:
    ours = f"WorkflowType = '{WORKFLOW}'"
    if task_queue:
        ours += f" AND TaskQueue = {json.dumps(task_queue, ensure_ascii=False)}"
    closed = "ExecutionStatus != 'Running' AND ExecutionStatus != 'ContinuedAsNew'"
    if since:
        closed += f" AND CloseTime >= '{(since - OVERLAP).isoformat()}'"
    page: dict[str, WorkflowExecution] = {}
    for which in ("ExecutionStatus = 'Running'", closed):
        async for each in temporal.list_workflows(f"{ours} AND {which}", rpc_timeout=RPC_TIMEOUT):
            page.setdefault(each.id, each)  # Of an id's executions, the latest comes first.
            if len(page) == PAGE:
                yield page
                page = {}
    yield page


@dataclass
class _Sync:
    temporal: Client
    store: Store
    full: bool
    report: SyncReport = field(default_factory=SyncReport)
    seen: set[str] = field(default_factory=set)
    read: set[str] = field(default_factory=set)
    marks: dict[str, str] = field(default_factory=dict)

    async def compare(self, page: dict[str, WorkflowExecution]) -> None:
        fresh = page.keys() - self.seen
        known = await sweep_state.known(self.store.database, fresh)
        await self._each(fresh, lambda run_id: self._compare(page[run_id], known[run_id]))

    async def check(self, run_ids: list[str]) -> None:
        unread = [run_id for run_id in run_ids if run_id not in self.read]
        known = await sweep_state.known(self.store.database, unread)
        await self._each(unread, partial(self._check, known))

    async def _compare(self, listed: WorkflowExecution, known: sweep_state.StoredRun) -> None:
        if known.purged and listed.start_time <= known.purged:
            return
        if self.full or await _differs(listed, known):
            await self._repair(listed)

    async def _check(self, known: dict[str, sweep_state.StoredRun], run_id: str) -> None:
        # If this fails, the run still goes to the back of the line.
        self.marks[run_id] = known[run_id].mark or ""
        try:
            handle = self.temporal.get_workflow_handle(run_id)
            described = await handle.describe(rpc_timeout=RPC_TIMEOUT)
        except RPCError as error:
            if error.status != RPCStatusCode.NOT_FOUND:
                raise
            closed = await rebuild.abandon(self.store.database, run_id, GONE)
            self.report.repaired += closed
            return
        if described.close_time or _mark(described) != known[run_id].mark:
            await self._repair(described)

    async def _repair(self, execution: WorkflowExecution) -> None:
        changed = await repair(self.temporal, self.store, execution.id)
        self.report.repaired += changed
        self.read.add(execution.id)
        if execution.history_length:  # A list gives none for an open workflow.
            self.marks[execution.id] = _mark(execution)

    async def _each(self, run_ids: Iterable[str], job: Callable[[str], Awaitable[None]]) -> None:
        """Run a job for each run. One run's error goes in the report, and a database outage is raised."""
        left = iter(run_ids)

        async def work() -> None:
            for run_id in left:
                self.seen.add(run_id)
                try:
                    await job(run_id)
                except (StoreUnavailable, StoreMisconfigured):
                    raise
                except Exception as error:
                    self.report.failed[run_id] = _why(error)

        for raised in await asyncio.gather(
            *(work() for _ in range(AT_ONCE)), return_exceptions=True
        ):
            if raised:
                raise raised
        marks, self.marks = self.marks, {}
        await sweep_state.note_checked(self.store.database, marks)


async def _differs(listed: WorkflowExecution, known: sweep_state.StoredRun) -> bool:
    run = known.run
    if run is None or run.has_gap:
        return True
    if listed.close_time is None:
        status: str = await listed.memo_value("status", "running")
        return run.status != status
    if run.ended_at is None:
        return True
    other_ending = listed.start_time > run.ended_at or listed.close_time > run.ended_at + CLOSING
    return other_ending and known.mark != _mark(listed)


def _mark(execution: WorkflowExecution) -> str:
    return f"{execution.run_id}:{execution.history_length}"


def _why(error: Exception) -> str:
    return clip(f"{type(error).__name__}: {error}".partition("\n")[0], 400)
