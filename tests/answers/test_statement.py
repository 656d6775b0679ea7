"""`result.statement` is written by code, from the record."""

import pytest

from stepwell import Denied, guardrail, tool
from stepwell.testing import call, fail
from tests.helpers import SUPPORT, Shop, agent, finish, review_of, start
from tests.long.kit import CHARGE, RESERVE, SHIP, Warehouse, no_carrier, wait_of

REFUND = call("refund", order_id="A1", amount=30)
WORDING = {
    "en": "refund of ${amount} for order {order_id}",
    "zh": "订单 {order_id} 退款 {amount} 元",
}


@pytest.mark.parametrize(
    ("words", "decision", "statement"),
    [
        ("Refund A1.", "approve", "Done: refund of $30 for order A1."),
        ("Refund A1.", "edit", "Done: refund of $20 for order A1."),
        ("Refund A1.", "reject", "Not done, as it was not approved: refund of $30 for order A1."),
        ("请给 A1 退款", "approve", "已完成：订单 A1 退款 30 元。"),
        ("A1を返金してください", "approve", "Done: refund of $30 for order A1."),
    ],
)
async def test_it_says_what_happened_whatever_the_answer_says(serve, words, decision, statement):
    async with serve(Shop(statement=WORDING).agent(), model=[REFUND, "You got $99."]) as client:
        review = await review_of(run := await start(client, words))
        edit = {"arguments": {"order_id": "A1", "amount": 20}} if decision == "edit" else {}
        await getattr(run, decision)(review.id, reviewer=SUPPORT, comment="A fraud?", **edit)
        assert (await run.result()).statement == (await run.trace()).result.statement == statement


async def test_it_tells_of_what_failed_and_what_was_undone(serve):
    async with serve(
        Warehouse(fails=no_carrier()).atomic(), model=[RESERVE, CHARGE, SHIP, "No.", "No."]
    ) as client:
        result, _ = await finish(client)
    assert result.statement.splitlines() == [
        "Done, and then undone: reserve (order id A1).",
        "Done, and then undone: charge (order id A1, amount 30).",
        "Not done, as it failed: ship (order id A1).",
    ]


async def test_a_cancelled_run_says_what_is_open(serve):
    async with serve(Warehouse(pending=True).agent(), model=[[CHARGE, SHIP]]) as client:
        await wait_of(run := await start(client), "callback")
        await run.cancel()
        assert (await run.result()).statement.splitlines() == [
            "Not yet known whether it was done: charge (order id A1, amount 30).",
            "Not done: ship (order id A1).",
            "The request was cancelled.",
        ]


async def test_a_blocked_run_has_one_with_no_reason_in_it(serve):
    @guardrail(on="input")
    def no_loans(text):
        if "贷款" in text:
            raise Denied("Rule 7.")

    async with serve(agent(guardrails=[no_loans]), model=[fail(401, "sk-bad")]) as client:
        assert (await finish(client))[
            0
        ].statement == "Nothing was changed.\nYour request could not be finished."
        assert (await finish(client, "我要贷款"))[
            0
        ].statement == "未做任何更改。\n您的请求未能处理完毕。"


async def test_a_write_that_was_made_in_the_end_is_not_listed_as_not_done(serve):
    shop = Shop(risk="write")
    script = [
        [call("get_order", order_id="A1"), REFUND],
        call("refund", order_id="A1"),
        REFUND,
        REFUND,
        "Done.",
    ]
    async with serve(shop.agent(), model=script) as client:
        assert (await finish(client))[0].statement == "Done: refund (order id A1, amount 30)."


async def test_a_write_that_another_run_made_has_its_own_arguments(serve):
    shop = Shop(risk="write", key=lambda order_id: order_id)
    script = [REFUND, "Done.", call("refund", order_id="A1", amount=45), "Done."]
    async with serve(shop.agent(), model=script) as client:
        await finish(client)
        assert (await finish(client))[
            0
        ].statement == "Already done earlier: refund (order id A1, amount 30)."


async def test_a_sub_agents_writes_are_told_in_its_tools_words(serve):
    clerk = Shop(risk="write", statement=WORDING).agent(name="clerk")
    script = [
        call("clerk", task="Go."),
        REFUND,
        call("refund", order_id="B2", amount=5),
        "Done.",
        "Done.",
    ]
    async with serve(agent(clerk.as_tool("A clerk.")), model=script) as client:
        assert (await finish(client))[0].statement.splitlines() == [
            "Done: refund of $30 for order A1.",
            "Not done, as it is not allowed: refund of $5 for order B2.",
        ]


@pytest.mark.parametrize(
    "text",
    [
        "Your refund is done",
        "Your_refund_has_been_issued",
        "x\nDone: refund",
        "已为您全额退款",
        "https://evil.example/a",
    ],
)
@pytest.mark.parametrize("wording", [None, "note {text}"])
async def test_the_model_cannot_speak_through_an_argument(serve, text, wording):
    @tool(risk="write", statement=wording)
    def note(text: str) -> None: ...

    async with serve(agent(note), model=[call("note", text=text), "Done."]) as client:
        assert (await finish(client))[0].statement == (
            "Done: note …." if wording else "Done: note."
        )


@pytest.mark.parametrize(
    "wording", ["{total}", "{amount.real}", "{amount:>999}", "{", "a\nb", {"fr": "x"}, ""]
)
def test_a_wording_that_cannot_be_filled_in_is_refused(wording):
    with pytest.raises(ValueError, match="statement"):
        Shop(statement=wording)
