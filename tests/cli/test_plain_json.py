"""The contract, driven with nothing but the `temporal` CLI and JSON."""

import asyncio
import json
import subprocess
from decimal import Decimal

from stepwell.testing import call
from stepwell.worker import temporal_cli
from tests.helpers import Shop, eventually


async def test_the_temporal_cli_alone_starts_decides_and_reads_a_run(serve, temporal_server):
    async def temporal(*words, body=None):
        command = [temporal_cli.find(), "workflow", *words, "--workflow-id=plain", "--output=json"]
        command += [f"--address={temporal_server.address}", "--disable-config-file"]
        command += [f"--input={json.dumps(body)}"] if body else []
        printed = await asyncio.to_thread(subprocess.check_output, command, timeout=90)
        return json.loads(printed) if printed.startswith(b"{") else None

    async def reviews():
        return (await temporal("query", "--name=status"))["queryResult"][0]["pending_reviews"]

    shop = Shop()
    script = [call("refund", order_id="A1", amount="10"), "Refunded."]
    async with serve(shop.agent(), model=script) as client:
        start = ["start", "--type=AgentRun", f"--task-queue={client.task_queue}"]
        start += ["--id-conflict-policy=UseExisting", "--id-reuse-policy=RejectDuplicate"]
        request = {"agent": "a", "input": "Refund A1.", "user": {"id": "u1"}}
        first, second = [await temporal(*start, body=request) for _ in range(2)]
        assert first["runId"] == second["runId"]

        [review] = await eventually(reviews)
        assert (review["tool"], review["arguments"]["amount"]) == ("refund", "10")
        decision = {"review_id": review["id"], "reviewer": {"id": "r1"}}
        update = await temporal(
            "update", "execute", "--name=decide", body=decision | {"decision": "approve"}
        )
        assert (update["result"]["applied"], shop.refunds) == (False, [])
        decision["reviewer"]["roles"] = ["support"]
        await temporal("signal", "--name=approve", body=decision)
        result = (await temporal("result"))["result"]
        memo = (await temporal("describe"))["workflowExecutionInfo"]["memo"]["fields"]
    assert (result["status"], result["answer"]) == ("completed", "Refunded.")
    assert set(memo) >= {"agent", "status", "stop_reason"}
    assert shop.refunds == [("A1", Decimal(10))]
