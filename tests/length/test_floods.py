"""No body and no number of signals may make a workflow task fail."""

import asyncio
import uuid

import pytest

from stepwell.client import RunFailed, connect
from stepwell.testing import ScriptedModel, call
from stepwell.testing.harness import pointed_at
from stepwell.worker import Worker
from tests.helpers import SUPPORT, Shop, events, eventually, handle_of, review_of, start

pytestmark = pytest.mark.server

FLOODS = {
    "many": [{"text": "x" * 3700}] * 100 + [{"text": "More."}] * 2900,
    "a long key over a list": [{"k" * 1_800_000: [0] * 30_000}] * 3,
    "long lists": [{"text": [[]] * 600_000}, *[{"text": [[]] * 21_000}] * 12],
}


@pytest.mark.parametrize("flood", FLOODS)
async def test_signals_that_piled_up_with_no_worker_are_all_judged(temporal_server, flood):
    async def with_messages():
        """While the worker is too busy to answer, history still shows the first review."""
        return (found := await review_of(run)).messages and found

    shop, bodies = Shop(), FLOODS[flood]
    async with await connect(temporal_server.address, task_queue=uuid.uuid4().hex) as client:
        with ScriptedModel([call("refund", order_id="A1", amount=1)]) as model:
            agents = [pointed_at(shop.agent(), model.url)]
            async with Worker(client, agents=agents):
                run = await start(client)
                review = await review_of(run)
            handle = handle_of(client, run)
            for at in range(0, len(bodies), 20):
                await asyncio.gather(*(handle.signal("message", b) for b in bodies[at : at + 20]))
            last = {"review_id": review.id, "reviewer": SUPPORT.model_dump(), "stop": True}
            await handle.signal("reject", last)
            async with Worker(client, agents=agents), asyncio.timeout(90):
                if flood == "many":  # Only these are valid messages, which replace the review.
                    replaced = await eventually(with_messages, 90)
                    await run.reject(replaced.id, reviewer=SUPPORT, stop=True)
                result, trace = await run.result(), await run.trace()
    assert result.stop.reason == "rejected"
    assert len(events(trace, "message_queued") + events(trace, "signal_refused")) == len(bodies)


async def test_a_budget_too_large_to_count_with_is_refused(serve):
    async with serve(Shop().agent(), model=[]) as client:
        body = {"agent": "a", "input": "Go.", "user": {"id": "u1"}, "budget": {"tokens": 10**400}}
        handle = await client.temporal.start_workflow(
            "AgentRun", body, id=uuid.uuid4().hex, task_queue=client.task_queue
        )
        with pytest.raises(RunFailed, match=r"budget\.tokens"):
            await asyncio.wait_for(client.run(handle.id).result(), 60)
