"""Waits, undo and handoffs, as a collector receives them."""

from stepwell import Model
from stepwell.testing import call, fail
from tests.helpers import agent, finish, review_of, start
from tests.long.kit import CHARGE, RESERVE, SHIP, Warehouse, no_carrier, wait_of


async def test_waits_undo_and_handoffs_have_spans_and_count_once(serve, collector):
    shop = Warehouse(pending=True, fails=no_carrier())
    billing = shop.atomic(name="billing", wait=60, handoffs=["human"])
    script = [call("handoff_to_billing"), call("wait", seconds=0.01), [RESERVE, CHARGE, SHIP]]
    script.append(call("handoff_to_human"))
    async with serve(agent(handoffs=[billing]), model=script, history_events=20) as client:
        await wait_of(run := await start(client), "callback")
        await client.resolve("pay-1", result={"id": "p1"})
        await run.result()
    names = {name: count for (_, name), count in collector.tree().items()}
    for name in (
        *("wait timer", "wait callback", "expect callback", "callback charge"),
        *("undo", "undone charge", "undone reserve", "handoff billing", "handoff human"),
    ):
        assert names.get(name) == 1, name
    [charge], [undo] = (collector.named(f"execute_tool {name}") for name in ("charge", "release"))
    assert charge.attributes["stepwell.call.status"] == "pending"
    assert "error.type" not in charge.attributes and undo.attributes["stepwell.call.is_undo"]
    for kind, closure in (("timer", "expired"), ("callback", "resolved")):
        about = {"stepwell.wait.kind": kind, "stepwell.wait.closure": closure}
        assert collector.total("stepwell.wait.duration", about) == 1
    first = {"gen_ai.agent.name": "a"}
    assert collector.total("stepwell.handoffs", first | {"stepwell.handoff.to": "billing"}) == 1
    assert collector.total("stepwell.calls", {"gen_ai.tool.name": "_OTHER"}) == 0
    assert (collector.total("stepwell.undos"), collector.total("stepwell.callbacks")) == (2, 1)


async def test_an_undo_run_has_its_first_activity_in_its_trace(serve, collector):
    async with serve(Warehouse().agent(), model=[RESERVE, "Done."]) as client:
        await (run := await start(client)).result()
        await review_of(undo := await run.undo())
        await undo.cancel()
        await undo.result()
    assert collector.tree()["invoke_agent a", "prepare undo"] == 1


async def test_each_attempt_of_an_outage_names_the_model_that_it_asked(serve, collector):
    first, second = (Model(name, retry_for=600) for name in ("first", "second"))
    async with serve(
        agent(model=first, fallbacks=[second]), model=[*[fail(503)] * 12, "Done."]
    ) as client:
        await finish(client)
    [wait] = collector.named("wait provider")
    chats = [span for span in collector.spans if span.name.startswith("chat")]
    last = [span.name for span in chats[-4:]]
    assert wait.attributes["stepwell.wait.closure"] == "answered"
    assert last[0] == last[2] != last[1] == last[3]
