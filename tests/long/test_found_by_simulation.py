"""Faults of long processes that the seeded simulation, or reading beside it, has shown."""

import pytest

from stepwell import Budget, Pending, ToolError, tool
from stepwell.schemas import jobs
from stepwell.store import StoreUnavailable
from stepwell.store.reservations import Reservations
from stepwell.testing import ScriptedModel, call
from stepwell.workflows import model_job
from tests.helpers import (
    SUPPORT,
    agent,
    events,
    eventually,
    finish,
    handle_of,
    recorded,
    review_of,
    seen,
    start,
)
from tests.long.kit import CHARGE, RESERVE, SHIP, Warehouse, made, no_carrier, wait_of
from tests.reviews.kit import reset_to_before

ASK = call("ask_user", question="Where to?")
KEYED = {"key": lambda order_id: order_id}


@tool(risk="write")
def refund_later(order_id: str) -> Pending:
    return Pending("refund-1")


async def test_a_cancelled_run_replies_while_it_undoes_and_claims_nothing_that_is_going(serve):
    shop = Warehouse(refund=refund_later)
    script = [CHARGE, ASK, "Your card was charged.", "I am on it."]
    async with serve(shop.atomic(ask_user=True, reply_while_waiting=True), model=script) as client:
        await review_of(run := await start(client))
        await run.cancel()
        await wait_of(run, "callback")
        await run.message("Any news?")
        assert (await recorded(run, "replied"))[0].text == "I am on it."


async def test_a_cancelled_run_continues_as_new_while_it_undoes(serve):
    atomic = Warehouse(refund=refund_later).atomic(ask_user=True)
    async with serve(atomic, model=[CHARGE, ASK], history_events=5) as client:
        await review_of(run := await start(client))
        await run.cancel()
        await wait_of(run, "callback")
        await client.resolve("refund-1", result="Refunded.")
        result, trace = await run.result(), await run.trace()
    assert (result.status, made(result)[0]) == ("cancelled", "charge (undone)")
    assert events(trace, "continued")[-1].seq > events(trace, "undo_started")[0].seq


async def test_a_reply_during_a_wait_cannot_use_up_the_time(serve, monkeypatch):
    talkative = Warehouse(pending=True).agent(reply_while_waiting=True)
    async with serve(talkative, model=[CHARGE, "Soon."]) as client:
        await wait_of(run := await start(client), "callback")
        monkeypatch.setattr(model_job.budgets, "seconds_left", lambda run: 0)
        await run.message("Any news?")
        assert (await recorded(run, "replied"))[0].text == "Soon."


async def test_no_run_builds_on_a_write_that_its_own_run_may_yet_undo(serve):
    shop = Warehouse(**KEYED)
    script = [CHARGE, ASK, [CHARGE, RESERVE, SHIP], "Done."]
    async with serve(shop.atomic(ask_user=True), model=script) as client:
        await review_of(first := await start(client))
        await recorded(second := await start(client), "write_deferred")
        await first.cancel()
        await first.result()
        await second.result()
    assert shop.log == ["charge A1", "refund A1 p1", "charge A1", "reserve A1", "ship A1"]


async def test_a_run_with_a_part_of_its_own_does_not_wait_for_anothers(serve):
    shop = Warehouse(**KEYED)
    script = [CHARGE, ASK, [RESERVE, CHARGE, SHIP], "No.", "No."]
    async with serve(shop.atomic(ask_user=True), model=script) as client:
        await review_of(await start(client))
        result, trace = await finish(client)
    assert (made(result), seen(trace)[1].status) == (["reserve (undone)", "release"], "held")


async def test_nor_on_a_terminated_runs_part_until_a_person_has_decided(serve):
    shop = Warehouse(**KEYED)
    script = [CHARGE, ASK, [CHARGE, RESERVE, SHIP], "Done."]
    async with serve(shop.atomic(ask_user=True), model=script) as client:
        await review_of(first := await start(client))
        await handle_of(client, first).terminate()
        await recorded(second := await start(client), "write_deferred")

        async def undo_runs():
            return [r.run_id for r in (await client.runs()).items if r.run_id.startswith("undo-")]

        undoing = client.run((await eventually(undo_runs))[0])
        await undoing.approve((await review_of(undoing)).id, reviewer=SUPPORT)
        await second.result()
    assert shop.log == ["charge A1", "refund A1 p1", "charge A1", "reserve A1", "ship A1"]


async def test_a_cancelled_undo_run_hears_how_its_undo_ends_and_begins_no_other(serve):
    shop, order = Warehouse(refund=refund_later, **KEYED), [RESERVE, CHARGE, SHIP]
    async with serve(shop.atomic(), model=[order, "Done.", order, "Done."]) as client:
        await (run := await start(client)).result()
        review = await review_of(undoing := await run.undo())
        await undoing.approve(review.id, reviewer=SUPPORT)
        await wait_of(undoing, "callback")
        await undoing.cancel()
        await recorded(undoing, "stopping")
        await client.resolve("refund-1", result="Refunded.")
        result = await undoing.result()
        await finish(client)
    assert (result.status, made(result), result.unsettled) == ("cancelled", ["refund_later"], [])
    assert shop.log == ["reserve A1", "charge A1", "ship A1"] * 2


