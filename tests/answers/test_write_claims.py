"""What an answer says of writes is held against the record, by phrases or as a model has read it."""

from decimal import Decimal

import pytest

from stepwell import Model, Review, tool
from stepwell.checks import attesting
from stepwell.examples.refund import submit_refund
from stepwell.testing import ScriptedModel, call, fail, observation
from tests.helpers import SUPPORT, agent, events, finish, recorded, review_of, seen, start
from tests.long.kit import CHARGE, RESERVE, Warehouse, wait_of

ORDER = {"id": "A1001", "total": "64.89", "status": "delivered", "refund_days": "5-7"}
REFUNDED = ORDER | {"refunds": [{"amount": "25.00", "on": "2026-02-10"}]}
LOOK, REFUND = call("get_order", order_id="A1001"), call("refund", order_id="A1001", amount="64.89")


def shop(claims, order=ORDER, attests=True, **options):
    @tool(risk="write_review", review=Review(roles=["support"]), claims=claims)
    def refund(order_id: str, amount: Decimal) -> dict:
        """Refund an order.

        Only once."""
        return {"refund_id": "R7", "order_total": "64.89"}

    @tool(risk="read", attests=[refund] if attests else [])
    def get_order(order_id: str) -> dict:
        return order

    return agent(get_order, refund, **options)


async def verdict(serve, support, story, answer, reading=None):
    """None if the answer is delivered, and else what the model is told."""
    script = [LOOK, *[REFUND] * (story != "none"), answer]
    readings = iter([{"claims": reading or []}, {"claims": []}])
    model = ScriptedModel(
        lambda _: script.pop(0) if script else "Hello.", claims=lambda _: next(readings)
    )
    async with serve(support, model=model) as client:
        run = await start(client)
        if story != "none":
            review, edit = await review_of(run), {"order_id": "A1001", "amount": "20.00"}
            decide = {"made": run.approve, "rejected": run.reject, "edited": run.edit}[story]
            await decide(
                review.id, reviewer=SUPPORT, **{"arguments": edit} if story == "edited" else {}
            )
        result, trace = await run.result(), await run.trace()
    return None if result.answer == answer else events(trace, "told")[0].text


@pytest.mark.parametrize(
    ("story", "answer", "wrong"),
    [
        ("made", "Your refund of $64.89 has been issued.", None),
        ("made", "Your refund has been issued. Shipping was not refunded.", None),
        ("made", "Nothing has been refunded.", "refund did happen"),
        ("made", "Order A1002 has not been refunded.", None),
        ("made", "I've refunded one hundred dollars.", "had that amount"),
        ("edited", "Your refund of $64.89 has been issued.", "had that amount"),
        ("edited", "You asked for $64.89, and we have refunded $20.", None),
        ("edited", "Your $64.89 order was refunded in part.", None),
        ("edited", "The refund was issued without the $4.99 shipping.", None),
        ("rejected", "I submitted your refund request, but our team declined it.", None),
        ("rejected", "Your refund was issued, but the exchange was declined.", "no such call"),
        ("rejected", "Nothing has been refunded.", None),
        ("none", "Your refund was issued last week.", "no such call"),
    ],
)
async def test_phrases(serve, story, answer, wrong):
    told = await verdict(serve, shop(submit_refund.claims), story, answer)
    assert told is None if wrong is None else wrong in told
    assert "make the call" not in (told or "")


@pytest.mark.parametrize(
    ("story", "answer", "passes"),
    [
        ("none", "Your refund was issued last week.", True),
        ("none", "Your refund of $25 was issued.", True),
        ("none", "Your refund of $30 was issued.", False),
        ("none", "Order A1002 has been refunded.", False),
        ("rejected", "Your refund has been issued.", False),
        ("rejected", "$25.00 was already refunded.", True),
    ],
)
async def test_a_read_can_attest_an_earlier_write(serve, story, answer, passes):
    assert (
        await verdict(serve, shop(submit_refund.claims, REFUNDED), story, answer) is None
    ) == passes


async def test_only_a_read_that_is_declared_so_attests(serve):
    assert await verdict(
        serve, shop(["refunded"], REFUNDED, attests=False), "none", "It was refunded."
    )


