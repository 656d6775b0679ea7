"""A query that has waited for a dead worker meets events that no completed task has brought."""

import asyncio

import pytest
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice import v1 as api
from temporalio.common import RawValue

from stepwell.schemas.jobs import RECHECK_SIGNAL
from stepwell.worker.early_queries import REFUSAL
from stepwell.worker.replay import replay_run
from tests.helpers import SUPPORT, Shop, handle_of, review_of, start
from tests.processes import WorkerProcess
from tests.reviews.kit import resting_point, staged


def shop_agent():
    return Shop().agent()


class StalledWorker:
    """Takes a run's workflow task, and does not complete it."""

    def __init__(self, client, run):
        self._service, self._queue = client.temporal.workflow_service, client.task_queue
        self._where = {"namespace": client.temporal.namespace}
        self._execution = WorkflowExecution(workflow_id=run.id)

    async def offer_tasks_to_all(self):
        request = api.ResetStickyTaskQueueRequest(execution=self._execution, **self._where)
        await self._service.reset_sticky_task_queue(request)

    async def take(self):
        queue = TaskQueue(name=self._queue)
        request = api.PollWorkflowTaskQueueRequest(task_queue=queue, **self._where)
        self._token = (await self._service.poll_workflow_task_queue(request)).task_token

    async def fail(self):
        request = api.RespondWorkflowTaskFailedRequest(task_token=self._token, **self._where)
        await self._service.respond_workflow_task_failed(request)


async def meet_a_query(client, run, review, task):
    """The query waits 3 s for the dead worker, and an approval comes meanwhile."""
    handle, stalled = handle_of(client, run), StalledWorker(client, run)
    query = asyncio.create_task(handle.query("status", result_type=RawValue))
    await asyncio.sleep(1)
    if task != "scheduled":
        await stalled.offer_tasks_to_all()
    await handle.signal("approve", {"review_id": review.id, "reviewer": SUPPORT.model_dump()})
    if task != "scheduled":
        await stalled.take()
    if task == "failed":
        await stalled.fail()
        await stalled.take()
    return query, stalled


@pytest.mark.parametrize("task", ["scheduled", "started", "failed"])
async def test_a_query_that_meets_an_unfinished_task_leaves_a_history_that_replays(
    temporal_server, task
):
    async with staged(temporal_server) as stage:
        client, options = stage.client, {"model": stage.model, "heartbeat_timeout": 6}
        with WorkerProcess(client, f"{__name__}:shop_agent", **options):
            run = await start(client)
            review = await review_of(run)
            await resting_point(client, run)
        handle = handle_of(client, run)
        query, stalled = await meet_a_query(client, run, review, task)
        async with stage.worker(shop_agent()):
            await query
            await handle.signal(RECHECK_SIGNAL, {})
            if task != "scheduled":
                await stalled.fail()
            assert (await run.result()).actions
        assert (await replay_run(client, run.id)).verdict == "ok"
        assert REFUSAL not in (await handle.fetch_history()).to_json()
