"""Prints a run's events as they happen, and detects that no worker is serving it."""

import asyncio
import shlex
import time
from contextlib import suppress
from datetime import timedelta

from temporalio.api.enums.v1 import PendingWorkflowTaskState, TaskQueueType
from temporalio.api.failure.v1 import Failure
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError

from stepwell.cli import output, wait_lines
from stepwell.cli.event_lines import Printer
from stepwell.client import Client, Run, StepwellError
from stepwell.schemas import events as ev
from stepwell.schemas import jobs
from stepwell.schemas.result import Status
from stepwell.schemas.waits import Wait

STARTING_SECONDS = 3
"""A worker that has only just started is given this long to poll."""

STALL_SECONDS = 15
"""Temporal lists a killed worker for minutes, so a task left this long is the other sign."""

LOOK_SECONDS = 1
"""Between looks for a failed attempt at a model call, which leaves no event."""


def no_worker(client: Client) -> str:
    return (
        f"No worker serves the task queue {client.task_queue}. Start one with "
        "`stepwell worker MODULE:AGENT` or `stepwell dev`, or set STEPWELL_TASK_QUEUE to its queue."
    )


async def pollers(client: Client) -> int:
    request = DescribeTaskQueueRequest(
        namespace=client.temporal.namespace,
        task_queue=TaskQueue(name=client.task_queue),
        task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW,
    )
    service, rpc_timeout = client.temporal.workflow_service, timedelta(seconds=10)
    return len(
        (await service.describe_task_queue(request, retry=True, timeout=rpc_timeout)).pollers
    )


async def has_worker(client: Client) -> bool:
    deadline = time.monotonic() + STARTING_SECONDS
    while not await pollers(client):
        if time.monotonic() > deadline:
            return False
        await asyncio.sleep(0.2)
    return True


async def on_queue_of(client: Client, run_id: str) -> Client:
    described = await client.temporal.get_workflow_handle(run_id).describe()
    return Client(client.temporal, task_queue=described.task_queue)


async def require_worker(client: Client) -> None:
    if not await has_worker(client):
        raise StepwellError(f"{no_worker(client)} Nothing was started.")


class LiveProgress:
    def __init__(self, client: Client, run: Run, printer: Printer | None = None) -> None:
        self._client, self._temporal, self.run = client, client.temporal, run
        self._handle = client.temporal.get_workflow_handle(run.id)
        self._printer = printer or Printer(output.err, brief=True)
        self._failures_told: set[str] = set()
        self._waits: list[Wait] = []
        self._waits_told: list[Wait] = []
        self._tenant: str | None = None

    async def until_pause(self, known: Status | None = None) -> Status:
        """Print events until the run has ended, or waits for other reviews than those known."""
        waiting = asyncio.create_task(self._next_pause(known))
        tasks = [
            waiting,
            asyncio.create_task(self._print()),
            asyncio.create_task(self._watch_for_worker()),
            asyncio.create_task(self._watch_the_model()),
            asyncio.create_task(self._watch_long_waits()),
        ]
        try:
            for finished in asyncio.as_completed(tasks):
                await finished
                if waiting.done():
                    break
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        for event in (await self.run.trace()).events:
            self._show(event)
        return waiting.result()

    async def _next_pause(self, known: Status | None) -> Status:
        while True:
            status = await self.run.wait()
            if known is None or _reviews(status) != _reviews(known):
                return status
            seq = self._printer.seq
            deadline = time.monotonic() + 5
            while self._printer.seq == seq and time.monotonic() < deadline:
                await asyncio.sleep(0.1)

    async def _print(self) -> None:
        async for event in self.run.events(self._printer.seq):
            self._show(event)
            if isinstance(event, ev.Consulted) and event.error:
                self._failures_told.add(event.error)
            elif isinstance(event, ev.WaitOpened) and event.wait.kind == "provider":
                output.note(
                    "The run waits for the model, and keeps asking. If its URL is wrong, mend it "
                    f"and restart the worker. `stepwell cancel {shlex.quote(self.run.id)}` stops "
                    "the run.",
                    "yellow",
                )

    def _show(self, event: ev.Event) -> None:
        if event.seq < self._printer.seq:
            return
        self._printer.print(event)
        if isinstance(event, ev.Started):
            self._tenant = event.user.tenant
        elif isinstance(event, ev.WaitOpened):
            self._waits.append(event.wait)
        elif isinstance(event, ev.WaitClosed):
            self._waits = [wait for wait in self._waits if wait.id != event.wait_id]
        elif isinstance(event, ev.ChildWaiting | ev.Returned):
            below = event.waits if isinstance(event, ev.ChildWaiting) else None
            self._waits = [*(w for w in self._waits if w.run_id == self.run.id), *(below or ())]

    async def _watch_long_waits(self) -> None:
        """Explain each once the run has fallen quiet, and so not one that is over at once."""
        while True:
            seq = self._printer.seq
            await asyncio.sleep(LOOK_SECONDS)
            if self._printer.seq == seq:
                for wait in self._waits:
                    if wait.kind in wait_lines.LONG_KINDS and wait not in self._waits_told:
                        self._explain(wait)
                self._waits_told = list(self._waits)

    def _explain(self, wait: Wait) -> None:
        run_id = self.run.id
        status = wait_lines.shell_command("status", [run_id])
        lines = [
            f"The run is waiting: {wait_lines.wait_text(wait, run_id)}",
            f"It goes on if you leave with Ctrl-C, and `{status}` shows where it stands.",
        ]
        if command := wait_lines.command_for(wait, run_id, self._tenant):
            lines.append(f"`{command}` ends the wait.")
        output.note("\n".join(map(output.plain, lines)), "yellow")

    async def _watch_the_model(self) -> None:
        """Tell each cause of failure once, while Temporal is still retrying."""
        while True:
            seq = self._printer.seq
            await asyncio.sleep(LOOK_SECONDS)
            if self._printer.seq != seq:
                continue
            with suppress(RPCError):
                for task in (await self._handle.describe()).raw_description.pending_activities:
                    if task.activity_type.name == jobs.MODEL and task.HasField("last_failure"):
                        await self._tell(task.last_failure)

    async def _tell(self, failure: Failure) -> None:
        error = await self._temporal.data_converter.decode_failure(failure)
        if not isinstance(error, ApplicationError) or error.type != "transient":
            return
        if error.message not in self._failures_told:
            self._failures_told.add(error.message)
            output.note(f"Trying again. {error.message}", "yellow")

    async def _watch_for_worker(self) -> None:
        """Once no worker serves the run: raise if it never began, and otherwise only warn."""
        own = await on_queue_of(self._client, self.run.id)
        while await self._still_served(own):
            pass
        if self._printer.seq == 0:
            raise StepwellError(
                f"{no_worker(own)} Run {self.run.id} begins when one is up, unless you "
                f"`stepwell cancel {shlex.quote(self.run.id)}`."
            )
        output.note(f"{no_worker(own)} The run goes on when one is back.", "yellow")

    async def _still_served(self, client: Client) -> bool:
        before = await self._unstarted_task()
        await asyncio.sleep(STALL_SECONDS)
        if before and before == await self._unstarted_task():
            return False
        return await has_worker(client)

    async def _unstarted_task(self) -> int | None:
        task = (await self._handle.describe()).raw_description.pending_workflow_task
        if task.state != PendingWorkflowTaskState.PENDING_WORKFLOW_TASK_STATE_SCHEDULED:
            return None
        return task.scheduled_time.ToNanoseconds()


def _reviews(status: Status) -> list[str]:
    return [review.id for review in status.pending_reviews]