@pytest.mark.parametrize(
    ("read", "result", "shown"),
    [
        ("get_order", {"status": "refunded"}, True),
        ("get_order", {"refundedAt": "2026-02-10"}, True),
        ("get_order", {"refund": {"id": "R1", "status": "paid"}}, True),
        ("get_order", "Refunded 25.00 on 10 February.", True),
        ("ledger", [{"type": "refund", "amount": 25}], True),
        ("list_refunds", [{"amount": 25}], True),
        ("list_refunds", {"order": "A1", "items": []}, False),
        ("list_refunds", [{"amount": 25, "status": "rejected"}], False),
        ("get_refund_policy", [{"days": 30}], False),
        ("get_order", {"refundable": True, "refund_days": 5, "refund_policy": "30 days"}, False),
        ("get_order", {"refunded": False, "refunds": [], "refund_amount": "0.00"}, False),
        ("get_order", {"refund_status": "not_requested", "status": "not refunded"}, False),
    ],
)
def test_which_results_show_a_write(read, result, shown):
    assert attesting.shows(observation(read, result), "submit_refund", []) == shown


async def test_a_function_can_say_whether_a_result_attests(serve):
    refund = shop(["refunded"]).tools["refund"]

    @tool(risk="read", attests={refund: lambda result: result < 0})
    def balance(order_id: str) -> int:
        return -25 if order_id == "A1" else 0

    script = [
        call("balance", order_id="A2"),
        "It was refunded.",
        call("balance", order_id="A1"),
        "It was refunded.",
    ]
    async with serve(agent(balance, refund), model=script) as client:
        result, _ = await finish(client)
    assert (result.answer, result.usage.steps) == ("It was refunded.", 4)


def says(what, **more):
    return {"tool": "refund", "says": what, "quote": "", "target": "", "amount": ""} | more


ANSWER = "Bestellung A1001 oder A1002: 64,89 € oder 20 €."


@pytest.mark.parametrize(
    ("story", "reading", "wrong"),
    [
        ("made", [says("done", target="A1001", amount="64,89 €")], None),
        ("made", [says("in_progress"), says("will_be_done")], None),
        ("made", [says("done", amount="99 €", target="B7")], None),
        ("made", [says("done", target="A1002")], "no such call"),
        ("made", [says("not_done")], "did happen"),
        ("made", [says("not_done", amount="20 €")], None),
        ("edited", [says("done", amount="64,89 €")], "had that amount"),
        ("edited", [says("done", amount="20 €")], None),
        ("rejected", [says("done")], "no such call"),
        ("rejected", [says("in_progress")], "is being done, or will be"),
        ("rejected", [says("not_done")], None),
        ("none", [says("will_be_done")], "is being done, or will be"),
        ("none", [says("possible")], None),
    ],
)
async def test_code_judges_what_a_model_has_read(serve, story, reading, wrong):
    told = await verdict(serve, shop(True), story, ANSWER, reading)
    assert told is None if wrong is None else wrong in told


async def test_the_reader_is_the_side_model_sees_no_record_and_is_traced(serve):
    model = ScriptedModel(
        [LOOK, "Nicht erstattet."], claims={"claims": [says("not_done", quote="Nicht")]}
    )
    async with serve(shop(True, side_model=Model("small")), model=model) as client:
        result, trace = await finish(client, "My secret wish.")
    (request,) = model.other_requests
    sent = str(request.messages)
    assert ("refund: Refund an order." in sent, "Nicht erstattet." in sent) == (True, True)
    assert not any(each in sent for each in ("A1001", "secret wish", "get_order", "Only once"))
    assert (request.body["model"], result.usage.model_calls) == ("small", 3)
    assert [(c.says, c.quote) for c in events(trace, "claims_read")[0].claims] == [
        ("not_made", "Nicht")
    ]


@pytest.mark.parametrize(
    "reader",
    [fail(401), "No idea.", {"claims": [says("maybe")]}, {"claims": [says("done", tool="x")]}],
)
async def test_without_a_reading_no_answer_passes(serve, reader):
    async with serve(shop(True), model=ScriptedModel(["Hello."], claims=reader)) as client:
        result, _ = await finish(client)
    assert (result.answer, result.stop.reason) == (None, "unverified")