@pytest.mark.parametrize("ending", ["cancel", "terminate"])
async def test_an_undone_writes_key_is_freed_though_its_run_ends_in_an_outage(
    serve, monkeypatch, ending
):
    async def down(self, reservation):
        raise StoreUnavailable("Down.")

    shop = Warehouse(**KEYED)
    async with serve(
        shop.atomic(), model=[CHARGE, "No.", [CHARGE, RESERVE, SHIP], "Done."]
    ) as client:
        with monkeypatch.context() as patch:
            patch.setattr(Reservations, "undone", down)
            await recorded(run := await start(client), "reservations_synced")
            await (run.cancel() if ending == "cancel" else handle_of(client, run).terminate())
            if ending == "cancel":
                await recorded(run, "stopping")
        if ending == "cancel":
            await run.result()
        await finish(client)
    assert shop.log[2:] == ["charge A1", "reserve A1", "ship A1"]


async def test_a_resumed_run_takes_no_failed_write_for_made_by_a_sub_agents_call_id(serve):
    shop = Warehouse(fails={"charge": ToolError("Declined.")})
    parent = shop.agent(shop.agent(name="clerk").as_tool("A clerk."))
    script = [CHARGE, call("clerk", task="Reserve."), RESERVE, "Done.", CHARGE, "Done."]
    async with serve(parent, model=script) as client:
        await (run := await start(client, budget=Budget(steps=4))).result()
        shop.fails.clear()
        await (await run.resume()).result()
    assert shop.log == ["reserve A1", "charge A1"]


async def test_a_parent_is_told_what_its_sub_agent_has_undone(serve):
    parent = agent(Warehouse().atomic(name="clerk").as_tool("A clerk."))
    script = [call("clerk", task="Go."), RESERVE, "No.", "No.", "No."]
    async with serve(parent, model=script) as client:
        _, trace = await finish(client)
    assert 'reserve(order_id="A1") (since undone)' in seen(trace)[0].note


async def test_a_later_question_cannot_claim_an_undone_write(serve):
    claiming = call("ask_user", question="Your card was charged. Where to?")
    model = ScriptedModel([CHARGE, SHIP, "No.", "No.", claiming, ASK])
    async with serve(Warehouse(fails=no_carrier()).atomic(ask_user=True), model=model) as client:
        await (run := await start(client)).result()
        review = await review_of(await start(client, after=run.id))
    assert review.reason == "Where to?"


@pytest.mark.server
async def test_a_write_that_was_pending_before_a_reset_is_settled_and_undone(serve):
    shop = Warehouse(pending=True)
    async with serve(shop.atomic(), model=[CHARGE, "No.", "No."]) as client:
        await wait_of(run := await start(client), "callback")
        await reset_to_before(client, run, jobs.MODEL)
        await wait_of(run, "callback")
        await client.resolve("pay-1", result={"id": "p1"})
        await run.result()
    assert shop.log == ["charge A1", "refund A1 p1"]


@pytest.mark.server
async def test_a_write_that_the_runtime_settled_after_a_reset_is_not_made_again(serve):
    charges = []

    @tool(risk="write", idempotent=True)
    def reserve() -> None:
        """It stands between the two charges."""

    @tool(risk="write", idempotent=True, undo=refund_later)
    def charge(order_id: str) -> Pending | None:
        charges.append(order_id)
        return Pending("pay-1") if len(charges) == 1 else None

    both = [call("reserve"), call("charge", order_id="A1")]
    clerk = agent(reserve, charge, atomic=[(charge, reserve)])
    async with serve(clerk, model=[both, both, "Ok."]) as client:
        await wait_of(run := await start(client), "callback")
        await reset_to_before(client, run, jobs.MODEL)
        await wait_of(run, "callback")
        await client.resolve("pay-1", result=None)
        result = await run.result()
    assert (charges, sorted(made(result))) == (["A1"], ["charge", "reserve"])


async def test_what_a_person_has_reversed_by_hand_is_not_undone_again(serve):
    shop = Warehouse(fails={"refund": ToolError("Too old.")})
    async with serve(shop.agent(), model=[CHARGE, "Done."]) as client:
        await (run := await start(client)).result()
        first = await run.undo()
        await first.approve((await review_of(first)).id, reviewer=SUPPORT)
        await first.respond((await review_of(first)).id, reviewer=SUPPORT, happened=True)
        await first.result()
        shop.fails.clear()
        status = await (await run.undo()).wait()
    assert (status.status, shop.log) == ("completed", ["charge A1"])
