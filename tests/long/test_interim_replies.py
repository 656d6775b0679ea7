"""With `reply_while_waiting`, a message during a wait gets a reply."""

import pytest
from pydantic import BaseModel

from stepwell import Review, guardrail, requires
from stepwell.testing import ScriptedModel, call
from tests.helpers import SUPPORT, Shop, agent, events, eventually, recorded, review_of, seen, start
from tests.long.kit import CHARGE, SHIP, Warehouse, made, wait_of

ON = {"reply_while_waiting": True}
REFUND, SOON = call("refund", order_id="A1", amount=30), "A colleague is looking at it."


async def asked(run, text="Any news?", count=1):
    await run.message(text)
    return (await recorded(run, "replied", count))[-1]


@pytest.mark.parametrize("history_events", [4000, 5])
async def test_a_message_during_a_review_gets_a_checked_reply(serve, history_events):
    shop, notices = Shop(claims=["refunded"]), []
    model = ScriptedModel([REFUND, "It has been refunded.", SOON, "Soon.", "It has been refunded."])
    talkative = shop.agent(notifiers=[notices.append], **ON)
    async with serve(talkative, model=model, history_events=history_events) as client:
        await review_of(run := await start(client))
        assert (await asked(run)).text == SOON
        assert (await asked(run, "When?", 2)).text == "Soon."
        assert [reply.text for reply in (await run.status()).replies] == [SOON, "Soon."]
        await run.approve((await review_of(run)).id, reviewer=SUPPORT)
        result = await run.result()
        await eventually(lambda: sum(notice.type == "run.replied" for notice in notices) == 2)
    assert (result.answer, result.usage.steps, result.usage.model_calls) == (
        "It has been refunded.",
        2,
        5,
    )
    assert all(SOON in str(request.messages) for request in model.requests[3:])


async def test_a_pending_write_is_not_claimed_and_no_other_write_is_made(serve):
    shop = Warehouse(pending=True)
    script = [CHARGE, "Your card was charged.", SHIP, call("withdraw", call="c1"), "Done."]
    async with serve(shop.agent(**ON), model=script) as client:
        await wait_of(run := await start(client), "callback")
        replied = await asked(run)
        await client.resolve("pay-1", result={"id": "p1"})
        result = await run.result()
    assert (replied.text, bool(replied.problems), result.replies) == (None, True, [])
    assert (made(result), shop.log) == (["charge"], ["charge A1"])


async def test_the_model_may_withdraw_a_call_that_has_not_run(serve):
    shop = Shop()
    async with serve(
        shop.agent(**ON), model=[REFUND, call("withdraw", call="c1"), "I took it back."]
    ) as client:
        await review_of(run := await start(client))
        await run.message("I will keep it.")
        result, trace = await run.result(), await run.trace()
    assert (result.answer, shop.refunds, seen(trace)[0].status) == ("I took it back.", [], "held")


async def test_a_call_behind_a_pending_one_can_be_withdrawn(serve):
    shop = Warehouse(pending=True)
    script = [[CHARGE, SHIP], call("withdraw", call="c2"), "It will stay here.", "Done."]
    async with serve(shop.agent(**ON), model=script) as client:
        await wait_of(run := await start(client), "callback")
        assert (await asked(run, "Do not ship.")).text == "It will stay here."
        await client.resolve("pay-1", result={"id": "p1"})
        assert made(await run.result()) == ["charge"]


async def test_a_timer_gets_a_reply_and_then_ends(serve):
    wait = call("wait", seconds=3600)
    async with serve(agent(wait=7200, **ON), model=[wait, "Not yet.", wait]) as client:
        await wait_of(run := await start(client), "timer")
        assert (await asked(run)).text == "Not yet."
        await recorded(run, "wait_opened", 2)


async def test_a_parent_replies_while_its_sub_agent_waits(serve):
    parent = agent(Shop().agent(name="clerk").as_tool("A clerk."), **ON)
    async with serve(
        parent, model=[call("clerk", task="Refund."), REFUND, SOON, "Done.", "Done."]
    ) as client:
        await review_of(run := await start(client))
        assert (await asked(run)).text == SOON
        await run.approve((await review_of(run)).id, reviewer=SUPPORT)
        assert made(await run.result()) == ["refund"]


async def test_what_only_a_final_answer_needs_is_not_asked_of_a_reply(serve):
    class Outcome(BaseModel):
        paid: bool

    checks = [requires("get_order"), lambda output: output.paid]
    async with serve(
        Shop().agent(output=Outcome, checks=checks, **ON), model=[REFUND, SOON]
    ) as client:
        await review_of(run := await start(client))
        assert (await asked(run)).text == SOON


async def test_a_message_that_a_guardrail_holds_does_not_reach_the_model(serve):
    @guardrail(on="input")
    def careful(text):
        return Review() if "lawyer" in text else None

    async with serve(Shop().agent(guardrails=[careful], **ON), model=[REFUND]) as client:
        await review_of(run := await start(client))
        assert (await asked(run, "My lawyer will call.")).text is None


async def test_without_the_option_no_model_is_asked(serve):
    async with serve(Shop().agent(), model=[REFUND]) as client:
        await review_of(run := await start(client))
        await run.message("Any news?")
        await review_of(run)
        assert events(await run.trace(), "replied") == []