async def test_a_question_is_read_too(serve):
    script = [call("ask_user", question="Erstattet. Noch etwas?"), "Nein."]
    model = ScriptedModel(
        script, claims=lambda r: {"claims": [says("done")] * ("Erstattet" in r.last)}
    )
    async with serve(shop(True, ask_user=True), model=model) as client:
        _, trace = await finish(client)
    assert "may not be shown" in seen(trace)[0].text


async def test_a_pending_write_is_under_way_and_an_undone_one_does_not_stand(serve):
    store = Warehouse(pending=True, claims=True)
    model = ScriptedModel(
        [RESERVE, CHARGE, "done", "not_done", "in_progress", "done", "done", "not_done"],
        claims=lambda request: {"claims": [says(request.last.split()[-1], tool="charge")]},
    )
    async with serve(store.atomic(reply_while_waiting=True), model=model) as client:
        await wait_of(run := await start(client), "callback")
        await run.message("Any news?")
        assert (await recorded(run, "replied"))[0].text == "in_progress"
        await client.resolve("pay-1", result={"id": "p1"})
        assert (await run.result()).answer == "not_done"


async def test_a_sub_agents_write_has_its_amount(serve):
    clerk = shop(["refunded"], name="clerk")
    script = [
        call("clerk", task="Refund."),
        REFUND,
        "Done.",
        "I refunded $70.",
        "Nothing was refunded.",
        "I refunded $64.89.",
    ]
    async with serve(agent(clerk.as_tool("A clerk.")), model=script) as client:
        await (run := await start(client)).approve((await review_of(run)).id, reviewer=SUPPORT)
        assert (await run.result()).answer == script[-1]


@pytest.mark.parametrize("depth", [900, 5000])
async def test_a_result_that_is_nested_very_deep_breaks_no_check(serve, depth):
    @tool(risk="write", claims=["refunded"], targets=["order_id"])
    def refund(order_id: str) -> str:
        return "[" * depth + "]" * depth

    script = [call("refund", order_id=each) for each in ("A1", "A2")]
    async with serve(agent(refund), model=[*script, "It was refunded."]) as client:
        assert (await finish(client, "A1 and A2."))[0].answer == "It was refunded."


@pytest.mark.parametrize(
    ("story", "order", "answer", "passes"),
    [
        ("edited", ORDER | {"status": "refunded"}, "Your refund of $64.89 was issued.", False),
        ("none", ORDER | {"status": "refunded"}, "Your refund of $64.89 was issued.", True),
        ("none", REFUNDED, "Your refund of $64.89 was issued.", False),
        ("none", REFUNDED, "Your refund of $10 was issued.", False),
        ("none", ORDER | {"refund_status": "awaiting_approval"}, "It was refunded.", False),
        *(
            ("none", {"orders": [{"id": "B1", "status": "refunded"}, {"id": "B2"}]}, *each)
            for each in (("B1 has been refunded.", True), ("B2 has been refunded.", False))
        ),
        ("made", ORDER, "Orders A1001 and A1002 have been refunded.", False),
        ("made", ORDER, "A1001 has been refunded, but A1002 was not refunded.", True),
        ("edited", ORDER, "We have refunded $0.20.", False),
    ],
)
async def test_a_target_and_an_amount_must_be_those_of_the_write(
    serve, story, order, answer, passes
):
    assert (
        await verdict(serve, shop(submit_refund.claims, order), story, answer) is None
    ) == passes


async def test_the_reader_may_respell_an_amount(serve):
    told = await verdict(serve, shop(True), "edited", ANSWER, [says("done", amount="64.89")])
    assert "had that amount" in told


async def test_a_run_that_gives_up_may_promise_nothing(serve):
    script = [call("give_up", reason="Tonight."), "No."]
    model = ScriptedModel(
        script, claims=lambda r: {"claims": [says("will_be_done")] * ("Tonight" in r.last)}
    )
    async with serve(shop(True), model=model) as client:
        assert (await finish(client))[0].answer == "No."
