"""An operator who resets and terminates runs, often while their write is at the gateway."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable
from typing import TypeVar

from temporalio.api.enums.v1 import EventType
from temporalio.client import WorkflowExecutionStatus
from temporalio.service import RPCError, RPCStatusCode

from benchmarks.chaos.world import Dice, Gateway, Ticket
from stepwell.client import Client, Run
from stepwell.store import StoreError
from tests.reviews.kit import reset, reset_to_before

T = TypeVar("T")

AT_ANY_TIME, IN_MID_WRITE = 0.15, 0.35
"""The shares of runs that are interrupted at a random moment, and as they write, if they do."""


async def patiently(attempt: Callable[[], Awaitable[T]]) -> T:
    """A caller's own retries, for while a server restarts."""
    for _ in range(120):
        try:
            return await attempt()
        except (RPCError, StoreError):
            await asyncio.sleep(1)
    return await attempt()


async def reset_anywhere(client: Client, run: Run, dice: Dice) -> None:
    """To any of its workflow tasks."""
    handle = client.temporal.get_workflow_handle(run.id)
    found, events = await handle.describe(), (await handle.fetch_history()).events
    completed = EventType.EVENT_TYPE_WORKFLOW_TASK_COMPLETED
    points = [event.event_id for event in events if event.event_type == completed]
    await reset(client, run, found.run_id, points[int(dice.throw(f"point {run.id}") * len(points))])


async def terminate(client: Client, run: Run) -> bool:
    """False if it had ended by itself."""
    handle = client.temporal.get_workflow_handle(run.id)
    try:
        await handle.terminate("An operator ended it.")
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
    return (await handle.describe()).status == WorkflowExecutionStatus.TERMINATED


class Operator:
    def __init__(self, client: Client, gateway: Gateway, dice: Dice, counts: Counter[str]) -> None:
        self._client, self._gateway, self._dice, self._counts = client, gateway, dice, counts
        self.reset: set[str] = set()
        """The runs that were reset while open."""
        self.terminated: set[str] = set()
        self.interrupted_at = defaultdict[str, float](lambda: float("-inf"))
        """By order."""
        self._acting: set[str] = set()

    async def interrupt(self, ticket: Ticket, run: Run) -> None:
        """Perhaps reset or terminate an open run. One that continues another is left alone."""
        when, delay, how = (self._dice.throw(f"interrupt {run.id}") for _ in range(3))
        if ticket.after or when >= AT_ANY_TIME + IN_MID_WRITE:
            return
        while when >= AT_ANY_TIME and run.id not in self._gateway.callers:
            await asyncio.sleep(0.05)
        await asyncio.sleep(delay * (2 if when < AT_ANY_TIME else 0.3))
        self._acting.add(run.id)
        self.interrupted_at[ticket.order] = float("inf")
        writing = self._is_writing(ticket)
        if await patiently(lambda: self._reset(run) if how < 0.5 else self._terminate(run)):
            self._counts[f"open run {'reset' if how < 0.5 else 'terminated'}"] += 1
            self._counts["open run reset or terminated in mid-write"] += writing
        self.interrupted_at[ticket.order] = time.monotonic()

    async def leave_alone(self, ticket: Ticket, interrupting: asyncio.Task[None]) -> None:
        """Call off an interruption, or wait for it if it has begun."""
        if ticket.id in self._acting:
            await interrupting
        interrupting.cancel()

    async def reset_once_ended(self, ticket: Ticket, run: Run) -> bool:
        """Perhaps reset a run that has written, to just before its write."""
        if run.id in self.reset or run.id not in self._gateway.callers:
            return False
        if self._dice.throw(f"reset {run.id}") >= 0.3:
            return False
        self._counts["ended run reset"] += 1
        await patiently(lambda: reset_to_before(self._client, run, f"tool:{ticket.tool}"))
        return True

    def _is_writing(self, ticket: Ticket) -> bool:
        return ticket.id in self._gateway.callers and self._gateway.in_flight[ticket.order] > 0

    async def _reset(self, run: Run) -> bool:
        found = await self._client.temporal.get_workflow_handle(run.id).describe()
        if found.status != WorkflowExecutionStatus.RUNNING:
            return False
        self.reset.add(run.id)
        await reset_anywhere(self._client, run, self._dice)
        return True

    async def _terminate(self, run: Run) -> bool:
        if ended := await terminate(self._client, run):
            self.terminated.add(run.id)
        return ended
