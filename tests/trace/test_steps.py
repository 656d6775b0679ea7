"""What the model was sent, time, and where two runs part."""

import json
import uuid
from datetime import UTC, datetime

import pytest

from stepwell import Context, Model, ToolError, tool
from stepwell.analysis.difference import diff
from stepwell.cli import history_files
from stepwell.history import reader, traces
from stepwell.testing import ScriptedModel, call, fail
from tests.helpers import SUPPORT, Shop, agent, events, finish, review_of, start
from tests.histories.record import LOOK, REFUND, page


async def sent(cli, run_id, step):
    found = json.loads((await cli("trace", run_id, "--step", str(step), "--json")).stdout)
    return json.dumps([found["messages"], found["tools"]])


def received(request):
    return json.dumps([request.messages, request.body["tools"]])


async def test_steps_are_exact_across_compactions_and_executions(served, cli):
    model = ScriptedModel([*(call("page", n=n) for n in range(9)), "Read."], summary="Pages.")
    small = agent(page, model=Model(context_tokens=3000))
    async with served(small, model=model, history_events=30) as client:
        _, trace = await finish(client)
        rebuilt = [await sent(cli, trace.run_id, n) for n in range(1, 11)]
        from_files = []
        for execution in events(trace, "continued"):
            handle = client.temporal.get_workflow_handle(trace.run_id, run_id=execution.execution)
            part = (await history_files.read(await handle.fetch_history()))[1]
            own = [e for e in part.events if e.type == "decided" and e.seq >= part.base.seq]
            from_files += [traces.step_of(part, event.step) for event in own]
    assert from_files
    assert [s.messages for s in from_files] == [
        model.requests[s.step - 1].messages for s in from_files
    ]
    assert events(trace, "compacted") and events(trace, "continued")
    assert rebuilt == [received(request) for request in model.requests]


@pytest.mark.server
async def test_a_step_has_the_reasoning_that_went_back_and_the_store_says_that_it_has_not(serve):
    asked = {"id": "x1", "function": {"name": "get_order", "arguments": '{"order_id":"A1"}'}}
    message = {"content": None, "reasoning_content": "Let me look.", "tool_calls": [asked]}
    model = ScriptedModel([{"choices": [{"message": message, "finish_reason": "stop"}]}, "Done."])
    async with serve(Shop().agent(), model=model) as client:
        _, trace = await finish(client)
        step = traces.step_of(await reader.read(client.temporal, trace.run_id), 2)
    assert (step.messages, step.caveats) == (model.requests[1].messages, [])
    assert step.messages[2]["reasoning_content"] == "Let me look."
    assert traces.step_of(reader.History(events=trace.events), 2).caveats == [traces.FROM_THE_STORE]


async def test_a_sub_agents_step_points_at_its_run_and_a_failed_one_can_be_seen(served, cli):
    model = ScriptedModel([call("billing", task="Look."), LOOK, "Looked.", fail(401)])
    async with served(agent(Shop().agent(name="billing").as_tool("Money.")), model=model) as client:
        _, trace = await finish(client)
        (child,) = trace.children
        gap, past = [await cli("trace", trace.run_id, "--step", n) for n in ("3", "5")]
        assert f"step 2 of run {child}." in gap.stderr
        assert "Its steps are 1 to 4." in past.stderr
        assert await sent(cli, child, 2) == received(model.requests[2])
        assert await sent(cli, trace.run_id, 4) == received(model.requests[3])
        assert f"sub-agents {child}" in (await cli("trace", trace.run_id)).stdout
        assert f"parent     {trace.run_id}" in (await cli("trace", child)).stdout


async def test_cost_retries_waiting_notes_and_evidence_are_shown(served, cli):
    tries = []

    @tool(risk="read")
    async def flaky(ctx: Context) -> str:
        tries.append(1)
        if len(tries) == 1:
            raise ToolError("Busy.", retry=True)
        ctx.note("cache", hit=False)
        return "fine"

    usage = {"prompt_tokens": 1000, "completion_tokens": 50}
    usage["prompt_tokens_details"] = {"cached_tokens": 800}
    usage["completion_tokens_details"] = {"reasoning_tokens": 30}
    reply = {
        "choices": [{"message": {"content": "Done."}, "finish_reason": "stop"}],
        "usage": usage,
    }
    priced = Shop().agent(flaky, model="gpt-4o-mini")
    async with served(priced, model=[call("flaky"), REFUND, reply]) as client:
        run = await start(client)
        await run.approve((await review_of(run)).id, reviewer=SUPPORT)
        await run.result()
        trace, shown = await run.trace(), (await cli("trace", run.id)).stdout
    assert trace.time.retries == 1
    assert trace.time.retry_seconds == events(trace, "observed")[0].timing.retry_ms / 1000 > 0
    for words in (
        "1,000 tokens in (800 cached), 50 out (30 reasoning)",
        f"; {800 / trace.usage.input_tokens:.0%} of the input was cached",
        f"retries {trace.time.retry_seconds:.2f} s (1), waiting",
        'c1 cache {"hit":false}',
        "evidence   c1 flaky(): fine",
        f"approve by r1 (support): approved ({events(trace, 'decision_judged')[0].at:%Y-%m-%d %H:%M:%S}",
    ):
        assert words in shown


@pytest.mark.parametrize("again", [1, 2])
async def test_runs_part_at_their_first_real_difference(served, cli, again):
    @tool(risk="write")
    async def ship(ctx: Context, boxes: int) -> dict:
        return {"id": uuid.uuid4(), "at": datetime.now(UTC), "key": ctx.idempotency_key}

    script = [LOOK, call("ship", boxes=1), "Done.", LOOK, call("ship", boxes=again), "Done."]
    async with served(Shop().agent(ship), model=script) as client:
        (_, a), (_, b) = await finish(client), await finish(client)
        shown = (await cli("diff", a.run_id, b.run_id)).stdout
    found = diff(a, b)
    assert (found.same, found.setup) == (again == 1, [])
    assert ("do not part" if again == 1 else "part at step 2") in shown
    assert again == 1 or found.first_b.text == 'ship {"boxes": 2}'


async def test_a_write_that_is_tried_again_counts_as_a_retry(serve):
    async def gateway(ctx, pay):
        if len(shop.keys) == 1:
            raise ConnectionError
        pay()

    shop = Shop(gateway=gateway, risk="write", idempotent=True)
    async with serve(shop.agent(), model=[REFUND, "Done."]) as client:
        _, trace = await finish(client)
    first, second = events(trace, "write_started")
    assert trace.time.retries == 1
    assert trace.time.retry_seconds == round((second.at - first.at).total_seconds(), 3)
