"""What the Temporal contenders share: a default worker, and one way to start a run."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from typing import Any

from temporalio.client import Client
from temporalio.worker import Worker

from benchmarks.race import task

QUEUE = "race"


@asynccontextmanager
async def serve(
    client: Client, flow: type[Any], activities: Sequence[Callable[..., Any]] = (), *extra: object
) -> AsyncIterator[task.Run]:
    async def run(run_id: str, prompt: str) -> str:
        answer: str = await client.execute_workflow(
            flow.run, args=[prompt, *extra], id=run_id, task_queue=QUEUE, request_eager_start=True
        )
        return answer

    async with Worker(client, task_queue=QUEUE, workflows=[flow], activities=activities):
        yield run
