"""`resume` carries a blocked or exhausted run on."""

import pytest

from stepwell import Budget
from stepwell.client import RunFailed
from stepwell.testing import ScriptedModel, call
from tests.helpers import SUPPORT, Shop, events, review_of, start
from tests.long.kit import CHARGE, RESERVE, SHIP, Warehouse, made

PLAN = call(
    "update_plan", steps=[{"text": name, "tool": name} for name in ("reserve", "charge", "ship")]
)


async def test_it_goes_on_with_its_goal_and_plan_and_repeats_no_write(serve):
    shop = Warehouse()
    model = ScriptedModel([PLAN, RESERVE, CHARGE, RESERVE, CHARGE, SHIP, "It is charged."])
    async with serve(shop.agent(plan=True), model=model) as client:
        run = await start(client, "Send A1.", budget=Budget(steps=3), context={"ticket": 4})
        assert (await run.result()).status == "exhausted"
        again = await run.resume()
        result, trace = await again.result(), await again.trace()
        assert (await run.resume()).id == again.id
    assert (result.status, made(result), result.usage.steps) == ("completed", ["ship"], 4)
    assert shop.log == ["reserve A1", "charge A1", "ship A1"]
    assert (trace.state.goal.text, len(trace.state.plan)) == ("Send A1.", 3)
    assert (events(trace, "said"), trace.after, trace.context) == ([], run.id, {"ticket": 4})


async def test_what_was_undone_is_made_again(serve):
    shop = Warehouse()
    async with serve(shop.atomic(), model=[RESERVE, [RESERVE, CHARGE, SHIP], "Done."]) as client:
        await (run := await start(client, budget=Budget(steps=1))).result()
        assert made(await (await run.resume()).result()) == ["reserve", "charge", "ship"]


async def test_a_new_write_of_the_same_tool_does_not_let_an_old_one_be_repeated(serve):
    shop = Warehouse()
    async with serve(
        shop.agent(), model=[SHIP, call("ship", order_id="A2"), SHIP, "Ok."]
    ) as client:
        await (run := await start(client, budget=Budget(steps=1))).result()
        await (await run.resume()).result()
    assert shop.log == ["ship A1", "ship A2"]


async def test_a_run_whose_writes_were_undone_since_is_not_resumed(serve):
    async with serve(Warehouse().agent(), model=[RESERVE]) as client:
        await (run := await start(client, budget=Budget(steps=1))).result()
        undoing = await run.undo(by="operator")
        await undoing.approve((await review_of(undoing)).id, reviewer=SUPPORT)
        assert (await undoing.result()).answer.startswith("Made: release.")
        with pytest.raises(RunFailed, match="have been undone"):
            await (await run.resume()).result()


async def test_only_a_blocked_or_exhausted_run_of_the_same_user_is_resumed(serve):
    script = [
        call("refund", order_id="A1", amount=1),
        "Done.",
        call("give_up", reason="No."),
        "Yes.",
    ]
    async with serve(Shop().agent(), model=script) as client:

        async def by_json(source, user, id):
            body = {"agent": "a", "user": {"id": user}, "resume": source.id}
            await client.temporal.start_workflow(
                "AgentRun", body, id=id, task_queue=client.task_queue
            )
            return await client.run(id).result()

        await (waiting := await start(client)).wait()
        with pytest.raises(ValueError, match="has not ended"):
            await waiting.resume()
        await (done := await start(client)).result()
        with pytest.raises(ValueError, match="is completed"):
            await done.resume()
        with pytest.raises(RunFailed, match="is completed"):
            await by_json(done, "u1", "r1")
        await (blocked := await start(client)).result()
        with pytest.raises(RunFailed, match="this user has no run"):
            await by_json(blocked, "u2", "r2")
        assert (await by_json(blocked, "u1", "r3")).answer == "Yes."
