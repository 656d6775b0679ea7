"""`resume` carries a blocked or exhausted run on."""

from unittest.mock import AsyncMock

import pytest

from stepwell import Budget, tool
from stepwell.activities import earlier_runs
from stepwell.client import RunFailed, RunNotFound, internal
from stepwell.history import reader, store_sync
from stepwell.schemas import jobs
from stepwell.store import StoreUnavailable
from stepwell.store.reservations import Reservations
from stepwell.testing import ScriptedModel, call
from tests.helpers import SUPPORT, Shop, agent, events, eventually, review_of, start
from tests.long.kit import CHARGE, RESERVE, SHIP, Warehouse, made
from tests.reviews.kit import reset_to_before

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


@pytest.mark.parametrize(("refunded", "charges"), [(30, 2), (5, 1)], ids=["all", "a part"])
async def test_a_write_can_be_made_again_only_once_it_is_wholly_reversed(serve, refunded, charges):
    log = []

    @tool(risk="write")
    def refund(order_id: str, amount: int, note: str | None = None) -> None:
        """It does not take the card."""

    @tool(risk="write", undo=refund)
    def charge(order_id: str, card_id: str, amount: int) -> None:
        log.append(amount)

    pay = call("charge", order_id="A1", card_id="C1", amount=30)
    script = [pay, call("refund", order_id="A1", amount=refunded), pay, "Ok."]
    async with serve(agent(charge, refund), model=script) as client:
        await (run := await start(client, budget=Budget(steps=1))).result()
        await (await run.resume()).result()
    assert log == [30] * charges


@pytest.mark.server
async def test_a_write_from_before_a_reset_is_not_repeated(serve):
    shop, give_up = Warehouse(), call("give_up", reason="No.")
    script = [SHIP, give_up, give_up, SHIP, "Ok."]
    async with serve(shop.agent(), model=script) as client:
        await (run := await start(client)).result()
        await reset_to_before(client, run, jobs.MODEL)
        assert made(await run.result()) == ["ship"]
        assert (await (await run.resume()).result()).answer == "Ok."
    assert shop.log == ["ship A1"]


async def test_a_resume_that_could_not_begin_can_be_asked_for_again(serve, monkeypatch):
    async def down(self, key):
        raise StoreUnavailable("It is down.")

    shop = Warehouse()
    async with serve(shop.agent(), model=[RESERVE, SHIP, "Ok."], temporal=False) as client:
        await (run := await start(client, budget=Budget(steps=1))).result()
        with monkeypatch.context() as outage:
            outage.setattr(Reservations, "is_undone", down)
            with pytest.raises(RunFailed, match="the store could not be read"):
                await (await run.resume()).result()
        again = await run.resume()
        assert made(await again.result()) == ["ship"]
        assert (await run.resume()).id == again.id


@pytest.mark.server
async def test_a_resumed_run_that_fails_after_a_reset_is_not_started_again(serve, monkeypatch):
    shop = Warehouse()
    async with serve(shop.agent(), model=[RESERVE, SHIP, "Ok."]) as client:
        await (run := await start(client, budget=Budget(steps=1))).result()
        await (again := await run.resume()).result()
        monkeypatch.setattr(earlier_runs, "_was_undone_since", AsyncMock(return_value=True))
        await reset_to_before(client, again, jobs.RESUME)
        with pytest.raises(RunFailed):
            await again.result()
        assert (await run.resume()).id == again.id


@pytest.mark.server
async def test_the_store_follows_a_resume_that_is_started_again(serve, monkeypatch):
    async with serve(Warehouse().agent(), model=[RESERVE, "Ok."]) as client:
        await (run := await start(client, budget=Budget(steps=1))).result()
        with monkeypatch.context() as refusing:
            refusing.setattr(earlier_runs, "_was_undone_since", AsyncMock(return_value=True))
            with pytest.raises(RunFailed):
                await (first := await run.resume()).result()
        store = internal.store_of(client)
        await store_sync.repair(client.temporal, store, first.id)
        assert (await (await run.resume()).result()).answer == "Ok."

        async def completed():
            return (await store.run(first.id)).status == "completed"

        await eventually(completed)


@pytest.mark.server
async def test_a_run_is_not_resumed_again_once_temporal_has_dropped_both(serve, monkeypatch):
    async def dropped(temporal, run_id, execution):
        raise RunNotFound(run_id)

    async with serve(Warehouse().agent(), model=[RESERVE, SHIP, "Ok."]) as client:
        await (run := await start(client, budget=Budget(steps=1))).result()
        await (again := await run.resume()).result()
        for each in (run, again):
            await store_sync.repair(client.temporal, internal.store_of(client), each.id)
        monkeypatch.setattr(reader, "read_one", dropped)
        monkeypatch.setattr(client.temporal, "start_workflow", starting := AsyncMock())
        assert (await run.resume()).id == again.id
    starting.assert_not_called()
